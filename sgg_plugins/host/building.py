"""What the host's code gets when it asks for statistics, word vectors or its global config."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor
from yacs.config import CfgNode

from sgg_plugins.data.statistics import Statistics
from sgg_plugins.data.word_vectors import WordVectors
from sgg_plugins.host.importing import host_module
from sgg_plugins.relation.predictor import class_counts
from sgg_plugins.settings.config import Config
from sgg_plugins.settings.watching import WatchedNode
from sgg_plugins.structures import Vocabulary


@dataclass(frozen=True)
class Sources:
    """What one predictor is built from."""

    cfg: CfgNode
    statistics: Statistics
    words: WordVectors


_current: list[Sources] = []


@contextmanager
def using(sources: Sources) -> Iterator[None]:
    """Within the block the host's code gets these, by whatever route it asks. Its global `cfg` is `sources.cfg`."""
    global_config = host_module("config").cfg
    before = dict(global_config)
    dict.update(global_config, sources.cfg)
    _current.append(sources)
    try:
        yield
    finally:
        _current.pop()
        dict.clear(global_config)
        dict.update(global_config, before)


def host_config(config: Config, vocabulary: Vocabulary) -> CfgNode:
    """A copy for the host's modules, with the class counts of the data set."""
    cfg = WatchedNode.copy_of(config.node)
    cfg.MODEL.ROI_BOX_HEAD.NUM_CLASSES = len(vocabulary.objects)
    cfg.MODEL.ROI_RELATION_HEAD.NUM_CLASSES = len(vocabulary.predicates)
    return cfg


class HostStatistics(Mapping[str, Any]):
    """What the host's `get_dataset_statistics` returns. Its dense tables are made only if a predictor reads them."""

    def __init__(self, cfg: CfgNode, statistics: Statistics) -> None:
        counts = class_counts(statistics)
        self._entries: dict[str, Callable[[], Any]] = {
            "fg_matrix": cache(lambda: counts.table().dense()),
            "pred_dist": cache(lambda: counts.log_frequencies().dense()),
            "obj_classes": lambda: list(statistics.vocabulary.objects),
            "rel_classes": lambda: list(statistics.vocabulary.predicates),
            "att_classes": lambda: [""] * cfg.MODEL.ROI_ATTRIBUTE_HEAD.NUM_ATTRIBUTES,
        }

    def __getitem__(self, name: str) -> Any:
        return self._entries[name]()

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)


def statistics_of_the_run(stock: Callable[[CfgNode], Any]) -> Callable[[CfgNode], Any]:
    """Replaces `get_dataset_statistics`. The host's own loop keeps the stock function, and its cache in OUTPUT_DIR."""

    def get_dataset_statistics(cfg: CfgNode) -> Any:
        return HostStatistics(cfg, _current[-1].statistics) if _current else stock(cfg)

    return get_dataset_statistics


class _Glove:
    """Serves as both the word index and the table that `load_word_vectors` returns. A word is its own row number."""

    def __init__(self, words: WordVectors, dim: int, all_random: bool) -> None:
        self.words = words
        self.dim = dim
        self.all_random = all_random

    def __contains__(self, word: str) -> bool:
        return self.all_random or self.words.find(word, self.dim) is not None

    def get(self, word: str, default: Any = None) -> Any:
        return _Row(word) if word in self else default

    def __getitem__(self, word: str) -> "Tensor | _Row":
        if not isinstance(word, _Row):
            return _Row(word)
        found = self.words.find(word, self.dim)
        return torch.randn(self.dim) if found is None else found


class _Row(str):
    """What the index gives for a word."""


_own_loop_config: list[CfgNode] = []


def load_word_vectors(root: str, wv_type: str, dim: int | str) -> tuple[Any, Any, int]:
    """Replaces the host's function of this name, through which all its word vectors come. It never downloads."""
    width = int(str(dim).removesuffix("d"))
    cfg = _current[-1].cfg if _current else (_own_loop_config or [host_module("config").cfg])[-1]
    learned = cfg.MODEL.ROI_RELATION_HEAD.get("WORD_VECTORS") == "learned"
    words = _current[-1].words if _current else WordVectors(None if learned else root)
    glove = _Glove(words, width, all_random=learned or (words.folder is None and not words.used))
    return glove, glove, width


def knowing_its_config(stock: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps `make_roi_relation_predictor`, so that WORD_VECTORS also holds in the host's own loop."""

    def make_roi_relation_predictor(cfg: CfgNode, *arguments: Any) -> Any:
        _own_loop_config.append(cfg)
        try:
            return stock(cfg, *arguments)
        finally:
            _own_loop_config.pop()

    return make_roi_relation_predictor
