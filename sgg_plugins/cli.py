"""The command line. Commands are imported only when they run, so that --help is quick."""

import argparse
import io
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from sgg_plugins import __version__
from sgg_plugins.errors import UserError

MODES = ("predcls", "sgcls", "sgdet")


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # A class name that the terminal cannot show must not end a run.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return int(import_module(f"sgg_plugins.commands.{arguments.command}").run(arguments) or 0)
    except (UserError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Interrupted. The same command continues from what was saved.", file=sys.stderr)
        return 130


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="sgg-plugins", description="HL-Net and KWGNN for scene graph generation.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary)

    train = command("train", "Train a model, or resume its run, and then test it.")
    train.add_argument("--skip-test", action="store_true", help="do not test the final model")
    _add_config(train)
    _add_config(command("test", "Test MODEL.WEIGHT if it is given, else the run in OUTPUT_DIR."))
    _add_evaluate(command("evaluate", "Score a predictions file from any model."))
    _add_compare(command("compare", "Run several models over modes and seeds, and report them side by side."))
    _add_predict(command("predict", "Draw and list the scene graphs of images."))
    _add_convert(command("convert", "Convert annotations to the JSON layout."))
    _add_config(command("doctor", "Check the set-up for a config, and summarise its data."))
    return parser


def _add_config(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config-file",
        action="append",
        required=True,
        metavar="FILE",
        help="a YAML file, or a packaged name such as demo/hlnet.yaml; repeat it to lay one file over another",
    )
    parser.add_argument("--local_rank", "--local-rank", type=int, help=argparse.SUPPRESS)  # LOCAL_RANK is read instead
    parser.add_argument("opts", nargs=argparse.REMAINDER, metavar="KEY VALUE", help="config keys to override")


def _add_overrides(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--set", dest="opts", nargs=argparse.REMAINDER, default=[], help="KEY VALUE pairs to override; comes last"
    )


def _add_evaluate(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("predictions", type=Path, help="predictions.jsonl, or the host's eval_results.pytorch")
    parser.add_argument("--dataset-root", type=Path, metavar="DIR", help="the JSON layout, or Visual Genome's folder")
    parser.add_argument("--split", default="test", help="default: test")
    parser.add_argument("--mode", type=str.lower, choices=MODES, required=True)
    parser.add_argument("--protocol", type=str.lower, choices=("vg", "oi"), default="vg", help="default: vg")
    parser.add_argument("--relation-nms", action="store_true", help="apply the relation NMS of HL-Net's code")
    parser.add_argument("--output", type=Path, metavar="FILE", help="where to write metrics.json")


def _add_compare(parser: argparse.ArgumentParser) -> None:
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
    _add_overrides(parser)


def _add_predict(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN_DIR", help="a run's folder, or one of its checkpoints")
    parser.add_argument("images", type=Path, nargs="+", metavar="IMAGE_OR_FOLDER")
    parser.add_argument("--boxes", type=Path, metavar="FILE", help="records in the data set layout (PredCls, SGCls)")
    parser.add_argument("--top", type=int, default=10, help="triplets to list and draw for each image; default: 10")
    parser.add_argument("--output", type=Path, required=True, metavar="DIR")
    _add_overrides(parser)


def _add_convert(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", choices=("open-images",), help="Google's relationship CSVs")
    parser.add_argument("--annotations", type=Path, required=True, metavar="CSV", help="the ...-vrd.csv of one split")
    parser.add_argument("--classes", type=Path, required=True, metavar="CSV", help="object class ids and names")
    parser.add_argument("--relationships", type=Path, required=True, metavar="CSV", help="relationship ids and names")
    parser.add_argument("--images", type=Path, required=True, metavar="DIR")
    parser.add_argument("--split", required=True, help="train, val or test")
    parser.add_argument("--skip-missing", action="store_true", help="leave out rows whose image is not in the folder")
    parser.add_argument("--output", type=Path, required=True, metavar="DIR", help="the data set's folder")
