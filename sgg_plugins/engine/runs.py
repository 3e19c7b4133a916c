"""Whole runs: check, open, train, test."""

from pathlib import Path

from sgg_plugins.config.layers import find_config
from sgg_plugins.engine import checkpoints, checks, folders, identity
from sgg_plugins.engine.checkpoints import Checkpoint
from sgg_plugins.engine.opening import Workspace
from sgg_plugins.engine.results import test_together
from sgg_plugins.engine.run import Run
from sgg_plugins.engine.runtime import start_runtime
from sgg_plugins.engine.training import train_together
from sgg_plugins.errors import UserError
from sgg_plugins.settings.config import Config


def ready_to_train(config: Config, with_test: bool) -> Config:
    """The config with which the folder's run goes on, once all that it needs is known to be there."""
    resumed, _ = checkpoints.resumable(config.folder)
    if resumed:
        config = identity.as_begun(config, Checkpoint.read(resumed))
    from_scratch = not (resumed or config.model.weight)
    for file in config.request.files if from_scratch and "MODEL.WEIGHT" not in config.request.own_keys else ():
        if start := folders.started_from(find_config(file)):
            raise UserError(
                f"The run of {file} started from other weights. To do so again, add MODEL.WEIGHT {start}. "
                "To start without them, add MODEL.WEIGHT ''."
            )
    checks.require(checks.prerequisites(config, checks.split_names(config, with_test), from_scratch))
    return config


def ready_to_test(config: Config) -> tuple[Config, Path]:
    """The same for a test, and its checkpoint: MODEL.WEIGHT if that is given, else the run in OUTPUT_DIR."""
    checks.require(checks.prerequisites(config, [config.test_name], from_scratch=False))
    path = checkpoints.find(Path(config.model.weight or config.output_dir).expanduser())
    return identity.as_begun(config, Checkpoint.read(path)), path


def train(config: Config, skip_test: bool = False, accept_changed_code: bool = False) -> Run:
    """Train, or resume the run in OUTPUT_DIR, and then test it."""
    config = ready_to_train(config, not skip_test)
    with start_runtime(config) as runtime, Workspace(runtime) as workspace:
        run = workspace.for_training(config, not skip_test, accept_changed_code)
        train_together([run], workspace.catalog, runtime)
        run.raise_error()
        if not skip_test:
            test_together([run], workspace.catalog, runtime)
            run.raise_error()
    return run


def test(config: Config) -> Run:
    config, path = ready_to_test(config)
    with start_runtime(config) as runtime, Workspace(runtime) as workspace:
        run = workspace.for_testing(config, path)
        test_together([run], workspace.catalog, runtime)
        run.raise_error()
    return run
