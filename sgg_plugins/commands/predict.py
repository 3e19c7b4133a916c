"""sgg-plugins predict"""

from argparse import Namespace
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from sgg_plugins.commands.generator import SceneGraphGenerator
from sgg_plugins.data.images import image_problem, is_image, upright_size
from sgg_plugins.data.predictions import FILE_NAME, to_line
from sgg_plugins.data.records import read_records
from sgg_plugins.engine.progress import progress_bar
from sgg_plugins.errors import UserError, some
from sgg_plugins.evaluation.metrics import METRICS_FILE
from sgg_plugins.evaluation.ranking import prune
from sgg_plugins.files import atomic_write, write_text
from sgg_plugins.structures import Scene


def run(arguments: Namespace) -> None:
    output, images = arguments.output, _find_images(arguments.images)
    if arguments.top < 1:
        raise UserError("--top must be at least 1.")
    if (output / METRICS_FILE).exists():
        raise UserError(f"{output} holds a run's test results, which would be overwritten. Choose another --output.")
    generator = SceneGraphGenerator(arguments.run, arguments.opts)
    if (generator.mode == "sgdet") == bool(arguments.boxes):
        remedy = "finds its own boxes. Leave out --boxes" if arguments.boxes else "needs boxes. Pass --boxes FILE"
        raise UserError(f"This {generator.mode} run {remedy}.")
    scenes = _with_boxes(images, arguments.boxes, generator) if arguments.boxes else _without_boxes(images)

    lines = []
    with atomic_write(output / FILE_NAME) as file, progress_bar(shown=True) as progress:
        task = progress.add_task("Predicting", total=len(scenes), status="")
        for stem, scene in scenes.items():
            graph = generator.for_scene(scene)
            # With given boxes, A@K may ask for any pair.
            file.write(to_line(graph.prediction if arguments.boxes else prune(graph.prediction, None, graph.nms_iou)))
            graph.save_picture(output / f"{stem}.graph.jpg", arguments.top)
            lines += [scene.name, *([f"  {t}" for t in graph.triplets(arguments.top)] or ["  no relation"]), ""]
            progress.advance(task)
    write_text(output / "triplets.txt", "\n".join(lines))
    if len(scenes) <= 3:
        print("\n".join(lines))
    print(f"Wrote {FILE_NAME}, triplets.txt and a picture per image ({len(scenes)}) to {output}.")


def _find_images(given: list[Path]) -> dict[str, Path]:
    """Each image under a name of its own: its stem, made longer only where two share one."""
    found, skipped = {}, []
    for path in given:
        if not path.exists():
            raise UserError(f"There is no image or folder {path}.")
        for file in sorted(path.iterdir()) if path.is_dir() else [path]:
            if file.is_file() and is_image(file) and not file.name.endswith(".graph.jpg"):
                found[file.absolute()] = file
            else:
                skipped.append(file.name)
    if skipped:
        print(f"Skipped what is not an input image: {some(skipped, 20)}.")
    if not found:
        raise UserError(f"There is no image in {some([str(path) for path in given])}.")
    stems, names = (Counter(getattr(p, part).lower() for p in found) for part in ("stem", "name"))
    return {
        p.stem if stems[p.stem.lower()] == 1 else p.name if names[p.name.lower()] == 1 else f"{number}-{p.name}": p
        for number, p in enumerate(found.values(), 1)
    }


def _without_boxes(images: dict[str, Path]) -> dict[str, Scene]:
    nothing = np.zeros((0, 4), np.float32), np.zeros(0, np.int64), np.zeros((0, 3), np.int64)
    return {name: Scene(name, path, upright_size(path), *nothing) for name, path in images.items()}


def _with_boxes(images: dict[str, Path], file: Path, generator: SceneGraphGenerator) -> dict[str, Scene]:
    """Match records and images by the end of the image's path. Either may be more than the other."""
    optional = ("rel",) if generator.mode == "predcls" else ("rel", "det_labels")
    records = {scene.name: scene for scene in read_records(file, generator.vocabulary, Path, optional)[0]}
    scenes: dict[str, Scene] = {}
    owners: dict[str, Path] = {}
    for name, path in images.items():
        parts = path.absolute().parts
        endings = (Path(*parts[start:]) for start in range(len(parts)))
        spellings = (form.as_posix() for ending in endings for form in (ending, ending.with_suffix("")))
        if record := next((records[spelling] for spelling in spellings if spelling in records), None):
            if owners.setdefault(record.name, path) != path:
                raise UserError(f"{file}: the record {record.name} fits both {owners[record.name]} and {path}.")
            scenes[name] = replace(record, path=path)
            if problem := image_problem(scenes[name]):
                raise UserError(f"{file}, record {record.name}: {problem}")
    if not scenes:
        raise UserError(f"No img_fn in {file} names one of the images, such as {next(iter(images))}.")
    if unmatched := [name for name in images if name not in scenes]:
        print(f"Skipped {len(unmatched)} images that have no record in {file}: {some(unmatched)}.")
    return scenes
