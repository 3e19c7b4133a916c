"""The host's own tools, after register()."""

import logging
import runpy

import pytest
import torch

from tests import support
from tests.host import tiny
from tests.support import HEAD, MODES, OURS, PROJECT

pytestmark = pytest.mark.host


def own_loop(host, vg, folder, *options):
    """As a user would: the host's global config, its stock YAML, and its train() and run_test()."""
    from maskrcnn_benchmark.config import cfg

    cfg = cfg.clone()
    cfg.merge_from_file(host / "configs" / tiny.STOCK)
    cfg.merge_from_list([str(word) for word in tiny.arguments(vg, folder, "TEST.IMS_PER_BATCH", 1, *options)[2:]])
    tool, logger = runpy.run_path(str(host / "tools" / "relation_train_net.py")), logging.getLogger("own loop")
    model = tool["train"](cfg, 0, False, logger)
    tool["run_test"](cfg, model, False, logger)
    return model, torch.load(next(folder.glob("inference/*/result_dict.pytorch")), weights_only=False)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("predictor", [*OURS, "MotifPredictor"])
def test_it_trains_and_the_engine_scores_its_checkpoint_alike(host, vg, tmp_path, predictor, mode):
    options = f"{HEAD}.PREDICTOR", predictor, *MODES[mode]
    _, scores = own_loop(host, vg, tmp_path, *options)
    assert support.cli("test", *tiny.arguments(vg, "again", *options, "MODEL.WEIGHT", "model_final.pth")) == 0
    theirs = scores[f"{mode}_recall_nogc"][100]
    assert support.result("again")["metrics"]["ng-R@100"] == pytest.approx(100 * sum(theirs) / len(theirs))


def test_float16_in_the_hosts_loop_is_real(host, vg, tmp_path):
    seen = set()
    with torch.nn.modules.module.register_module_forward_hook(
        lambda _, inputs, output: seen.add(getattr(output, "dtype", None))
    ):
        model, _ = own_loop(host, vg, tmp_path, f"{HEAD}.PREDICTOR", "HLNetPredictor", "DTYPE", "float16")
    assert torch.float16 in seen
    assert all(parameter.isfinite().all() for parameter in model.parameters())


def test_the_example_trains_a_detector_that_a_relation_run_takes(shapes):
    options = *support.NARROW, "DATASETS.ROOT", shapes, "SOLVER.MAX_ITER", 2
    support.python(PROJECT / "examples" / "train_detector.py", "demo/detector_training.yaml", *options)
    configs = [
        word for name in ("demo/hlnet", "demo/detector", "modes/sgdet") for word in ("--config-file", f"{name}.yaml")
    ]
    assert support.cli("train", *configs, *options) == 0
    assert support.result("output/demo/HLNetPredictor-sgdet")["mode"] == "sgdet"


def test_torch_and_numpy_are_left_as_they_are():
    import numpy as np

    assert not (hasattr(torch, "_six") or hasattr(torch.hub, "_download_url_to_file") or hasattr(np, "float"))
