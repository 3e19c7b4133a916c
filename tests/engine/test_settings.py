"""No setting is ignored or fails late, and an ordinary file or machine works or gets its true cause."""

import errno
import json
import os
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch

from sgg_plugins import UserError, load_config, machine
from sgg_plugins.data import layout
from sgg_plugins.host import visual_genome
from tests import support
from tests.host import tiny
from tests.support import HEAD, MODES, OURS, small

BIAS = f"{HEAD}.PREDICT_USE_BIAS"
WITH_TABLES = [f"{HEAD}.HLNET.FREQUENCY_BIAS", True, f"{HEAD}.KWGNN.FREQUENCY_BIAS", True]


@pytest.mark.parametrize("predictor", OURS)
def test_label_smoothing_and_the_frequency_bias_reach_both_models(shapes, predictor):
    def trained(folder, *options):
        own = f"{HEAD}.PREDICTOR", predictor, *WITH_TABLES, "SOLVER.MAX_ITER", 1
        run = support.train(small(shapes, folder, *own, *options))["run"]
        return run["history"][0]["train/loss_rel"], run["parameters"]

    loss, parameters = trained("plain")
    assert trained("smooth", f"{HEAD}.LABEL_SMOOTHING_LOSS", True)[0] != loss
    assert trained("unbiased", BIAS, False)[1] == parameters - 6**3


def test_a_knee_alone_is_an_error(shapes, error):
    assert "TEST.LOGIT_ADJUSTMENT" in error("train", *small(shapes, "run", "TEST.ADJUSTMENT_KNEE", 0.1))


def test_one_line_names_every_key_that_the_run_does_not_read(shapes, capsys):
    Path("own.yaml").write_text("_BASE_: demo/hlnet.yaml\nSOLVER: {STEPS: [3, 4], MAX_ITER: 1, WEIGHT_DECAY: 0}")
    unread = {"MODEL.PRETRAINED_DETECTOR_CKPT": "x.pth", f"{HEAD}.CONTEXT_HIDDEN_DIM": 8, "SOLVER.MOMENTUM": 0.5}
    options = *support.pairs(unread), "DATASETS.ROOT", shapes, "MODEL.DEVICE", "cpu"
    assert support.cli("train", "--skip-test", "--config-file", "own.yaml", *options) == 0
    (line,) = (line for line in capsys.readouterr().out.splitlines() if "does not read" in line)
    assert line == f"Warning: this run does not read {', '.join([*unread, 'SOLVER.STEPS'])}."


@pytest.mark.host
@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("MODEL.RPN.PRE_NMS_TOP_N_TEST", -1),
        ("MODEL.RPN.NMS_THRESH", 0),
        ("MODEL.RPN.FG_IOU_THRESHOLD", 0.1),
        ("MODEL.RPN.ANCHOR_SIZES", "(32, 64)"),
        ("MODEL.ROI_BOX_HEAD.POOLER_SCALES", "()"),
        ("MODEL.ROI_BOX_HEAD.FEATURE_EXTRACTOR", "FPN2MLP"),
        (f"{HEAD}.FEATURE_EXTRACTOR", "Relation"),
        (f"{HEAD}.CONTEXT_DROPOUT_RATE", 20),
        (f"{HEAD}.CONTEXT_OBJ_LAYER", 0),
        (f"{HEAD}.CAUSAL.FUSION_TYPE", "add"),
        (f"{HEAD}.CAUSAL.CONTEXT_LAYER", "motif"),
    ],
)
def test_a_bad_value_of_the_hosts_is_named_at_the_start(vg, error, key, value):
    options = f"{HEAD}.PREDICTOR", "CausalAnalysisPredictor", *MODES["sgdet"], key, value
    assert key in error("train", *tiny.arguments(vg, "run", *options)) and not Path("run").exists()


@pytest.mark.parametrize("usable", [0, 1], ids=["old driver", "no kernel for it"])
def test_a_gpu_that_this_build_cannot_use_is_an_error(shapes, monkeypatch, error, capsys, usable):
    ones = torch.ones

    def first_kernel(*sizes, device=None, **options):
        if torch.device(device or "cpu").type == "cuda":
            raise RuntimeError("CUDA error: no kernel image is available\nand more")
        return ones(*sizes, device=device, **options)

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(machine, "nvidia_gpus", lambda: "Tesla V100, 470.82")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(usable))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: usable)
    monkeypatch.setattr(torch, "ones", first_kernel)
    arguments = small(shapes, "run", "MODEL.DEVICE", "")
    message = error("train", *arguments)
    assert "Tesla V100" in message and "cu126" in message
    assert support.cli("doctor", *arguments) == 1 and "PROBLEM Device" in capsys.readouterr().out


@pytest.mark.host
def test_a_config_that_the_host_saved_on_another_machine(vg, tmp_path):
    shutil.copytree(vg, "datasets/vg")
    stock = load_config("hlnet.yaml", [*support.NARROW, *tiny.DETECTOR, *tiny.STEPS]).clone()
    stock.defrost()
    stock.update(PATHS_CATALOG="/elsewhere/config/paths_catalog.py", PATHS_DATA="/elsewhere/data", OUTPUT_DIR="out")
    Path("theirs.yml").write_text(stock.dump())
    files = "MODEL.PRETRAINED_DETECTOR_CKPT", vg / "detector.pth", "GLOVE_DIR", vg
    assert support.train(["--config-file", "theirs.yml", *files])["source"]["root"] == str(tmp_path / "datasets" / "vg")


@pytest.mark.parametrize("named", ["/home/someone/run/model_0000004.pth\n", "C:\\run\\model_0000004.pth"])
def test_last_checkpoint_decides_in_a_folder_of_the_hosts(shapes, trained, named):
    Path("theirs").mkdir()
    for name, iteration in (("model_0000004.pth", 4), ("model_final.pth", 6)):
        torch.save({"model": torch.load(trained / name)["model"], "iteration": iteration}, Path("theirs", name))
    Path("theirs/last_checkpoint").write_text(named)
    assert support.result(support.tested(small(shapes, "theirs")))["run"]["iteration"] == 4

    for path in Path("theirs").glob("*.pth"):
        path.unlink()
    support.train(small(shapes, "theirs"))
    assert support.result(support.tested(small(shapes, "theirs")))["run"]["iteration"] == 6


@pytest.fixture
def vg_files(shapes, tmp_path):
    return visual_genome.VisualGenomeFiles.under(tiny.write_visual_genome(tmp_path / "vg", shapes))


def read_test_split(files):
    return visual_genome.read_split(files, "VG_test", True, False)


def test_an_hdf5_file_gets_its_true_cause(vg_files, monkeypatch):
    with h5py.File(vg_files.graphs, "r+") as file:
        file.move("boxes_1024", "boxes_2592")
    with pytest.raises(UserError, match="no table boxes_1024; its tables are boxes_2592"):
        read_test_split(vg_files)
    os.truncate(vg_files.graphs, 3000)
    with pytest.raises(UserError, match="not a whole HDF5 file"):
        read_test_split(vg_files)

    def fail(*_, locking):
        raise OSError(errno.EIO if locking is False else errno.ENOLCK, "a long story")

    monkeypatch.setattr(h5py, "File", fail)
    with pytest.raises(UserError, match=os.strerror(errno.EIO)):
        read_test_split(vg_files)


def test_a_failing_disk_is_not_blamed_on_the_checkpoint(shapes, trained, monkeypatch, error):
    def fail(*_, **__):
        raise OSError(errno.EIO, os.strerror(errno.EIO))

    run = shutil.copytree(trained, Path("run"))
    before = support.snapshot(run)
    monkeypatch.setattr(torch, "load", fail)
    for command in ("test", "train"):
        message = error(command, *small(shapes, run))
        assert os.strerror(errno.EIO) in message and "again" not in message
    assert support.snapshot(run) == before


@pytest.mark.host
def test_attributes_on_a_subset_state_the_limit(vg, error):
    assert "needs all of Visual Genome" in error("train", *tiny.arguments(vg, "run", "MODEL.ATTRIBUTE_ON", True))


def test_a_cut_off_outcomes_file_gives_one_line_and_a_test_mends_it(shapes, trained, error):
    run = shutil.copytree(trained, Path("run"))
    os.truncate(run / "outcomes.npz", 100)
    (run / "model_final.pth").rename("final.pth")
    (run / "config.yml").unlink()
    message = error("compare", run, "--output", "out")
    assert "outcomes.npz" in message and "Traceback" not in message
    Path("final.pth").rename(run / "model_final.pth")
    assert support.tested(small(shapes, run)) == run and support.cli("compare", run, "--output", "out") == 0


def write_raw_gqa(root, images):
    """Random scenes with the 1,700 classes and 310 predicates of unfiltered GQA."""
    rng = np.random.default_rng(0)
    layout.write_vocabulary(root, [f"object {n}" for n in range(1700)], [f"predicate {n}" for n in range(310)])
    for split, count in (("train", images), ("val", 2), ("test", 2)):
        records = [
            {
                "img_fn": f"{split}{number}",
                "img_size": [500, 500],
                "bbox": np.sort(rng.integers(0, 250, (16, 2, 2)) + [[0], [250]], 1).reshape(16, 4).tolist(),
                "det_labels": rng.integers(0, 1700, 16).tolist(),
                "rel": [[s, s + 1, int(rng.integers(310))] for s in range(15)],
            }
            for number in range(count)
        ]
        layout.annotation_file(root, split).write_text(json.dumps(records))
    return root


@pytest.mark.parametrize("name", ["hlnet", "kwgnn"])
def test_raw_gqas_vocabulary_needs_no_dense_table(tmp_path, monkeypatch, error, name):
    """That table has 900 million cells."""
    root = write_raw_gqa(tmp_path / "gqa", 20)
    arguments = small(root, "run", "SOLVER.MAX_ITER", 1, config=f"layout/{name}.yaml")
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "16000")
    assert support.cli("doctor", *arguments) == 0
    support.train(arguments)
    assert Path("run/model_final.pth").stat().st_size < 5e6
    dense = *WITH_TABLES, "OUTPUT_DIR", "dense"
    assert "PREDICT_USE_BIAS False" in error("train", *arguments, *dense)
