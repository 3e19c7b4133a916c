"""The plugin's predictors by name, and the step from a config to each one's settings."""

from collections.abc import Callable

import torch
from yacs.config import CfgNode

from sgg_plugins.config import derived
from sgg_plugins.data.statistics import Statistics
from sgg_plugins.data.word_vectors import word_vectors
from sgg_plugins.models.features import Extras
from sgg_plugins.models.frequency import Frequency
from sgg_plugins.models.hlnet.model import HLNet, HLNetSettings
from sgg_plugins.models.interface import RelationModel, Task
from sgg_plugins.models.kwgnn.model import KWGNN, KWGNNSettings

Builder = Callable[[CfgNode, Task], RelationModel]
PREDICTORS: dict[str, Builder] = {}


def register_predictor(name: str) -> Callable[[Builder], Builder]:
    """Make a function from (cfg, task) to a model selectable as PREDICTOR `name`, on both backends."""

    def register(builder: Builder) -> Builder:
        PREDICTORS[name] = builder
        return builder

    return register


def glove_dir(cfg: CfgNode) -> str | None:
    """GLOVE_DIR, if the chosen predictor reads it."""
    head = cfg.MODEL.ROI_RELATION_HEAD
    return cfg.GLOVE_DIR if head.WORD_VECTORS == "glove" and head.PREDICTOR != "FrequencyPredictor" else None


def build_predictor(cfg: CfgNode, statistics: Statistics, map_channels: int, glove: str | None) -> RelationModel:
    head, pixels = cfg.MODEL.ROI_RELATION_HEAD, derived.has_pixels(cfg)
    task = Task(
        word_vectors=word_vectors(statistics.vocabulary.objects, head.EMBED_DIM, glove),
        counts=torch.from_numpy(statistics.counts),
        log_frequencies=torch.from_numpy(statistics.log_frequencies()),
        appearance_dim=cfg.MODEL.ROI_BOX_HEAD.MLP_HEAD_DIM if pixels else 0,
        map_channels=map_channels if pixels else 0,
        labels_given=derived.mode(cfg) == "predcls",
    )
    return PREDICTORS[head.PREDICTOR](cfg, task)


def _extras(head: CfgNode) -> Extras:
    return Extras(**{key.lower(): value for key, value in head.EXTRAS.items()})


@register_predictor("HLNetPredictor")
def _hlnet(cfg: CfgNode, task: Task) -> RelationModel:
    head = cfg.MODEL.ROI_RELATION_HEAD
    node = head.HLNET
    settings = HLNetSettings(
        width=node.HIDDEN_DIM,
        ffn_width=node.ART.FFN_DIM,
        mask_channels=head.MASK_CHANNELS,
        art=node.ART.ENABLED,
        layers=node.ART.NUM_LAYERS,
        tau=node.ART.TAU,
        rfp=node.RFP.ENABLED,
        steps=node.RFP.NUM_STEPS,
        beta=node.RFP.BETA,
        hmp=node.HMP.ENABLED,
        edge_width=node.HMP.EDGE_DIM,
        edge_min_iou=node.HMP.EDGE_MIN_IOU,
        balance_edges=node.HMP.BALANCE_EDGES,
        frequency_bias=head.PREDICT_USE_BIAS and node.FREQUENCY_BIAS,
        label_smoothing=0.01 if head.LABEL_SMOOTHING_LOSS else 0.0,  # the host's amount
        extras=_extras(head),
    )
    return HLNet(task, settings)


@register_predictor("KWGNNPredictor")
def _kwgnn(cfg: CfgNode, task: Task) -> RelationModel:
    head = cfg.MODEL.ROI_RELATION_HEAD
    node = head.KWGNN
    settings = KWGNNSettings(
        width=node.HIDDEN_DIM,
        mask_channels=head.MASK_CHANNELS,
        num_filters=node.NUM_FILTERS,
        filter=node.FILTER,
        graph=node.GRAPH,
        top_k=node.TOP_K,
        focal_alpha=node.FOCAL_ALPHA,
        focal_gamma=node.FOCAL_GAMMA,
        frequency_bias=node.FREQUENCY_BIAS,
        extras=_extras(head),
    )
    return KWGNN(task, settings)


@register_predictor("FrequencyPredictor")
def _frequency(cfg: CfgNode, task: Task) -> RelationModel:
    return Frequency(task)
