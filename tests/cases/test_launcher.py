import json
from pathlib import Path

import pandas as pd
import pytest

from gridsentry import Result
from gridsentry.cases.validation import Check

pytestmark = pytest.mark.usefixtures("without_pictures")
SCENARIO = """
grid = "case9"
steps = 130
baseline_steps = 100
events = [{ kind = "load_step", bus = 4, delta_p_mw = 90, start = 110 }]
"""
PLUGIN = """
class Lowest:
    kind = "lowest"

    def __init__(self, fail_at: int = -1, failure: str = "RuntimeError"):
        self.fail_at, self.failure = fail_at, {"RuntimeError": RuntimeError, "Ctrl-C": KeyboardInterrupt}[failure]

    def fit(self, baseline):
        self.step = len(baseline) - 1

    def score(self, values):
        self.step += 1
        if self.step == self.fail_at:
            raise self.failure("[bold]boom")
        return -values.min()
"""


@pytest.fixture(autouse=True)
def _files(command):
    Path("small.toml").write_text(SCENARIO)
    Path("mine.py").write_text(PLUGIN)


def test_quickstart_finds_its_events_and_writes_the_run_folder(command):
    done = command("run", "quickstart")
    assert done.exit_code == 0
    assert "load_step on bus.116, 30 MW" in done.stdout
    (folder,) = Path("runs").iterdir()
    files = "detections.csv measurements.parquet report.html scenario.toml scores.parquet summary.json tables truth.csv"
    assert sorted(path.name for path in folder.iterdir()) == files.split()
    figures = json.loads((folder / "summary.json").read_text())["monitors"]["scan"]
    assert figures["detected"] == figures["events"] == 3
    assert figures["false_alarms"] <= 1


def test_a_shown_case_is_a_scenario_file_and_all_are_listed(command):
    assert "rmt-case-1" in command("list").stdout
    assert 'grid = "case118"' in command("show", "quickstart").stdout
    assert "Did you mean 'quickstart'" in command("show", "quikstart").stderr


def test_a_finished_run_is_never_overwritten_unasked(command):
    arguments = ("run", "small.toml", "--out", "out", "--no-report")
    assert command(*arguments).exit_code == 0
    refused = command(*arguments, "--seed", 2)
    assert refused.exit_code == 1
    assert "--overwrite" in refused.stderr
    assert Result.load("out").summary["seed"] == 0
    assert command(*arguments, "--seed", 2, "--overwrite", "--set", "meters.noise.bus.3.vm_pu=0").exit_code == 0
    result = Result.load("out")
    assert result.summary["seed"] == 2
    assert result.measurements["bus.3.vm_pu"][:100].std() < 1e-8
    assert command("report", "out").exit_code == 0
    assert Path("out/report.html").stat().st_size > 1000


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["quikstart"], "Did you mean 'quickstart'"),
        (["smal.toml"], "Did you mean 'small.toml'"),
        (["mine.py"], "not valid TOML"),
        (["small.toml", "--set", "steps"], "no key and value"),
        (["small.toml", "--set", "meters.set=[a"], "no TOML value"),
        (["small.toml", "--set", "events.0.bus=77"], "Unknown bus 77"),
        (["small.toml", "--set", "monitors.0.kind=lowest"], "Unknown monitor kind"),
        (["small.toml", "--plugin", "small.toml"], "could not be run"),
    ],
)
def test_bad_input_gives_a_message_and_writes_nothing(command, arguments, message):
    refused = command("run", *arguments)
    assert refused.exit_code != 0
    assert message in refused.stderr
    assert not refused.stdout
    assert not Path("runs").exists()


def test_a_plugin_that_raises_is_named_and_the_other_results_are_kept(command):
    monitors = 'monitors=[{kind="lowest", name="frail", fail_at=105}, {kind="lowest"}]'
    done = command("run", "small.toml", "--plugin", "mine.py", "--set", monitors, "--out", "out", "--no-report")
    assert done.exit_code == 1
    assert "'frail' raised RuntimeError at step 105: [bold]boom" in done.stderr
    assert Result.load("out").figures["detected"].to_dict() == {"frail": 0, "lowest": 1}


def test_ctrl_c_keeps_the_steps_so_far_marked_as_incomplete(command):
    monitor = 'monitors.0={kind="lowest", fail_at=120, failure="Ctrl-C"}'
    stopped = command("run", "small.toml", "--plugin", "mine.py", "--set", monitor, "--out", "out")
    assert stopped.exit_code == 130
    assert Result.load("out").summary["complete"] is False
    assert len(pd.read_parquet("out/measurements.parquet")) == 121


@pytest.mark.parametrize(("passed", "status"), [(True, 0), (None, 0), (False, 1)])
def test_validate_fails_on_a_miss(command, monkeypatch, passed, status):
    monkeypatch.setattr("gridsentry.cases.validation.rmt_paper.checks", lambda seed: [Check("x", "1", passed=passed)])
    assert command("validate", "rmt-paper").exit_code == status
    assert "Did you mean 'rmt-paper'" in command("validate", "rmt").stderr
