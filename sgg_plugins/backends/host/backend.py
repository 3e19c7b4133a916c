"""BACKEND host."""

from pathlib import Path

import numpy as np
from yacs.config import CfgNode

from sgg_plugins.backends import vg_files
from sgg_plugins.backends.base import Backend
from sgg_plugins.backends.host import visual_genome
from sgg_plugins.backends.host.datasets import Preparer
from sgg_plugins.backends.host.evaluation import host_metrics
from sgg_plugins.backends.host.fixes import host_module
from sgg_plugins.backends.host.model import HostModel
from sgg_plugins.config import derived
from sgg_plugins.config.values import flatten
from sgg_plugins.data.statistics import Statistics
from sgg_plugins.errors import UserError, did_you_mean
from sgg_plugins.evaluation.metrics import Metrics
from sgg_plugins.structures import Prediction, Split

# The host's features that the engine does not drive, and what to do instead.
_OWN_LOOP = "Use the host's own loop after sgg_plugins.register()."
_UNSUPPORTED = {
    "MODEL.ATTRIBUTE_ON": _OWN_LOOP,
    "MODEL.MASK_ON": _OWN_LOOP,
    "MODEL.KEYPOINT_ON": _OWN_LOOP,
    "MODEL.RETINANET_ON": _OWN_LOOP,
    "MODEL.RPN_ONLY": _OWN_LOOP,
    "TEST.BBOX_AUG.ENABLED": _OWN_LOOP,
    "MODEL.FLIP_AUG": "It mirrors images but not their boxes. Set INPUT.MIRROR_PROB.",
    "TEST.CUSTUM_EVAL": "Use sgg-plugins predict.",
}


class HostBackend(Backend):
    def __init__(self, cfg: CfgNode) -> None:
        if not derived.needs_detector(cfg):  # These backbones take RGB from 0 to 1, and have one level.
            cfg = cfg.clone()
            cfg.defrost()
            cfg.INPUT.update(TO_BGR255=False, PIXEL_MEAN=[0.0] * 3, PIXEL_STD=[1.0] * 3)
            cfg.MODEL.ROI_BOX_HEAD.POOLER_SCALES = (1 / cfg.MODEL.BACKBONE.STRIDE,)
            cfg.MODEL.ROI_RELATION_HEAD.POOLING_ALL_LEVELS = False
            cfg.DATALOADER.SIZE_DIVISIBILITY = 0
        super().__init__(cfg)

    def read_split(self, name: str) -> Split:
        if not derived.is_visual_genome(name):
            return super().read_split(name)
        model = self.cfg.MODEL
        overlapping = (
            model.RELATION_ON and derived.mode(self.cfg) == "sgdet" and model.ROI_RELATION_HEAD.REQUIRE_BOX_OVERLAP
        )
        return visual_genome.read_split(vg_files.locate(self.cfg, name), name, model.RELATION_ON, overlapping)

    def published_zero_shot(self, split: Split) -> np.ndarray | None:
        return visual_genome.zero_shot_triplets(split.vocabulary) if derived.is_visual_genome(split.name) else None

    def preparer(self, training: bool) -> Preparer:
        return Preparer(self.cfg, training)

    def build_model(self, statistics: Statistics, pretrained: bool) -> HostModel:
        values, body = flatten(self.cfg), self.cfg.MODEL.BACKBONE.CONV_BODY
        for key, remedy in _UNSUPPORTED.items():
            if values[key]:
                raise UserError(f"{key} is not supported. {remedy}")
        if not self.cfg.MODEL.RELATION_ON:
            raise UserError(f"MODEL.RELATION_ON is off, as in a config that trains the detector. {_OWN_LOOP}")
        bodies = host_module("modeling.registry").BACKBONES
        if derived.needs_detector(self.cfg) and body not in bodies:
            raise UserError(f"There is no backbone {body}.{did_you_mean(body, [*bodies, f'timm/{body}'])}")
        return HostModel(self.cfg, statistics, pretrained)

    def reference_metrics(self, split: Split, predictions: list[Prediction]) -> Metrics:
        return host_metrics(self.cfg, split, predictions, Path(self.cfg.OUTPUT_DIR, "inference", split.name))
