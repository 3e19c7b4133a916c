"""sgg-plugins test"""

from argparse import Namespace

from sgg_plugins.commands.console import run_and_report
from sgg_plugins.config.loading import resolve
from sgg_plugins.engine import runs


def run(arguments: Namespace) -> None:
    run_and_report(runs.test, resolve(arguments.config_file, arguments.opts))
