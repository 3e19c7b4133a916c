"""What `compare` is asked for: run folders, each with the tests that give its rows."""

from dataclasses import dataclass, field
from pathlib import Path

Values = dict[str, str]  # by config key, as typed
STRENGTH, KNEE = "TEST.LOGIT_ADJUSTMENT", "TEST.ADJUSTMENT_KNEE"


@dataclass
class Test:
    """One row's share of a run."""

    values: Values  # what it sets besides the run's own options
    grid: Values  # its place in a sweep


@dataclass
class Entry:
    """One run folder."""

    label: str
    folder: Path
    files: list[str]
    values: Values
    trains: bool  # If not, it was given as a finished run.
    tests: list[Test]
    with_validation: bool = False  # whether its results need a validation score
    start: Path | None = None  # the weights that training starts from
    notes: list[str] = field(default_factory=list)

    @property
    def key(self) -> str:
        """The same however the folder was typed."""
        return str(self.folder.resolve())

    def options(self, test: Test | None = None) -> list[str]:
        """The KEY VALUE words of its training, or of one of its tests."""
        values = self.values | (test.values if test else {}) | {"OUTPUT_DIR": str(self.folder)}
        if test and self.start:
            values["MODEL.WEIGHT"] = ""  # The test is of the run's own weights.
        return words(values)

    def place_the_knee(self, strength: float, knee: float) -> None:
        """A knee goes with the adjusted tests alone. The arguments are those of the run's own config."""
        adjusted = [test for test in self.tests if float(test.values.get(STRENGTH, strength))]
        if not adjusted:
            return
        if knee and not strength:
            self.values[KNEE] = "0"
            for test in adjusted:
                test.values.setdefault(KNEE, str(knee))
        tests = []
        for test in self.tests:
            if test not in adjusted:
                test.grid.pop(KNEE, None)
                test.values.pop(KNEE, None)
                if knee and strength:
                    test.values[KNEE] = "0"
            if test not in tests:  # A sweep over the knee has one plain test.
                tests.append(test)
        self.tests = tests


def words(values: Values) -> list[str]:
    return [word for item in values.items() for word in item]
