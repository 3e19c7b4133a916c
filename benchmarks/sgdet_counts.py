"""Counts one SGDet training iteration on the code path of a GPU: reads from the device, operators and tensor memory.

It needs no GPU. The iteration runs from decoded images to the optimiser's step, with the real shapes. Products and
convolutions are skipped, so the RPN's and the box head's outputs are drawn at random. It takes as much memory as it
reports.
"""

import argparse
import gc
import tempfile
from pathlib import Path
from typing import Any

import generated
import harness
import ours
import stock
import torch
from counting import Counts, as_on_a_gpu
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves

from sgg_plugins.engine.model import Model
from sgg_plugins.engine.runtime import computing_as


def draw_outputs(model: Model, candidates: list[int]) -> None:
    """`candidates` gets the number of boxes and classes that go into each class-wise NMS."""

    def of_the_rpn(module: Any, inputs: Any, output: Any) -> None:
        with _disable_current_modes():
            for level in tree_leaves(output):
                level.normal_(0, 0.5)

    def of_the_box_head(module: Any, inputs: Any, output: Any) -> None:
        logits, offsets = output
        with _disable_current_modes():
            offsets.normal_()
            logits.normal_(0, 2)
            logits[:, 0] = 7.5  # Most proposals are background.
            passing = logits.softmax(1)[:, 1:] > model.detector.settings.score_thresh
            candidates.append(int(passing.sum()))

    model.detector.rpn.head.register_forward_hook(of_the_rpn)
    model.detector.box.predictor.register_forward_hook(of_the_box_head)


def resident_bytes() -> int:
    """Of all tensors that live between iterations: weights, their folded copies and the optimiser's state."""
    gc.collect()
    storages = (value.untyped_storage() for value in gc.get_objects() if issubclass(type(value), torch.Tensor))
    return sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())


def work(config: str, batch: int, options: list[str]) -> dict[str, Any]:
    model = ours.build_model(config, [*stock.MODES["sgdet"], "SOLVER.IMS_PER_BATCH", batch, *options], "cpu")
    with tempfile.TemporaryDirectory() as folder:
        generated.write_data(Path(folder), boxes=12, training_images=batch, test_images=1)
        samples = generated.training_samples(Path(folder), model)
    learner = generated.Learner(model)
    candidates: list[int] = []
    draw_outputs(model, candidates)
    with computing_as(model.head.config, torch.device("cpu")), as_on_a_gpu():
        with Counts(skip_arithmetic=True):  # The first iteration folds the batch norms and makes the momenta.
            learner.step(generated.detect(model, samples[:1]))
        resident = resident_bytes()
        with Counts(skip_arithmetic=True) as counts:
            detections = generated.detect(model, samples)
            of_the_detector = counts.summary()
            learner.step(detections)
    return {
        "boxes": min(detections.counts),
        "nms_candidates_an_image": candidates[-1] // batch,
        "reads": counts.reads.total(),
        "detector_reads": of_the_detector["reads"],
        "operators": counts.operators.total(),
        "detector_operators": of_the_detector["operators"],
        "resident_gib": resident / 2**30,
        "peak_gib": (resident + counts.peak_bytes) / 2**30,
    }


def compare(arguments: argparse.Namespace) -> list[dict[str, Any]]:
    figures = work(arguments.config_file, arguments.batch, arguments.options)
    return [harness.report({"config": arguments.config_file, "batch": arguments.batch} | figures)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config-file", default="hlnet.yaml")
    parser.add_argument("--batch", type=int, default=6)
    parser.add_argument("options", nargs="*", metavar="KEY VALUE", help="config keys to override")
    harness.main(parser, work, compare)
