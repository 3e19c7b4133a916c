"""The streaming evaluator."""

from dataclasses import dataclass, field, replace

import numpy as np

from sgg_plugins.errors import UserError, did_you_mean
from sgg_plugins.evaluation import precision, ranking, relation_nms
from sgg_plugins.evaluation.matching import Boxes, Fits, Matches, Triplets, owners, starts
from sgg_plugins.evaluation.ranking import TOP, Ranked
from sgg_plugins.structures import Mode, Prediction, Protocol, Scene, Split

STANDARD_IOU = 0.5
_BUFFERED_IMAGES = 128


@dataclass(frozen=True)
class Rules:
    mode: Mode
    protocol: Protocol = "vg"
    min_iou: float = STANDARD_IOU
    relation_nms: bool = False
    detection: bool = True  # also compute mAP

    @property
    def nms_iou(self) -> float | None:
        return relation_nms.threshold(self.mode) if self.relation_nms else None


@dataclass
class Tally:
    """All that is kept of the predictions: a few bytes for each true triplet and each scored prediction."""

    seen: np.ndarray  # for each image
    first_hits: dict[str, np.ndarray]  # by list; for each true triplet of the split, its first hit's rank, or TOP
    scored: dict[str, list[np.ndarray]] = field(default_factory=dict)  # by kind of average precision


class Evaluator:
    """Takes predictions in any order, and matches them in batches. `metrics.summarise` reads the result."""

    def __init__(self, split: Split, rules: Rules) -> None:
        self.split, self.rules = split, rules
        self._places = {scene.name: place for place, scene in enumerate(split.scenes)}
        self._lengths = np.array([len(scene.relations) for scene in split.scenes], np.int64)
        self._starts = starts(self._lengths)
        lists = ["constrained", "unconstrained"]
        lists += ["true_pairs"] * (rules.mode != "sgdet") + ["best_two"] * (rules.protocol == "oi")
        first_hits = {name: np.full(self._lengths.sum(), TOP, np.uint8) for name in lists}
        self._tally = Tally(np.zeros(len(split.scenes), bool), first_hits)
        self._buffer: list[tuple[int, Prediction]] = []

    def place_of(self, prediction: Prediction) -> int:
        """The index of its image in the split."""
        if prediction.name not in self._places:
            hint = did_you_mean(prediction.name, self._places)
            raise UserError(f"There is a prediction for {prediction.name}, which is not in {self.split.name}.{hint}")
        return self._places[prediction.name]

    def add(self, prediction: Prediction) -> Prediction:
        """Score one image. Returns the prediction as it is scored, which `prune` takes."""
        place = self.place_of(prediction)
        scene = self.split.scenes[place]
        if self._tally.seen[place]:
            raise UserError(f"There are two predictions for {prediction.name}. Give each image one.")
        if self.rules.mode == "predcls":
            prediction = with_true_objects(prediction, scene)
        self._tally.seen[place] = True
        many = len(prediction.pairs) > 2 * TOP
        self._buffer.append((place, self._prune(prediction, scene) if many else prediction))
        if len(self._buffer) >= _BUFFERED_IMAGES:
            self._flush()
        return prediction

    def prune(self, prediction: Prediction) -> Prediction:
        """The part of a prediction that gives the same scores again, and the same cause for each miss."""
        scene = self.split.scenes[self.place_of(prediction)]
        return self._prune(prediction, scene, also=Fits(scene, prediction, self.rules.min_iou).pairs.any(0))

    def _prune(self, prediction: Prediction, scene: Scene, also: np.ndarray | None = None) -> Prediction:
        relations = None if self.rules.mode == "sgdet" else scene.relations
        return ranking.prune(prediction, relations, self.rules.nms_iou, also)

    def tally(self) -> Tally:
        self._flush()
        return self._tally

    def merge(self, other: Tally) -> None:
        """Take over the images that another process has scored. An image that both have counts once."""
        mine = self.tally()
        new = other.seen & ~mine.seen
        triplets = np.repeat(new, self._lengths)
        for name, ranks in other.first_hits.items():
            mine.first_hits[name][triplets] = ranks[triplets]
        for name, chunks in other.scored.items():
            mine.scored[name] = mine.scored.get(name, []) + [rows[new[rows["image"]]] for rows in chunks]
        mine.seen |= new

    def _flush(self) -> None:
        if not self._buffer:
            return
        places, predictions = np.array([place for place, _ in self._buffer]), [p for _, p in self._buffer]
        self._buffer = []
        scenes, rules, tally = [self.split.scenes[place] for place in places], self.rules, self._tally
        num_objects, num_predicates = len(self.split.vocabulary.objects), len(self.split.vocabulary.predicates)
        found, true = Boxes(predictions), Triplets.true(Boxes(scenes), scenes)
        slots = self._starts[places][owners(self._lengths[places])] + true.rank

        def match(name: str, lists: list[Ranked]) -> tuple[Triplets, Matches]:
            triplets = Triplets.predicted(found, predictions, lists)
            matches = Matches(triplets, true, num_objects, num_predicates)
            tally.first_hits[name][slots] = matches.first_hits(rules.min_iou, TOP)
            return triplets, matches

        constrained = [ranking.constrained(p, rules.nms_iou) for p in predictions]
        match("constrained", constrained)
        match("unconstrained", [ranking.unconstrained(p) for p in predictions])
        if rules.mode != "sgdet":
            match("true_pairs", [_true_pairs_only(*args) for args in zip(constrained, predictions, scenes)])
        if rules.protocol == "oi":
            lists, scores = zip(*map(ranking.best_two, predictions))
            triplets, matches = match("best_two", list(lists))
            counted = self._lengths[places][triplets.image] > 0  # Images without a true relation are skipped.
            for name, overlap in (("rel", matches.overlap()), ("phr", matches.phrase_overlap())):
                correct = precision.match_triplets(matches, overlap, len(triplets.image))
                rows = precision.scored(places[triplets.image], triplets.predicate, np.concatenate(scores), correct)
                tally.scored.setdefault(name, []).append(rows[counted])
        if rules.detection:
            box_scores = np.concatenate([p.scores for p in predictions])
            rows = precision.match_detections(found, box_scores, true.objects, places, num_objects)
            tally.scored.setdefault("detection", []).append(rows)


def with_true_objects(prediction: Prediction, scene: Scene) -> Prediction:
    if len(prediction.boxes) not in (0, len(scene.boxes)):
        raise UserError(
            f"In PredCls a prediction lists the true boxes in their order, but {prediction.name} has "
            f"{len(prediction.boxes)} instead of {len(scene.boxes)}. Is the mode right?"
        )
    return replace(prediction, boxes=scene.boxes, labels=scene.labels, scores=np.ones(len(scene.boxes), np.float32))


def _true_pairs_only(ranked: Ranked, prediction: Prediction, scene: Scene) -> Ranked:
    related = np.zeros(len(prediction.pairs), bool)
    related[ranking.true_pair_rows(prediction, scene.relations)] = True
    keep = related[ranked.rows]
    return Ranked(ranked.rows[keep], ranked.predicates[keep])
