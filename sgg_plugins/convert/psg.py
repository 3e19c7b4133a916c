"""The boxes of Panoptic Scene Graph's psg.json, with the splits of Maelic/SGG-Benchmark."""

from typing import Any

from sgg_plugins.convert.source import (
    XYXY,
    Graph,
    Request,
    Source,
    read_box,
    read_document,
    read_id,
    read_index,
    read_names,
    read_number,
    read_size,
    reading,
)
from sgg_plugins.data.records import read_name
from sgg_plugins.errors import UserError
from sgg_plugins.files import read_text

VALIDATION_IMAGES = 1000  # The first that are not test images. Training leaves them out.


def read(request: Request) -> Source:
    path = request.annotations
    document = read_document(request, ("data", "test_image_ids", "thing_classes", "stuff_classes", "predicate_classes"))
    objects = _object_names(document, request)
    predicates = read_names(document["predicate_classes"], path, "predicate_classes")
    with reading(path, "test_image_ids"):
        test_ids = set(map(read_id, document["test_image_ids"]))

    source = Source([], objects, predicates, stored_pixels=False, notes=["Dropped the masks."])
    unrelated = 0
    for number, entry in enumerate(document["data"]):
        with reading(path, f"data[{number}]"):
            if (read_id(entry["image_id"]) in test_ids) != (request.split == "test"):
                continue
            if entry["relations"]:
                source.graphs.append(_graph(entry, objects, predicates))
            else:
                unrelated += 1
    if unrelated:
        source.notes.append(f"Dropped {unrelated:,} images without a relation, as SGG-Benchmark does.")
    if request.split != "test":
        _keep_train_or_val(source, request.split)
    if request.split != "train":
        _drop_repeated_triplets(source)
    return source


def _object_names(document: dict[str, Any], request: Request) -> list[str]:
    """The file's own names, or SGG-Benchmark's shorter ones if its obj_classes.txt is there."""
    names = read_names(document["thing_classes"] + document["stuff_classes"], request.annotations, "the class names")
    path = request.classes or request.annotations.with_name("obj_classes.txt")
    if request.classes is None and not path.exists():
        return names
    shorter = read_names([line for line in read_text(path).splitlines() if line.strip()], path, "the names")
    if len(shorter) != len(names):
        raise UserError(f"{path} has {len(shorter)} names, but {request.annotations} has {len(names)} classes.")
    return shorter


def _graph(entry: dict[str, Any], objects: list[str], predicates: list[str]) -> Graph:
    graph = Graph(read_name(entry["file_name"], "file_name"), read_size(entry))
    for annotation in entry["annotations"]:
        if read_number(annotation.get("bbox_mode") or 0) != 0:
            raise ValueError(f"bbox_mode must be 0, for boxes that are [{XYXY}]")
        label = objects[read_index(annotation["category_id"], len(objects), "object classes")]
        graph.add_box(read_box(annotation["bbox"], XYXY), label)
    for relation in entry["relations"]:
        graph.add_indexed_relation(relation, predicates, first=0)
    return graph


def _keep_train_or_val(source: Source, split: str) -> None:
    total = len(source.graphs)
    count = VALIDATION_IMAGES if total > VALIDATION_IMAGES else total // 10  # A small file must leave some to train on.
    source.graphs = source.graphs[:count] if split == "val" else source.graphs[count:]
    source.notes.append(f"Of the {total:,} images that are not for testing, the first {count:,} are for validation.")


def _drop_repeated_triplets(source: Source) -> None:
    dropped = 0
    for graph in source.graphs:
        distinct = list(dict.fromkeys(graph.relations))
        dropped += len(graph.relations) - len(distinct)
        graph.relations = distinct
    if dropped:
        source.notes.append(f"Dropped {dropped:,} repeated triplets, as SGG-Benchmark does outside training.")
