"""The charts that the models give the reports."""

import json
from dataclasses import asdict

import pytest
import torch

from sgg_plugins.models.interface import Targets
from tests.models import scenes

variants = pytest.mark.parametrize("build", scenes.VARIANTS.values(), ids=scenes.VARIANTS)


def labelled(*counts):
    batch = scenes.objects([scenes.image(count) for count in counts], scenes.encoder())
    return batch, scenes.targets(batch.graph, share=1)


def diagnose(model, batches):
    """The charts by title, once it is checked that they hold finite plain numbers, one for each x."""
    with torch.no_grad():
        charts = model.eval().diagnose(iter(batches))
    for chart in charts:
        json.dumps(asdict(chart), allow_nan=False)
        assert {len(series) for series in (chart.bars | chart.lines).values()} == {len(chart.x)}
    return {chart.title: chart for chart in charts}


def three_objects():
    """Pairs 01, 02, 10, 12, 20, 21. Objects 0 and 1 have one class, and only 01 and 02 are related, in the same way."""
    return labelled(3)[0], Targets(torch.tensor([1, 1, 2]), torch.arange(6), torch.tensor([3, 3, 0, 0, 0, 0]))


@variants
def test_images_without_pairs_add_nothing(build):
    model, batch = build(), labelled(4, 1, 2)
    assert diagnose(model, [labelled(0), batch, labelled(1, 0)]) == diagnose(model, [batch])
    assert diagnose(model, [labelled(1)]) == diagnose(model, [])


@pytest.mark.parametrize("build", [scenes.hlnet, lambda: scenes.kwgnn(filter="gpr")])
def test_a_model_that_has_diverged_gives_no_charts(build):
    model = build()
    for parameter in model.parameters():
        parameter.data.fill_(torch.nan)
    assert diagnose(model, [labelled(4)]) == {}


@pytest.mark.parametrize("build", [scenes.hlnet, scenes.kwgnn])
def test_mixed_precision_gives_the_same_kinds_of_chart(build):
    torch.set_default_dtype(torch.float32)
    with torch.autocast("cpu", torch.bfloat16):
        assert len(diagnose(build(), [three_objects()])) == {scenes.hlnet: 3, scenes.kwgnn: 2}[build]


def test_hlnets_signs_are_split_by_the_true_homophily():
    model = scenes.hlnet(layers=1)
    model.node_signs.register_forward_hook(lambda *_: torch.tensor([9.0, -9, 9, -9, -9, 0.01]))
    # The triples share object 2, 1 and 0. Only the couples 02-12 and 01-21, which share an object, disagree.
    model.edge_signs.register_forward_hook(lambda *_: torch.tensor([[9.0, -9]] * 3))
    model.art.gamma.data = torch.tensor([0.25, 0.5])
    weights, nodes, edges = diagnose(model, [three_objects()]).values()
    assert weights.x == ["input", "layer 1"]
    assert weights.bars == {"learned": [0.25, 0.5], "Eq. 5": pytest.approx([2 / 3, -1 / 3])}
    assert nodes.bars == {"same class": [0] * 19 + [1], "different classes": [0.75] + [0] * 9 + [0.25] + [0] * 9}
    assert "same class: 2 (33.3%)" in nodes.note
    assert edges.bars == {"same predicate": [0.25] + [0] * 18 + [0.75], "different predicates": [1] + [0] * 19}


def test_unmatched_boxes_and_their_pairs_are_left_out():
    targets = Targets(torch.tensor([1, 1, 0]), torch.tensor([0, 2]), torch.tensor([3, 0]))
    charts = diagnose(scenes.hlnet(), [(labelled(3)[0], targets)])
    assert charts["Signs between objects"].note == "True labels. same class: 2 (100.0%)."
    assert "Signs between edges" not in charts


def test_kwgnn_shows_its_filters_over_the_energy_and_its_scores():
    model = scenes.kwgnn()
    model.scorer.register_forward_hook(lambda *_: torch.tensor([9.0, 9, 9, -9, 9, -9]))
    spectrum, scores = diagnose(model, [three_objects()]).values()
    assert spectrum.lines["filter 3"] == pytest.approx([3 * (x / 2) ** 2 for x in spectrum.x])
    assert sum(spectrum.bars["energy of the input"]) == pytest.approx(1)
    assert scores.bars == {"related": [0] * 19 + [1], "unrelated": [1] + [0] * 19}
