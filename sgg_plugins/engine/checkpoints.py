"""The checkpoint format, and the checkpoints of a run folder."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from sgg_plugins.backends.weights import model_weights, read_torch_file
from sgg_plugins.errors import UserError
from sgg_plugins.files import atomic_write
from sgg_plugins.structures import Vocabulary

FORMAT_VERSION = 1
FINAL, BEST = "model_final.pth", "model_best.pth"


@dataclass
class Checkpoint:
    """Everything that a run needs, with no path in it that has to exist. A host checkpoint has only the first three."""

    model: dict[str, Tensor]
    iteration: int = 0
    finished: bool = True  # whether the schedule had ended
    config: dict[str, Any] | None = None  # by dotted key
    vocabulary: Vocabulary | None = None
    predicate_counts: list[int] | None = None
    origin: dict[str, str | None] = field(default_factory=dict)  # fingerprints of the training data and the detector
    history: list[dict[str, float]] = field(default_factory=list)  # the training curves
    trainer: dict[str, Any] | None = None  # optimiser, schedule and loss scale

    def save(self, path: Path) -> None:
        content = vars(self) | {"format": FORMAT_VERSION, "vocabulary": self.vocabulary and vars(self.vocabulary)}
        try:
            with atomic_write(path) as file:
                torch.save(content, file)
        except (OSError, RuntimeError) as error:
            raise UserError(
                f"Cannot write {path} ({error}). Is the disk full? Earlier checkpoints are whole: "
                "make room, and run the same command again."
            ) from None

    @classmethod
    def read(cls, path: Path) -> "Checkpoint":
        content = read_torch_file(path)
        weights = model_weights(content, path)
        if "format" not in content:
            return cls(weights, content.get("iteration", 0))
        if content.pop("format") != FORMAT_VERSION:
            raise UserError(f"{path} was written by a newer sgg-plugins. Upgrade to read it.")
        return cls(**content | {"model": weights, "vocabulary": Vocabulary(**content["vocabulary"])})


def numbered_name(iteration: int) -> str:
    return f"model_{iteration:07d}.pth"


def _numbered(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("model_*.pth") if path.stem.removeprefix("model_").isdecimal())


def latest(folder: Path) -> Path | None:
    """The furthest checkpoint. That is the final one, unless the run was taken further afterwards."""
    numbered, final = _numbered(folder), folder / FINAL
    if final.exists() and (not numbered or numbered[-1].name <= numbered_name(Checkpoint.read(final).iteration)):
        return final
    return numbered[-1] if numbered else None


def find(path: Path) -> Path:
    """A checkpoint file as it is, or a run folder's latest."""
    found = path if path.is_file() else latest(path)
    if found is None:
        raise UserError(f"There is no checkpoint at {path}. Train first, or give a checkpoint or a run folder.")
    return found


def prune(folder: Path, keep: int) -> None:
    """Delete all but the newest `keep` numbered checkpoints. The best and the final one have no number."""
    for path in _numbered(folder)[:-keep]:
        path.unlink()
