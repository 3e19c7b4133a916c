"""Brings a checkpoint of format 1 into today's form. Its scores stay the same."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sgg_plugins.data.statistics import Statistics
from sgg_plugins.engine.solver import parameter_groups
from sgg_plugins.models.counts import FLOOR
from sgg_plugins.settings.head import HEAD
from sgg_plugins.settings.solver import SolverSettings
from sgg_plugins.settings.values import SECOND_NAMES
from sgg_plugins.structures import Vocabulary
from sgg_plugins.weights import add_input_weights

_MODEL = "roi_heads.relation.predictor.model."
_BUILTIN_NAMES = {
    "predictor.": _MODEL,
    "box_encoder.feature_extractor.": "roi_heads.relation.box_feature_extractor.",
    "union_encoder.": "roi_heads.relation.union_feature_extractor.",
    "classifier_encoder.": "roi_classifier.encoder.",
    "classifier.": "roi_classifier.linear.",
}
# Without one of its own backbones, the host's box head served as the RoI classifier.
_BOX_HEAD_NAMES = {
    "roi_heads.box.feature_extractor.": "roi_classifier.encoder.feature_extractor.",
    "roi_heads.box.predictor.cls_score.": "roi_classifier.linear.",
}
_PAPERS = ("HLNetPredictor", "KWGNNPredictor")


def migrate(content: dict[str, Any], vocabulary: Vocabulary) -> dict[str, Any]:
    """The fields of a `Checkpoint`."""
    config = dict(content["config"])
    body = config["MODEL.BACKBONE.CONV_BODY"]
    own_backbone = body in ("none", "pixels") or body.startswith("timm/")
    names = _BUILTIN_NAMES if config["BACKEND"] == "builtin" else _BOX_HEAD_NAMES if own_backbone else {}
    weights = {_renamed(name, names): value for name, value in content["model"].items()}
    if own_backbone:
        weights = {name: value for name, value in weights.items() if ".bbox_pred." not in name}
    order = list(weights)
    folded = _fold_blank_classifier(weights) if body == "none" else []
    trainer = content["trainer"]
    if trainer:
        trainer |= {"validated": content["iteration"], "names": order, "folded": folded}

    tables = upgrade_weights(weights, config[f"{HEAD}.PREDICTOR"], vocabulary)
    kept = _kept_values(config, own_backbone, weights)
    config |= {first: config[second] for second, first in SECOND_NAMES.items()} | kept
    config[f"{HEAD}.LOSS.TYPE"] = "focal" if config[f"{HEAD}.PREDICTOR"] == "KWGNNPredictor" else "cross_entropy"
    return content | {"model": weights, "config": config, "trainer": trainer, "tables": tables, "format_1": kept}


def upgrade_weights(weights: dict[str, Tensor], predictor: str, vocabulary: Vocabulary) -> dict[str, Tensor]:
    """Changes the weights in place. Returns the counts that were among them, as a checkpoint's tables."""
    add_input_weights(weights)
    if predictor == "FrequencyPredictor" and f"{_MODEL}freq_bias.table" in weights:
        table = weights.pop(f"{_MODEL}freq_bias.table")
        unseen = ((torch.arange(table.shape[2]) == 0).double() + FLOOR).log().float()
        keys = (table != unseen).flatten().nonzero()[:, 0]
        listed = {"sparse_keys": keys, "sparse_values": table.flatten()[keys], "default": unseen}
        weights |= {f"{_MODEL}table.{name}": value for name, value in listed.items()}
    if predictor in _PAPERS and f"{_MODEL}late_frequency.counts" in weights:
        counts = F.pad(weights.pop(f"{_MODEL}late_frequency.counts"), (1, 0), value=1).long()
        statistics = Statistics.from_dense(vocabulary, counts.numpy())
        return {"count_keys": torch.from_numpy(statistics.keys), "count_values": torch.from_numpy(statistics.values)}
    return {}


def optimizer_state(
    trainer: dict[str, Any], solver: SolverSettings, parameters: dict[str, nn.Parameter], copies: tuple[str, ...]
) -> dict[str, dict[str, Tensor]]:
    """By name. Format 1 numbered the trainable weights group by group, in the order in which it saved them."""
    trained = [name for name in trainer["names"] if name in parameters or name in trainer["folded"]]
    names = [name for group in parameter_groups(solver, trained, copies).values() for name in group]
    saved = trainer["optimizer"]["state"]
    state = {names[position]: dict(moments) for position, moments in saved.items() if names[position] in parameters}
    for name, moments in state.items():
        for key, moment in moments.items():
            if moment.ndim == 1 and len(moment) == len(parameters[name]) - 1:  # ART's new weight for its input
                moments[key] = F.pad(moment, (1, 0))
    return state


def _renamed(name: str, table: dict[str, str]) -> str:
    return next((new + name.removeprefix(old) for old, new in table.items() if name.startswith(old)), name)


def _fold_blank_classifier(weights: dict[str, Tensor]) -> list[str]:
    """Without pixels the host's box head saw zeros, so it comes down to a bias. Returns the names that are gone."""
    layers = "roi_classifier.encoder.feature_extractor."
    if f"{layers}fc6.bias" not in weights:
        return []
    own = {name.removeprefix(layers): weights.pop(name) for name in list(weights) if name.startswith(layers)}
    features = F.linear(own["fc6.bias"].relu(), own["fc7.weight"], own["fc7.bias"]).relu()
    linear = "roi_classifier.linear."
    weights[f"{linear}bias"] = F.linear(features, weights[f"{linear}weight"], weights[f"{linear}bias"])
    return [layers + name for name in own]


def _kept_values(config: dict[str, Any], own_backbone: bool, weights: dict[str, Tensor]) -> dict[str, Any]:
    """Settings that its predictor ignored then and would follow now, at the values that were in effect."""
    predictor, kept = config[f"{HEAD}.PREDICTOR"], dict[str, Any]()
    if predictor not in _PAPERS:
        kept |= {f"{HEAD}.EXTRAS.FOREGROUND_LOSS": 0.0, f"{HEAD}.EXTRAS.LATE_FREQUENCY": 0.0}
    if not any(name.startswith(_MODEL) for name in weights):  # one of the host's predictors
        kept |= {f"{HEAD}.EXTRAS.GEOMETRY": False, f"{HEAD}.EXTRAS.DROPOUT": 0.0}
    if predictor == "KWGNNPredictor":
        kept |= {f"{HEAD}.LABEL_SMOOTHING_LOSS": False, f"{HEAD}.PREDICT_USE_BIAS": True}
    if config["BACKEND"] == "host" and own_backbone:
        kept["INPUT.SIZE_ROUNDING"] = "down"
    if "backbone.body.model.pos_embed" in weights:  # Of a ViT it took the third block.
        kept["MODEL.BACKBONE.VIT_BLOCK"] = 3
    return kept
