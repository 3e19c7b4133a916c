"""Whole runs: check, build, train or load, test, and write the run folder."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from yacs.config import CfgNode

from sgg_plugins.backends import open_backend
from sgg_plugins.backends.base import Backend, SceneModel
from sgg_plugins.backends.weights import load_weights
from sgg_plugins.config import derived
from sgg_plugins.data import statistics
from sgg_plugins.data.statistics import Statistics
from sgg_plugins.engine import checkpoints, checks, identity, results
from sgg_plugins.engine.checkpoints import Checkpoint
from sgg_plugins.engine.progress import file_handler, log, logging_to
from sgg_plugins.engine.runtime import Runtime, seed_generators, start_runtime
from sgg_plugins.engine.training import Trainer
from sgg_plugins.errors import UserError
from sgg_plugins.structures import Split, Vocabulary


def split_names(cfg: CfgNode, with_test: bool) -> list[str]:
    """The splits that training reads, the training split first."""
    names = [*cfg.DATASETS.TRAIN, *cfg.DATASETS.VAL * cfg.SOLVER.TO_VAL, *[derived.test_dataset(cfg)] * with_test]
    return list(dict.fromkeys(names))


def train(cfg: CfgNode, skip_test: bool = False) -> dict[str, Any] | None:
    """Train, or resume the run in OUTPUT_DIR, and then test. Returns the main process's metrics.json."""
    folder, names = Path(cfg.OUTPUT_DIR), split_names(cfg, not skip_test)
    resumed = checkpoints.latest(folder)
    checks.require(checks.prerequisites(cfg, names, from_scratch=not (resumed or cfg.MODEL.WEIGHT)))
    with start_runtime(cfg) as runtime, ExitStack() as stack:
        if cfg.SOLVER.IMS_PER_BATCH % runtime.world_size:
            raise UserError(f"SOLVER.IMS_PER_BATCH must be a multiple of the {runtime.world_size} processes.")
        if len(set(runtime.gather(resumed and resumed.name))) > 1:
            raise UserError(f"The machines see different checkpoints in {folder}. Put it on a shared disk.")
        backend = open_backend(cfg)
        splits = {name: checks.read_checked(backend, name) for name in names}
        training = splits[names[0]]
        model, state = _resume(cfg, backend, training, resumed) if resumed else start_run(cfg, backend, training)
        val = splits[cfg.DATASETS.VAL[0]] if cfg.SOLVER.TO_VAL else None
        trainer = Trainer(backend, model.to(runtime.device), state, training, val, runtime)

        stack.enter_context(_writing_to(cfg, runtime))
        for split in splits.values():
            log.info(statistics.describe(split))
            if warning := checks.overlap(training, split):
                log.warning(f"Warning: {warning}")
        if runtime.is_main:
            identity.write_config(cfg)
            if resumed and not trainer.finished:
                results.discard(folder)
        state = trainer.run()
        if skip_test:
            return None
        return results.test_and_write(cfg, backend, model, state, splits[derived.test_dataset(cfg)], training, runtime)


def test(cfg: CfgNode) -> dict[str, Any] | None:
    """Test MODEL.WEIGHT if it is given, else the run in OUTPUT_DIR."""
    name = derived.test_dataset(cfg)
    checks.require(checks.prerequisites(cfg, [name], from_scratch=False))
    path = checkpoints.find(Path(cfg.MODEL.WEIGHT or cfg.OUTPUT_DIR).expanduser())
    with start_runtime(cfg) as runtime:
        backend, state = open_backend(cfg), Checkpoint.read(path)
        split = checks.read_checked(backend, name)
        model = load_model(cfg, backend, state, path, split.vocabulary).to(runtime.device)
        training = _training_split(backend, split, state)
        with _writing_to(cfg, runtime):
            stage = "" if state.finished else ", before the end of training"
            log.info(f"Testing {path} (iteration {state.iteration}{stage})\n{statistics.describe(split)}")
            return results.test_and_write(cfg, backend, model, state, split, training, runtime)


def load_model(cfg: CfgNode, backend: Backend, state: Checkpoint, path: Path, vocabulary: Vocabulary) -> SceneModel:
    """The model of a checkpoint, which needs no training data, word vectors or detector file."""
    if state.vocabulary not in (None, vocabulary):
        raise UserError(f"{path} was trained on other classes than this data set has, or on another order of them.")
    model = backend.build_model(Statistics.blank(vocabulary), pretrained=False)
    differences = "".join(f"\n  {text}" for text in identity.model_differences(state.config or {}, cfg))
    try:
        load_weights(model, state.model, str(path))
    except UserError as error:
        raise UserError(f"{error}{differences}") from None
    if differences:
        raise UserError(f"{path} does not match the model. Use the config that it was trained with.{differences}")
    return model


def start_run(cfg: CfgNode, backend: Backend, training: Split) -> tuple[SceneModel, Checkpoint]:
    """A new model: from MODEL.WEIGHT if that is given, else from the detector and word vectors."""
    seed_generators(cfg.SEED)
    origin: dict[str, str | None] = {"data": statistics.fingerprint(training), "detector": None}
    if cfg.MODEL.WEIGHT:
        path = checkpoints.find(Path(cfg.MODEL.WEIGHT).expanduser())
        source = Checkpoint.read(path)
        model = load_model(cfg, backend, source, path, training.vocabulary)
        origin["detector"] = source.origin.get("detector")
    else:
        detector = Checkpoint.read(checks.detector_file(cfg)).model if derived.needs_detector(cfg) else None
        model = backend.build_model(Statistics.of(training, derived.is_benchmark(training.name)), pretrained=True)
        if detector:
            model.load_detector(detector, cfg.MODEL.PRETRAINED_DETECTOR_CKPT)
            origin["detector"] = identity.weights_digest(detector)
    counts = statistics.predicate_counts(training)
    return model, Checkpoint({}, 0, False, identity.portable(cfg), training.vocabulary, counts, origin)


def _resume(cfg: CfgNode, backend: Backend, training: Split, path: Path) -> tuple[SceneModel, Checkpoint]:
    state = Checkpoint.read(path)
    if state.config is None:
        raise UserError(
            f"{path} is one of the host's checkpoints. Choose another OUTPUT_DIR, and pass it as MODEL.WEIGHT."
        )
    differences = identity.resume_differences(state.config, cfg)
    if state.origin["data"] != statistics.fingerprint(training):
        differences.append("DATASETS.ROOT holds other training annotations than it did")
    detector = Path(cfg.MODEL.PRETRAINED_DETECTOR_CKPT).expanduser()
    comparable = state.origin["detector"] and detector.is_file() and not state.config["MODEL.WEIGHT"]
    if comparable and state.origin["detector"] != identity.weights_digest(Checkpoint.read(detector).model):
        differences.append("MODEL.PRETRAINED_DETECTOR_CKPT is another detector than it was")
    if differences:
        listed = "".join(f"\n  {text}" for text in differences)
        raise UserError(f"{path.parent} holds another run. Choose another OUTPUT_DIR, or restore:{listed}")
    model = load_model(cfg, backend, state, path, training.vocabulary)
    config = identity.portable(cfg) | {"MODEL.WEIGHT": state.config["MODEL.WEIGHT"]}
    return model, replace(state, model={}, config=config)


def _training_split(backend: Backend, tested: Split, state: Checkpoint) -> Split | None:
    """For zero-shot recall and predicate counts, where neither a published list nor the checkpoint has them."""
    if state.predicate_counts is not None and backend.published_zero_shot(tested) is not None:
        return None
    try:
        return backend.read_split(backend.cfg.DATASETS.TRAIN[0])
    except UserError as error:
        log.warning(f"Warning: zero-shot recall is undefined without the training split. {error}")
        return None


@contextmanager
def _writing_to(cfg: CfgNode, runtime: Runtime) -> Iterator[None]:
    """The main process alone takes the run folder, and logs there."""
    with ExitStack() as stack:
        if runtime.is_main:
            folder = Path(cfg.OUTPUT_DIR)
            folder.mkdir(parents=True, exist_ok=True)
            try:
                stack.enter_context(FileLock(folder / ".lock", timeout=0))
            except Timeout:
                raise UserError(
                    f"Another command is using {folder}. Wait for it, or choose another OUTPUT_DIR."
                ) from None
            for partial in folder.glob(".*.partial"):  # left by a process that was killed while writing
                partial.unlink()
            stack.enter_context(logging_to(file_handler(folder / "log.txt")))
            predictor = cfg.MODEL.ROI_RELATION_HEAD.PREDICTOR
            log.info(
                f"{predictor}, {derived.mode(cfg)}, {cfg.BACKEND} backend, {runtime.device}, {cfg.DTYPE}, in {folder}"
            )
        yield
