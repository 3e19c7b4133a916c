"""A predictor that was written for the host's registry, as a plugin."""

import json
import shutil
import socket
from pathlib import Path

import pytest
import torch

from sgg_plugins.host.importing import host_module
from tests import support
from tests.host import tiny
from tests.support import HEAD, MODES

pytestmark = pytest.mark.host
CIRCLE = [1, 2, 3, 4, 5, 6, 7, 8]  # in the fixture's GloVe file
UTILS = "maskrcnn_benchmark.modeling.roi_heads.relation_head.utils_motifs"

PREDICTOR = """
import torch
from maskrcnn_benchmark.modeling import registry
{imports}


@registry.ROI_RELATION_PREDICTOR.register("{name}")
class Model(torch.nn.Module):
    def __init__(self, config, width):
        super().__init__()
        found = {statistics}
        names = found["obj_classes"]
        self.register_buffer("words", {vectors})
        self.register_buffer("counts", found["fg_matrix"])
        self.objects = torch.nn.Linear(width, len(names))
        self.pairs = torch.nn.Linear(width, len(found["rel_classes"]))

    def forward(self, proposals, pairs, labels, related, box_features, union_features, logger=None):
        objects = self.objects(box_features).split([len(boxes) for boxes in proposals])
        logits = self.pairs(union_features).split([len(image) for image in pairs])
        return objects, logits, {losses}
"""
USUAL = {
    "imports": f"from maskrcnn_benchmark.data import get_dataset_statistics\nfrom {UTILS} import obj_edge_vectors",
    "statistics": "get_dataset_statistics(config)",
    "vectors": "obj_edge_vectors(names, wv_dir=config.GLOVE_DIR, wv_dim=8)",
    "losses": "{}",
}


@pytest.fixture(autouse=True)
def _offline(monkeypatch):
    def refuse(*_, **__):
        pytest.fail("something tried to open a connection")

    monkeypatch.setattr(socket, "create_connection", refuse)


def plugin(name, folder=".", **changes):
    """Writes it, and returns the options that choose it."""
    path = Path(folder, f"{name.lower()}.py")
    path.write_text(PREDICTOR.format(name=name, **USUAL | changes))
    return ["PLUGINS", f"('{path}',)", f"{HEAD}.PREDICTOR", name]


def built(vg, *options):
    return support.new_model(support.config(tiny.arguments(vg, "run", *options)))[0].head.predictor.relation.predictor


def assert_gets_our_inputs(vg, *options):
    model = built(vg, *options)
    frequencies = built(vg, f"{HEAD}.PREDICTOR", "MotifPredictor").freq_bias.obj_baseline.weight
    assert model.words[1].tolist() == CIRCLE
    expected = (model.counts / model.counts.sum(2, keepdim=True) + 1e-3).log()
    torch.testing.assert_close(expected.flatten(0, 1), frequencies.detach())
    assert not Path("run").exists() and sorted(vg.glob("glove*")) == [vg / "glove.6B.8d.txt"]  # no cache of the host's


def test_it_trains_compares_and_predicts_with_keys_of_its_own(vg, shapes, jobs_in_process):
    """It adds a key to the global config, and reads that config while it runs."""
    imports = f"{USUAL['imports']}\nfrom maskrcnn_benchmark.config import cfg\ncfg.{HEAD}.PENALTY = 1.0"
    losses = f"{{'loss_penalty': cfg.{HEAD}.PENALTY + 0 * self.pairs.bias.sum()}} if self.training else {{}}"
    root = shutil.copytree(vg, Path("vg").absolute())
    options = [*plugin("Penalised", imports=imports, losses=losses, statistics="get_dataset_statistics(cfg)")]
    options += [*MODES["sgdet"], f"{HEAD}.PENALTY", 2.5]
    try:
        result = support.train(tiny.arguments(root, "run", *options))
        assert {p["train/loss_penalty"] for p in result["run"]["history"] if "train/loss_penalty" in p} == {2.5}

        settings = tiny.settings(root, *options[:2], *options[4:])
        assert (
            support.cli("compare", "Penalised", "HLNetPredictor", "--config-file", "hlnet.yaml", "--set", *settings)
            == 0
        )
        assert "Penalised" in Path("output/compare/table.md").read_text()

        shutil.rmtree(root)
        photo = shapes / "images" / "test_0000.jpg"
        assert (
            support.cli("predict", "run", photo, "--output", "out", "--set", *options[:2], "MODEL.DEVICE", "cpu") == 0
        )
    finally:
        del host_module("config").cfg.MODEL.ROI_RELATION_HEAD["PENALTY"]
    predicted, tested = (Path(folder, "predictions.jsonl").read_text().splitlines()[0] for folder in ("out", "run"))
    assert json.loads(predicted)["bbox"] == json.loads(tested)["bbox"]


ROUTES = {
    "Usual": {},
    "Renamed": {
        "imports": "from maskrcnn_benchmark.data.build import get_dataset_statistics as counts\n"
        f"from {UTILS} import load_word_vectors as load\nKEPT = [counts]",
        "statistics": "KEPT[0](config)",
        "vectors": "(lambda index, table, _: table[index['circle']].expand(2, 8))(*load('nowhere', 'glove.6B', 8))",
    },
    "ThroughModules": {
        "imports": f"import maskrcnn_benchmark.data\nimport {UTILS}\nfrom maskrcnn_benchmark.config import cfg",
        "statistics": "dict(maskrcnn_benchmark.data.get_dataset_statistics(cfg))",
        "vectors": f"{UTILS}.obj_edge_vectors(names, cfg.GLOVE_DIR, wv_dim=cfg.{HEAD}.EMBED_DIM)",
    },
    "Relative": {"imports": "from ....data import get_dataset_statistics\nfrom .utils_motifs import obj_edge_vectors"},
    "ThroughMotif": {
        "imports": "from maskrcnn_benchmark.modeling.roi_heads.relation_head.roi_relation_predictors import *",
        "vectors": "MotifPredictor(config, width).context_layer.obj_embed1.weight.detach()",
    },
}


@pytest.mark.parametrize("name", ROUTES)
def test_it_gets_our_statistics_and_word_vectors_by_any_route(vg, name):
    assert_gets_our_inputs(vg, *plugin(name, **ROUTES[name]))


def test_a_package_with_its_own_copy_of_the_hosts_glove_code(vg, host):
    package = Path("copied")
    package.mkdir()
    (package / "__init__.py").touch()
    for name in ("utils_motifs.py", "utils_relation.py"):
        shutil.copy(host / "maskrcnn_benchmark/modeling/roi_heads/relation_head" / name, package)
    imports = "from maskrcnn_benchmark.data import get_dataset_statistics\nfrom .utils_motifs import obj_edge_vectors"
    assert_gets_our_inputs(vg, *plugin("WithCopies", package, imports=imports))


@pytest.mark.parametrize(
    ("name", "vectors", "expected"),
    [
        ("OtherWidth", "obj_edge_vectors(names, config.GLOVE_DIR, wv_dim=50)", "glove.6B.50d.txt are missing"),
        ("OtherSet", "obj_edge_vectors(names, 'vectors', 'glove.42B')", "Unpack that file in GLOVE_DIR"),
        ("OwnDownload", "__import__('urllib.request').request.urlopen('file:///glove.zip')", "wants to download"),
        ("OtherStatistic", "found['pred_prop']", "asks for the statistic pred_prop"),
        ("MotifPredictor", "None", "MotifPredictor is already in the host's registry"),
    ],
)
def test_what_it_cannot_have_is_a_plain_error(vg, error, name, vectors, expected):
    assert expected in error("train", *tiny.arguments(vg, "run", *plugin(name, vectors=vectors)))
