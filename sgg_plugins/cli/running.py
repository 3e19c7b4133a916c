"""The arguments of the commands that run a model."""

import argparse
from pathlib import Path

from sgg_plugins.cli.scoring import MODES


def add_config(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config-file",
        action="append",
        required=True,
        metavar="FILE",
        help="a YAML file, or a packaged name such as demo/hlnet.yaml; repeat it to lay one file over another",
    )
    parser.add_argument("--local_rank", "--local-rank", type=int, help=argparse.SUPPRESS)  # LOCAL_RANK is read instead
    parser.add_argument("opts", nargs=argparse.REMAINDER, metavar="KEY VALUE", help="config keys to override")


def add_overrides(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--set", dest="opts", nargs=argparse.REMAINDER, default=[], help="KEY VALUE pairs to override; comes last"
    )


def add_compare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "entries",
        nargs="+",
        metavar="ENTRY",
        help="a finished run's folder, or predictor names and YAML files joined by +; LABEL=ENTRY names the row",
    )
    parser.add_argument("--config-file", action="append", default=[], metavar="FILE", help="laid under every entry")
    parser.add_argument("--modes", nargs="+", type=str.lower, choices=MODES, help="default: each config's own")
    parser.add_argument("--seeds", nargs="+", type=int, metavar="SEED", help="default: each config's own")
    parser.add_argument("--baseline", metavar="LABEL", help="the row that intervals refer to; default: the first")
    parser.add_argument(
        "--logit-adjustment", nargs="+", type=float, default=[], metavar="STRENGTH", help="also test each run so"
    )
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time; default: 1")
    parser.add_argument("--output", type=Path, default=Path("output/compare"), metavar="DIR", help="runs and report")
    add_overrides(parser)


def add_predict(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN_DIR", help="a run's folder, or one of its checkpoints")
    parser.add_argument("images", type=Path, nargs="+", metavar="IMAGE_OR_FOLDER")
    parser.add_argument("--boxes", type=Path, metavar="FILE", help="records in the data set layout (PredCls, SGCls)")
    parser.add_argument("--top", type=int, default=10, help="triplets to list and draw for each image; default: 10")
    parser.add_argument("--output", type=Path, required=True, metavar="DIR")
    add_overrides(parser)
