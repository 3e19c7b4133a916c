"""Times the whole relation head, from feature maps to logits, beside the official HL-Net's.

SGCls, 600×1000 images, default widths, float32, random weights. Training is the forward and backward pass.
Without --peer it shows only how our heads grow, as with --boxes 12 50 100 200. With --counts it times nothing, and
counts the FLOPs, operators, reads from the device and tensor memory of the code that a GPU runs.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import harness
import numpy as np
import ours
import stock
import torch
from counting import Counts, as_on_a_gpu
from harness import HEIGHT, OBJECTS, WIDTH

from sgg_plugins.detectors.interface import Detections
from sgg_plugins.detectors.maps import Maps

CONFIGS = ["hlnet.yaml", "kwgnn.yaml", "hlnet_fast.yaml", "kwgnn_fast.yaml"]
# Each ratio is the official head's figure over ours.
RATIOS = {
    "seconds": "speedup",
    "cpu_seconds": "cpu_speedup",
    "gflops": "fewer_flops",
    "operators": "fewer_operators",
}


class Image(NamedTuple):
    boxes: np.ndarray
    labels: np.ndarray
    relations: np.ndarray
    logits: torch.Tensor  # the detector's


Step = Callable[[list[torch.Tensor], list[Image], bool], None]  # feature maps, images, and whether to train


def random_image(rng: np.random.Generator, count: int, device: str) -> Image:
    boxes = harness.random_boxes(rng, count)
    labels = rng.integers(1, OBJECTS, count)
    relations = harness.random_relations(rng, count, count // 2)
    return Image(boxes, labels, relations, torch.randn(count, OBJECTS, device=device))


def official_head(device: str) -> Step:
    cfg = stock.stock_config([*stock.OFFICIAL, *stock.MODES["sgcls"], "MODEL.DEVICE", device])
    from maskrcnn_benchmark.modeling.roi_heads.relation_head.relation_head import build_roi_relation_head
    from maskrcnn_benchmark.structures.bounding_box import BoxList

    head = build_roi_relation_head(cfg, 256).to(device)

    def step(levels: list[torch.Tensor], images: list[Image], training: bool) -> None:
        proposals = []
        targets = []
        for image in images:
            target = BoxList(torch.from_numpy(image.boxes), (WIDTH, HEIGHT))
            target.add_field("labels", torch.from_numpy(image.labels))
            proposal = target.copy_with_fields("labels")
            proposal.add_field("predict_logits", image.logits)
            matrix = np.zeros((len(image.boxes), len(image.boxes)), int)
            subjects, objects, predicates = image.relations.T
            matrix[subjects, objects] = predicates
            target.add_field("relation", torch.from_numpy(matrix), is_triplet=True)
            proposals.append(proposal.to(device))
            targets.append(target.to(device))
        with torch.set_grad_enabled(training):
            losses = head.train(training)(levels, proposals, targets)[2]
        if training:
            sum(losses.values()).backward()
            head.zero_grad()

    return step


def our_head(config: str, device: str) -> Step:
    model = ours.build_model(config, stock.MODES["sgcls"], device)

    def step(levels: list[torch.Tensor], images: list[Image], training: bool) -> None:
        each = [ours.detections(levels, *image) for image in images]
        maps = Maps.of_batch(levels, ours.SCALES)
        batch = Detections([one.samples[0] for one in each], maps, [one.images[0] for one in each])
        ours.head_step(model, batch, training)

    return step


def timed(step: Callable[[], None], device: str, repeats: int) -> dict[str, float]:
    """CPU time as well, which other work on the machine disturbs less."""
    cpu_seconds = []

    def once() -> None:
        started = time.process_time()
        step()
        cpu_seconds.append(time.process_time() - started)

    return harness.measure(once, device, repeats) | {"cpu_seconds": median(cpu_seconds)}


def counted(step: Callable[[], None]) -> dict[str, float]:
    with as_on_a_gpu(), Counts(skip_arithmetic=True) as counts:
        step()
    return counts.summary()


def work(
    config: str, boxes: list[int], images: int, phases: list[str], counts: bool, device: str, seed: int
) -> dict[str, dict]:
    torch.manual_seed(seed)
    head = official_head(device) if config == "official" else our_head(config, device)
    levels = [torch.randn(images, 256, 608 // stride, 1024 // stride, device=device) for stride in (4, 8, 16, 32, 64)]

    def step_for(count: int, phase: str) -> Callable[[], None]:
        rng = np.random.default_rng([seed, count])
        return partial(head, levels, [random_image(rng, count, device) for _ in range(images)], phase == "train")

    results = {}
    for phase in phases:
        if not counts:
            step_for(7, phase)()  # warm-up
        for count in boxes:
            step = step_for(count, phase)
            repeats = 3 if count <= 20 or device == "cuda" else 1
            results[f"{phase} {count}"] = counted(step) if counts else timed(step, device, repeats)
    return results


def beside(figures: dict[str, float], theirs: dict[str, float]) -> dict[str, float]:
    """The official head's figures, and the ratios."""
    memory = "peak_mb" if "peak_mb" in figures else "tensor_mb"
    peer = {f"peer_{name}": value for name, value in theirs.items()}
    ratios = {ratio: theirs[name] / figures[name] for name, ratio in RATIOS.items() if name in figures}
    return peer | ratios | {"memory_ratio": figures[memory] / theirs[memory]}


def compare(arguments: argparse.Namespace) -> list[dict[str, Any]]:
    if arguments.counts:
        arguments.device = "cpu"
    task = {key: getattr(arguments, key) for key in ("boxes", "images", "phases", "counts", "device", "seed")}
    peer = harness.run_alone(__file__, task | {"config": "official"}, arguments.peer) if arguments.peer else {}
    cases = []
    for config in arguments.configs:
        for key, figures in harness.run_alone(__file__, task | {"config": config}).items():
            phase, boxes = key.split()
            case = {"config": config, "phase": phase, "boxes": int(boxes), **figures}
            if key in peer:
                case |= beside(figures, peer[key])
            cases.append(harness.report(case))
    return cases


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", type=Path, metavar="HLNET_CHECKOUT", help="a checkout of siml3/HL-Net")
    parser.add_argument("--configs", nargs="+", default=CONFIGS)
    parser.add_argument("--boxes", nargs="+", type=int, default=[12, 20, 64])
    parser.add_argument("--images", type=int, default=1, help="how many are in a batch")
    parser.add_argument("--phases", nargs="+", choices=("test", "train"), default=["test", "train"])
    parser.add_argument("--counts", action="store_true", help="count instead of timing; needs no GPU")
    parser.add_argument("--device", choices=("cpu", "cuda"), default=harness.default_device())
    parser.add_argument("--seed", type=int, default=0)
    harness.main(parser, work, compare)
