"""The arguments of the commands that read saved predictions."""

import argparse
from pathlib import Path

MODES = ("predcls", "sgcls", "sgdet")


def add_evaluate(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "predictions", type=Path, help="a run's folder, a predictions.jsonl, or the host's eval_results.pytorch"
    )
    parser.add_argument("--output", type=Path, metavar="FILE", help="where to write the scores as JSON")
    _add_truth_and_rules(parser)


def _add_truth_and_rules(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("truth and rules", "A run's folder supplies these.")
    group.add_argument("--dataset-root", type=Path, metavar="DIR", help="the JSON layout, or Visual Genome's folder")
    group.add_argument("--split", help="default: test")
    group.add_argument("--mode", type=str.lower, choices=MODES)
    group.add_argument("--protocol", type=str.lower, choices=("vg", "oi"), help="default: vg")
    group.add_argument("--relation-nms", action="store_true", help="apply the relation NMS of HL-Net's code")
    group.add_argument(
        "--order",
        choices=("scores", "file"),
        help="rank pairs by their scores, or as the file lists them; needed only if the two disagree",
    )
