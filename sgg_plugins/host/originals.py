"""Whether a piece of the checkout is still the stock host's, by a digest of its syntax tree.

Comments, docstrings, formatting and imports do not count.
"""

import ast
import hashlib
import inspect
import sys
import warnings
from functools import cache, reduce
from pathlib import Path
from typing import Any

from sgg_plugins.sources import essence

PACKAGE = "maskrcnn_benchmark"
_RELATION = "modeling.roi_heads.relation_head"

# What the faster forms stand for: the name of each class or function, its module and its digest.
DEFINITIONS = {
    "BaseStem": ("modeling.backbone.resnet", "2e2a3215fd81"),
    "Bottleneck": ("modeling.backbone.resnet", "0aef8068d78d"),
    "BottleneckWithFixedBatchNorm": ("modeling.backbone.resnet", "0b9768167e0f"),
    "BoxList.area": ("structures.bounding_box", "7770247551bb"),
    "BoxList.clip_to_image": ("structures.bounding_box", "f430289003b5"),
    "Conv2d": ("layers.misc", "5794cf3d5e09"),
    "FastRCNNSampling": ("modeling.roi_heads.box_head.sampling", "f7741110224a"),
    "FPN2MLPFeatureExtractor": ("modeling.roi_heads.box_head.roi_box_feature_extractors", "df0af992dbc9"),
    "FrequencyBias": (f"{_RELATION}.model_motifs", "4be80b0f0909"),
    "FrozenBatchNorm2d": ("layers.batch_norm", "6773836bbf54"),
    "LevelMapper": ("modeling.poolers", "31b18bc210c8"),
    "Matcher": ("modeling.matcher", "05d335fcad1a"),
    "Pooler": ("modeling.poolers", "08cbaac43ea9"),
    "PostProcessor": ("modeling.roi_heads.box_head.inference", "4ed7147502da"),
    "RelationFeatureExtractor": (f"{_RELATION}.roi_relation_feature_extractors", "ca7bdf614ad9"),
    "ROIAlign": ("layers.roi_align", "64aacbded5c3"),
    "RPNPostProcessor": ("modeling.rpn.inference", "d81aa360b095"),
    "StemWithFixedBatchNorm": ("modeling.backbone.resnet", "71ac9589c5ea"),
    "VCTreeLSTMContext": (f"{_RELATION}.model_vctree", "2e3961ecf76e"),
    "_ROIAlign": ("layers.roi_align", "0c0bf0c188da"),
    "boxlist_nms": ("structures.boxlist_ops", "71f5e855b6a9"),
    "remove_small_boxes": ("structures.boxlist_ops", "e25e8994d365"),
}

# The parts in whose place the engine has its own: their files, and one digest of the classes and functions in them.
UNUSED_PARTS = {
    "training loop": (("tools/relation_train_net.py", f"{PACKAGE}/solver/*.py"), "8310317fa42f"),
    "data reader": (
        (
            f"{PACKAGE}/data/datasets/visual_genome.py",
            f"{PACKAGE}/data/samplers/*.py",
            f"{PACKAGE}/data/transforms/*.py",
        ),
        "4537ac0d6772",
    ),
    "outer model": (
        (f"{PACKAGE}/modeling/detector/generalized_rcnn.py", f"{PACKAGE}/modeling/*/roi_heads.py"),
        "5807263d7bfd",
    ),
    "pair sampler": ((f"{PACKAGE}/modeling/roi_heads/relation_head/sampling.py",), "86f19fbfcc6b"),
    "loss": ((f"{PACKAGE}/modeling/roi_heads/relation_head/loss.py",), "66fbe3b9dbea"),
    "post-processor": ((f"{PACKAGE}/modeling/roi_heads/relation_head/inference.py",), "fc7181827960"),
    "evaluator": ((f"{PACKAGE}/data/datasets/evaluation/vg/*.py",), "ee341620c1b1"),
}


def is_original(name: str) -> bool:
    """Whether one of `DEFINITIONS` is neither edited in its file nor replaced while the program runs."""
    module_name, digest = DEFINITIONS[name]
    module = sys.modules.get(f"{PACKAGE}.{module_name}")
    value = _value(name)
    if module is None or module.__file__ is None or value is None or value.__module__ != module.__name__:
        return False
    functions = filter(inspect.isfunction, vars(value).values()) if inspect.isclass(value) else [value]
    written_there = all(inspect.getfile(inspect.unwrap(function)) == module.__file__ for function in functions)
    return written_there and definition_digest(Path(module.__file__), name) == digest


def is_plain(instance: Any, name: str) -> bool:
    """Whether an object is of exactly that original class, and has no method of its own."""
    kind = type(instance)
    if kind is not _value(name):
        return False
    return is_original(name) and not any(callable(getattr(kind, attribute, None)) for attribute in vars(instance))


def unused_changes(root: Path) -> list[str]:
    """The `UNUSED_PARTS` in which a checkout differs from the stock host. One that it lacks hides nothing."""
    return [part for part, (files, digest) in UNUSED_PARTS.items() if files_digest(root, files) not in (digest, None)]


@cache
def definition_digest(path: Path, name: str) -> str:
    found = _definitions(path)
    *classes, last = name.split(".")
    for enclosing in classes:
        found = [member for node in found if node.name == enclosing for member in _defined_in(node)]
    return _digest([node for node in found if node.name == last])


@cache
def files_digest(root: Path, patterns: tuple[str, ...]) -> str | None:
    paths = [path for pattern in patterns for path in sorted(root.glob(pattern))]
    return _digest([node for path in paths for node in _definitions(path)]) if paths else None


def _value(name: str) -> Any:
    module = sys.modules.get(f"{PACKAGE}.{DEFINITIONS[name][0]}")
    return reduce(lambda owner, part: getattr(owner, part, None), name.split("."), module)


def _definitions(path: Path) -> list[Any]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about escapes in its strings
        try:
            return _defined_in(ast.parse(path.read_bytes()))
        except SyntaxError:  # in a file that nothing imports
            return []


def _defined_in(parent: Any) -> list[Any]:
    return [node for node in parent.body if isinstance(node, ast.ClassDef | ast.FunctionDef)]


def _digest(nodes: list[Any]) -> str:
    return hashlib.sha256(repr(essence(nodes)).encode()).hexdigest()[:12]
