"""What `compare` is asked for: run folders, each with the tests that give its rows."""

from dataclasses import dataclass, field
from pathlib import Path

from sgg_plugins.settings.config import Config

Values = dict[str, str]  # by config key, as typed
STRENGTH, KNEE = "TEST.LOGIT_ADJUSTMENT", "TEST.ADJUSTMENT_KNEE"


@dataclass
class Test:
    """One row's share of a run."""

    values: Values  # what it sets besides the run's own options
    grid: Values  # its place in a sweep
    shown: bool = True  # If not, it only ranks another test.
    ranked_by: int | None = None  # the place, among the entry's tests, of the same test on the validation split


@dataclass
class Entry:
    """One run folder."""

    label: str
    folder: Path
    files: list[str]
    values: Values
    trains: bool  # If not, it was given as a finished run.
    tests: list[Test]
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

    def add_validation(self, config: Config) -> None:
        """For a sweep, repeat each test on the validation split."""
        is_on_it = (config.test_name,) == config.datasets.val  # So is a held-out fold.
        if is_on_it:
            self.notes.append("The sweep is ranked on the images that it reports, which flatters its best row.")
        for place, test in enumerate(list(self.tests)):
            test.ranked_by = place if is_on_it else len(self.tests)
            if not is_on_it:
                self.tests.append(Test(test.values | {"DATASETS.TO_TEST": "val"}, test.grid, shown=False))


def words(values: Values) -> list[str]:
    return [word for item in values.items() for word in item]
