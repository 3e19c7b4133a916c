"""Values and combinations that cannot work, refused before anything is built."""

import math

from yacs.config import CfgNode

from sgg_plugins.config import derived
from sgg_plugins.config.defaults import HEAD
from sgg_plugins.config.values import assign, flatten
from sgg_plugins.errors import UserError, did_you_mean
from sgg_plugins.structures import MAX_BOXES

_CHOICES = {
    "BACKEND": ("host", "builtin"),
    "DTYPE": ("float32", "float16", "bfloat16"),
    f"{HEAD}.WORD_VECTORS": ("glove", "learned"),
    f"{HEAD}.KWGNN.FILTER": ("kumaraswamy", "gnn", "gat", "gpr"),
    f"{HEAD}.KWGNN.GRAPH": ("vctree", "graph_rcnn", "relmn"),
    "SOLVER.OPTIMIZER": ("SGD", "Adam", "AdamW"),
    "SOLVER.WARMUP_METHOD": ("linear", "constant"),
    "SOLVER.SCHEDULE.TYPE": ("WarmupReduceLROnPlateau", "WarmupMultiStepLR", "WarmupEpochStepLR", "WarmupCosineLR"),
    "TEST.EVALUATOR": ("streaming", "host"),
    "DATASETS.TO_TEST": ("train", "val", "test"),
}

# By the end of the key's name.
_RANGES = {
    ("_DIM", "_PERIOD", "IMS_PER_BATCH", "MAX_ITER", "STEP_EPOCHS", "ACCUMULATE", "KEEP_CHECKPOINTS"): (1, math.inf),
    ("NUM_STEPS", "TOP_K", "MASK_CHANNELS", "BACKBONE.STRIDE", "BATCH_SIZE_PER_IMAGE"): (1, math.inf),
    ("BOX_HEAD.POOLER_RESOLUTION", "SIZE_TEST", "MAX_SIZE_TRAIN"): (1, math.inf),
    ("NUM_LAYERS", ".EPOCHS", "_LR", "LR_FACTOR", "WEIGHT_DECAY", "WARMUP_ITERS", "NUM_WORKERS", "_MB"): (0, math.inf),
    ("FOCAL_ALPHA", "FOCAL_GAMMA", "FOREGROUND_LOSS", "LOGIT_ADJUSTMENT"): (0, math.inf),
    ("TAU", "EDGE_MIN_IOU", "DROPOUT", "BOX_JITTER", "KNEE", "LATE_FREQUENCY", "POSITIVE_FRACTION", "IOU_THRESHOLD"): (
        0,
        1,
    ),
    ("MIRROR_PROB",): (-1, 1),
    ("NUM_FILTERS",): (1, 8),
    ("SEED",): (0, 2**32 - 1),
    ("ROI_HEADS.DETECTIONS_PER_IMG",): (1, MAX_BOXES),
}


def choose(key: str, value: str, choices: tuple[str, ...]) -> str:
    """The choice that `value` spells, in any case."""
    for choice in choices:
        if choice.lower() == value.lower():
            return choice
    raise UserError(f"{key} must be one of {', '.join(choices)}, not {value!r}.{did_you_mean(value, choices)}")


def validate(cfg: CfgNode) -> None:
    """Check each value, and spell each choice in its one way."""
    for key, value in flatten(cfg).items():
        if key in _CHOICES and value is not None:
            assign(cfg, key, choose(key, value, _CHOICES[key]))
        for endings, (low, high) in _RANGES.items():
            if key.endswith(endings) and not low <= value <= high:
                allowed = f"at least {low}" if high == math.inf else f"between {low} and {high}"
                raise UserError(f"{key} must be {allowed}, not {value}.")
    if cfg.MODEL.BACKBONE.CONV_BODY.lower() in ("none", "null"):
        cfg.MODEL.BACKBONE.CONV_BODY = "none"
    for role in ("TRAIN", "VAL", "TEST"):
        names = cfg.DATASETS[role]
        if len(names) != 1 and (names or role != "VAL"):
            raise UserError(f"DATASETS.{role} must name one data set, such as custom_{role.lower()}, not {names}.")
        for name in names:
            derived.parse_dataset_name(name)
    for wrong, message in _conflicts(cfg):
        if wrong:
            raise UserError(message)


def _conflicts(cfg: CfgNode) -> list[tuple[bool, str]]:
    head, solver, mode = cfg.MODEL.ROI_RELATION_HEAD, cfg.SOLVER, derived.mode(cfg)
    hlnet, builtin = head.HLNET, cfg.BACKEND == "builtin"
    names = (*cfg.DATASETS.TRAIN, *cfg.DATASETS.VAL, *cfg.DATASETS.TEST)
    return [
        (
            head.USE_GT_OBJECT_LABEL and not head.USE_GT_BOX,
            f"Detected boxes have no true labels. For SGDet, also set {HEAD}.USE_GT_OBJECT_LABEL False.",
        ),
        (
            mode == "sgdet" and not derived.needs_detector(cfg),
            "SGDet needs a detector: use BACKEND host with one of the host's backbones, as configs/hlnet.yaml does.",
        ),
        (
            builtin and derived.needs_detector(cfg),
            "On the builtin backend MODEL.BACKBONE.CONV_BODY is timm/<name>, pixels or none. Others need BACKEND host.",
        ),
        (builtin and any(map(derived.is_visual_genome, names)), "Visual Genome needs BACKEND host."),
        (
            len({derived.parse_dataset_name(name)[0] for name in names}) > 1,
            f"DATASETS.TRAIN, VAL and TEST must be splits of one data set, not {', '.join(names)}.",
        ),
        (
            cfg.TEST.EVALUATOR == "host" and not derived.is_visual_genome(cfg.DATASETS.TEST[0]),
            "TEST.EVALUATOR host scores Visual Genome only. Use TEST.EVALUATOR streaming.",
        ),
        (
            cfg.TEST.EVALUATOR == "host" and cfg.TEST.RELATION.NMS,
            "The host's evaluator has no relation NMS. Use TEST.EVALUATOR streaming.",
        ),
        (
            hlnet.ART.NUM_LAYERS == 0 and (hlnet.ART.ENABLED or hlnet.RFP.ENABLED or hlnet.HMP.ENABLED),
            "ART, RFP and HMP need at least one attention layer. Switch all three off, or raise ART.NUM_LAYERS.",
        ),
        (
            solver.TO_VAL and not cfg.DATASETS.VAL,
            "DATASETS.VAL is empty. Name a split, or set SOLVER.TO_VAL False.",
        ),
        (
            cfg.MODEL.ROI_BOX_HEAD.POOLER_SAMPLING_RATIO < 1,
            "MODEL.ROI_BOX_HEAD.POOLER_SAMPLING_RATIO must be at least 1. The host's relation configs use 2.",
        ),
    ]
