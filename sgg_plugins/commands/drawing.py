"""Each image's output of `predict`. A picture takes longer than a small model, so other processes draw them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import torch
from torch.utils.data import DataLoader, Dataset

from sgg_plugins.data.predictions import to_line
from sgg_plugins.errors import UserError
from sgg_plugins.evaluation.ranking import prune
from sgg_plugins.generator import SceneGraph, SceneGraphGenerator
from sgg_plugins.machine import usable_cores
from sgg_plugins.structures import Scene

PICTURE_SUFFIX = ".graph.jpg"
_IMAGES_PER_WORKER = 32  # Fewer are not worth starting a process for.
_MOST_WORKERS = 8


@dataclass(frozen=True)
class Drawn:
    record: bytes  # its line of predictions.jsonl
    lines: list[str]  # those of triplets.txt


def draw_all(
    scenes: dict[str, Scene], generator: SceneGraphGenerator, output: Path, top: int
) -> Iterable[Drawn | UserError]:
    """In the order of the scenes. The model runs in this process."""

    def graphs() -> Iterator[tuple[str, SceneGraph | UserError]]:
        for name, scene in scenes.items():
            try:
                yield name, generator.for_scene(scene)
            except UserError as error:
                yield name, error

    # A DataLoader keeps the order, holds few graphs at a time, and its workers end when this process does.
    workers = min(len(scenes) // _IMAGES_PER_WORKER, usable_cores() - 1, _MOST_WORKERS)
    return DataLoader(
        _Drawing(output, top), batch_size=None, sampler=graphs(), num_workers=workers, generator=torch.Generator()
    )


class _Drawing(Dataset):
    def __init__(self, output: Path, top: int) -> None:
        self.output = output
        self.top = top

    def __getitem__(self, item: tuple[str, SceneGraph | UserError]) -> Drawn | UserError:
        """Errors are returned: raised in a worker, they would come back wrapped in a traceback."""
        name, graph = item
        if isinstance(graph, UserError):
            return graph
        try:
            graph.save_picture(self.output / f"{name}{PICTURE_SUFFIX}", self.top)
        except (UserError, OSError) as error:
            return UserError(str(error))
        # With given boxes, A@K may ask for any pair.
        kept = prune(graph.prediction, None, graph.nms_iou) if graph.mode == "sgdet" else graph.prediction
        triplets = [f"  {triplet}" for triplet in graph.triplets(self.top)] or ["  no relation"]
        return Drawn(to_line(kept), [graph.scene.name, *triplets, ""])
