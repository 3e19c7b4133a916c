"""VG150 through the host's own reader, which here also takes subsets and files without attributes."""

from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import h5py
import numpy as np
from maskrcnn_benchmark.data.datasets import visual_genome

from sgg_plugins.backends.host import ROOT
from sgg_plugins.backends.host.fixes import rebound
from sgg_plugins.backends.vg_files import VisualGenomeFiles
from sgg_plugins.backends.weights import read_torch_file
from sgg_plugins.errors import UserError
from sgg_plugins.files import read_json
from sgg_plugins.structures import BACKGROUND, MAX_BOXES, Scene, Split, Vocabulary, clip_boxes, count_clipped

_VALIDATION_IMAGES = 5000
_CORRUPT_IDS = (1592, 1722, 4616, 4617)  # listed in image_data.json, but not in the HDF5 file
_HOST_VOCABULARY = ROOT / "datasets" / "vg" / "VG-SGG-dicts-with-attri.json"
_ZERO_SHOT = ROOT / "maskrcnn_benchmark" / "data" / "datasets" / "evaluation" / "vg" / "zeroshot_triplet.pytorch"


def read_vocabulary(path: Path) -> Vocabulary:
    content = read_json(path)
    try:
        tables = content["label_to_idx"], content["predicate_to_idx"]
    except (KeyError, TypeError):
        raise UserError(f"{path} is not a VG-SGG-dicts file: it has no label_to_idx and predicate_to_idx.") from None
    return Vocabulary(*((BACKGROUND, *sorted(set(table) - {BACKGROUND}, key=table.get)) for table in tables))


def vg150_vocabulary() -> Vocabulary:
    return read_vocabulary(_HOST_VOCABULARY)


def zero_shot_triplets(vocabulary: Vocabulary) -> np.ndarray | None:
    """The host's list, if the classes are VG150's."""
    if _HOST_VOCABULARY.is_file() and vocabulary == vg150_vocabulary():
        return np.asarray(read_torch_file(_ZERO_SHOT).long())
    return None


def read_split(files: VisualGenomeFiles, name: str, related_only: bool, overlapping_only: bool) -> Split:
    """Validation is the first 5,000 training images, as in the host, or the first tenth of a subset with fewer."""
    split, vocabulary = name.rpartition("_")[2], read_vocabulary(files.vocabulary)
    if split not in ("train", "val", "test"):
        raise UserError(f"Visual Genome has the splits train, val and test, not {split}.")
    try:
        with h5py.File(files.graphs, "r") as file:
            tables = {**file, "attributes": np.zeros((len(file["labels"]), 0))}
            usable = (file["split"][:] == 0) & (file["img_to_first_box"][:] >= 0)
            count = int((usable & (file["img_to_first_rel"][:] >= 0) if related_only else usable).sum())
            validation = _VALIDATION_IMAGES if count > _VALIDATION_IMAGES else max(count // 10, 1)
            with rebound(visual_genome, "h5py", SimpleNamespace(File=lambda *_: tables)):
                chosen, all_boxes, all_labels, _, all_relations = visual_genome.load_graphs(
                    files.graphs, split, -1, validation, related_only, overlapping_only and split == "train"
                )
    except (OSError, KeyError, AssertionError) as error:
        raise UserError(f"{files.graphs} is not a whole VG-SGG file ({error!r}). Fetch it again.") from None

    images, scenes, clipped = _image_rows(files, len(chosen)), [], 0
    repeats: Counter[str] = Counter()
    for row, boxes, labels, relations in zip(np.flatnonzero(chosen), all_boxes, all_labels, all_relations):
        stem, size = str(images[row]["image_id"]), (images[row]["width"], images[row]["height"])
        labels, relations = labels.astype(np.int64), relations.astype(np.int64)
        if labels.max() >= len(vocabulary.objects) or relations[:, 2].max(initial=0) >= len(vocabulary.predicates):
            raise UserError(
                f"{files.graphs}, row {row}: a class is not in {files.vocabulary}. Do they belong together?"
            )
        if len(boxes) > MAX_BOXES:
            raise UserError(f"{files.graphs}, row {row}: {len(boxes)} boxes, and the limit is {MAX_BOXES} an image.")
        boxes = (boxes / visual_genome.BOX_SCALE * max(size)).astype(np.float32)
        inside = clip_boxes(boxes, size)
        clipped += count_clipped(boxes, inside)
        unique = f"{stem}#{repeats[stem]}" if repeats[stem] else stem
        repeats[stem] += 1
        scenes.append(Scene(unique, files.images / f"{stem}.jpg", size, inside, labels, relations, verbatim=True))
    return Split(name, vocabulary, scenes, clipped)


def _image_rows(files: VisualGenomeFiles, count: int) -> list[dict]:
    """The entry of image_data.json for each row of the HDF5 file."""
    listed = read_json(files.image_data)
    if not (isinstance(listed, list) and all({"image_id", "width", "height"} <= set(image) for image in listed)):
        raise UserError(f"{files.image_data} must be a list of images, each with image_id, width and height.")
    sound = [image for image in listed if image["image_id"] not in _CORRUPT_IDS]
    for images in (sound, listed):
        if len(images) == count:
            return images
    present = [image for image in sound if (files.images / f"{image['image_id']}.jpg").exists()]
    if len(present) != count:
        raise UserError(f"{files.graphs} has {count} images but {files.image_data} {len(sound)}. Cut both alike.")
    return present
