import json
from pathlib import Path

import numpy as np
import pytest

from sgg_plugins import UserError
from sgg_plugins.data import layout
from sgg_plugins.data.detections import parse_detections, read_detections
from sgg_plugins.files import write_json
from sgg_plugins.structures import BACKGROUND, Vocabulary

VOCABULARY = Vocabulary((BACKGROUND, "cup", "table", "cat"), (BACKGROUND, "on"))
ROOT = Path("data")


def data_set(split="train", names=("a", "b"), coco_ids=None, categories=(1, 2, 3)):
    layout.write_vocabulary(ROOT, VOCABULARY.objects[1:], VOCABULARY.predicates[1:])
    empty = {"img_size": [200, 100], "bbox": [], "det_labels": [], "rel": []}
    layout.write_split(ROOT, split, [{"img_fn": name, **empty} for name in names])
    if coco_ids:
        ids = {"images": dict(zip(coco_ids, names)), "categories": {key: i for i, key in enumerate(categories)}}
        write_json(layout.coco_ids_file(ROOT, split), ids)


def detection(image="a", category=0, bbox=(50, 20, 30, 10), score=0.5):
    return {"image_id": image, "category_id": category, "bbox": list(bbox), "score": score}


def labels(*records):
    return {
        name: found.labels.tolist() for name, found in parse_detections(list(records), "f", VOCABULARY, ROOT).items()
    }


@pytest.mark.parametrize("root", [None, ROOT])
def test_detections_come_by_image_and_best_first(root):
    data_set()
    records = [detection(), detection("b", "cat"), detection("a", "1", (0, 5, 10.5, 20), 0.75)]
    Path("found.json").write_text(json.dumps(records), encoding="utf-8-sig")
    found = read_detections(Path("found.json"), VOCABULARY, root)
    assert found["a"].boxes.tolist() == [[0, 5, 10.5, 25], [50, 20, 80, 30]]
    assert found["a"].scores.tolist() == [0.75, 0.5]
    assert (found["a"].labels.tolist(), found["b"].labels.tolist()) == ([2, 1], [3])
    assert (found["a"].boxes.dtype, found["a"].labels.dtype) == (np.float32, np.int64)


def test_names_are_the_data_sets_own():
    data_set(names=("a", "b.png", "7"))
    assert labels(detection("a.JPG"), detection("b"), detection(7), detection("other")) == {
        "a": [1],
        "b.png": [1],
        "7": [1],
    }


def test_coco_ids_are_those_of_each_images_split():
    data_set(coco_ids=(10, 20), categories=(5, 9, 2))
    data_set("val", ["c"], coco_ids=[30])
    assert labels(detection(20, 2), detection(30, 2), detection(10, "cup")) == {"b": [3], "c": [2], "a": [1]}
    assert labels(detection("b", 2)) == {"b": [3]}
    with pytest.raises(UserError, match="has no category_id 0"):
        labels(detection(10, 0))
    data_set("test", ["d"], coco_ids=[30])
    with pytest.raises(UserError, match="id 30 to both"):
        labels(detection(30, 2))


def test_two_readings_are_never_guessed_between():
    data_set(names=("1", "2"), coco_ids=(1, 2))
    with pytest.raises(UserError, match="the two differ"):
        labels(detection(1, 1))
    assert labels(detection(1, 1), detection(2, 0)) == {"1": [2], "2": [1]}
    assert labels(detection(1, 1), detection(2, 3)) == {"1": [1], "2": [3]}
    assert labels(detection(1, "table")) == {"1": [2]}


@pytest.mark.parametrize(
    ("records", "message"),
    [
        ([], "one record a detection"),
        ([detection(), {"image_id": "a"}], "record 1: a detection must"),
        ([detection(), detection(score=float("nan")), detection()], r"record 1 \(a\): score holds null, NaN"),
        ([detection(bbox=(1, 2, 3))], "bbox must be"),
        ([detection(bbox=(9, 9, -3, 4))], "negative width"),
        ([detection(category=None)], "category_id must be"),
        ([detection(category=3)], "from 0, not from 1"),
        ([detection(category="cups")], "Did you mean cup"),
        ([detection(score=87)], "percentages"),
        ([detection("z")], "no image_id names"),
        ([detection("a"), detection("a.jpg")], "two spellings"),
        ([detection(bbox=(0.1, 0.2, 0.3, 0.4))], "between 0 and 1"),
        ([detection(bbox=(150, 20, 190, 90))], r"look like \[x1, y1, x2, y2\]"),
        ([detection(bbox=(160, 50, 80, 40))] * 3, "centre x"),
        ([detection(bbox=(400, 50, 80, 40))] * 3, "scaled"),
    ],
)
def test_wrong_conventions_are_named(records, message):
    data_set()
    with pytest.raises(UserError, match=message):
        parse_detections(records, "f", VOCABULARY, ROOT)


def test_corners_are_told_without_image_sizes():
    with pytest.raises(UserError, match="x1, y1, x2, y2"):
        parse_detections([detection(bbox=(i, i, i + 9, i + 9)) for i in range(40)], "f", VOCABULARY, None)
