"""python examples/train_detector.py CONFIG [KEY VALUE ...] is sgg-plugins train-detector --config-file CONFIG ..."""

import sys

from sgg_plugins.cli import main

sys.exit(main(["train-detector", "--config-file", *sys.argv[1:]]))
