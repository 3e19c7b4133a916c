"""The same as `sgg-plugins train`, under the name and with the flags of the host's tool."""

import sys

from sgg_plugins.cli import main

if __name__ == "__main__":
    raise SystemExit(main(["train", *sys.argv[1:]]))
