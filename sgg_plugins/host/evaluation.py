"""The host's own evaluator, and the eval_results.pytorch that it writes."""

import io
import logging
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import torch

from sgg_plugins.errors import UserError
from sgg_plugins.evaluation.metrics import KS, Metrics, harmonic_mean
from sgg_plugins.host.building import host_config
from sgg_plugins.host.importing import host_module, rebound
from sgg_plugins.host.own_loop import dataset_class
from sgg_plugins.host.patches import install
from sgg_plugins.settings.config import Config
from sgg_plugins.structures import Prediction, Scene, Split, Vocabulary
from sgg_plugins.weights import read_torch_file

_NAMES = {
    "R": "recall",
    "ng-R": "recall_nogc",
    "zR": "zeroshot_recall",
    "ng-zR": "ng_zeroshot_recall",
    "mR": "mean_recall",
    "ng-mR": "ng_mean_recall",
}


def result_of(prediction: Prediction, size: tuple[int, int]) -> Any:
    result = host_module("structures.bounding_box").BoxList(torch.tensor(prediction.boxes), size)
    fields = {"labels": "labels", "pred_labels": "labels", "pred_scores": "scores"}
    for field, attribute in (fields | {"rel_pair_idxs": "pairs", "pred_rel_scores": "rel_scores"}).items():
        result.add_field(field, torch.from_numpy(getattr(prediction, attribute)))
    return result


def prediction_of(result: Any, name: str, size: tuple[int, int]) -> Prediction:
    """The host's result for an image of the given original size."""
    fields = (result.get_field(f).cpu() for f in ("pred_labels", "pred_scores", "rel_pair_idxs", "pred_rel_scores"))
    arrays = (x.detach().float().numpy() if x.is_floating_point() else x.long().numpy() for x in fields)
    return Prediction(name, result.resize(size).convert("xyxy").bbox.cpu().numpy(), *arrays)


def host_metrics(config: Config, split: Split, predictions: list[Prediction], folder: Path) -> Metrics:
    """Run the host's evaluator, which also writes its usual files to `folder`."""
    install()
    vg_eval = host_module("data.datasets.evaluation.vg.vg_eval")
    cfg = host_config(config, split.vocabulary)
    by_name = {prediction.name: prediction for prediction in predictions}
    results = [result_of(by_name[scene.name], scene.size) for scene in split.scenes]
    kinds = ("bbox", "relations") if any(map(len, results)) else ("relations",)  # pycocotools needs a detection
    folder.mkdir(parents=True, exist_ok=True)
    found: dict = {}

    class KeptRecall(vg_eval.SGRecall):  # type: ignore[name-defined]
        def __init__(self, result_dict: dict) -> None:
            super().__init__(result_dict)
            found["relations"] = result_dict

    class KeptCOCOeval(vg_eval.COCOeval):  # type: ignore[name-defined]
        def summarize(self) -> None:
            super().summarize()
            found["mAP"] = self.stats[1]

    with (
        rebound(vg_eval, "SGRecall", KeptRecall),
        rebound(vg_eval, "COCOeval", KeptCOCOeval),
        redirect_stdout(io.StringIO()),
    ):
        vg_eval.do_vg_evaluation(
            cfg, dataset_class()(cfg, split), results, str(folder), logging.getLogger(__name__), kinds
        )

    def percent(values: list[float] | float) -> float | None:
        return 100 * float(np.mean(values)) if np.size(values) else None

    lists = {key.removeprefix(f"{config.mode}_"): value for key, value in found["relations"].items()}
    metrics = {f"{name}@{k}": percent(lists[key][k]) for name, key in _NAMES.items() for k in KS}
    for k in KS:
        hits, counts = lists["accuracy_hit"][k], lists["accuracy_count"][k]
        metrics[f"A@{k}"] = percent(sum(hits) / sum(counts) if counts else [])
        metrics[f"F@{k}"] = harmonic_mean(metrics[f"R@{k}"], metrics[f"mR@{k}"])
    return metrics | {"mAP": percent(found.get("mAP", 0.0))}


def read_eval_results(path: Path, vocabulary: Vocabulary) -> tuple[Split, list[Prediction]]:
    """The file holds its own truth, but no names."""
    install()
    content = read_torch_file(path)
    if not (isinstance(content, dict) and content.get("predictions") and "groundtruths" in content):
        raise UserError(f"{path} is not an eval_results.pytorch of the host.")
    if len(content["predictions"]) != len(content["groundtruths"]):
        raise UserError(
            f"{path} has {len(content['predictions'])} predictions for {len(content['groundtruths'])} images."
        )
    scenes, predictions = [], []
    for number, (truth, result) in enumerate(zip(content["groundtruths"], content["predictions"])):
        labels, relations = (truth.get_field(field).long().numpy() for field in ("labels", "relation_tuple"))
        boxes = truth.convert("xyxy").bbox.numpy()
        scenes.append(Scene(str(number), Path(), truth.size, boxes, labels, relations.reshape(-1, 3)))
        predictions.append(prediction_of(result, str(number), truth.size))
    objects = max(int(image.labels.max(initial=0)) for image in (*scenes, *predictions)) + 1  # type: ignore[attr-defined]
    predicates = predictions[0].rel_scores.shape[1]
    if objects > len(vocabulary.objects) or predicates != len(vocabulary.predicates):
        raise UserError(f"The classes in {path} are not those of the data set. Name it with --dataset-root.")
    return Split(path.name, vocabulary, scenes), predictions
