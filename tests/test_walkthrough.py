"""Runs the commands of docs/walkthrough.md as they stand, on the demo's pictures."""

import json
import re
import shlex
from pathlib import Path

from tests import support

PAGE = (support.PROJECT / "docs/walkthrough.md").read_text(encoding="utf-8")
QUICK = "MODEL.BACKBONE: {CONV_BODY: pixels, STRIDE: 8}\nSOLVER.MAX_ITER: 4\n"  # so that nothing is downloaded


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


def as_coco(root):
    names = json.loads((root / "annotations/categories_dict.json").read_text())
    coco = {"images": [], "annotations": [], "rel_annotations": []}
    for key, listed in (("categories", names["obj"]), ("rel_categories", names["rel"])):
        coco[key] = [{"id": number, "name": name} for number, name in enumerate(listed)]
    for image, record in enumerate(support.read_records(root, "train")):
        width, height = record["img_size"]
        coco["images"].append({"id": image, "file_name": f"{record['img_fn']}.jpg", "width": width, "height": height})
        first = len(coco["annotations"])
        for number, ((x1, y1, x2, y2), label) in enumerate(zip(record["bbox"], record["det_labels"]), first):
            box = [x1, y1, x2 - x1, y2 - y1]
            coco["annotations"].append({"id": number, "image_id": image, "category_id": label, "bbox": box})
        for subject, object_, predicate in record["rel"]:
            ends = {"subject_id": first + subject, "object_id": first + object_}
            coco["rel_annotations"].append({"image_id": image, "predicate_id": predicate, **ends})
    return coco


def test_the_walkthrough_ends_in_a_table_and_pictures(shapes, jobs_in_process):
    Path("photos").symlink_to(shapes / "images")
    Path("annotations.json").write_text(json.dumps(as_coco(shapes)))
    Path("my.yaml").write_text(blocks("yaml")[0] + QUICK)
    for command in blocks("bash"):
        program, *arguments = shlex.split(command.replace("\\\n", ""))
        assert program == "sgg-plugins"
        assert support.cli(*arguments) == 0, command

    table = Path("output/first/table.md").read_text(encoding="utf-8")
    assert all(word in table for word in ("Frequency", "HLNet", "KWGNN", "PredCls", "SGCls"))
    assert "Wrong predicate" in Path("output/errors/inspect.html").read_text(encoding="utf-8")
    assert len(list(Path("pictures").glob("*.graph.jpg"))) == len(support.read_records(Path("my_data"), "val")) > 0
