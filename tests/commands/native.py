"""Made-up scene graphs, and the files in which each format would hold them."""

import json
import random
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from sgg_plugins.data import layout
from tests import support

OBJECTS = ["cup", "table", "café <b>", "cat"]
PREDICATES = ["on", "next to", "under"]
SIZE = (64, 48)


class Truth(NamedTuple):
    name: str
    boxes: list  # x1, y1, x2, y2
    labels: list  # names
    relations: list  # subject, object, predicate's name


def made_up(seed=0, count=4, prefix="1"):
    """Every box is in a relation and unlike the others, as VRD needs for a round trip."""
    rng = random.Random(seed)
    graphs = []
    for number in range(count):
        boxes = []
        for left in rng.sample(range(40), rng.randint(2, 5)):
            top = rng.randrange(30)
            boxes.append([left, top, left + rng.randint(1, 20), top + rng.randint(1, 15)])
        ends = [(i, i + 1) for i in range(len(boxes) - 1)]
        ends += [(len(boxes) - 1, rng.randrange(len(boxes)))]
        relations = [(*pair, rng.choice(PREDICATES)) for pair in ends]
        graphs.append(Truth(f"{prefix}{number:03d}", boxes, rng.choices(OBJECTS, k=len(boxes)), relations))
    return graphs


def photos(graphs, folder="photos", colour="red", size=SIZE):
    Path(folder).mkdir(exist_ok=True, parents=True)
    for graph in graphs:
        Image.new("RGB", size, colour).save(Path(folder, f"{graph.name}.jpg"))
    return folder


def save(path, content):
    Path(path).parent.mkdir(exist_ok=True, parents=True)
    Path(path).write_text(json.dumps(content), encoding="utf-8")
    return path


def xywh(box):
    return [box[0], box[1], box[2] - box[0], box[3] - box[1]]


def coco(graphs, seed=0, first_id=0):
    """Ids have gaps and come in any order."""
    rng = random.Random(seed)
    class_ids = dict(zip(OBJECTS, rng.sample(range(first_id, 12), len(OBJECTS))))
    predicate_ids = dict(zip(PREDICATES, rng.sample(range(first_id, 12), len(PREDICATES))))
    ids = iter(rng.sample(range(10**6), 6 * len(graphs)))
    images, annotations, relations = [], [], []
    for graph in graphs:
        image_id = next(ids)
        images.append({"id": image_id, "file_name": f"{graph.name}.jpg", "width": SIZE[0], "height": SIZE[1]})
        box_ids = [next(ids) for _ in graph.boxes]
        for box_id, box, label in zip(box_ids, graph.boxes, graph.labels):
            annotations.append({"id": box_id, "image_id": image_id, "category_id": class_ids[label], "bbox": xywh(box)})
        for subject, object_, predicate in graph.relations:
            ends = {"subject_id": box_ids[subject], "object_id": box_ids[object_]}
            relations.append({"image_id": image_id, "predicate_id": predicate_ids[predicate], **ends})
    return {
        "rel_annotations": relations,
        "annotations": annotations,
        "images": images,
        "categories": [{"id": key, "name": name} for name, key in class_ids.items()],
        "rel_categories": [{"id": key, "name": name} for name, key in predicate_ids.items()],
    }


def vrd(graphs):
    def end(graph, index):
        x1, y1, x2, y2 = graph.boxes[index]
        return {"category": OBJECTS.index(graph.labels[index]), "bbox": [y1, y2, x1, x2]}

    save("objects.json", OBJECTS)
    save("predicates.json", PREDICATES)
    return {
        f"{graph.name}.jpg": [
            {"subject": end(graph, s), "object": end(graph, o), "predicate": PREDICATES.index(p)}
            for s, o, p in graph.relations
        ]
        for graph in graphs
    }


def gqa(graphs):
    def entry(graph, index):
        relations = [{"name": p, "object": str(90 - 3 * o)} for s, o, p in graph.relations if s == index]
        box = dict(zip("xywh", xywh(graph.boxes[index])))
        return {"name": graph.labels[index], "attributes": ["red"], "relations": relations, **box}

    return {
        graph.name: {
            "width": SIZE[0],
            "height": SIZE[1],
            "objects": {str(90 - 3 * index): entry(graph, index) for index in range(len(graph.boxes))},
        }
        for graph in graphs
    }


def gqa200(graphs):
    names = {"ind_to_classes": ["__background__", *OBJECTS], "ind_to_predicates": ["__background__", *PREDICATES]}
    save("GQA_200_ID_Info.json", names)
    return {
        "filenames_all": [f"{graph.name}.jpg" for graph in graphs],
        "img_info_all": [{"width": SIZE[0], "height": SIZE[1]} for _ in graphs],
        "gt_boxes_all": [graph.boxes for graph in graphs],
        "gt_classes_all": [[OBJECTS.index(label) + 1 for label in graph.labels] for graph in graphs],
        "relationships_all": [[[s, o, PREDICATES.index(p) + 1] for s, o, p in graph.relations] for graph in graphs],
    }


def psg(graphs, test=None):
    """All are test images, unless `test` says which."""
    data = [
        {
            "image_id": graph.name,
            "file_name": f"{graph.name}.jpg",
            "width": SIZE[0],
            "height": SIZE[1],
            "segments_info": [],
            "annotations": [
                {"bbox": box, "bbox_mode": 0, "category_id": OBJECTS.index(label)}
                for box, label in zip(graph.boxes, graph.labels)
            ],
            "relations": [[s, o, PREDICATES.index(p)] for s, o, p in graph.relations],
        }
        for graph in graphs
    ]
    names = {"thing_classes": OBJECTS[:3], "stuff_classes": OBJECTS[3:], "predicate_classes": PREDICATES}
    return {"data": data, "test_image_ids": [graph.name for graph in test or graphs], **names}


FORMATS = {"coco": coco, "vrd": vrd, "gqa": gqa, "gqa200": gqa200, "psg": psg}


def command(format_, content, *options, split="test", output="out"):
    file = save("source.json", content)
    return ["convert", format_, "--annotations", file, "--split", split, "--output", output, *options]


def convert(*arguments, **keywords):
    assert support.cli(*command(*arguments, **keywords)) == 0


def read_back(split="test", root="out"):
    """The converted split as training reads it."""
    found = layout.read_split(Path(root), split)
    objects, predicates = found.vocabulary.objects, found.vocabulary.predicates
    return [
        Truth(
            scene.name,
            scene.boxes.tolist(),
            [objects[label] for label in scene.labels],
            [(s, o, predicates[p]) for s, o, p in scene.relations.tolist()],
        )
        for scene in found.scenes
    ]
