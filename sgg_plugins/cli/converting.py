"""The arguments of `convert`."""

import argparse
from pathlib import Path


def add_convert(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", choices=("open-images",), help="Google's relationship CSVs")
    parser.add_argument("--annotations", type=Path, required=True, metavar="CSV", help="the ...-vrd.csv of one split")
    parser.add_argument("--classes", type=Path, required=True, metavar="CSV", help="object class ids and names")
    parser.add_argument("--relationships", type=Path, required=True, metavar="CSV", help="relationship ids and names")
    parser.add_argument("--images", type=Path, required=True, metavar="DIR")
    parser.add_argument("--split", required=True, help="train, val or test")
    parser.add_argument("--skip-missing", action="store_true", help="leave out rows whose image is not in the folder")
    parser.add_argument("--output", type=Path, required=True, metavar="DIR", help="the data set's folder")
