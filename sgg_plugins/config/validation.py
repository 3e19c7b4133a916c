"""Combinations of settings that cannot work, refused before anything is built."""

from collections.abc import Iterator
from typing import Any

from sgg_plugins.config.keys import EFFECT_TYPE
from sgg_plugins.data.datasets import dataset_of, parse_name
from sgg_plugins.detectors.interface import DETECTORS
from sgg_plugins.errors import UserError
from sgg_plugins.host.visual_genome import VisualGenome
from sgg_plugins.models.registry import PREDICTORS
from sgg_plugins.settings.config import Config
from sgg_plugins.settings.declaring import choose
from sgg_plugins.settings.head import HEAD
from sgg_plugins.settings.solver import PLATEAU

_FPN_STRIDE = 32
_NEVER_EMPTY = (
    *("MODEL.RPN.ANCHOR_SIZES", "MODEL.RPN.ASPECT_RATIOS", "MODEL.RESNETS.STAGE_WITH_DCN"),
    *("MODEL.ROI_HEADS.BBOX_REG_WEIGHTS", "MODEL.ROI_BOX_HEAD.POOLER_SCALES"),
)
_CAUSAL_CHOICES = {
    f"{HEAD}.CAUSAL.FUSION_TYPE": ("sum", "gate"),
    f"{HEAD}.CAUSAL.CONTEXT_LAYER": ("motifs", "vctree", "vtranse"),
}


def validate(config: Config) -> None:
    for role in ("train", "val", "test"):
        names = getattr(config.datasets, role)
        may_be_empty = role == "val" and config.datasets.to_test != "val"
        if len(names) > 1 or not (names or may_be_empty):
            raise UserError(f"DATASETS.{role.upper()} must name one data set, such as custom_{role}, not {names}.")
    if config.model.detector:
        choose("MODEL.DETECTOR", config.model.detector, tuple(DETECTORS))
    if config.head.predictor == "CausalAnalysisPredictor":
        for key, choices in _CAUSAL_CHOICES.items():
            if config.values.get(key, choices[0]) not in choices:
                raise UserError(f"{key} must be one of {', '.join(choices)}, not {config.values[key]!r}.")
    if entry := PREDICTORS.get(config.head.predictor):
        entry.settings(config)  # A settings class may check its own combinations.
    for problem in _problems(config):
        raise UserError(problem)


def _problems(config: Config) -> Iterator[str]:
    head, test = config.head, config.test
    names = (*config.datasets.train, *config.datasets.val, *config.datasets.test)
    if len({parse_name(name)[0] for name in names}) > 1:
        yield f"DATASETS.TRAIN, VAL and TEST must be splits of one data set, not {', '.join(names)}."
    if config.solver.to_val and not config.datasets.val:
        yield "DATASETS.VAL is empty. Name a split, or set SOLVER.TO_VAL False."
    folds = config.datasets.folds
    if folds and (folds < 2 or config.datasets.fold >= folds or config.datasets.val in ((), config.datasets.train)):
        yield "Cross-validation needs DATASETS.FOLDS of at least 2, a FOLD below that, and a split in DATASETS.VAL."
    if folds and config.solver.schedule.type == PLATEAU:
        yield f"Cross-validation leaves no split to validate on, which {PLATEAU} needs. Choose another schedule."
    if head.use_gt_object_label and not head.use_gt_box:
        yield f"Detected boxes have no true labels. For SGDet, also set {HEAD}.USE_GT_OBJECT_LABEL False."
    if config.detector_kind == "trained" and (not config.has_pixels or "trained" not in DETECTORS):
        yield "SGDet needs a detector. Give any detector's output as DATASETS.DETECTIONS, or use a backbone."
    if config.backend == "builtin" and config.host_backbone:
        yield "MODEL.BACKBONE.CONV_BODY needs BACKEND host, unless it is timm/<name>, pixels or none."
    if not config.input.min_size_train:
        yield "INPUT.MIN_SIZE_TRAIN must hold at least one size, such as (600,)."

    if test.evaluator == "host" and not (config.backend == "host" and isinstance(dataset_of(config), VisualGenome)):
        yield "TEST.EVALUATOR host scores Visual Genome only, with BACKEND host. Use TEST.EVALUATOR streaming."
    if test.evaluator == "host" and test.relation.nms:
        yield "The host's evaluator has no relation NMS. Use TEST.EVALUATOR streaming."
    if config.values.get(EFFECT_TYPE, "none") != "none" and not config.values[f"{HEAD}.CAUSAL.EFFECT_ANALYSIS"]:
        yield f"{EFFECT_TYPE} does nothing unless the model is trained with {HEAD}.CAUSAL.EFFECT_ANALYSIS True."
    divisibility = config.values.get("DATALOADER.SIZE_DIVISIBILITY", _FPN_STRIDE)
    has_fpn = config.host_backbone and "FPN" in config.model.backbone.conv_body
    if has_fpn and (divisibility == 0 or divisibility % _FPN_STRIDE):
        yield f"With an FPN, DATALOADER.SIZE_DIVISIBILITY must be a multiple of {_FPN_STRIDE}, not {divisibility}."
    if config.host_backbone:
        yield from _detector_problems(config.values)
    for key in ("INPUT.PIXEL_MEAN", "INPUT.PIXEL_STD"):
        values = config.values.get(key, [1, 1, 1])
        if len(values) != 3 or (key.endswith("STD") and min(values) <= 0):
            yield f"{key} must be three numbers, one for each colour, and no deviation may be 0; not {values}."


def _detector_problems(values: dict[str, Any]) -> Iterator[str]:
    """Values on which the host's Faster R-CNN would fail without naming them. Without the host there are none."""
    if "MODEL.RPN.ANCHOR_SIZES" not in values:
        return
    for key in ("MODEL.RPN.NMS_THRESH", "MODEL.ROI_HEADS.NMS"):
        if values[key] == 0:
            yield f"{key} must be above 0."
    for key in _NEVER_EMPTY:
        if not values[key]:
            yield f"{key} must hold at least one value."
    strides, sizes = (len(values[f"MODEL.RPN.ANCHOR_{name}"]) for name in ("STRIDE", "SIZES"))
    if strides not in (1, sizes):
        yield "MODEL.RPN.ANCHOR_STRIDE must hold one value, or one for each of MODEL.RPN.ANCHOR_SIZES."
    for part in ("MODEL.RPN", "MODEL.ROI_HEADS"):
        if values[f"{part}.FG_IOU_THRESHOLD"] < values[f"{part}.BG_IOU_THRESHOLD"]:
            yield f"{part}.FG_IOU_THRESHOLD must be at least {part}.BG_IOU_THRESHOLD."


def refuse_unsupported(config: Config) -> None:
    """The host's features that the engine does not drive."""
    own_loop = "Use the host's own loop after sgg_plugins.register()."
    remedies = {
        "MODEL.ATTRIBUTE_ON": f"{own_loop} It needs all of Visual Genome, since the host's reader takes no subset.",
        **dict.fromkeys(("MODEL.MASK_ON", "MODEL.KEYPOINT_ON", "MODEL.RETINANET_ON", "MODEL.RPN_ONLY"), own_loop),
        "TEST.BBOX_AUG.ENABLED": own_loop,
        "MODEL.FLIP_AUG": "It mirrors images but not their boxes. Set INPUT.MIRROR_PROB.",
    }
    for key, remedy in remedies.items():
        if config.values.get(key):
            raise UserError(f"{key} is not supported. {remedy}")
    if not config.values.get("MODEL.RELATION_ON", True):
        raise UserError(
            "MODEL.RELATION_ON is off, as in a config that trains the detector. Use sgg-plugins train-detector."
        )
    if config.test.adjustment_knee and not config.test.logit_adjustment:
        raise UserError("TEST.ADJUSTMENT_KNEE does nothing alone. Also set TEST.LOGIT_ADJUSTMENT, usually to 1.")
