"""Saved predictions with their truth and rules, for `evaluate` and `inspect`.

A run's own predictions are scored as they were tested. Any others are scored as the flags say.
"""

import filecmp
from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import yaml

from sgg_plugins.commands import truth
from sgg_plugins.data.predictions import FILE_NAME, read_predictions
from sgg_plugins.data.statistics import fingerprint
from sgg_plugins.errors import UserError
from sgg_plugins.evaluation import ranking
from sgg_plugins.evaluation.evaluator import Evaluator, Rules, with_true_objects
from sgg_plugins.evaluation.metrics import METRICS_FILE, MODE_NAMES
from sgg_plugins.evaluation.record import Record, is_run_record, labels_of, notes_of, option_labels, rules_of
from sgg_plugins.files import read_json, read_text
from sgg_plugins.structures import Mode, Prediction, Scene, Split, clip_boxes

CONFIG_FILE = "config.yml"
_HOST_SUFFIXES = (".pytorch", ".pth", ".pt")


@dataclass
class Saved:
    path: Path
    folder: Path | None  # of the result that they belong to, if any
    record: Record | None  # its metrics.json
    root: Path | None
    split: Split
    rules: Rules
    order: str | None
    labels: list[str]
    notes: list[str]  # complete once they are scored
    predictions: Iterable[Prediction]

    def score(self, evaluator: Evaluator) -> Iterator[tuple[int, Prediction]]:
        """Add each prediction to the evaluator. Yields its image's place in the split, and itself as it is scored."""
        resemblances: Counter[str] = Counter()
        for prediction in self.predictions:
            place = evaluator.place_of(prediction)
            scene = self.split.scenes[place]
            if len(prediction.boxes) and self.record is None:
                resemblance = _resemblance(prediction, scene)
                resemblances[resemblance] += 1
                if resemblance == "sgdet" and self.rules.mode == "predcls":
                    self._check_order_of_boxes(prediction, scene)
            yield place, evaluator.add(self._in_order(prediction, scene))
        if not evaluator.tally().seen.any():
            raise UserError(f"{self.path} holds no prediction.")
        common = (mode for mode in reversed(MODE_NAMES) if resemblances[mode] > resemblances.total() / 10)
        looks_like = next(common, self.rules.mode)
        if looks_like != self.rules.mode:
            self.notes.append(
                f"By their boxes and labels these look like {MODE_NAMES[looks_like]} predictions, "
                f"but they are scored as {MODE_NAMES[self.rules.mode]}."
            )

    def _check_order_of_boxes(self, prediction: Prediction, scene: Scene) -> None:
        same = _same_boxes(prediction.boxes[:, None], scene)
        if len(prediction.boxes) == len(scene.boxes) and same.any(0).all():
            raise UserError(
                f"{self.path} lists the true boxes of {prediction.name} in another order than the annotations. "
                "In PredCls keep their order, since pairs refer to it."
            )

    def _in_order(self, prediction: Prediction, scene: Scene) -> Prediction:
        if self.order == "file":
            return prediction
        scored = with_true_objects(prediction, scene) if self.rules.mode == "predcls" else prediction
        if self.order == "scores":
            return scored.ranked()
        row = ranking.misplaced_pair(scored)
        if row is not None and ranking.misplaced_pair(prediction) is not None:
            raise UserError(
                f"{self.path}: the pairs of {prediction.name} are not listed best first, for pair {row} scores more "
                "than one before it. Recall depends on the order. Pass --order scores to rank the pairs by their "
                "scores, or --order file if the file's order is the model's ranking."
            )
        return prediction


def _resemblance(prediction: Prediction, scene: Scene) -> Mode:
    """The easiest mode that could have given these boxes and labels."""
    if len(prediction.boxes) != len(scene.boxes) or not _same_boxes(prediction.boxes, scene).all():
        return "sgdet"
    return "predcls" if np.array_equal(prediction.labels, scene.labels) else "sgcls"


def _same_boxes(boxes: np.ndarray, scene: Scene) -> np.ndarray:
    """Whether they are the true ones, apart from clipping and rounding."""
    return abs(clip_boxes(boxes, scene.size) - scene.boxes).max(-1) <= 1


def open_saved(given: Path, arguments: Namespace, read_split: Callable[[Path, str], Split] = truth.read_split) -> Saved:
    path = given / FILE_NAME if given.is_dir() else given
    if not path.is_file():
        remedy = " Test the run first, or give the folder of one of its results." if given.is_dir() else ""
        raise UserError(f"There is no file {path}.{remedy}")
    folder = _result_folder(path)
    record = read_json(folder / METRICS_FILE) if folder else None
    if folder and record:
        rules = _rules_of_run(folder, record, arguments)
        root = arguments.dataset_root or _root_of_run(folder, record)
        split_name = arguments.split or _split_of_run(record, root)
        labels = [label for label in labels_of(record) if "host's evaluator" not in label]  # Ours scores them now.
    elif arguments.mode is None:
        raise UserError(f"{path} is not in a run's folder, so say with --mode whether it is predcls, sgcls or sgdet.")
    else:
        rules = Rules(arguments.mode, arguments.protocol or "vg", relation_nms=arguments.relation_nms)
        root = arguments.dataset_root
        split_name = arguments.split or "test"
        labels = option_labels({"relation_nms": rules.relation_nms})
    if arguments.order == "file":
        labels.append("ranked as in the file")

    predictions: Iterable[Prediction]
    if path.suffix in _HOST_SUFFIXES:
        split, predictions = truth.read_host_results(path, root, split_name)
    elif root is None:
        raise UserError("Give the data set's folder with --dataset-root.")
    else:
        split = read_split(root, split_name)
        if record:
            split = _truth_of_run(split, record, f"the split {split_name} in {root}", folder)
        predictions = read_predictions(path, split.vocabulary)
    return Saved(path, folder, record, root, split, rules, arguments.order, labels, notes_of(record or {}), predictions)


def _result_folder(path: Path) -> Path | None:
    """The folder of the result that these predictions belong to, if they do."""
    if path.suffix in _HOST_SUFFIXES:  # TEST.EVALUATOR host writes inference/<data set>/eval_results.pytorch.
        above = path.absolute().parent.parent
        folder = above.parent
        belongs = above.name == "inference"
    else:
        folder = path.parent
        own = folder / FILE_NAME
        belongs = own.is_file() and (path == own or filecmp.cmp(path, own, shallow=False))
    if belongs and (folder / METRICS_FILE).is_file() and is_run_record(read_json(folder / METRICS_FILE)):
        return folder
    return _result_folder(path.resolve()) if path.is_symlink() else None


def _rules_of_run(folder: Path, record: Record, arguments: Namespace) -> Rules:
    rules = rules_of(record)
    for flag in ("mode", "protocol"):
        given = getattr(arguments, flag)
        if given not in (None, record[flag]):
            raise UserError(f"{folder} was tested with the {flag} {record[flag]}, not {given}. Leave out --{flag}.")
    if arguments.relation_nms and not rules.relation_nms:
        raise UserError(
            f"{folder} was tested without relation NMS, and its predictions lack pairs that NMS would move up. "
            "Leave out --relation-nms, or test the run with TEST.RELATION.NMS True."
        )
    return rules


def _root_of_run(folder: Path, record: Record) -> Path | None:
    if "source" in record:
        root = record["source"]["root"]
    else:  # Version 0.1.0 wrote the config to the run's folder only, and some results to folders inside it.
        configs = [above / CONFIG_FILE for above in (folder, folder.absolute().parent)]
        settings: dict = next((yaml.safe_load(read_text(path)) for path in configs if path.is_file()), {})
        root = settings.get("DATASETS", {}).get("ROOT")
    if not root:
        return None
    if not Path(root).expanduser().is_dir():
        raise UserError(
            f"{folder} was tested on data in {root}, which is not there. Give its folder with --dataset-root."
        )
    return Path(root).expanduser()


def _split_of_run(record: Record, root: Path | None) -> str:
    if "source" in record:
        return str(record["source"]["split"])
    fitting = [name for name in (truth.split_names(root) if root else ()) if record["dataset"].endswith(f"_{name}")]
    return max(fitting, key=len, default=record["dataset"].rpartition("_")[2])


def _truth_of_run(split: Split, record: Record, where: str, folder: Path | None) -> Split:
    if fingerprint(split) != record["run"]["conditions"]["test data"]:
        raise UserError(
            f"{folder} was tested on {record['dataset']}, but {where} holds other annotations than that had. "
            "Name the original ones with --dataset-root and --split, or test the run again if they have changed."
        )
    return replace(split, name=record["dataset"])
