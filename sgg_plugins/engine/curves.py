"""Training curves, kept in the checkpoint and written for TensorBoard."""

from collections import defaultdict
from pathlib import Path
from statistics import fmean

from sgg_plugins.engine.checkpoints import Checkpoint


class Curves:
    def __init__(self, folder: Path | None, state: Checkpoint) -> None:
        """Without a folder nothing is written."""
        self.state, self.writer = state, None
        self._recent: dict[str, list[float]] = defaultdict(list)
        if folder:
            from torch.utils.tensorboard import SummaryWriter  # Slow to import.

            self.writer = SummaryWriter(str(folder / "tensorboard"), purge_step=state.iteration + 1)

    def close(self) -> None:
        if self.writer:
            self.writer.close()

    def add(self, losses: dict[str, float]) -> None:
        for name, value in ({"loss": sum(losses.values())} | losses).items():
            self._recent[name].append(value)

    def record(self, rate: float) -> dict[str, float]:
        """Write and return the mean of each loss since the last call."""
        means = {name: fmean(values) for name, values in self._recent.items()} | {"lr": rate}
        self._recent.clear()
        self.write({f"train/{name}": value for name, value in means.items()})
        return means

    def write(self, values: dict[str, float]) -> None:
        self.state.history.append({"iteration": self.state.iteration, **values})
        for name, value in values.items() if self.writer else ():
            self.writer.add_scalar(name, value, self.state.iteration)  # type: ignore[union-attr]
