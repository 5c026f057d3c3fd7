"""Scenarios, campaigns and sweeps in three phases."""

import sys

import numpy as np
import pandapower as pp
import pandas as pd
import pytest
from feeders import ORCHARD, village

from gridsentry import InputError
from gridsentry.cases import Simulation, load_labelled, load_scenario, replay, run_scenario, sweep
from gridsentry.controllers.engines.opendss import library

FAULTS = {"kind": "line_fault", "p_mw": 0.02, "position": [0.1, 0.9], "phases": ["a", "b", "c", "ac"]}


def saved(net, folder):
    pp.to_json(net, folder / "net.json")
    return str(folder / "net.json")


@pytest.fixture(scope="module")
def village_file(tmp_path_factory):
    return saved(village(), tmp_path_factory.mktemp("village"))


def test_a_balanced_feeder_gives_the_same_results_on_all_engines(tmp_path):
    net = village()
    for table in ("asymmetric_load", "asymmetric_sgen", "switch"):
        net[table] = net[table][:0]
    pp.create_load(net, 12, 0.06, 0.02)
    pp.create_shunt(net, 1, q_mvar=-0.3)
    net.trafo["shift_degree"] = 30
    wire, held = "r1=0.3 x1=0.35 c1=10 r0=0.9 x0=1.1 c0=5", "vminpu=0.5 vmaxpu=2"
    lines = [
        f"new line.{n} {one} {other} length={km} {wire}"
        for n, one, other, km in net.line[["from_bus", "to_bus", "length_km"]].itertuples()
    ]
    (tmp_path / "same.dss").write_text(
        "set defaultbasefrequency=50\nnew circuit.c bus1=0 basekv=20 pu=1.02 r1=0 x1=1e-7 r0=0 x0=1e-7\n"
        "new transformer.0 buses=[2 10] conns=[delta wye] kvs=[20 0.4] kvas=[400 400] %loadloss=1 xhl=(15 sqrt)\n"
        f"new load.0 bus1=1 kv=20 kw=800 kvar=200 {held}\nnew load.1 bus1=3 kv=20 kw=1200 kvar=400 {held}\n"
        f"new load.2 bus1=12 kv=0.4 kw=60 kvar=20 {held}\nnew generator.0 bus1=3 kv=20 kw=300 pf=1 {held}\n"
        "new capacitor.0 bus1=1 kv=20 kvar=300\n" + "\n".join(lines)
    )
    events = [
        {"kind": "line_fault", "line": 2, "position": 0.3, "p_mw": 1.0},
        {"kind": "load_step", "bus": 11, "delta_p_mw": 0.03, "delta_q_mvar": 0.01},
        {"kind": "line_trip", "line": 5},
        {"kind": "line_overheating", "line": 0, "resistance_factor": 2},
        {"kind": "generator_trip", "sgen": 0},
        {"kind": "stealth_attack", "bus": 2, "delta_vm_pu": 0.001, "delta_va_degree": 0.05},
    ]
    balanced = ["bus.*.vm_pu", "bus.*.va_degree", "bus.*.p_mw", "bus.*.q_mvar", "line.*.p_from_mw", "trafo.0.q_lv_mvar"]
    table = {
        "grid": saved(net, tmp_path),
        "steps": len(events) + 1,
        "monitors": [],
        "background": {"profile": "daily", "period_steps": 9, "load_noise": 0.05},
        "meters": {"set": [*balanced, "line.*.i_to_ka"], "noise": 0},
        "events": [event | {"start": step, "stop": step + 1} for step, event in enumerate(events, 1)],
    }
    block = run_scenario(table)
    others = {
        "opendss": {"grid": str(tmp_path / "same.dss")},
        "power-grid-model": {"power_flow": {"phases": 3, "numba": False}},
        "timeseries": {"power_flow": {"phases": 3, "engine": "timeseries", "numba": False}},
    }
    for engine, changes in others.items():
        result = run_scenario(table | changes)
        assert result.summary["engine"] == engine
        pd.testing.assert_frame_equal(result.measurements, block.measurements, check_like=True, atol=2e-5, rtol=1e-5)
        pd.testing.assert_frame_equal(result.truth, block.truth)


def test_an_unbalanced_net_has_three_phases_unless_it_is_stored_in_format_1(village_file):
    table = {"grid": village_file, "steps": 2, "monitors": []}
    assert "bus.12.vm_c_pu" in run_scenario(table).measurements
    for kept in ({"format": 1}, {"power_flow": {"phases": 1}}, {"format": 1, "power_flow": {"engine": "block"}}):
        result = run_scenario(table | kept)
        assert "bus.12.vm_pu" in result.measurements
        assert ("format = 1" in result.scenario) == ("format" in kept)


def test_a_tap_controller_sees_the_positive_sequence(village_file):
    controller = {"trafo": 0, "vm_lower_pu": 1.035, "vm_upper_pu": 1.055}
    table = {"grid": village_file, "steps": 1, "monitors": [], "meters": {"set": ["bus.10.vm_pu"], "noise": 0}}
    values = run_scenario(table | {"tap_controllers": [controller]}).measurements.iloc[0]
    assert values["trafo.0.tap_pos"] < 0
    assert 1.035 < values["bus.10.vm_pu"] < 1.055


def test_each_monitor_names_the_phases(village_file):
    strikes = [("line_fault", 1, "b"), ("line_fault", 2, "ac"), ("line_trip", 2, "a")]
    events = [
        {"kind": kind, "line": line, "phases": phases, "start": 170 + 40 * n, "stop": 185 + 40 * n}
        | ({"position": 0.5, "p_mw": 0.5} if kind == "line_fault" else {})
        for n, (kind, line, phases) in enumerate(strikes)
    ]
    result = run_scenario(
        {
            "grid": village_file,
            "steps": 270,
            "baseline_steps": 160,
            "background": {"load_noise": 0.01},
            "meters": {"set": ["line.[012].p_?_from_mw", "bus.*.vm_?_pu"]},
            "monitors": [{"kind": kind} for kind in ("scan", "ring", "fcm")],
            "events": events,
        }
    )
    hits = result.detections.query("verdict == 'hit'").drop_duplicates(["monitor", "event"])
    assert hits.groupby("monitor")["phase"].agg(list).tolist() == [["b", "ac", "a"]] * 3


@pytest.mark.parametrize("swing", [0.3, 0], ids=["seen in the baseline", "never seen"])
def test_a_regulator_does_not_excuse_the_fault_that_moved_it(swing):
    fault = FAULTS | {"p_mw": 0.35, "line": ["t3", "t5", "t6"], "phases": ["a", "b", "c"]}
    result = run_scenario(
        {
            "grid": "orchard",
            "steps": 900,
            "baseline_steps": 400,
            "background": {"profile": "daily", "swing": swing, "load_noise": 0.01},
            "monitors": [{"kind": "scan"}, {"kind": "ring"}],
            "campaign": {"duration_steps": 15, "gap_steps": 45, "events": [fault]},
        }
    )
    taps = result.measurements.filter(like="tap_pos").diff().abs().sum(axis=1)
    assert (taps[result.truth["start"]] > 1).mean() > 0.6
    for figures in result.summary["monitors"].values():
        assert figures["detected"] == figures["events"] >= 7
        assert figures["false_alarms"] + figures["stuck_alarms"] <= 1


def test_a_sweep_takes_all_of_a_feeders_files_along(tmp_path):
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/Orchard.dss").write_bytes(ORCHARD.read_bytes())
    (tmp_path / "parts/xy.csv").write_text("plum, 50, 60\n")
    (tmp_path / "master.dss").write_text("Compile PARTS\\orchard.DSS\nBuscoords XY.csv\nExport voltages")
    campaign = {"start": 2, "duration_steps": 2, "gap_steps": 1, "events": [FAULTS]}
    table = {"grid": str(tmp_path / "master.dss"), "steps": 30, "monitors": [], "campaign": campaign}
    done = sweep(table, tmp_path / "out", seeds=1, report=False)
    own = run_scenario(table)
    assert tmp_path / "parts/xy.csv" in own.inputs
    measurements, labels = load_labelled(done)
    assert np.array_equal(measurements, own.measurements)
    assert labels["phase"].dropna().iloc[::2].tolist() == own.truth["phase"].tolist()
    assert own.tables["buses"].set_index("name").loc["plum", ["x", "y"]].tolist() == [50, 60]
    (tmp_path / "parts/xy.csv").write_text("plum, 5, 6\n")
    with pytest.raises(InputError, match="sweep"):
        sweep(table, tmp_path / "out", seeds=1, report=False)
    assert replay(own.measurements, grid="orchard", baseline_steps=20).tables["buses"]["name"].iloc[0] == "grid"


def test_a_feeder_takes_base_loads_and_a_table_of_set_points(tmp_path):
    (tmp_path / "plan.csv").write_text("Load.Mill.p_mw,line.tie.in_service\n0.3,0\n0.4,1\n")
    values = run_scenario(
        {
            "grid": "orchard",
            "steps": 2,
            "monitors": [],
            "loads": [{"bus": "School", "p_mw": 0.1}],
            "background": {"profile": str(tmp_path / "plan.csv")},
            "meters": {"set": ["load.mill.p_mw", "load.school.p_mw", "line.tie.i_to_ka"], "noise": 0},
        }
    ).measurements
    assert np.allclose(values[["load.mill.p_mw", "load.school.p_mw"]], [[0.3, 0.1], [0.4, 0.1]])
    assert (values["line.tie.i_to_ka"] > 1e-3).tolist() == values["line.tie.in_service"].tolist() == [0, 1]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"monitors": [{"kind": "wls"}]}, "'wls' needs a balanced model"),
        ({"power_flow.phases": 1}, "only the opendss engine"),
        ({"power_flow.engine": "timeseries"}, "only the opendss engine"),
        ({"power_flow.enforce_q_lims": True}, "option of pandapower"),
        ({"tap_controllers": [{"trafo": 0, "vm_lower_pu": 1, "vm_upper_pu": 1.1}]}, "RegControl"),
        ({"events": [{"kind": "line_trip", "line": "lane1", "phases": "b", "start": 30}]}, "no phase b"),
        ({"events": [{"kind": "line_trip", "line": "tie", "start": 30}]}, "out of service"),
        ({"grid": "orchrd"}, "Did you mean 'orchard'"),
        ({"grid": "case9", "power_flow.engine": "opendss"}, r"\.dss file"),
        ({"grid": "case33bw", "power_flow.phases": 3}, "zero-sequence data"),
    ],
)
def test_what_cannot_be_done_in_three_phases_is_refused(changes, message):
    with pytest.raises(InputError, match=message):
        run_scenario(load_scenario({"grid": "orchard", "steps": 40}, changes))


def test_a_missing_extra_is_named(village_file, monkeypatch, caplog):
    for module in ("dss", "power_grid_model_io.converters"):
        monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.setattr(library, "_idle", [])
    for cached in (library.commands, library._dictionary):
        cached.cache_clear()
    table = {"grid": village_file, "steps": 1, "monitors": []}
    with pytest.raises(InputError, match=r'^An OpenDSS feeder needs .*pip install "gridsentry\[opendss\]"'):
        run_scenario(table | {"grid": "orchard"})
    with pytest.raises(InputError, match=r'pip install "gridsentry\[three-phase\]"'):
        run_scenario(table | {"power_flow": {"engine": "power-grid-model"}})
    assert run_scenario(table).summary["engine"] == "runpp_3ph"
    assert "gridsentry[three-phase]" in caplog.text


def test_a_set_point_takes_a_tap_or_a_capacitor_from_its_control(tmp_path):
    table = {"steps": 3, "monitors": [], "meters": {"noise": 0}}
    simulation = Simulation(table | {"grid": "orchard"})
    first = simulation.step()
    told = {"trafo.reg_a.tap_pos": -4, "trafo.reg_b.tap_pos": first["trafo.reg_b.tap_pos"], "shunt.mill.step": 0}
    simulation.step(told)
    readings = simulation.step({"ext_grid.source.vm_pu": 0.98})
    assert readings[list(told)].to_dict() == told
    assert readings["trafo.reg_c.tap_pos"] > first["trafo.reg_c.tap_pos"]

    by_hand = [
        f'redirect "{ORCHARD}"',
        "disable capcontrol.mill",
        "capacitor.mill.states=[0]",
        "vsource.source.pu=0.98",
    ]
    for phase in "abc":
        tap = 1 + readings[f"trafo.reg_{phase}.tap_pos"] * 0.00625
        by_hand += [f"disable regcontrol.reg_{phase}", f"edit transformer.reg_{phase} wdg=2 tap={tap}"]
    (tmp_path / "manual.dss").write_text("\n".join(by_hand))
    expected = Simulation(table | {"grid": str(tmp_path / "manual.dss")}).step()
    assert readings[expected.index].to_numpy() == pytest.approx(expected.to_numpy(), abs=1e-6)


def test_a_feeders_set_points_go_by_any_letter_case_and_keep_to_the_equipments_range():
    simulation = Simulation({"grid": "orchard", "steps": 1, "monitors": []})
    for name, value, message in (("trafo.reg_a.tap_pos", -17, "at least -16"), ("shunt.mill.step", 2, "at most 1")):
        with pytest.raises(InputError, match=message):
            simulation.step({name: value})
    simulation.check(["Trafo.Reg_A.tap_pos"])
    assert simulation.step({"Trafo.Reg_A.tap_pos": -16})["trafo.reg_a.tap_pos"] == -16


@pytest.mark.parametrize("reactive", ["pf=0.9", "pf=-0.9", "kvar=100", "kvar=100 pf=0.95"])
def test_a_solar_unit_under_its_shape_keeps_its_power_factor_or_its_kvar_as_in_opendss(tmp_path, reactive):
    lines = [
        "new circuit.c basekv=12.47 bus1=head",
        "new line.l head end length=3 units=km",
        "new loadshape.sun npts=4 interval=1 mult=[0.1 0.6 1 0]",
        f"new pvsystem.roof bus1=end kv=12.47 kva=500 pmpp=480 daily=sun {reactive}",
    ]
    (tmp_path / "solar.dss").write_text("\n".join(lines))
    table = {"grid": str(tmp_path / "solar.dss"), "steps": 4, "step_seconds": 3600, "monitors": []}
    meters = {"set": ["sgen.roof.p_mw", "sgen.roof.q_mvar"], "noise": 0}
    result = run_scenario(table | {"background": {"profile": "loadshapes"}, "meters": meters})
    context = library.borrow_context(result)
    for line in [*lines, "set mode=daily stepsize=1h number=1 tolerance=1e-8"]:
        context.Text.Command = line
    for readings in result.measurements.to_numpy():
        context.ActiveCircuit.Solution.Solve()
        context.ActiveCircuit.SetActiveElement("pvsystem.roof")
        assert readings == pytest.approx(-context.ActiveCircuit.ActiveCktElement.TotalPowers / 1000, abs=1e-5)


def test_an_unbalanced_net_is_solved_as_balanced_only_if_the_scenario_says_so(village_file):
    def has_phases(power_flow, **keys):
        table = {"grid": village_file, "steps": 1, "monitors": [], "power_flow": power_flow}
        return "bus.12.vm_a_pu" in run_scenario(table | keys).measurements

    with pytest.raises(InputError, match=r"unequal phases.*block.*`phases` = 1"):
        has_phases({"engine": "block"})
    assert has_phases({"engine": "timeseries"})
    assert not has_phases({"engine": "block", "phases": 1})


@pytest.mark.parametrize(
    ("cell", "good", "bad"),
    [
        ("trafo.reg_a.tap_pos", 16, 17),
        ("shunt.mill.step", 1, 0.5),
        ("line.t2.in_service", 1, 2),
        ("line.t2.in_service", 1, 0.5),
        ("ext_grid.source.vm_set_pu", 1, 0),
    ],
)
def test_a_profile_is_refused_for_what_a_set_point_is(tmp_path, cell, good, bad):
    table = {"grid": str(ORCHARD), "steps": 3, "monitors": []}
    with pytest.raises(InputError) as stepped:
        Simulation(table).step({cell: bad})
    pd.DataFrame({cell: [good, bad, good]}).to_csv(tmp_path / "profile.csv", index=False)
    with pytest.raises(InputError, match="The profile, in step 1") as profiled:
        run_scenario(table | {"background": {"profile": str(tmp_path / "profile.csv")}})
    assert str(profiled.value).endswith(str(stepped.value))


@pytest.mark.parametrize(
    ("event", "start", "unit"),
    [
        ({"kind": "false_set_point", "delta_p_mw": 0.3}, 0, "MW"),
        ({"kind": "false_set_point", "delta_p_mw": 0.6, "start": 1}, 1, "MW"),
        ({"kind": "false_set_point", "delta_p_mw": 0.3, "start": 2}, 3, "MW"),
        ({"kind": "false_set_point", "delta_p_mw": -0.9}, 1, "MW"),
        ({"kind": "false_set_point", "delta_q_mvar": 0.9, "start": 1}, 1, "Mvar"),
        ({"kind": "generator_trip"}, 1, "MW"),
    ],
)
def test_the_truth_of_an_event_on_a_solar_unit_is_what_its_meter_shows(tmp_path, event, start, unit):
    (tmp_path / "solar.dss").write_text(
        "new circuit.c basekv=12.47 bus1=head\nnew line.l head end length=3 units=km\n"
        "new loadshape.sun npts=4 interval=1 mult=[0.1 0.6 1 0.5]\n"
        "new xycurve.loss npts=2 xarray=[0 9] yarray=[.9 .9]\n"
        "new pvsystem.roof bus1=end kv=12.47 kva=400 pmpp=480 daily=sun effcurve=loss wattpriority=yes"
    )
    table = {"grid": str(tmp_path / "solar.dss"), "steps": 4, "step_seconds": 3600, "monitors": []}
    channel = "sgen.roof.p_mw" if unit == "MW" else "sgen.roof.q_mvar"
    table |= {"background": {"profile": "loadshapes"}, "meters": {"set": [channel], "noise": 0}}
    result = run_scenario(table | {"events": [{"sgen": "roof", "start": 0} | event]})
    moves = (result.measurements - run_scenario(table).measurements)[channel]
    (truth,) = result.truth.itertuples()
    assert (truth.start, truth.unit) == (start, unit) and moves.index[moves.abs() > 1e-4][0] == start
    assert truth.size == pytest.approx(moves[start] * (-1 if event["kind"] == "generator_trip" else 1), abs=1e-5)


@pytest.mark.parametrize(
    ("mode", "event", "fires"),
    [
        ("mode=voltwatt", {"kind": "generator_trip"}, True),
        ("mode=voltwatt", {"kind": "false_set_point", "delta_p_mw": -1.2}, True),
        ("mode=voltwatt", {"kind": "false_set_point", "delta_p_mw": -0.3}, False),
        ("mode=voltvar", {"kind": "false_set_point", "delta_q_mvar": 0.3}, False),
        ("combimode=vv_vw", {"kind": "false_set_point", "delta_p_mw": -0.6}, True),
    ],
)
def test_the_truth_counts_what_an_inverters_control_does(tmp_path, mode, event, fires):
    (tmp_path / "solar.dss").write_text(
        "new circuit.c basekv=12.47 bus1=s pu=1.03\nnew line.l s b length=12 units=km r1=0.4 x1=0.4\n"
        "new load.l bus1=b kv=12.47 kw=400 kvar=50\nnew pvsystem.p bus1=b kv=12.47 kva=2400 pmpp=2000 vmaxpu=1.2\n"
        "new xycurve.vv npts=4 xarray=[0.5 0.95 1.08 1.5] yarray=[1 1 -1 -1]\n"
        "new xycurve.vw npts=4 xarray=[0.5 1.03 1.1 1.5] yarray=[1 1 0 0]\nset voltagebases=[12.47]\ncalcv\n"
        f"new invcontrol.i {mode} vvc_curve1=vv voltwatt_curve=vw"
    )
    table = {"grid": str(tmp_path / "solar.dss"), "steps": 3, "monitors": []}
    table |= {"background": {"profile": "regimes", "levels": [2.5]}}
    table |= {"meters": {"set": ["sgen.p.p_mw", "sgen.p.q_mvar"], "noise": 0}}
    result = run_scenario(table | {"events": [{"sgen": "p", "start": 2} | event]})
    moves = result.measurements.diff().iloc[-1].abs()
    assert result.truth["size"].abs().tolist() == pytest.approx([moves["sgen.p.p_mw"]] * fires, abs=0.02)
    assert (moves.max() > 0.02) == fires


@pytest.mark.parametrize("start", [0, 1])
def test_a_step_in_which_runpp_3ph_has_only_the_slack_is_a_gap(tmp_path, start):
    pp.to_json(village(), tmp_path / "net.json")
    table = {"grid": str(tmp_path / "net.json"), "steps": 3, "monitors": [], "power_flow": {"engine": "timeseries"}}
    result = run_scenario(table | {"events": [{"kind": "line_trip", "line": 0, "start": start, "stop": start + 1}]})
    assert result.measurements.isna().any(axis=1).tolist() == [step == start for step in range(3)]
    assert result.truth["start"].tolist() == [start]
