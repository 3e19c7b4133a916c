"""The arguments of the commands that read saved predictions."""

import argparse
from pathlib import Path

MODES = ("predcls", "sgcls", "sgdet")


def add_evaluate(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("predictions", type=Path, help="predictions.jsonl, or the host's eval_results.pytorch")
    parser.add_argument("--dataset-root", type=Path, metavar="DIR", help="the JSON layout, or Visual Genome's folder")
    parser.add_argument("--split", default="test", help="default: test")
    parser.add_argument("--mode", type=str.lower, choices=MODES, required=True)
    parser.add_argument("--protocol", type=str.lower, choices=("vg", "oi"), default="vg", help="default: vg")
    parser.add_argument("--relation-nms", action="store_true", help="apply the relation NMS of HL-Net's code")
    parser.add_argument("--output", type=Path, metavar="FILE", help="where to write metrics.json")
