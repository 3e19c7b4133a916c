"""sgg-plugins train"""

from argparse import Namespace

from sgg_plugins.backends.resolve import load_config
from sgg_plugins.commands.console import run_and_report
from sgg_plugins.engine import runs


def run(arguments: Namespace) -> None:
    run_and_report(lambda: runs.train(load_config(arguments.config_file, arguments.opts), arguments.skip_test))
