"""doctor, the example predictor, start-up and packaging."""

import shutil
import zipfile
from pathlib import Path

import pytest

from sgg_plugins.data import layout
from tests import support
from tests.support import PROJECT, small


def test_doctor_summarises_sound_data(shapes, capsys):
    assert support.cli("doctor", *small(shapes, "run")) == 0
    output = capsys.readouterr().out
    for part in (
        "torch",
        "demo_train: 14 images",
        "3 images without a relation",
        "Long tail",
        "Heterophily",
        "Ready to train",
    ):
        assert part in output
    assert not Path("run").exists()


def test_doctor_lists_every_problem(shapes, tmp_path, capsys):
    root = shutil.copytree(shapes, tmp_path / "data")
    (root / "images" / "val_0000.jpg").unlink()
    layout.write_split(root, "test", support.read_records(root, "train"))
    options = "MODEL.DEVICE", "cuda:99", f"{support.HEAD}.WORD_VECTORS", "glove"
    assert support.cli("doctor", *small(root, "run", *options)) == 1
    problems = [line.split()[1] for line in capsys.readouterr().out.splitlines() if line.startswith("PROBLEM")]
    assert problems == ["Device", "GloVe", "Split", "Overlap"]


@pytest.mark.parametrize("backend", ["builtin", pytest.param("host", marks=pytest.mark.host)])
def test_the_example_predictor_trains(shapes, backend):
    _, base, *options = small(shapes, "run", "BACKEND", backend)
    assert (
        support.cli("train", "--config-file", base, "--config-file", PROJECT / "examples" / "pair_mlp.yaml", *options)
        == 0
    )
    assert support.result("run")["predictor"] == "PairMLPPredictor"


def test_help_does_not_wait_for_pytorch():
    code = "import sys, sgg_plugins.cli as c\ntry: c.main(['-h'])\nfinally: print({'torch'} & set(sys.modules))"
    output = support.python("-c", code)
    assert "predict" in output and output.endswith("set()\n")


def test_a_wheel_holds_every_config_and_finds_them(tmp_path):
    source = shutil.copytree(
        PROJECT,
        tmp_path / "source",
        ignore=shutil.ignore_patterns(".*", "output", "datasets", "checkpoints", "glove", "build"),
    )
    support.python("-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, source)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall("site")
    packaged, own = (
        {p.relative_to(root) for p in root.rglob("*.yaml")}
        for root in (Path("site/sgg_plugins/configs"), PROJECT / "configs")
    )
    assert packaged == own
    code = "from sgg_plugins.config.layers import find_config; print(find_config('demo/hlnet.yaml'))"
    assert Path(support.python("-c", code, cwd="site").strip()).is_relative_to(tmp_path / "site")
