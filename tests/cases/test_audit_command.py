"""`gridsentry audit`, its folder, and the audit of a run's baseline."""

from functools import cache
from pathlib import Path

import pandapower as pp
import pandas as pd
import pytest

from benchmarks.field.recordings import DATA
from gridsentry import Result
from gridsentry.cases import audit, load_grid, run_scenario

FEEDER = DATA.parent / "failing" / "feeder_month"


@cache
def healthy():
    background = {"profile": "daily", "load_noise": 0.01}
    scenario = {"grid": "case14", "steps": 200, "baseline_steps": 100, "background": background, "monitors": []}
    return run_scenario(scenario | {"meters": {"set": "scada"}})


def test_the_corrected_files_replay_and_audit_clean_and_the_originals_stay(command):
    readings, net = healthy().measurements.copy(), load_grid("case14")
    readings["line.0.p_from_mw"] *= -1000
    readings["line.1.p_to_mw"] = readings["line.1.p_to_mw"].shift(5)
    readings["bus.13.p_mw"] = 0.0
    readings[["bus.2.p_mw", "bus.3.p_mw"]] = readings[["bus.3.p_mw", "bus.2.p_mw"]].to_numpy()
    readings.rename(columns={"line.0.p_from_mw": "=<b>kW"}).to_csv("export.csv", index=False)
    Path("map.csv").write_text("tag,channel,scale\n=<b>kW,line.0.p_from_mw,0.001\n")
    net.line.loc[6, "length_km"] *= 2
    net.line.loc[9, "in_service"] = False
    pp.to_json(net, "grid.json")
    originals = {path: path.read_bytes() for path in Path().iterdir()}

    done = command("audit", "export.csv", "--map", "map.csv", "--grid", "grid.json", "--out", ".")
    assert done.exit_code == 0 and "found 6 mistakes" in done.stdout
    table = pd.read_csv("audit.csv")
    assert list(table) == ["problem", "element", "estimate", "evidence"]
    assert dict(zip(table["problem"], table["element"], strict=True)) == {
        "sign": "line.0.p_from_mw",
        "clock": "line.1.p_to_mw",
        "scale": "bus.13.p_mw",
        "swapped": "bus.2.p_mw+bus.3.p_mw",
        "impedance": "line.6",
        "status": "line.9.in_service",
    }
    assert "is 5 steps late" in Path("report.html").read_text("utf-8")
    assert all(path.read_bytes() == content for path, content in originals.items())

    corrected = ["export.csv", "--map", "corrected_map.csv", "--grid", "corrected_grid.json", "--no-report"]
    assert "found no mistake" in command("audit", *corrected, "--out", "again").stdout
    assert "is an input" in command("audit", *corrected, "--out", ".", "--overwrite").stderr
    assert command("replay", *corrected, "--baseline", 150, "--out", "run").exit_code == 0
    replayed = Result.load("run").measurements
    expected = healthy().measurements.drop(columns="bus.13.p_mw")
    pd.testing.assert_frame_equal(replayed[:-5], expected[:-5], check_like=True, check_names=False)


def test_an_audit_needs_a_grid(command):
    healthy().measurements.to_csv("export.csv", index=False)
    done = command("audit", "export.csv")
    assert done.exit_code == 1 and "--grid" in done.stderr


def test_a_run_saves_and_reports_the_audit_of_its_baseline(tmp_path):
    readings = healthy().measurements.copy()
    readings["line.0.p_from_mw"] *= -1
    result = Result(**vars(healthy()))
    result.tables = result.tables | {"wls.audit": audit(readings, "case14", baseline_steps=100).table}
    result.save(tmp_path)
    assert pd.read_csv(tmp_path / "audit.csv")["problem"].tolist() == ["sign"]
    assert "reads with the opposite sign" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.skipif(not FEEDER.exists(), reason="needs ../shared")
def test_the_sign_and_the_switch_of_the_feeder_month():
    options = {"tag_map": FEEDER / "map.csv", "resample": "15min", "baseline_steps": 1000}
    table = audit(FEEDER / "export.csv", FEEDER / "model_wrong.json", **options).table
    assert list(table["problem"][:3]) == ["status", "sign", "unchecked"]
    assert "switch.197.closed" in table["element"][0] and table["element"][1] == "line.36.p_from_mw"
