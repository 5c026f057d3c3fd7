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


def test_the_sign_and_the_switch_of_a_made_up_export(tmp_path):
    """The twin of the feeder month: few meters that report by exception under their own tags, on skewed clocks."""
    meters = [f"line.{line}.{quantity}" for line in (0, 2, 9, 10) for quantity in ("p_from_mw", "q_from_mvar")]
    meters += [f"bus.{bus}.vm_pu" for bus in (1, 3, 6, 8, 11, 12, 14)]
    errors = {"noise": {"vm_pu": 2e-4, "p_from_mw": 0.002, "q_from_mvar": 0.002}, "gain_error": 0.002}
    scenario = {"grid": "create_cigre_network_mv", "steps": 200, "monitors": [], "meters": {"set": meters} | errors}
    readings = run_scenario(scenario | {"background": {"profile": "daily", "load_noise": 0.02}}).measurements
    readings["line.2.p_from_mw"] *= -1
    start, parts = pd.Timestamp("2024-06-01"), []
    for number, name in enumerate(meters):
        values = readings[name].round(3 if name.endswith("pu") else 2)
        values = values[values.diff() != 0]
        time = start + pd.to_timedelta(900 * values.index + 2 * number - 15, "s")
        parts.append(pd.DataFrame({"Timestamp": time, "Tag": f"MV/{number}", "Value": values, "Quality": "Good"}))
    pd.concat(parts).sort_values("Timestamp").to_csv(tmp_path / "export.csv", index=False)
    tag_map = pd.DataFrame({"tag": [f"MV/{number}" for number in range(len(meters))], "channel": meters})
    net = load_grid(scenario["grid"])
    (tie,) = net.switch.index[net.switch["name"] == "S1"]
    net.switch.loc[tie, "closed"] = True
    found = audit(tmp_path / "export.csv", net, tag_map=tag_map, resample="15min").table.query("problem != 'unchecked'")
    assert sorted(found["problem"]) == ["sign", "status"]
    elements = dict(zip(found["problem"], found["element"], strict=True))
    assert f"switch.{tie}.closed" in elements["status"] and elements["sign"] == "line.2.p_from_mw"


@pytest.mark.skipif(not FEEDER.exists(), reason="needs ../shared")
def test_the_sign_and_the_switch_of_the_feeder_month():
    options = {"tag_map": FEEDER / "map.csv", "resample": "15min", "baseline_steps": 1000}
    table = audit(FEEDER / "export.csv", FEEDER / "model_wrong.json", **options).table
    assert list(table["problem"][:3]) == ["status", "sign", "unchecked"]
    assert "switch.197.closed" in table["element"][0] and table["element"][1] == "line.36.p_from_mw"
