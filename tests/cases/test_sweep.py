import fcntl
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tomli_w
from hypothesis import given
from hypothesis import strategies as st
from sweeping import OWN_FILES, write_study

from gridsentry import InputError, Result
from gridsentry.cases import Sweep, load_labelled, load_plugins, load_scenario, run_scenario, sweep
from gridsentry.cases.sweeps.values import parse_values
from gridsentry.results.records import FIGURES

SIZE = "events.0.delta_p_mw"


@pytest.fixture
def launch(command, tmp_path):
    write_study(tmp_path)
    return lambda *more: command("sweep", "study.toml", "--plugin", "z.py", "--no-report", *more)


def stamps(folder):
    return {path.parent.name: path.stat().st_mtime_ns for path in Path(folder).glob("runs/*/summary.json")}


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("5,10.5, 1e-3", [5, 10.5, 0.001]),
        ("voltage, scada,true", ["voltage", "scada", True]),
        ("[1, 2],[[3], [4, 5]],[]", [[1, 2], [[3], [4, 5]], []]),
        ('"a,b",\'c,]\',"5"', ["a,b", "c,]", "5"]),
        ("{ vm_pu = 1, p_mw = 2 },0.5%,40 dB", [{"vm_pu": 1, "p_mw": 2}, "0.5%", "40 dB"]),
        ("o'brien.csv,grids/a.json", ["o'brien.csv", "grids/a.json"]),
    ],
)
def test_values_are_toml_or_bare_words(text, values):
    assert parse_values(text) == values


@given(st.lists(st.integers() | st.text(",[]{}'\" a\\"), min_size=1, max_size=4))
def test_values_survive_being_written(values):
    assert parse_values(",".join(tomli_w.dumps({"v": value})[4:].strip() for value in values)) == values


def test_a_sweep_is_its_runs(launch, command):
    outcome = launch("--seeds", 2, "--first-seed", 5, "--vary", f"{SIZE}=0.1,150", "--out", "out")
    assert outcome.exit_code == 0
    assert "50% " in outcome.stdout
    table = pd.read_csv("out/sweep.csv")
    assert list(table)[:3] == ["seed", SIZE, "monitor"]
    assert set(FIGURES) < set(table)
    assert table[["seed", SIZE, "detected"]].to_numpy().tolist() == [[5, 0.1, 0], [5, 150, 1], [6, 0.1, 0], [6, 150, 1]]
    alone = run_scenario(load_scenario("study.toml", {"seed": 6}), load_plugins(["z.py"]))
    saved = Result.load(Path("out", table["run"][3]))
    pd.testing.assert_frame_equal(saved.scores, alone.scores, check_exact=True)
    assert saved.scenario == alone.scenario
    assert not list(Path("out").rglob("report.html"))
    assert command("report", "out").exit_code == 0
    assert list(Path("out").rglob("report.html")) == [Path("out/report.html")]
    assert "could not be drawn" not in Path("out/report.html").read_text()


def test_meter_sets_share_their_noise(launch):
    assert (
        launch("--seeds", 1, "--vary", 'meters.set=voltage,["bus.4.vm_pu", "bus.3.p_mw"]', "--out", "o").exit_code == 0
    )
    first, second = (result.measurements["bus.4.vm_pu"] for _, result in Sweep("o").results())
    assert first.equals(second)
    assert Sweep("o").table["meters.set"].tolist() == ["voltage", '["bus.4.vm_pu", "bus.3.p_mw"]']


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--vary", "stepz=150,160"], "Did you mean 'steps'"),
        (["--vary", "events.0.delta_p=1,2"], "Did you mean 'delta_p_mw'"),
        (["--vary", "monitors.0.brokn=a,b"], "Did you mean 'broken'"),
        (["--vary", "events.0.bus=4,99"], "With events.0.bus=99"),
        (["--vary", "steps=150,many"], "With steps=many"),
        (["--vary", "grid=case9,absent.json"], "absent.json"),
        (["--vary", "steps=150,150"], "twice"),
        (["--vary", "steps=150", "--vary", "steps=160"], "twice"),
        (["--vary", "steps=150,"], "empty value"),
        (["--vary", "steps=[1, 2"], "no TOML value"),
        (["--vary", "steps=nan"], "finite"),
        (["--vary", "seed=1,2"], "--seeds"),
        (["--vary", "steps=150", "--set", "steps=160"], "both set and varied"),
        (["--seeds", 10**7], "Too many runs"),
        (["--jobs", 0], "at least 1"),
        (["--jobs", 2, "--scheduler", "tcp://127.0.0.1:1"], "not both"),
    ],
)
def test_bad_input_writes_nothing(launch, arguments, message):
    outcome = launch("--seeds", 1, "--out", "out", *arguments)
    assert outcome.exit_code != 0
    assert message in outcome.stderr
    assert not Path("out").exists()


def test_failed_runs_are_recorded_and_tried_again(launch):
    """Without --out too, the same command finds its folder."""
    Path("flag").touch()
    arguments = ("--seeds", 1, "--vary", "monitors.0.broken=flag,other")
    outcome = launch(*arguments)
    (folder,) = Path("runs").iterdir()
    assert outcome.exit_code == 1
    assert "1 of 2 runs failed" in outcome.stderr
    assert Sweep(folder).table["status"].tolist() == ["failed", "ok"]
    assert "out of order" in Sweep(folder).table["error"][0]
    assert Sweep(folder).league()["monitors.0.broken"].tolist() == ["other"]
    before = stamps(folder)
    Path("flag").unlink()
    assert launch(*arguments).exit_code == 0
    assert list(Path("runs").iterdir()) == [folder]
    assert Sweep(folder).table["status"].tolist() == ["ok", "ok"]
    assert stamps(folder)["seed-0-setting-2"] == before["seed-0-setting-2"]


def test_a_run_without_a_result_keeps_its_rows(launch, command):
    overloaded = ("--set", "loads=[{ load = 0, p_mw = 1 }]", "--vary", "loads.0.p_mw=1e6,90")
    short = ("--set", "steps=12", "--set", "baseline_steps=10", "--set", "events=[]")
    assert launch("--seeds", 1, *overloaded, *short, "--out", "out").exit_code == 1
    table = Sweep("out").table
    assert table[["monitor", "status"]].to_numpy().tolist() == [["z", "failed"], ["z", "ok"]]
    assert "solved no step" in table["error"][0]
    assert command("report", "out").exit_code == 0
    assert "solved no step" in Path("out/report.html").read_text()


def test_another_sweep_is_refused(launch):
    own = ["--out", "out", "--seeds", 1, "--set", "background.profile=profile.csv"]
    assert launch(*own).exit_code == 0
    before = stamps("out")
    for more, difference in [(["--first-seed", 2], "first seed"), (["--set", "steps=140"], "scenario")]:
        assert f"{difference} differs" in launch(*own, *more).stderr
    for name, difference in [("profile.csv", "file differs"), ("z.py", "plugin differs")]:
        text = Path(name).read_text()
        Path(name).write_text(text + "1\n")
        assert difference in launch(*own).stderr
        Path(name).write_text(text)
    Path("study.toml").write_text("# A comment changes nothing.\n" + Path("study.toml").read_text())
    assert launch(*own).exit_code == 0
    assert stamps("out") == before


def test_a_moved_study_goes_on_and_mends_a_damaged_run(tmp_path):
    def run(home):
        settings = {"overrides": OWN_FILES, "plugin_files": [home / "z.py"], "report": False}
        return sweep(home / "study.toml", home / "out", seeds=2, **settings)

    _, result = next(run(write_study(tmp_path / "here")).results())
    assert str(tmp_path / "here" / "profile.csv") in result.scenario
    there = shutil.move(tmp_path / "here", tmp_path / "there")
    (there / "out/runs/seed-1/summary.json").write_text("")
    before = stamps(there / "out")
    assert run(there).table["detected"].tolist() == [1, 1]
    assert stamps(there / "out")["seed-0"] == before["seed-0"]


def test_overwriting_removes_only_our_files(launch):
    assert launch("--seeds", 3, "--out", "out").exit_code == 0
    mine = [Path("out", name) for name in ("notes.txt", "runs/mine.txt", "runs/seed-0/a.png", "runs/seed-0/tables/b")]
    for path in mine:
        path.write_text("mine")
    assert launch("--seeds", 1, "--out", "out", "--overwrite").exit_code == 0
    assert all(path.read_text() == "mine" for path in mine)
    assert list(stamps("out")) == ["seed-0"]
    assert not Path("out/runs/seed-2").exists()
    assert len(Sweep("out").table) == 1
    shutil.copytree("out/runs/seed-0", "out/runs/seed-1")
    assert "would be lost" in launch("--seeds", 2, "--out", "out", "--overwrite").stderr


@pytest.mark.parametrize("name", ["sweep.csv", "sweep.json", "report.html", "runs", "runs/seed-0/scores.parquet"])
def test_a_strangers_file_is_never_replaced(launch, name):
    path = Path("out", name)
    path.parent.mkdir(parents=True)
    path.write_text("mine")
    outcome = launch("--seeds", 1, "--out", "out", "--overwrite")
    assert outcome.exit_code == 1
    assert "another folder" in outcome.stderr
    assert [file.read_text() for file in Path("out").rglob("*") if file.is_file()] == ["mine"]


def test_two_sweeps_do_not_share_a_folder(launch):
    Path("out").mkdir()
    descriptor = os.open("out", os.O_RDONLY)
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    assert "Another sweep is running" in launch("--seeds", 1, "--out", "out").stderr
    os.close(descriptor)


def test_users_text_stays_text(launch, command):
    names = ["=1+1<script>$x^$", "007"]
    varied = f"monitors.0.name={','.join(map(json.dumps, names))}"
    assert launch("--seeds", 1, "--vary", varied, "--out", "out").exit_code == 0
    assert ",=1+1" not in Path("out/sweep.csv").read_text()
    assert Sweep("out").table["monitor"].tolist() == names
    assert Sweep("out").league()["median_delay"].tolist() == [0, 0]
    page = Sweep("out").write_report().read_text()
    assert "<script>" not in page
    assert "could not be drawn" not in page


def test_the_buses_of_different_grids_stay_apart(tmp_path):
    event = {"kind": "load_step", "bus": 3, "delta_p_mw": 5, "start": 8}
    scenario = {"grid": "case9", "steps": 12, "monitors": [], "events": [event]}
    saved = sweep(scenario, tmp_path, seeds=1, vary={"grid": ["case9", "case14"]}, report=False)
    measurements, labels = load_labelled(saved, channels=["bus.3.vm_pu", "bus.13.*"])
    assert list(measurements) == ["case9:bus.3.vm_pu", "case14:bus.3.vm_pu", "case14:bus.13.vm_pu"]
    assert measurements["case9:bus.3.vm_pu"].notna().equals(labels["grid"] == "case9")
    assert set(labels["element"].dropna()) == {"case9:bus.3", "case14:bus.3"}
    alone, labels = load_labelled(saved, where={"grid": "case14"})
    assert alone["bus.3.vm_pu"].equals(measurements["case14:bus.3.vm_pu"].dropna())
    assert set(labels["element"].dropna()) == {"bus.3"}
    for wrong in ({"channels": "bus.99.*"}, {"where": {"grid": "case30"}}, {"where": {"steps": 12}}):
        with pytest.raises(InputError, match="Unknown"):
            load_labelled(saved, **wrong)


def test_labels_follow_the_truth(tmp_path):
    events = [
        {"kind": "load_step", "bus": 4, "delta_p_mw": 150, "start": 110, "stop": 120},
        {"kind": "meter_bias", "channel": "bus.1.vm_pu", "offset": 0.1, "start": 115, "stop": 118},
        {"kind": "load_step", "bus": 6, "delta_p_mw": 5, "start": 135},
    ]
    scenario = {"grid": "case9", "steps": 150, "baseline_steps": 100, "grace_steps": 10, "monitors": []}
    saved = sweep(scenario, tmp_path, seeds=3, vary={"events": [events], "keep_steps": np.array([140])}, report=False)
    measurements, labels = load_labelled(tmp_path, seeds=[0, 2], channels="bus.[14].vm_pu")
    assert measurements.shape == (280, 2)
    assert measurements.index.equals(labels.index)
    assert labels["seed"].unique().tolist() == [0, 2]
    run = labels.xs("seed-2-setting-1", level="run")
    assert run.index[run["anomalous"]].tolist() == [*range(110, 120), *range(135, 150)]
    assert run.index[run["quiet"]].tolist() == [*range(100, 110), *range(130, 135), *range(145, 150)]
    assert run.index[run["baseline"]].tolist() == list(range(10, 100))
    assert run.loc[114:119, "event"].tolist() == [0, 1, 1, 1, 0, 0]
    assert run.loc[117, ["kind", "element", "age"]].tolist() == ["meter_bias", "bus.1.vm_pu", 2]
    assert (measurements["bus.1.vm_pu"] > 1.05).equals(labels["kind"] == "meter_bias")
    assert saved.league().empty
    assert "Sweep of" in saved.write_report().read_text()
    with pytest.raises(InputError, match="Unknown seed 3"):
        load_labelled(saved, seeds=[3])
