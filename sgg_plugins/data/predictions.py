"""predictions.jsonl: one image a line, classes from 0, scores with background first."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from sgg_plugins.data.records import read_boxes, read_indices, read_name, read_numbers
from sgg_plugins.errors import UserError
from sgg_plugins.structures import Prediction, Vocabulary

FORMAT_VERSION = 1
FILE_NAME = "predictions.jsonl"
_FIELDS = ("img_fn", "bbox", "det_labels", "det_scores", "pairs", "rel_scores")


def to_line(prediction: Prediction) -> bytes:
    """Numbers are written with the fewest digits that give the same float32 back."""
    p = prediction
    arrays = map(np.ascontiguousarray, (p.boxes, p.labels - 1, p.scores, p.pairs, p.rel_scores))
    record = {"format": FORMAT_VERSION, **dict(zip(_FIELDS, (p.name, *arrays)))}
    return orjson.dumps(record, option=orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_APPEND_NEWLINE)


def read_predictions(path: Path, vocabulary: Vocabulary) -> Iterator[Prediction]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            for number, line in enumerate(file, 1):
                try:
                    if line.strip():
                        yield _prediction(orjson.loads(line), vocabulary)
                except orjson.JSONDecodeError as error:
                    raise UserError(f"{path}, line {number}: not one JSON object a line ({error.msg}).") from None
                except ValueError as error:
                    raise UserError(f"{path}, line {number}: {error}.") from None
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def _prediction(record: Any, vocabulary: Vocabulary) -> Prediction:
    if not isinstance(record, dict) or any(field not in record for field in _FIELDS):
        raise ValueError(f"each line must be an object with the fields {', '.join(_FIELDS)}")
    if record.get("format", FORMAT_VERSION) != FORMAT_VERSION:
        raise ValueError(f"format {record['format']} needs a newer sgg-plugins")
    boxes = read_boxes(record["bbox"])
    labels = read_indices(record["det_labels"], "det_labels", len(vocabulary.objects) - 1, "object classes") + 1
    scores = read_numbers(record["det_scores"], "det_scores")
    pairs = read_indices(record["pairs"], "pairs", len(boxes), "boxes", columns=2)
    rel_scores = read_numbers(record["rel_scores"], "rel_scores, background first,", len(vocabulary.predicates))
    if not len(boxes) == len(labels) == len(scores) or len(pairs) != len(rel_scores):
        raise ValueError("bbox, det_labels and det_scores must be equally long, and so must pairs and rel_scores")
    if (scores < 0).any() or (rel_scores < 0).any():
        raise ValueError("a score is negative. Scores are multiplied, so give probabilities, not logits")
    if len(np.unique(pairs[:, 0] * len(boxes) + pairs[:, 1])) < len(pairs):
        raise ValueError("a pair is listed twice, which would defeat the graph constraint. Give it one row of scores")
    return Prediction(read_name(record["img_fn"]), boxes, labels, scores, pairs, rel_scores)
