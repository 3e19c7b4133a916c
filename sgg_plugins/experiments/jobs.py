"""Jobs: the runs that one process trains and tests together."""

import shlex
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from sgg_plugins.engine import batches, identity
from sgg_plugins.experiments.standing import Standing
from sgg_plugins.files import read_json, write_json

ORDERS_FILE, FAILURES_FILE, CONSOLE_FILE = "orders.json", "failures.json", "console.txt"


@dataclass(frozen=True)
class Order:
    """What is to be done in one run folder. Options are KEY VALUE words."""

    label: str
    folder: str
    files: list[str]
    training: list[str] | None  # None if the run is trained already
    tests: list[list[str]]
    with_validation: bool

    @classmethod
    def of(cls, standing: Standing) -> "Order":
        entry = standing.entry
        training = entry.options() if standing.must_train else None
        tests = [entry.options(test) for test in standing.missing]
        return cls(entry.label, str(entry.folder), entry.files, training, tests, any(test.grid for test in entry.tests))

    def commands(self) -> list[str]:
        """The single commands that would do the same."""
        files = [word for file in self.files for word in ("--config-file", file)]
        training = [] if self.training is None else [["train", "--skip-test", *files, *self.training]]
        return [
            shlex.join(["sgg-plugins", *words])
            for words in (*training, *(["test", *files, *own] for own in self.tests))
        ]


@dataclass(frozen=True)
class Job:
    orders: list[Order]
    folder: Path  # of its orders, its output and its failures

    @classmethod
    def of(cls, orders: list[Order], output: Path) -> "Job":
        return cls(orders, output / "jobs" / identity.digest([order.folder for order in orders])[:8])

    @classmethod
    def read(cls, folder: Path) -> "Job":
        return cls([Order(**order) for order in read_json(folder / ORDERS_FILE)], folder)

    def write(self) -> None:
        write_json(self.folder / ORDERS_FILE, [asdict(order) for order in self.orders])
        write_json(self.folder / FAILURES_FILE, {})

    def outcomes(self) -> dict[str, str | None]:
        """For each run folder that the job is done with, why it failed, or None."""
        return dict(read_json(self.folder / FAILURES_FILE))

    def record(self, folder: str, failure: str | None) -> None:
        write_json(self.folder / FAILURES_FILE, self.outcomes() | {folder: failure})

    def last_words(self) -> str:
        console = self.folder / CONSOLE_FILE
        lines = console.read_text(encoding="utf-8", errors="replace").strip().splitlines() if console.exists() else []
        return lines[-1] if lines else "it printed nothing"


def into_jobs(standings: Sequence[Standing], output: Path, at_least: int, alone: bool) -> list[Job]:
    """Runs that can share a detector's pass share a job, unless that would leave some of `at_least` slots idle."""
    groups: dict[object, list[Order]] = {}
    for number, standing in enumerate(standings):
        assert standing.config is not None
        groups.setdefault(number if alone else batches.sharing_key(standing.config), []).append(Order.of(standing))
    parts = list(groups.values())
    while 0 < len(parts) < at_least and len(largest := max(parts, key=len)) > 1:
        parts.remove(largest)
        parts += [largest[0::2], largest[1::2]]
    return [Job.of(orders, output) for orders in parts]
