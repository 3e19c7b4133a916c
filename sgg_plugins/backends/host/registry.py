"""The plugin's entries in the host's registries and config."""

import runpy
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from maskrcnn_benchmark.config import cfg as global_config
from maskrcnn_benchmark.config import defaults
from maskrcnn_benchmark.data import build as data_build
from maskrcnn_benchmark.data import datasets as host_datasets
from maskrcnn_benchmark.modeling import registry
from maskrcnn_benchmark.modeling.backbone import backbone, vgg
from maskrcnn_benchmark.modeling.roi_heads.relation_head import relation_head, roi_relation_predictors
from torch import nn
from yacs.config import CfgNode

from sgg_plugins.backends.host.adapter import PluginPredictor, RegionExtractor
from sgg_plugins.backends.host.datasets import SceneDataset, build_transforms, host_statistics
from sgg_plugins.backends.host.fixes import Overlay, host_module, rebound
from sgg_plugins.backends.predictors import PREDICTORS, glove_dir
from sgg_plugins.config import derived
from sgg_plugins.config.defaults import add_keys
from sgg_plugins.data.statistics import Statistics
from sgg_plugins.data.word_vectors import word_vectors
from sgg_plugins.structures import Vocabulary

CATALOG = str(Path(__file__).with_name("catalog.py"))

_STOCK_EXTRACTOR = registry.ROI_RELATION_FEATURE_EXTRACTORS["RelationFeatureExtractor"]
_WORD_VECTOR_USERS = ("motifs", "motifs_with_attribute", "msg_passing", "transformer", "vctree", "vtranse")


def default_config() -> CfgNode:
    """The host's defaults, untouched by whoever has changed its global config, with the plugin's keys."""
    cfg = add_keys(runpy.run_path(defaults.__file__)["_C"])
    cfg.PATHS_CATALOG = CATALOG
    return cfg


def register_predictors() -> list[str]:
    """Enter each of the plugin's predictors. Returns every name in the registry."""
    registry.ROI_RELATION_PREDICTOR.update(dict.fromkeys(PREDICTORS, _plugin_predictor))
    return list(registry.ROI_RELATION_PREDICTOR)


def register() -> None:
    """For the host's own loop, which reads the global config."""
    register_predictors()
    if "BACKEND" not in global_config:
        add_keys(global_config).PATHS_CATALOG = CATALOG
        global_config.MODEL.DEVICE = derived.default_device()


@contextmanager
def using_statistics(cfg: CfgNode, statistics: Statistics) -> Iterator[None]:
    """Predictors built in this block get these statistics instead of the host's cache in OUTPUT_DIR."""
    with rebound(roi_relation_predictors, "get_dataset_statistics", lambda _: host_statistics(cfg, statistics)):
        yield


def _plugin_predictor(cfg: CfgNode, in_channels: int) -> nn.Module:
    found = roi_relation_predictors.get_dataset_statistics(cfg)
    vocabulary = Vocabulary(tuple(found["obj_classes"]), tuple(found["rel_classes"]))
    return PluginPredictor(cfg, Statistics(vocabulary, found["fg_matrix"].numpy()), glove_dir(cfg))


def _union_extractor(cfg: CfgNode, in_channels: int) -> nn.Module:
    """Follows the predictor, so that the host's own predictors keep the host's own extractor."""
    return (RegionExtractor if cfg.MODEL.ROI_RELATION_HEAD.PREDICTOR in PREDICTORS else _STOCK_EXTRACTOR)(
        cfg, in_channels
    )


def _make_predictor(cfg: CfgNode, in_channels: int) -> nn.Module:
    """WORD_VECTORS holds for the host's predictors too, and none of them downloads GloVe."""

    def vectors(names: list[str], wv_dir: str, wv_dim: int) -> Any:
        return word_vectors(names, wv_dim, glove_dir(cfg))

    with ExitStack() as stack:
        for name in _WORD_VECTOR_USERS:
            stack.enter_context(
                rebound(host_module(f"modeling.roi_heads.relation_head.model_{name}"), "obj_edge_vectors", vectors)
            )
        return roi_relation_predictors.make_roi_relation_predictor(cfg, in_channels)


def _vgg_backbone(cfg: CfgNode) -> nn.Module:
    """backbone/vgg.py downloads ImageNet weights, which a relation run overwrites with the detector's."""
    models = vgg.models
    untrained = Overlay(models, vgg16=lambda pretrained: models.vgg16(weights=None, init_weights=False))
    with rebound(vgg, "models", untrained if cfg.MODEL.RELATION_ON else models):
        return backbone.build_vgg_fpn_backbone(cfg)


registry.ROI_RELATION_FEATURE_EXTRACTORS["RelationFeatureExtractor"] = _union_extractor
registry.BACKBONES["VGG-16"] = _vgg_backbone
relation_head.make_roi_relation_predictor = _make_predictor
data_build.build_transforms = build_transforms
host_datasets.SceneDataset = SceneDataset
register_predictors()
