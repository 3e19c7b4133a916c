"""Google's Open Images relationship CSVs to the JSON layout."""

import csv
import io
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sgg_plugins.data import layout
from sgg_plugins.data.images import ImageFolder, upright_size
from sgg_plugins.errors import UserError, some
from sgg_plugins.files import read_text

_CORNERS = ("XMin", "YMin", "XMax", "YMax")
_COLUMNS = ("ImageID", "LabelName1", "LabelName2", *(f"{corner}{end}" for end in "12" for corner in _CORNERS))
_PREDICATE_COLUMNS = ("RelationshipLabel", "RelationLabel")
_ATTRIBUTE = "is"


@dataclass(frozen=True)
class Converted:
    images: int
    relations: int
    attributes: int  # rows dropped
    missing_images: list[str]


def convert(
    annotations: Path, classes: Path, relationships: Path, images: Path, root: Path, split: str, skip_missing: bool
) -> Converted:
    """Write one split and the vocabulary under `root`, and link its images into `root`/images."""
    objects = _read_descriptions(classes)
    predicates = {key: name for key, name in _read_descriptions(relationships).items() if key != _ATTRIBUTE}
    if layout.vocabulary_file(root).exists():
        present = layout.read_vocabulary(root)
        if (present.objects[1:], present.predicates[1:]) != (tuple(objects.values()), tuple(predicates.values())):
            raise UserError(f"{layout.vocabulary_file(root)} lists other classes. Convert into a new folder.")
    rows, attributes = _read_rows(annotations, list(objects), list(predicates))

    folder = ImageFolder(images)
    paths = {name: folder.find(name) for name in rows}
    missing = [name for name, path in paths.items() if not path.is_file()]
    if missing and (not skip_missing or len(missing) == len(paths)):
        raise UserError(f"{images} lacks the images {some(missing)}. Add them, or pass --skip-missing.")
    records = [_record(name, upright_size(paths[name]), rows[name]) for name in rows if paths[name].is_file()]

    (root / "images").mkdir(parents=True, exist_ok=True)
    for record in records:
        source = paths[record["img_fn"]]
        link = root / "images" / source.name
        if not link.exists():
            link.unlink(missing_ok=True)  # a link whose target has moved
            link.symlink_to(source.resolve())
    layout.write_vocabulary(root, list(objects.values()), list(predicates.values()))
    layout.write_split(root, split, records)
    return Converted(len(records), sum(len(record["rel"]) for record in records), attributes, missing)


def _table(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Line numbers and cells of the rows that are not blank."""
    text = read_text(path)
    delimiter = max(",;\t", key=text[:4096].count)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            if any(cells := [" ".join(cell.split()) for cell in row]):
                yield reader.line_num, cells
    except csv.Error as error:
        raise UserError(f"{path}, line {reader.line_num}: {error}.") from None


def _read_descriptions(path: Path) -> dict[str, str]:
    """Names by id, in the file's order. Two classes of one name are told apart by their id."""
    names: dict[str, str] = {}
    for line, row in _table(path):
        if len(row) < 2 or not all(row[:2]):
            raise UserError(f"{path}, line {line}: expected an id and a name, found {','.join(row)!r}.")
        key, name = row[:2]
        is_header = not names and name.lower().replace(" ", "").replace("_", "") in (
            "displayname",
            "name",
            "description",
        )
        if not is_header and key not in names:
            names[key] = f"{name} ({key})" if name in names.values() else name
    if not names:
        raise UserError(f"{path} lists no class.")
    return names


def _read_rows(path: Path, objects: list[str], predicates: list[str]) -> tuple[dict[str, list[tuple]], int]:
    """Each image's (subject, object, predicate) rows, an object being (class, box); and the count of `is` rows."""
    table = _table(path)
    header = next(([cell.lower() for cell in row] for _, row in table if "imageid" in map(str.lower, row)), [])
    last = next((name for name in _PREDICATE_COLUMNS if name.lower() in header), _PREDICATE_COLUMNS[0])
    if absent := [name for name in (*_COLUMNS, last) if name.lower() not in header]:
        raise UserError(f"{path} has no header with the columns {some(absent)}. Is it a ...-vrd.csv of Open Images?")
    columns = [header.index(name.lower()) for name in (*_COLUMNS, last)]
    object_index, predicate_index = ({key: i for i, key in enumerate(keys)} for keys in (objects, predicates))

    rows: dict[str, list[tuple]] = {}
    attributes = 0
    for line, row in table:
        try:
            image, first, second, *numbers, predicate = (row[column] for column in columns)
            if predicate == _ATTRIBUTE:
                attributes += 1
                continue
            if not image.replace("_", "").replace("-", "").isalnum():
                raise ValueError(f"{image!r} is not an image id. A spreadsheet may have turned it into a number")
            boxes = _box(numbers[:4]), _box(numbers[4:])
            triplet = (object_index[first], boxes[0]), (object_index[second], boxes[1]), predicate_index[predicate]
        except IndexError:
            raise UserError(f"{path}, line {line}: {len(row)} columns, but the header has {len(header)}.") from None
        except KeyError as error:
            raise UserError(f"{path}, line {line}: {error} is in neither description file.") from None
        except ValueError as error:
            raise UserError(f"{path}, line {line}: {error}.") from None
        rows.setdefault(image, []).append(triplet)
    if not rows:
        raise UserError(f"{path} holds no relation.")
    return rows, attributes


def _box(cells: list[str]) -> tuple[float, ...]:
    box = tuple(float(cell.replace(",", ".")) for cell in cells)  # Below 1, a comma can only be a decimal mark.
    if not all(math.isfinite(x) and -0.01 <= x <= 1.01 for x in box) or box[0] > box[2] or box[1] > box[3]:
        raise ValueError(f"{', '.join(cells)} is not a box with coordinates from 0 to 1")
    return box


def _record(name: str, size: tuple[int, int], rows: list[tuple]) -> dict[str, Any]:
    index: dict[tuple, int] = {}
    rel = [[index.setdefault(s, len(index)), index.setdefault(o, len(index)), predicate] for s, o, predicate in rows]
    return {
        "img_fn": name,
        "img_size": list(size),
        "bbox": [[round(x * side, 2) for x, side in zip(box, size * 2)] for _, box in index],
        "det_labels": [label for label, _ in index],
        "rel": rel,
    }
