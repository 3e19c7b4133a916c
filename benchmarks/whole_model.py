"""Times whole training iterations and test images, with data loading and start-up, beside the host's own loop.

train   PredCls, X-101-FPN, 20 boxes: our HL-Net in our engine, and the official one in its tools/relation_train_net.py
test    SGDet, 80 detections: the host's Motif with the same weights, in our engine and in the host's test loop
cache   the builtin backend's first epoch and its later ones, on --dataset-root or else on generated images

Images are 600×1000 JPEGs and weights are random, so nothing has to be downloaded but `cache`'s ResNet-18.
"""

import argparse
import logging
import runpy
import tempfile
import time
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Any

import harness
import numpy as np
import stock
import torch
from harness import HEAD, HEIGHT, OBJECTS, WIDTH
from PIL import Image
from torch.optim.optimizer import register_optimizer_step_post_hook

from sgg_plugins import load_config
from sgg_plugins.backends import open_backend
from sgg_plugins.data import layout
from sgg_plugins.engine import batches, runs, testing
from sgg_plugins.engine.runtime import Runtime

DATA = ["DATASETS.TRAIN", "('custom_train',)", "DATASETS.VAL", "('custom_val',)", "DATASETS.TEST", "('custom_val',)"]
MOTIF = [f"{HEAD}.PREDICTOR", "MotifPredictor", *stock.MODES["sgdet"], "MODEL.ROI_HEADS.SCORE_THRESH", 0.001]


def prepare(folder: Path, images: int) -> None:
    """A data set, and Motif with a detector whose activations stay of ordinary size."""
    rng, records = np.random.default_rng(0), []
    (folder / "images").mkdir()
    for number in range(images):
        pixels = Image.fromarray(rng.integers(0, 256, (HEIGHT // 20, WIDTH // 20, 3), np.uint8))
        pixels.resize((WIDTH, HEIGHT), Image.Resampling.BICUBIC).save(folder / "images" / f"{number}.jpg")
        record = {"img_fn": str(number), "img_size": [WIDTH, HEIGHT], "bbox": harness.random_boxes(rng, 20).tolist()}
        relations = harness.random_relations(rng, 20, 10) - [0, 0, 1]
        records.append(record | {"det_labels": rng.integers(OBJECTS - 1, size=20).tolist(), "rel": relations.tolist()})
    layout.write_vocabulary(folder, stock.VOCABULARY.objects[1:], stock.VOCABULARY.predicates[1:])
    layout.write_split(folder, "train", records)
    layout.write_split(folder, "val", records[:3])

    torch.manual_seed(0)
    weights = open_backend(load_config("hlnet.yaml", MOTIF)).build_model(stock.STATISTICS, False).state_dict()
    for ending, factor in (("stem.bn1.weight", 0.02), ("bn3.weight", 0.2), ("cls_score.weight", 4)):
        for key in weights:
            weights[key] *= factor if key.endswith(ending) else 1
    torch.save({"model": weights}, folder / "motif.pth")
    torch.save(
        {"model": {key: value for key, value in weights.items() if ".relation." not in key}}, folder / "detector.pth"
    )


def configure(ours: bool, folder: Path, options: list[Any]) -> Any:
    options = [*DATA, "DATALOADER.NUM_WORKERS", 1, "OUTPUT_DIR", tempfile.mkdtemp(dir=folder), *options]
    if ours:
        return load_config("hlnet.yaml", [*options, "DATASETS.ROOT", folder, f"{HEAD}.WORD_VECTORS", "learned"])
    cfg = stock.stock_config(options)
    from maskrcnn_benchmark.data import datasets

    from sgg_plugins.backends.host import datasets as scenes
    from sgg_plugins.config.defaults import add_keys

    # The host's loader, transforms and sampler, on our reader of the JSON layout.
    add_keys(cfg).PATHS_CATALOG, cfg.DATASETS.ROOT = str(Path(scenes.__file__).with_name("catalog.py")), str(folder)

    class Dataset(scenes.SceneDataset):
        def __init__(self, cfg: Any, split: str, transforms: Any) -> None:
            super().__init__(cfg, layout.read_split(folder, split.removeprefix("custom_")), transforms)

        def get_groundtruth(self, index: int, evaluation: bool = False) -> Any:
            target = super().get_groundtruth(index, evaluation)
            target.add_field("gamma", torch.ones(len(target)))  # The official HL-Net's own loader adds it.
            return target

    datasets.SceneDataset = Dataset
    return cfg


def step_times(device: str, run: Callable[[], object]) -> list[float]:
    """When each optimiser step ended, in seconds from the call."""
    times, started = [], time.perf_counter()
    register_optimizer_step_post_hook(lambda *_: times.append(harness.now(device) - started))
    run()
    return times


def train(ours: bool, folder: Path, device: str, batch: int, steps: int) -> dict[str, float]:
    options = ["MODEL.DEVICE", device, "MODEL.PRETRAINED_DETECTOR_CKPT", str(folder / "detector.pth")]
    options += ["SOLVER.IMS_PER_BATCH", batch, "SOLVER.MAX_ITER", steps + 1, "SOLVER.BASE_LR", 1e-4]
    options += ["SOLVER.TO_VAL", False, "SOLVER.PRE_VAL", False]

    def run() -> None:
        cfg = configure(ours, folder, options + ([] if ours else stock.OFFICIAL))
        if ours:
            runs.train(cfg, skip_test=True)
        else:
            from torch.utils.tensorboard import SummaryWriter

            from sgg_plugins.backends.host import ROOT

            tool = runpy.run_path(str(ROOT / "tools" / "relation_train_net.py"))
            tool["train"](cfg, 0, False, logging.getLogger(), SummaryWriter(cfg.OUTPUT_DIR))

    harness.reset_peak(device)
    times = step_times(device, run)
    each = median(b - a for a, b in pairwise(times))
    return {"seconds": each, "start_up_seconds": times[0] - each, "peak_mb": harness.peak_mb(device)}


def test(ours: bool, folder: Path, device: str, **_: int) -> dict[str, float]:
    started = time.perf_counter()
    cfg = configure(ours, folder, [*MOTIF, "MODEL.DEVICE", device, "TEST.IMS_PER_BATCH", 1])
    if ours:
        backend, runtime = open_backend(cfg), Runtime.alone(cfg)
        model, scenes = backend.build_model(stock.STATISTICS, pretrained=False), backend.read_split("custom_val").scenes
        loader = batches.load(cfg, scenes, backend.preparer(False), batches.test_batches(cfg, len(scenes), runtime))
    else:
        from maskrcnn_benchmark.data import make_data_loader
        from maskrcnn_benchmark.engine.inference import compute_on_dataset
        from maskrcnn_benchmark.modeling.detector import build_detection_model

        model, loader = build_detection_model(cfg), make_data_loader(cfg, mode="test")[0]
    model.load_state_dict(torch.load(folder / "motif.pth")["model"])
    model.to(device).eval()
    start_up, results = time.perf_counter() - started, []

    def run() -> None:
        if ours:
            predictions = [testing.predict(model, samples, runtime)[0] for samples in loader]
            results.extend((p.boxes, p.pairs, p.rel_scores) for p in predictions)
        else:
            found = compute_on_dataset(model, loader, torch.device(device)).values()
            results.extend((r.bbox, r.get_field("rel_pair_idxs"), r.get_field("pred_rel_scores")) for r in found)

    measured = harness.measure(run, device, repeats=1)
    boxes, pairs, scores = map(np.asarray, results[0])
    np.savez(folder / f"output-{ours}.npz", boxes=boxes, scores=scores[np.lexsort(pairs.T)])
    whole = {"start_up_seconds": start_up, "process_peak_mb": harness.peak_mb(device), "detections": len(boxes)}
    return measured | whole | {"seconds": measured["seconds"] / len(results)}


def cache(folder: Path, device: str, **_: Any) -> dict[str, float]:
    options = ["DATASETS.ROOT", folder, "SOLVER.EPOCHS", 3, "SOLVER.TO_VAL", False, "MODEL.DEVICE", device]
    with tempfile.TemporaryDirectory() as output:
        cfg = load_config("custom/hlnet.yaml", [*options, "OUTPUT_DIR", output])
        times = step_times(device, lambda: runs.train(cfg, skip_test=True))
    first, *later = (np.diff(epoch).mean() * len(epoch) for epoch in np.split(np.array(times), 3))
    return {
        "first_epoch_seconds": first,
        "later_epoch_seconds": float(np.mean(later)),
        "speedup": first / np.mean(later),
    }


def work(case: str, folder: str, **options: Any) -> dict[str, float]:
    return {"train": train, "test": test, "cache": cache}[case](folder=Path(folder), **options)


def compare(arguments: argparse.Namespace) -> list[dict[str, Any]]:
    if "train" in arguments.cases and not arguments.peer:
        raise SystemExit("The train case needs --peer.")
    cases = []
    with tempfile.TemporaryDirectory() as folder:
        prepare(Path(folder), images=48)
        for case in arguments.cases:
            task = {
                "case": case,
                "folder": folder,
                "device": arguments.device,
                "batch": arguments.batch,
                "steps": arguments.steps,
            }
            if case == "cache":
                result = harness.run_alone(__file__, task | {"folder": str(arguments.dataset_root or folder)})
            else:
                result = harness.run_alone(__file__, task | {"ours": True})
                peer = harness.run_alone(__file__, task | {"ours": False}, arguments.peer if case == "train" else None)
                result |= {f"peer_{key}": value for key, value in peer.items()}
                result |= {
                    "speedup": peer["seconds"] / result["seconds"],
                    "memory_ratio": result["peak_mb"] / peer["peak_mb"],
                }
            if case == "test":
                ours, theirs = (np.load(Path(folder, f"output-{flag}.npz")) for flag in (True, False))
                result |= {f"largest_{key}_difference": float(abs(ours[key] - theirs[key]).max()) for key in ours}
            cases.append(harness.report({"case": case, **result}))
    return cases


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peer", type=Path, metavar="HLNET_CHECKOUT", help="a checkout of siml3/HL-Net")
    parser.add_argument("--cases", nargs="+", choices=("train", "test", "cache"), default=["train", "test", "cache"])
    parser.add_argument("--dataset-root", type=Path, help="photos in the JSON layout, for the cache case")
    parser.add_argument("--batch", type=int, default=2, help="images in a training iteration")
    parser.add_argument("--steps", type=int, default=3, help="timed iterations, after one that is not")
    parser.add_argument("--device", choices=("cpu", "cuda"), default=harness.default_device())
    harness.main(parser, work, compare)
