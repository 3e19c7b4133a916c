"""Times the whole relation head, from feature maps to logits, beside the official HL-Net's.

SGCls, one 600×1000 image, default widths, float32, random weights. Training is the forward and backward pass.
Without --peer it shows only how our heads grow, as with --boxes 12 50 100 200.
"""

import argparse
from pathlib import Path
from typing import Any

import harness
import numpy as np
import stock
import torch
from harness import HEAD, HEIGHT, OBJECTS, WIDTH

from sgg_plugins import load_config

CONFIGS = ["hlnet.yaml", "kwgnn.yaml", "hlnet_fast.yaml", "kwgnn_fast.yaml"]


def build_head(config: str, device: str) -> torch.nn.Module:
    if config == "official":
        cfg = stock.stock_config([*stock.OFFICIAL, *stock.MODES["sgcls"], "MODEL.DEVICE", device])
        from maskrcnn_benchmark.modeling.roi_heads.relation_head.relation_head import build_roi_relation_head

        return build_roi_relation_head(cfg, 256)
    from sgg_plugins.backends import open_backend

    cfg = load_config(config, [*stock.MODES["sgcls"], f"{HEAD}.WORD_VECTORS", "learned"])
    return open_backend(cfg).build_model(stock.STATISTICS, pretrained=False).roi_heads.relation


def work(config: str, boxes: list[int], phases: list[str], device: str, seed: int) -> dict[str, dict]:
    torch.manual_seed(seed)
    head = build_head(config, device).to(device)
    from maskrcnn_benchmark.structures.bounding_box import BoxList

    maps = [torch.randn(1, 256, 608 // stride, 1024 // stride, device=device) for stride in (4, 8, 16, 32, 64)]

    def step(count: int, phase: str) -> None:
        rng = np.random.default_rng([seed, count])
        target = BoxList(torch.from_numpy(harness.random_boxes(rng, count)), (WIDTH, HEIGHT))
        target.add_field("labels", torch.from_numpy(rng.integers(1, OBJECTS, count)))
        proposal = target.copy_with_fields("labels")
        proposal.add_field("predict_logits", torch.randn(count, OBJECTS))
        matrix, (subjects, objects, predicates) = (
            np.zeros((count, count), int),
            harness.random_relations(rng, count, count // 2).T,
        )
        matrix[subjects, objects] = predicates
        target.add_field("relation", torch.from_numpy(matrix), is_triplet=True)
        with torch.set_grad_enabled(phase == "train"):
            losses = head.train(phase == "train")(maps, [proposal.to(device)], [target.to(device)])[2]
        if phase == "train":
            sum(losses.values()).backward()
            head.zero_grad()

    results = {}
    for phase in phases:
        step(7, phase)  # warm-up
        for count in boxes:
            repeats = 3 if count <= 20 or device == "cuda" else 1
            results[f"{phase} {count}"] = harness.measure(lambda: step(count, phase), device, repeats)  # noqa: B023
    return results


def compare(arguments: argparse.Namespace) -> list[dict[str, Any]]:
    task = {key: getattr(arguments, key) for key in ("boxes", "phases", "device", "seed")}
    peer = harness.run_alone(__file__, task | {"config": "official"}, arguments.peer) if arguments.peer else {}
    cases = []
    for config in arguments.configs:
        for key, ours in harness.run_alone(__file__, task | {"config": config}).items():
            case = {"config": config, "phase": key.split()[0], "boxes": int(key.split()[1]), **ours}
            if theirs := peer.get(key):
                case |= {"peer_seconds": theirs["seconds"], "peer_peak_mb": theirs["peak_mb"]}
                case |= {
                    "speedup": theirs["seconds"] / ours["seconds"],
                    "memory_ratio": ours["peak_mb"] / theirs["peak_mb"],
                }
            cases.append(harness.report(case))
    return cases


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", type=Path, metavar="HLNET_CHECKOUT", help="a checkout of siml3/HL-Net")
    parser.add_argument("--configs", nargs="+", default=CONFIGS)
    parser.add_argument("--boxes", nargs="+", type=int, default=[12, 20, 64])
    parser.add_argument("--phases", nargs="+", choices=("test", "train"), default=["test", "train"])
    parser.add_argument("--device", choices=("cpu", "cuda"), default=harness.default_device())
    parser.add_argument("--seed", type=int, default=0)
    harness.main(parser, work, compare)
