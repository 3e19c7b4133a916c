"""Every tensor is on the right device, checked without a GPU."""

from dataclasses import replace
from unittest.mock import patch

import pytest
import torch
from torch.utils.data._utils.pin_memory import pin_memory

from sgg_plugins import SceneGraphGenerator
from sgg_plugins.data import layout
from sgg_plugins.data.samples import Sample, View
from tests import support
from tests.host import tiny
from tests.host.stages import build, detect
from tests.placement import pretended_gpu
from tests.support import HEAD, MODES, OURS, PROJECT

ON_GPU = "MODEL.DEVICE", "cuda"
VARIANTS = sorted((PROJECT / "configs/ablations/kwgnn").glob("table4_0[2-7]_*.yaml"))


def agrees_with_the_cpu(arguments):
    """Trains on the pretended GPU, resumes there, and gets the same scores when it tests on the CPU."""
    with pretended_gpu() as gpu:
        support.train([*arguments, *ON_GPU, "SOLVER.MAX_ITER", 1])
        there = support.train([*arguments, *ON_GPU, "SOLVER.MAX_ITER", 2])
    assert gpu.waits["cpu"]
    assert support.result(support.tested(arguments))["metrics"] == pytest.approx(there["metrics"])


def test_the_pretence_refuses_what_a_gpu_would():
    with pretended_gpu():
        layer, x = torch.nn.Linear(2, 2).to("cuda"), torch.ones(2, device="cuda")
        assert layer(x).is_cuda and x.new_ones(1).is_cuda and x[torch.arange(1)].is_cuda and x.cpu().numpy().all()
        for mistake in (lambda: layer(torch.ones(2)), lambda: x + torch.arange(2), lambda: torch.ones(2)[x.long()]):
            with pytest.raises(RuntimeError, match="both devices"):
                mistake()
        with pytest.raises(TypeError, match="numpy"):
            (2 * x).numpy()


@pytest.mark.parametrize("mode", ["predcls", "sgcls"])
@pytest.mark.parametrize("predictor", [*OURS, "FrequencyPredictor"])
def test_the_builtin_backend(shapes, predictor, mode):
    options = f"{HEAD}.PREDICTOR", predictor, *MODES[mode], f"{HEAD}.EXTRAS.LATE_FREQUENCY", 0.2
    agrees_with_the_cpu(support.small(shapes, "run", *options, "SOLVER.SCHEDULE.TYPE", "WarmupMultiStepLR"))


@pytest.mark.parametrize("variant", VARIANTS, ids=lambda path: path.stem)
def test_kwgnns_variants(shapes, variant):
    with pretended_gpu() as gpu:
        assert (
            support.cli(
                "train", "--config-file", "demo/kwgnn.yaml", *support.small(shapes, "run", *ON_GPU, config=variant)
            )
            == 0
        )
    assert gpu.waits["cpu"]


@pytest.mark.host
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("predictor", [*OURS, "MotifPredictor", "VCTreePredictor", "TransformerPredictor"])
def test_the_host_backend(vg, predictor, mode):
    agrees_with_the_cpu(tiny.arguments(vg, "run", f"{HEAD}.PREDICTOR", predictor, *MODES[mode]))


@pytest.mark.parametrize("predictor", OURS)
def test_a_larger_batch_waits_for_the_device_no_more_often(shapes, predictor):
    waits = []
    for images in (2, 8):
        options = f"{HEAD}.PREDICTOR", predictor, "SOLVER.IMS_PER_BATCH", images, "SOLVER.TO_VAL", False
        arguments = support.small(shapes, f"run{images}", *options, "DATALOADER.FEATURE_CACHE_MB", 0, *ON_GPU)
        with pretended_gpu() as gpu:
            assert support.cli("train", "--skip-test", *arguments) == 0
        waits.append(gpu.waits.total())
    assert 0 < waits[0] == waits[1]


def test_predicting(shapes, trained):
    record = support.read_records(shapes, "test")[0]
    given = shapes / "images" / f"{record['img_fn']}.jpg", record["bbox"], record["det_labels"]
    with pretended_gpu():
        there = SceneGraphGenerator(trained, ON_GPU)(*given)
    for one, other in zip(there.triplets(), SceneGraphGenerator(trained)(*given).triplets(), strict=True):
        assert one == replace(other, score=pytest.approx(other.score, abs=1e-6))


@pytest.mark.host
def test_the_detector_waits_for_the_device_a_few_times_whatever_the_classes(vg):
    """The host's own code waits for each level and each class of each image."""
    waits = {}
    for fast in (True, False):
        with pretended_gpu() as gpu:
            _, model, samples = build(vg, *MODES["sgdet"], *ON_GPU, "FAST_ROUTES", fast, training=True)
            gpu.waits.clear()
            assert detect(model, samples).boxes.is_cuda
        waits[fast] = gpu.waits
    assert (waits[True]["nms"], waits[False]["nms"]) == (2, 2 * (5 + 5))
    assert waits[True].total() <= 15


def test_the_loader_pins_decoded_images(shapes):
    scene = layout.read_split(shapes, "train").scenes[0]
    plain = Sample(scene, View((40, 30)))
    with patch.object(torch.Tensor, "pin_memory", lambda tensor, *_: tensor.clone()):
        pinned, left = pin_memory([replace(plain, decoded=plain.pixels()), plain])
    assert left is plain
    assert pinned.pixels_on(torch.device("cpu")) is pinned.pinned
    assert torch.equal(pinned.pinned, plain.pixels_on(torch.device("cpu")))
