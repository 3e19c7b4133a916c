"""What `compare` saves over `compare --alone` by feeding several runs from one pass of the detector.

table5  One PredCls iteration of the eight rows of HL-Net's Table 5 on X-101-FPN, at batch 6 with 12 boxes. The detector
        and each row's own step are timed one after the other, so one head at a time is in memory. Alone, each row pays
        for the detector; together they pay once.
narrow  Both commands, whole, for four of those rows with narrow heads on R-50-FPN: start-up, training, test and report.

Images are 600×1000 JPEGs and weights are random. With OMP_NUM_THREADS=1, times on the CPU are CPU time.
"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import generated
import harness
import ours
from counting import Counts, as_on_a_gpu
from harness import HEAD

from sgg_plugins.config.layers import CONFIG_DIR

ROWS = sorted(map(str, (CONFIG_DIR / "ablations" / "hlnet").glob("table5_*.yaml")))
R_50 = ["MODEL.BACKBONE.CONV_BODY", "R-50-FPN", "MODEL.RESNETS.NUM_GROUPS", 1, "MODEL.RESNETS.WIDTH_PER_GROUP", 64]
NARROW = ["MODEL.ROI_BOX_HEAD.MLP_HEAD_DIM", 256, f"{HEAD}.HLNET.HIDDEN_DIM", 64, f"{HEAD}.HLNET.ART.FFN_DIM", 128]


def timed(step: Callable[[], Any], device: str) -> tuple[float, Any]:
    started = harness.now(device)
    result = step()
    return harness.now(device) - started, result


def gflops(step: Callable[[], Any]) -> float:
    with as_on_a_gpu(), Counts(skip_arithmetic=True) as counts:
        step()
    return counts.summary()["gflops"]


def table5(folder: Path, device: str, **_: Any) -> dict[str, Any]:
    generated.write_data(folder, boxes=12, training_images=6, test_images=1)
    model = ours.build_model("hlnet.yaml", [], device)
    generated.tamed_weights(model)
    samples = generated.training_samples(folder, model)
    generated.detect(model, samples if device == "cuda" else samples[:1])  # warm-up
    detector_seconds, detections = timed(partial(generated.detect, model, samples), device)
    on_cpu = model if device == "cpu" else ours.build_model("hlnet.yaml", [], "cpu")
    with as_on_a_gpu(), Counts(skip_arithmetic=True) as counts:
        blank = generated.detect(on_cpu, samples)
    detector = {"seconds": detector_seconds, "gflops": counts.summary()["gflops"]}
    del model, on_cpu

    heads: dict[str, list[float]] = {"seconds": [], "gflops": []}
    for row in ROWS:
        learner = generated.Learner(ours.build_model(["hlnet.yaml", row], [], device))
        learner.step(detections if device == "cuda" else detections.select([0]))  # warm-up
        heads["seconds"].append(timed(partial(learner.step, detections), device)[0])
        if device == "cuda":
            learner = generated.Learner(ours.build_model(["hlnet.yaml", row], [], "cpu"))
        heads["gflops"].append(gflops(partial(learner.step, blank)))
        del learner

    figures: dict[str, Any] = {}
    for unit, each in heads.items():
        alone = len(each) * detector[unit] + sum(each)
        together = detector[unit] + sum(each)
        figures[f"detector_{unit}"] = detector[unit]
        figures[f"heads_{unit}"] = [round(value, 2) for value in each]
        figures |= {f"alone_{unit}": alone, f"together_{unit}": together, f"ratio_in_{unit}": alone / together}
    return figures


def narrow(folder: Path, device: str, steps: int) -> dict[str, float]:
    generated.write_data(folder, boxes=12, training_images=2 * steps, test_images=4)
    generated.write_detector(folder, generated.tamed_weights(ours.build_model("hlnet.yaml", [*R_50, *NARROW], "cpu")))
    options = [*generated.options_for(folder), *R_50, *NARROW, "MODEL.DEVICE", device]
    options += ["SOLVER.IMS_PER_BATCH", 2, "SOLVER.MAX_ITER", steps, "SOLVER.TO_VAL", False, "SOLVER.PRE_VAL", False]
    rows = [ROWS[number - 1] for number in (1, 2, 5, 8)]
    seconds = {}
    for name, flags in (("together", []), ("alone", ["--alone"])):
        command = [sys.executable, "-m", "sgg_plugins", "compare", *rows, "--config-file", "hlnet.yaml", *flags]
        command += ["--output", folder / name, "--set", *options]
        run = partial(subprocess.run, list(map(str, command)), check=True, stdout=subprocess.DEVNULL)
        seconds[f"{name}_seconds"] = timed(run, device)[0]
    return seconds | {"ratio_in_seconds": seconds["alone_seconds"] / seconds["together_seconds"]}


def work(case: str, **options: Any) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        return {"table5": table5, "narrow": narrow}[case](Path(folder), **options)


def compare(arguments: argparse.Namespace) -> list[dict[str, Any]]:
    options = {"device": arguments.device, "steps": arguments.steps}
    return [harness.report({"case": case} | work(case, **options)) for case in arguments.cases]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cases", nargs="+", choices=("table5", "narrow"), default=["table5", "narrow"])
    parser.add_argument("--steps", type=int, default=5, help="iterations of each narrow run, of two images each")
    parser.add_argument("--device", choices=("cpu", "cuda"), default=harness.default_device())
    harness.main(parser, work, compare)
