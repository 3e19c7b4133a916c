"""--grid, --dry-run, --gpus, --metrics, and the knee."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from sgg_plugins.data import layout
from sgg_plugins.errors import UserError
from sgg_plugins.experiments import local
from tests import support
from tests.experiments.comparing import FAULTY, assert_same_run, command, compare, job_sizes, rows, run_folder, table
from tests.support import HEAD, PROJECT

pytestmark = pytest.mark.usefixtures("jobs_in_process")
KNEE = "TEST.ADJUSTMENT_KNEE"


def test_a_sweep_is_ranked_by_validation(shapes):
    root = shutil.copytree(shapes, Path("data").absolute())

    def sweep(metric, *arguments):
        grid = "SOLVER.BASE_LR=0,0.3", "TEST.LOGIT_ADJUSTMENT=3,0"
        assert compare(root, "HLNetPredictor", "--grid", *grid, *arguments) == 0
        scores = [float(row["validation"]) for row in rows()]
        assert len(scores) == 4 and scores == sorted(scores, reverse=True) and scores[0] > scores[-1]
        for row in rows():
            folder = run_folder("HLNet", f"predcls-seed0-SOLVER.BASE_LR_{row['SOLVER.BASE_LR']}")
            options = ["DATASETS.TEST", "demo_val", "TEST.LOGIT_ADJUSTMENT", row["TEST.LOGIT_ADJUSTMENT"]]
            on_validation = support.result(support.tested(["--config-file", folder / "config.yml", *options]))
            assert float(row["validation"]) == pytest.approx(on_validation["metrics"][metric])
        return scores

    before = sweep("R@100")
    assert job_sizes() == [2]
    sweep("mR@20", "--metrics", "mR@20", "R@20")
    layout.write_split(root, "val", support.read_records(root, "val")[:-1])
    assert sweep("R@100") != before


def test_a_baseline_is_not_swept_over_keys_that_it_lacks(shapes, trained):
    Path("faulty.py").write_text(FAULTY)
    Path("mine.yaml").write_text(f"PLUGINS: [faulty.py]\n{HEAD}.PREDICTOR: FaultyPredictor")
    entries = "FrequencyPredictor", "mine.yaml", f"old={trained}"
    settings = f"{HEAD}.FAULTY.FAULT", "harmless"
    assert compare(shapes, *entries, "--grid", f"{HEAD}.FAULTY.AT=1,2", settings=settings) == 0
    assert sorted(row["model"] for row in rows()) == ["Frequency", "mine", "mine", "old"]
    assert table()["Frequency"]["validation"]
    assert f"{HEAD}.FAULTY" not in "".join(path.read_text() for path in run_folder("Frequency").glob("*.yml"))


def test_a_sweep_over_folds_is_ranked_by_them(shapes):
    assert compare(shapes, "FrequencyPredictor", "--folds", 2, "--grid", "TEST.LOGIT_ADJUSTMENT=3,0") == 0
    assert len(rows()) == 2 and all(row["validation"] == row["R@100"] for row in rows())
    assert "flatters its best row" in Path("out/report.html").read_text()


def test_each_test_of_a_run_has_its_own_precision(trained):
    run, alone = (Path(shutil.copytree(trained, name)) for name in ("run", "alone"))
    assert support.cli("compare", run, "--output", "out", "--grid", "DTYPE=float32,bfloat16") == 0
    expected = support.tested(["--config-file", alone / "config.yml", "DTYPE", "bfloat16"])
    halved = run / "results" / expected.name
    assert (halved / "predictions.jsonl").read_bytes() == (expected / "predictions.jsonl").read_bytes()


def test_a_knee_goes_with_the_adjusted_rows(shapes):
    adjusted = "FrequencyPredictor", "--logit-adjustment", 1
    expected = ["Frequency", "Frequency, logit adjustment 1 (knee 0.035)"]
    assert compare(shapes, *adjusted, settings=(KNEE, 0.035)) == 0
    assert list(table()) == expected
    assert support.cli("compare", "out/runs", *adjusted[1:], "--output", "out", "--set", KNEE, 0.035) == 0
    assert list(table()) == expected
    assert compare(shapes, *adjusted, "--grid", f"{KNEE}=0.035,0.1") == 0
    assert sorted(table()) == [*expected, "Frequency, logit adjustment 1 (knee 0.1)"]
    settings = "TEST.LOGIT_ADJUSTMENT", 1, KNEE, 0.035
    assert compare(shapes, "FrequencyPredictor", settings=settings) == 0
    assert list(table()) == expected[1:]


def test_a_dry_run_changes_nothing_and_its_commands_do_the_work(shapes, trained, capsys):
    def dry_run(*settings):
        before = support.snapshot("."), sorted(Path().rglob("*"))
        capsys.readouterr()
        assert compare(shapes, "my model=HLNetPredictor", "--logit-adjustment", 1, "--dry-run", settings=settings) == 0
        assert (support.snapshot("."), sorted(Path().rglob("*"))) == before
        return [words for line in capsys.readouterr().out.splitlines() if (words := shlex.split(line, comments=True))]

    def follow(script):
        for program, *words in script:
            if program == "sgg-plugins":
                assert support.cli(*words) == 0
            else:
                _, parent, _, move, old, new = words
                assert (program, move) == ("mkdir", "mv")
                Path(parent).mkdir(parents=True, exist_ok=True)
                Path(old).rename(new)

    follow(dry_run("SOLVER.BASE_LR", 0.5))
    assert dry_run("SOLVER.BASE_LR", 0.5) == []
    follow(dry_run())
    assert dry_run() == []
    assert_same_run(run_folder("my_model"), trained)
    assert [words[0] for words in dry_run("SOLVER.BASE_LR", 0.5)] == ["mkdir", "mkdir"]


def test_metrics_choose_the_columns(trained, error):
    assert support.cli("compare", trained, "--metrics", "zR@50", "R@20", "--output", "out") == 0
    heading = next(line for line in Path("out/table.md").read_text().splitlines() if "R@20" in line)
    assert heading.index("zR@50") < heading.index("R@20") and "R@100" not in heading
    assert "Did you mean mR@50" in error("compare", trained, "--metrics", "mr50")


def test_each_job_gets_its_own_gpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,7")

    def gpus(jobs, chosen, device="cuda"):
        return [slot.get("CUDA_VISIBLE_DEVICES") for slot in local.slots(jobs, chosen, {device})]

    assert gpus(None, [0, 2]) == ["4", "7"]
    assert gpus(4, [0, 2]) == ["4", "7", "4", "7"]
    assert gpus(2, None) == ["4", "5"]
    assert gpus(None, None) == [None]
    assert gpus(2, None, "cuda:1") == [None, None]
    with pytest.raises(UserError, match="there are 3 GPUs"):
        gpus(None, [3])
    with pytest.raises(UserError, match="leave out MODEL.DEVICE cpu"):
        gpus(None, [0], "cpu")


def test_a_shared_job_is_split_so_that_no_slot_is_idle(shapes, capsys):
    assert compare(shapes, *(f"{label}=HLNetPredictor" for label in "abcde"), "--jobs", 2, "--dry-run") == 0
    headings = [line for line in capsys.readouterr().out.splitlines() if line.startswith("# Job")]
    assert len(headings) == 2 and "3 runs share" in headings[0] and "2 runs share" in headings[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--folds", 0], "at least 2"),
        (["--grid", "SEED"], "with its values"),
        (["--grid", "SEED=1,2", "--seeds", 3], "both --grid and --seeds"),
        (["--grid", "SOLVER.BASE_LR=0.1,fast"], "must be a number"),
        (["--grid", "TEST.LOGIT_ADJUSTMENT=1,much"], "must be a number"),
        (["--grid", "SOLVER.MOMENTUM=0,0.9"], "None of the runs reads SOLVER.MOMENTUM"),
        (["mine.py"], "--set PLUGINS"),
        (["--slurm", "time=soon"], "time=12:00:00"),
        (["--slurm", "--jobs", 2], "Leave out --gpus and --jobs"),
    ],
)
def test_mistakes(shapes, error, arguments, message):
    assert message in error(*command(shapes, "HLNetPredictor", *arguments))
    assert not Path("out").exists()


@pytest.mark.host
def test_the_manuals_commands_can_be_planned(capsys):
    page = (PROJECT / "docs" / "compare.md").read_text(encoding="utf-8").replace("\\\n", "")
    Path("configs").symlink_to(PROJECT / "configs")
    runs = []
    for line in re.findall(r"^sgg-plugins compare (?!output/)(.*)", page, re.MULTILINE):
        words = [name for word in shlex.split(line) for name in (Path().glob(word) if "*" in word else [word])]
        place = words.index("--config-file")
        assert support.cli("compare", *words[:place], "--dry-run", *words[place:]) == 0
        runs.append(capsys.readouterr().out.count("sgg-plugins train"))
    assert runs == [3 * 2 * 3, 1 + 2 * 2, 2 * 5, 8 * 3]
