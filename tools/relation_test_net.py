"""The same as `sgg-plugins test`, under the name and with the flags of the host's tool."""

import sys

from sgg_plugins.cli import main

if __name__ == "__main__":
    raise SystemExit(main(["test", *sys.argv[1:]]))
