"""No command loses an input, a file of the user's or finished work, whatever happens meanwhile."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sweeping import write_study
from toys import contents

from gridsentry import InputError, Result
from gridsentry.cases import Sweep, replay, run_scenario

pytestmark = pytest.mark.usefixtures("without_pictures")
# Runs the Python code `action` at one step, or when the result is collected.
PLUGIN = """
import os, signal, sys, time


class Acting:
    kind = "acting"
    alarm_rule = 1.0

    def __init__(self, at: int = -1, action: str = ""):
        self.at, self.action = at, action

    def fit(self, baseline):
        self.step = len(baseline) - 1

    def score(self, values):
        self.step += 1
        if self.step == self.at:
            exec(self.action)
        return 0.0

    def tables(self, scores):
        if self.at < 0:
            exec(self.action)
        return {}
"""
REPLAY = ("replay", "meters.csv", "--plugin", "acting.py", "--out", "out", "--no-report")
RUN = ("run", "study.toml", "--plugin", "z.py", "--no-report")
SWEEP = ("sweep", *RUN[1:], "--seeds", 1)


@pytest.fixture(autouse=True)
def _files(command, tmp_path):
    write_study(tmp_path)
    Path("acting.py").write_text(PLUGIN)
    pd.DataFrame(np.random.default_rng(0).normal(size=(60, 2)), columns=["a", "b"]).to_csv("meters.csv", index=False)


def acting(action="", at=-1):
    return "--set", f'monitors=[{{kind="acting", at={at}, action="{action}"}}]'


@pytest.fixture
def waiting():
    """Starts a process of its own, and returns it once its monitor waits at this step."""
    processes = []

    def start(*arguments, at):
        arguments = (*arguments, *acting("print(flush=True); time.sleep(600)", at))
        command = [sys.executable, "-m", "gridsentry.cases.launcher", *map(str, arguments)]
        processes.append(process := subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE))
        assert process.stdout.readline(), process.stderr.read()
        return process

    yield start
    for process in processes:
        process.kill()
        process.communicate()


def test_sigterm_keeps_the_steps_so_far(waiting):
    process = waiting(*REPLAY, at=40)
    process.terminate()
    assert b"The first 41 steps are in out, marked as incomplete" in process.communicate()[1]
    assert process.returncode == 128 + signal.SIGTERM
    assert Result.load("out").summary["complete"] is False


def test_a_closed_terminal_keeps_them_too_though_nothing_can_be_logged():
    pty = pytest.importorskip("pty")
    terminal, its_end = pty.openpty()
    action = "print(flush=True); time.sleep(600)"
    Path("acting.py").write_text(PLUGIN.replace("return {}", "return 1 / 0"))
    # The tests may themselves be run under nohup.
    script = "import signal; signal.signal(1, signal.SIG_DFL); from gridsentry.cases.launcher import main; main()"
    command = [sys.executable, "-c", script, *REPLAY, *acting(action, 40)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=its_end) as process:
        process.stdout.readline()
        os.close(terminal)
        os.close(its_end)
        process.send_signal(signal.SIGHUP)
    assert Result.load("out").summary["steps"] == 41


def test_a_second_run_is_refused_before_its_first_step_and_a_claim_dies_with_its_process(waiting, command):
    process = waiting(*REPLAY, at=40)
    for second in ((*REPLAY, *acting("open('stepped', 'w')", 30), "--overwrite"), (*SWEEP, "--out", "out")):
        assert "is running in out" in command(*second).stderr
    assert not Path("stepped").exists()
    process.kill()
    process.wait()
    assert not os.listdir("out")
    assert command(*REPLAY).exit_code == 0


def test_a_terminated_sweep_writes_its_table_and_says_how_to_go_on(waiting):
    process = waiting(*SWEEP, "--plugin", "acting.py", "--out", "out", at=110)
    process.terminate()
    assert b"the same command goes on" in process.communicate()[1]
    assert process.returncode == 128 + signal.SIGTERM
    assert sorted(contents("out")) == ["sweep.csv", "sweep.json"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP], ids=lambda number: number.name)
def test_signals_after_the_last_step_wait_until_the_run_is_saved(command, monkeypatch, number):
    to_parquet = pd.DataFrame.to_parquet

    def impatient(*arguments, **options):
        signal.raise_signal(number)
        to_parquet(*arguments, **options)

    monkeypatch.setattr(pd.DataFrame, "to_parquet", impatient)
    # The tests may themselves be run with this signal ignored.
    usual = signal.signal(number, signal.default_int_handler)
    try:
        stopped = command(*REPLAY, *acting(f"signal.raise_signal({number})"))
        assert signal.getsignal(number) is signal.default_int_handler
    finally:
        signal.signal(number, usual)
    assert stopped.exit_code == 128 + number
    assert "The whole run is saved in out" in stopped.stderr
    assert Result.load("out").summary["complete"] is True


def test_sigterm_waits_for_a_save_from_python_and_then_ends_the_program():
    script = """
import signal, pandas, gridsentry
to_parquet = pandas.DataFrame.to_parquet
pandas.DataFrame.to_parquet = lambda *a, **k: signal.raise_signal(signal.SIGTERM) or to_parquet(*a, **k)
gridsentry.Sentry([], ["a"]).result().save("out")
"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == -signal.SIGTERM
    assert Result.load("out").summary["steps"] == 0


def test_an_interrupted_run_never_replaces_an_earlier_one(command):
    interrupted = (*REPLAY, "--overwrite", *acting("raise KeyboardInterrupt", 40))
    assert "are in out," in command(*interrupted).stderr
    assert command(*REPLAY, "--overwrite").exit_code == 0
    before = contents("out")
    assert command(*interrupted).exit_code == 130
    (aside,) = Path("runs").iterdir()
    assert (contents("out"), Result.load(aside).summary["steps"]) == (before, 41)


def test_a_file_that_appears_during_the_run_stays_and_so_does_the_run(command):
    done = command(*REPLAY, *acting("os.link('meters.csv', 'out/truth.csv')", 40))
    (aside,) = Path("runs").iterdir()
    assert done.exit_code == 1
    assert f"The run is saved in {aside} instead" in done.stderr
    assert os.listdir("out") == ["truth.csv"]
    assert Result.load(aside).summary["complete"]


@pytest.mark.parametrize(
    "arguments",
    [
        ("replay", "meters.csv", "--truth", "out/truth.csv"),
        ("replay", "meters.csv", "--set", "truth=out/../out/truth.csv"),
        ("replay", "out/measurements.parquet"),
        ("run", "out/scenario.toml", "--plugin", "z.py"),
        (*RUN, "--set", "factors.file=out/scores.parquet"),
    ],
)
def test_a_command_never_replaces_its_input(command, arguments):
    assert command(*RUN, "--out", "out").exit_code == 0
    before = contents("out")
    assert "is an input, and would be lost" in command(*arguments, "--out", "out", "--overwrite").stderr
    assert contents("out") == before


def test_nor_does_a_result_in_python_or_a_sweep(command):
    small = {"grid": "case9", "steps": 12, "monitors": []}
    run_scenario(small).save("out", report=False)
    for result in (run_scenario("out/scenario.toml"), replay("out/measurements.parquet")):
        with pytest.raises(InputError, match="is an input"):
            result.save("out", overwrite=True)
    Result.load("out").save("out", overwrite=True, report=False)
    assert command(*SWEEP, "--out", "many").exit_code == 0
    again = ("sweep", "many/runs/seed-0/scenario.toml", *SWEEP[2:], "--out", "many", "--overwrite")
    assert "is an input" in command(*again).stderr


def test_runs_and_sweeps_keep_out_of_each_others_folders(command):
    assert command(*RUN, "--out", "one").exit_code == command(*SWEEP, "--out", "many").exit_code == 0
    before = contents("one"), contents("many")
    assert "many holds a sweep" in command(*RUN, "--out", "many", "--overwrite").stderr
    assert "belongs to the sweep" in command(*RUN, "--out", "many/runs/seed-0", "--overwrite").stderr
    assert "one holds a run" in command(*SWEEP, "--out", "one", "--overwrite").stderr
    assert (contents("one"), contents("many")) == before


@pytest.mark.parametrize("name", ["sweep.csv", "runs/seed-0/truth.csv", "runs/seed-0/summary.json"])
def test_a_sweep_does_not_replace_a_file_that_the_user_has_changed(command, name):
    assert command(*SWEEP, "--out", "out").exit_code == 0
    Path("out", name).write_text("mine")
    before = contents("out")
    assert "would be lost" in command(*SWEEP, "--out", "out", "--overwrite").stderr
    assert contents("out") == before


def test_a_sweep_repeats_a_run_whose_summary_was_deleted(command):
    assert command(*SWEEP, "--out", "out").exit_code == 0
    Path("out/runs/seed-0/summary.json").unlink()
    assert command(*SWEEP, "--out", "out").exit_code == 0
    assert Sweep("out").table["status"].tolist() == ["ok"]


@pytest.mark.parametrize("first", [REPLAY, (*SWEEP, "--out", "out")], ids=["run", "sweep"])
def test_a_report_replaces_only_a_report(command, first):
    assert command(*first).exit_code == 0
    Path("out/report.html").write_text("mine")
    assert "would be lost" in command("report", "out").stderr
    assert command(*first, "--overwrite").exit_code == 0
    assert Path("out/report.html").read_text() == "mine"
