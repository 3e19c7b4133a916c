"""The probe, score propagation and the other additions that `custom/` uses."""

import itertools
import json

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from sgg_plugins.data.samples import Preparer
from sgg_plugins.detectors.probe import FOLDS, Probe, Regions
from sgg_plugins.models.boxes import pair_geometry
from sgg_plugins.settings.probe import ProbeSettings
from tests import support
from tests.support import HEAD, MODES, OURS, config, new_model, small

ON_THE_DEMO = support.pairs(
    {
        **{f"DATASETS.{split.upper()}": f"demo_{split}" for split in ("train", "val", "test")},
        "MODEL.BACKBONE.CONV_BODY": "pixels",
        "MODEL.BACKBONE.STRIDE": 4,
        "INPUT.MIN_SIZE_TRAIN": "[192]",
        "INPUT.MIN_SIZE_TEST": 192,
    }
)
MOTIF = pytest.param("MotifPredictor", marks=pytest.mark.host)


def custom(shapes, output, mode, predictor="HLNetPredictor", *options):
    backend = ["BACKEND", "host"] if predictor == "MotifPredictor" else []
    chosen = [*ON_THE_DEMO, *MODES[mode], *backend, f"{HEAD}.PREDICTOR", predictor, *options]
    return small(shapes, output, *chosen, config="custom/hlnet.yaml")


def random_regions(count=300, channels=12):
    parts = [torch.randn(count, channels) for _ in range(3)]
    return Regions(*parts, torch.randn(count, 12), torch.arange(count) % FOLDS)


def fitted(regions, labels, appearance_dim=6):
    probe = Probe(ProbeSettings(True, appearance_dim=appearance_dim), regions.inside.shape[1], 4, 2)
    probe.fit(regions, labels)
    return probe


def test_the_probe_learns_what_can_be_learned():
    regions = random_regions()
    labels = regions.inside[:, :3].argmax(1) + 1
    for of_training_images in (True, False):
        assert (fitted(regions, labels).logits(regions, of_training_images).argmax(1) == labels).float().mean() > 0.8


def test_a_training_image_is_scored_without_its_own_labels():
    regions, labels = random_regions(), torch.randint(1, 4, (300,))
    in_fold = regions.fold == 2
    one, other = fitted(regions, labels), fitted(regions, torch.where(in_fold, 1, labels))
    torch.testing.assert_close(one.logits(regions, True)[in_fold], other.logits(regions, True)[in_fold])
    assert not torch.allclose(one.logits(regions, False)[in_fold], other.logits(regions, False)[in_fold], atol=0.1)


def test_the_appearance_is_the_leading_principal_components():
    regions = random_regions()
    appearance = fitted(regions, torch.ones(300, dtype=torch.long)).appearance(regions)
    for found, rows in zip(appearance.split([4, 2], 1), (regions.inside, regions.ring)):
        u, s, _ = torch.linalg.svd(rows - rows.mean(0), full_matrices=False)
        expected = (u * s)[:, : found.shape[1]]
        torch.testing.assert_close(found.abs(), 0.7 * expected.abs() / expected.std(correction=0), atol=2e-3, rtol=0)


def test_the_bonus_is_the_log_odds_that_the_detector_is_right():
    probe, truth = Probe(ProbeSettings(True), 1, 2, 1), torch.ones(100, dtype=torch.long)
    probe.fit_bonus([(torch.zeros(100, 2), (torch.arange(100) < 88).long(), truth)])
    assert probe.fitted_bonus == pytest.approx(np.log(88 / 12), abs=0.25)


def test_the_probe_copes_with_a_single_box():
    regions = random_regions(count=1)
    probe = fitted(regions, torch.tensor([2]), appearance_dim=48)
    assert all(values.isfinite().all() for values in probe.state_dict().values())
    assert probe.logits(regions, False).argmax() == 2


def detections_of(arguments):
    settings = config(arguments)
    model, split = new_model(settings)
    samples = [Preparer(settings, False, 1)(scene) for scene in split.scenes[:6]]
    return model, model.detector.detect(model.detector.features(samples), samples, settings.mode, False)


def test_score_propagation_is_the_sum_of_its_docstring(shapes):
    model, detections = detections_of(custom(shapes, "run", "sgcls"))
    propagation, logits = model.head.propagation, detections.joined("class_logits")
    torch.testing.assert_close(propagation(logits, detections), logits)
    torch.nn.init.normal_(propagation.weight_of_pair[-1].weight)

    expected, image = logits.clone(), detections.graph.image
    for i, j in itertools.permutations(range(len(logits)), 2):
        if image[i] == image[j]:
            geometry = pair_geometry(detections.boxes[[i, j]][None], detections.image_sizes[image[i]][None])
            expected[i] += 4 * propagation.weight_of_pair(geometry)[0, 0] * F.softmax(logits[j], 0)
    torch.testing.assert_close(propagation(logits, detections), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("predictor", [*OURS, MOTIF])
def test_an_untrained_model_reports_the_probes_labels(shapes, predictor):
    model, detections = detections_of(custom(shapes, "run", "sgcls", predictor))
    with torch.no_grad():
        labels = np.concatenate([prediction.labels for prediction in model.head.eval().predict(detections)])
    assert labels.tolist() == (detections.joined("class_logits")[:, 1:].argmax(1) + 1).tolist()


@pytest.mark.parametrize("predictor", [*OURS, MOTIF])
def test_a_saved_run_tests_as_it_did_after_training(shapes, predictor):
    arguments = custom(shapes, "run", "sgcls", predictor, f"{HEAD}.EXTRAS.LATE_NEIGHBOURS", 0.5)
    first = support.train(arguments)
    again = support.tested([*arguments, "MODEL.WEIGHT", "run/model_final.pth", "OUTPUT_DIR", "again"])
    assert support.result(again)["metrics"] == first["metrics"]


@pytest.mark.parametrize("predictor", [*OURS, MOTIF])
def test_sgdet_on_perfect_detections_is_predcls(shapes, tmp_path, predictor):
    rows = [
        {"image_id": record["img_fn"], "category_id": label, "bbox": [x1, y1, x2 - x1, y2 - y1], "score": 1.0}
        for split in ("train", "val", "test")
        for record in support.read_records(shapes, split)
        for (x1, y1, x2, y2), label in zip(record["bbox"], record["det_labels"])
    ]
    (tmp_path / "found.json").write_text(json.dumps(rows))
    found = ["DATASETS.DETECTIONS", "found.json"]
    predcls = support.train(custom(shapes, "predcls", "predcls", predictor))
    sgdet = support.train(custom(shapes, "sgdet", "sgdet", predictor, *found))
    weights = {mode: support.weights(mode) for mode in ("predcls", "sgdet")}
    assert weights["predcls"].pop("probe.fitted_bonus") == 0
    assert weights["sgdet"].pop("probe.fitted_bonus") > 10  # so that the probe changes no label
    torch.testing.assert_close(weights["predcls"], weights["sgdet"], rtol=0, atol=0)
    assert sgdet["metrics"]["R@50"] == pytest.approx(predcls["metrics"]["R@50"])


@pytest.mark.host
@pytest.mark.parametrize("predictor", ["MotifPredictor", "IMPPredictor", "CausalAnalysisPredictor"])
def test_the_hosts_predictors_learn_from_the_geometry_too(shapes, predictor):
    separate = ["BACKEND", "host", f"{HEAD}.CAUSAL.SEPARATE_SPATIAL", predictor == "CausalAnalysisPredictor"]
    model, detections = detections_of(custom(shapes, "run", "predcls", predictor, *separate))
    model.head.train()(detections)["loss_rel"].backward()
    assert model.head.predictor.relation.additions.geometry[0].weight.grad.abs().sum() > 0
