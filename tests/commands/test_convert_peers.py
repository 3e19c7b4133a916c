"""`convert` against the readers that define the formats, run from their checkouts on the same files."""

import ast
import json
import os
import random
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import torch

from sgg_plugins.data import layout
from tests.commands import native
from tests.commands.native import convert, made_up, photos

BENCHMARK = Path(os.environ.get("MAELIC_SGG_ROOT", Path.home() / "SGG-Benchmark"), "sgg_benchmark")
SHA_GCL = Path(os.environ.get("SHA_GCL_ROOT", Path.home() / "SHA-GCL-for-SGG"), "maskrcnn_benchmark")
needs_benchmark = pytest.mark.skipif(
    not BENCHMARK.is_dir(), reason="needs a checkout of Maelic/SGG-Benchmark: set MAELIC_SGG_ROOT"
)
needs_sha_gcl = pytest.mark.skipif(
    not SHA_GCL.is_dir(), reason="needs a checkout of dongxingning/SHA-GCL-for-SGG: set SHA_GCL_ROOT"
)


def definitions(*files):
    """The files' functions and classes, without the imports, which need the peers' compiled operators."""
    scope = {"json": json, "os": os, "random": random, "defaultdict": defaultdict, "np": np, "torch": torch}
    for file in files:
        tree = ast.parse(file.read_text(encoding="utf-8"))
        tree.body = [node for node in tree.body if isinstance(node, ast.FunctionDef | ast.ClassDef)]
        exec(compile(tree, file, "exec"), scope)
    return scope


def assert_same(split, peer, files, boxes, labels, relations):
    ours = layout.read_split(Path("out"), split)
    assert list(ours.vocabulary.objects) == peer.ind_to_classes
    assert list(ours.vocabulary.predicates) == peer.ind_to_predicates
    assert [scene.name for scene in ours.scenes] == [Path(file).stem for file in files]
    for field, theirs in {"boxes": boxes, "labels": labels, "relations": relations}.items():
        assert [getattr(scene, field).tolist() for scene in ours.scenes] == [array.tolist() for array in theirs]


def with_flaws(graphs):
    """An image without relations, and one with a repeated triplet, among every ten."""
    for graph in graphs[3::10]:
        graph.relations.clear()
    for graph in graphs[4::10]:
        graph.relations.append(graph.relations[0])
    return graphs


@needs_benchmark
def test_coco():
    graphs = with_flaws(made_up(count=12))
    content = native.coco(graphs, first_id=1)  # The peer takes any class with the id 0 for the background.
    random.Random(0).shuffle(content["annotations"])
    convert("coco", content, "--images", photos(graphs))
    reader = definitions(BENCHMARK / "data/datasets/data.py")["RelationDataset"]
    peer = reader("source.json", "photos", filter_empty_rels=False, filter_non_overlap=False)
    assert_same("test", peer, peer.filenames, peer.gt_boxes, peer.gt_classes, peer.relationships)


@needs_benchmark
@pytest.mark.parametrize("split", ["train", "val", "test"])
def test_psg(split):
    graphs = with_flaws(made_up(count=1200))
    Path("obj_classes.txt").write_text("a\nb\nc\nd")
    convert("psg", native.psg(graphs, test=graphs[::41]), split=split)
    reader = definitions(BENCHMARK / "structures/box_ops.py", BENCHMARK / "data/datasets/psg.py")["PSGDataset"]
    peer = reader(split, "photos", "./source.json", informative_file="")
    targets = [peer.get_groundtruth(index, evaluation=True) for index in range(len(peer))]
    relations = [target["relation_tuple"] for target in targets]
    if split == "train":  # There the peer draws one predicate for each pair, as training does here.
        relations = [np.array(entry["relations"]) for entry in peer.data]
    boxes, labels = ([target[key] for target in targets] for key in ("boxes", "labels"))
    assert_same(split, peer, peer.img_ids, boxes, labels, relations)


@needs_sha_gcl
@pytest.mark.parametrize("split", ["train", "val", "test"])
def test_gqa200(split):
    convert("gqa200", native.gqa200(with_flaws(made_up(count=5700))), split=split)
    reader = definitions(SHA_GCL / "data/datasets/gqa.py")["GQADataset"]
    peer = reader(split, "photos", "GQA_200_ID_Info.json", "source.json", "source.json")
    assert_same(split, peer, peer.filenames, peer.gt_boxes, peer.gt_classes, peer.relationships)
