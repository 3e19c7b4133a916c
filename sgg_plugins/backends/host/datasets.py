"""Scenes as the host's images and targets."""

import runpy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from maskrcnn_benchmark.config import paths_catalog
from maskrcnn_benchmark.data import transforms
from maskrcnn_benchmark.data.datasets.visual_genome import VGDataset
from maskrcnn_benchmark.data.transforms.transforms import RandomHorizontalFlip
from maskrcnn_benchmark.structures.bounding_box import BoxList
from torch import Tensor
from yacs.config import CfgNode

from sgg_plugins.backends import open_backend
from sgg_plugins.backends.base import predicate_matrix
from sgg_plugins.backends.vg_files import VisualGenomeFiles
from sgg_plugins.config import derived
from sgg_plugins.data.images import load_image
from sgg_plugins.data.statistics import Statistics
from sgg_plugins.structures import Scene, Split


def catalogued_files(cfg: CfgNode, name: str) -> list[VisualGenomeFiles]:
    """Where the host's catalog, or the user's PATHS_CATALOG, puts a Visual Genome split, if it knows the name."""
    plugins = Path(cfg.PATHS_CATALOG) == Path(__file__).with_name("catalog.py")
    catalog = paths_catalog.DatasetCatalog if plugins else runpy.run_path(cfg.PATHS_CATALOG)["DatasetCatalog"]
    try:
        args = catalog.get(name, cfg)["args"]
    except AssertionError:
        return []
    return [VisualGenomeFiles(*(Path(args[key]) for key in ("img_dir", "roidb_file", "dict_file", "image_file")))]


def build_transforms(cfg: CfgNode, is_train: bool = True) -> Any:
    """The host's, with the mirroring that data/transforms/build.py:9 fixes at 0.5 taken from the config."""
    pipeline = transforms.build_transforms(cfg, is_train)
    for step in pipeline.transforms:
        if is_train and isinstance(step, RandomHorizontalFlip):
            step.prob = derived.mirror_probability(cfg)
    return pipeline


def host_statistics(cfg: CfgNode, statistics: Statistics) -> dict[str, Any]:
    return {
        "fg_matrix": torch.from_numpy(statistics.counts),
        "pred_dist": torch.from_numpy(statistics.log_frequencies()),
        "obj_classes": list(statistics.vocabulary.objects),
        "rel_classes": list(statistics.vocabulary.predicates),
        "att_classes": [""] * cfg.MODEL.ROI_ATTRIBUTE_HEAD.NUM_ATTRIBUTES,
    }


def target_of(scene: Scene, training: bool) -> BoxList:
    """Unlike the host's loader this keeps boxes of no area, so that box indices stay those of the truth."""
    target = BoxList(torch.tensor(scene.boxes), scene.size)
    target.add_field("labels", torch.tensor(scene.labels))
    target.add_field("attributes", torch.zeros(len(target), 1, dtype=torch.long))
    if training:
        target.add_field("relation", torch.from_numpy(predicate_matrix(scene)), is_triplet=True)
    return target


@dataclass(frozen=True)
class Sample:
    scene: Scene
    image: Tensor | None
    target: BoxList


class Preparer:
    def __init__(self, cfg: CfgNode, training: bool) -> None:
        self.training, self.has_pixels = training, derived.has_pixels(cfg)
        self.mirror = derived.mirror_probability(cfg) if training else 0
        self.transforms = build_transforms(cfg, training)

    def __call__(self, scene: Scene) -> Sample:
        target = target_of(scene, self.training)
        if self.has_pixels:
            return Sample(scene, *self.transforms(load_image(scene), target))
        return Sample(scene, None, target.transpose(0) if np.random.random() < self.mirror else target)


class SceneDataset(VGDataset):
    """Any split as the host's loader, statistics and evaluator expect it."""

    def __init__(self, cfg: CfgNode, split: str | Split, transforms: Any = None) -> None:
        self.cfg, self.transforms = cfg, transforms
        self.whole = open_backend(cfg).read_split(split) if isinstance(split, str) else split
        self.scenes = self.whole.scenes
        if isinstance(split, str):  # The host's loop cannot take an image with nothing to learn from.
            self.scenes = [s for s in self.scenes if len(s.relations if cfg.MODEL.RELATION_ON else s.boxes)]
        self.ind_to_classes, self.ind_to_predicates = map(list, vars(self.whole.vocabulary).values())
        self.categories = dict(enumerate(self.ind_to_classes))
        self.filenames = [str(scene.path) for scene in self.scenes]

    def __len__(self) -> int:
        return len(self.scenes)

    def __getitem__(self, index: int) -> tuple[Any, BoxList, int]:
        image, target = load_image(self.scenes[index]), self.get_groundtruth(index)
        if self.transforms:
            image, target = self.transforms(image, target)
        return image, target, index

    def get_img_info(self, index: int) -> dict[str, int]:
        return dict(zip(("width", "height"), self.scenes[index].size))

    def get_groundtruth(self, index: int, evaluation: bool = False) -> BoxList:
        target = target_of(self.scenes[index], training=not evaluation)
        if evaluation:
            target.add_field("relation_tuple", torch.tensor(self.scenes[index].relations))
        return target

    def get_statistics(self) -> dict[str, Any]:
        return host_statistics(self.cfg, Statistics.of(self.whole, derived.is_benchmark(self.whole.name)))
