"""sgg-plugins train"""

from argparse import Namespace
from functools import partial

from sgg_plugins.commands.console import run_and_report
from sgg_plugins.config.loading import resolve
from sgg_plugins.engine import runs


def run(arguments: Namespace) -> None:
    train = partial(runs.train, skip_test=arguments.skip_test, accept_changed_code=arguments.accept_changed_code)
    run_and_report(train, resolve(arguments.config_file, arguments.opts))
