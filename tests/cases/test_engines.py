"""The block engine, pandapower's loop with the fast power flow, and that loop with stock `runpp` tell one story."""

import itertools

import numpy as np
import pandapower as pp
import pandas as pd
import pytest
from awkward_grid import awkward_net
from toys import grid

from gridsentry import InputError
from gridsentry.cases import load_scenario, run_scenario
from gridsentry.controllers.engines import block
from gridsentry.grid import newton
from gridsentry.runs import engine_run

STEPS = 26
WAYS = {"block": {}, "timeseries": {"engine": "timeseries"}, "runpp": {"fast": False}}


@pytest.fixture(scope="module")
def grids(tmp_path_factory):
    """Each net, with its file."""
    folder, awkward, limited = tmp_path_factory.mktemp("grids"), awkward_net(), grid("case14")
    awkward.gen[["min_q_mvar", "max_q_mvar"]] = -3, 3
    limited.gen["max_q_mvar"] = [44, 26, 13, 18]
    pp.create_sgen(limited, 9, 4, 1)
    for name, net in (("awkward", awkward), ("limited", limited)):
        pp.to_json(net, folder / f"{name}.json")
    return [(awkward, folder / "awkward.json"), (limited, folder / "limited.json")]


def random_scenario(random, net, path, folder):
    def one(choices):
        return np.asarray(choices)[random.integers(len(choices))].item()

    is_awkward, scale = 3 in net.ext_grid.bus.values, net.load.p_mw.mean()
    lines = [2, 4, 7, 10, 11, 14] if is_awkward else list(net.line.index)
    buses, loaded = net.bus.index[net.bus.in_service][1:], net.load.bus[net.load.in_service].unique()
    kinds = [
        {"kind": "load_step", "bus": one(buses), "delta_p_mw": 0.5 * scale, "delta_q_mvar": 0.4 * scale},
        {"kind": "load_ramp", "bus": one(buses), "delta_p_mw": 0.6 * scale, "ramp_steps": 5},
        {"kind": "load_oscillation", "bus": 20 if is_awkward else 6, "amplitude_mw": scale / 3, "period_steps": 5},
        {"kind": "generator_trip", one(["gen", "sgen"]): 0},
        {"kind": "line_trip", "line": one(lines)},
        {"kind": "line_fault", "line": one(lines), "position": random.uniform(), "p_mw": scale / 2},
        {"kind": "line_fault", "line": lines[3], "position": random.uniform(), "p_mw": scale / 3},
        {"kind": "line_overheating", "line": one(lines), "resistance_factor": 2},
        {"kind": "meter_drift", "channel": f"bus.{one(buses)}.p_mw", "per_step": 0.1},
        {"kind": "meter_stuck", "channel": f"bus.{one(buses)}.vm_pu"},
        {"kind": "stealth_attack", "buses": buses[2:4].tolist(), "delta_va_degree": [1, -0.5], "ramp_steps": 3},
        {"kind": "load_redistribution", "buses": loaded[1:4].tolist(), "delta_p_mw": scale / 4},
        {"kind": "replay_attack", "channels": "line.*", "lag_steps": 2},
        {"kind": "false_set_point", "gen": 0, "delta_p_mw": scale / 2, "delta_vm_pu": 0.004, "ramp_steps": 2},
    ]
    events = [kinds[place] for place in random.permutation(len(kinds))[:5]]
    # Two trips that cut buses off, and a fault that one of them may clear.
    events += [{"kind": "line_trip", "line": line} for line in ([10, 14] if is_awkward else [12, 14])]
    for event in events:
        start = one(range(2, STEPS - 4))
        event |= {"start": start} | ({"stop": start + one(range(2, 12))} if random.uniform() < 0.8 else {})
    # One load collapses the grid for a step, and a tap moves.
    table = pd.DataFrame({"load.1.p_mw": net.load.p_mw[1] * np.linspace(0.8, 1.2, STEPS)})
    table.loc[one(range(STEPS)), "load.1.p_mw"] = 3000 * scale
    table["trafo.4.tap_pos" if is_awkward else "shunt.0.step"] = np.arange(STEPS) >= one(range(STEPS))
    table.astype(float).to_csv(folder / "profile.csv", index=False)
    profile = str(folder / "profile.csv") if random.uniform() < 0.7 else "ramp-sine"
    noise = {"load_noise": 0.03, "load_noise_memory": one([0.0, 0.7]), "sgen_noise": 0.1}
    meters = one(["scada", "pmu", "*"])
    return {
        "grid": str(path),
        "steps": STEPS,
        "seed": one(range(99)),
        "monitors": [],
        "events": events,
        "background": {"profile": profile, "redispatch_mw": 2, "redispatch_every": 7, **noise},
        "meters": {"set": ["*"] if meters == "*" else meters, "statuses": ["gen.*.p_set_mw"], "lost": 0.01},
        "power_flow": {"enforce_q_lims": bool(random.uniform() < 0.6), "tolerance_mva": 1e-10, "numba": False},
    }


@pytest.mark.parametrize("seed", range(4))
def test_the_block_engine_the_loop_and_stock_runpp_agree(seed, grids, tmp_path, monkeypatch):
    random = np.random.default_rng(seed)
    table = random_scenario(random, *grids[seed % 2], tmp_path)
    # However short the stretches between events, they are solved together, in blocks of any length.
    monkeypatch.setattr(block, "FEWEST_AT_ONCE", 1)
    monkeypatch.setattr(newton, "FEWEST_AT_ONCE", 0)
    monkeypatch.setattr(newton, "MOST_DENSE_UNKNOWNS", 600 * (seed % 3 > 0))
    monkeypatch.setattr(engine_run, "MOST_STEPS", int(random.integers(9, 40)))
    results = {way: run_scenario(table | {"power_flow": table["power_flow"] | own}) for way, own in WAYS.items()}
    assert [result.summary["engine"] for result in results.values()] == ["block", "timeseries", "timeseries"]
    stock = results.pop("runpp")
    assert len(stock.truth) >= 4
    for result in results.values():
        pd.testing.assert_frame_equal(result.measurements, stock.measurements, atol=1e-6, rtol=1e-7)
        pd.testing.assert_frame_equal(result.truth, stock.truth)
        assert result.summary["missing_steps"] == stock.summary["missing_steps"]
    assert stock.summary["missing_steps"] >= table["background"]["profile"].endswith(".csv")


def test_a_long_run_under_reactive_limits_is_solved_in_blocks_and_equals_the_loop(grids, monkeypatch):
    table = {"grid": str(grids[1][1]), "steps": 400, "monitors": [], "power_flow": {"enforce_q_lims": True}}
    table |= {"background": {"profile": "daily", "load_noise": 0.02}, "meters": {"set": ["gen.*", "bus.*"], "noise": 0}}
    loop = run_scenario(load_scenario(table, {"power_flow.engine": "timeseries"})).measurements
    calls, solve = [], block.fast_power_flow
    monkeypatch.setattr(block, "fast_power_flow", lambda net, **options: calls.append(solve(net, **options)))
    pd.testing.assert_frame_equal(run_scenario(table).measurements, loop, atol=1e-5)
    assert len(calls) == 1
    assert 0.2 < np.isclose(loop["gen.1.q_mvar"], 26).mean() < 0.8


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"power_flow.fast": False, "power_flow.engine": "block"}, "block engine cannot run `fast` = false"),
        ({"power_flow.phases": 3, "power_flow.engine": "block"}, "solves `phases` = 1"),
        ({"events": [{"kind": "line_trip", "line": 1, "phases": "b", "start": 15}]}, "events.0: .* three-phase"),
        ({"events": [{"kind": "line_trip", "line": 1, "phases": "ad", "start": 15}]}, "letters a, b and c"),
    ],
)
def test_what_an_engine_cannot_do_is_refused(overrides, message):
    with pytest.raises(InputError, match=message):
        run_scenario(load_scenario({"grid": "case9", "steps": 20}, overrides))


def test_a_controller_takes_the_loop_and_is_refused_elsewhere(grids):
    table = {"grid": str(grids[0][1]), "steps": 2, "monitors": []}
    table["tap_controllers"] = [{"trafo": 4, "vm_lower_pu": 0.99, "vm_upper_pu": 1.02}]
    assert run_scenario(table).summary["engine"] == "timeseries"
    with pytest.raises(InputError, match="cannot run pandapower's controllers"):
        run_scenario(table | {"power_flow": {"engine": "block"}})


@pytest.mark.parametrize(
    "flow",
    [{"engine": "block"}, {"engine": "timeseries"}, {"enforce_q_lims": True}, {"distributed_slack": True}],
    ids=str,
)
def test_every_bus_balances_among_voltage_dependent_loads(tmp_path, flow):
    net = grid("case14")
    net.load = net.load.assign(const_z_p_percent=60.0, const_i_p_percent=20.0, const_z_q_percent=100.0)
    pp.create_loads(net, [0, 13], [30, 15], [10, 5], const_z_p_percent=[100, 0], const_z_q_percent=[50, 0])
    pp.create_sgen(net, 8, 15, 3)
    net.gen.loc[[0, 1], "max_q_mvar"] = [20, 31]
    pp.to_json(net, tmp_path / "net.json")
    table = {"grid": str(tmp_path / "net.json"), "steps": 2, "monitors": [], "power_flow": flow}
    table["meters"] = {
        "set": ["bus.*.?_m*", "line.*.?_*_m*", "trafo.*.?_?v_m*", "load.*.p_mw", "sgen.0.p_mw"],
        "noise": 0,
    }
    table["events"] = [{"kind": "load_step", "bus": 2, "delta_p_mw": 9, "delta_q_mvar": 9, "start": 1}]
    read = run_scenario(table).measurements
    ends = {"line": ("from", "to"), "trafo": ("hv", "lv")}
    for bus, (symbol, unit) in itertools.product(net.bus.index, [("p", "mw"), ("q", "mvar")]):
        flows = [
            f"{kind}.{row}.{symbol}_{end}_{unit}"
            for kind, sides in ends.items()
            for end in sides
            for row in net[kind].index[net[kind][f"{end}_bus"] == bus]
        ]
        assert np.allclose(read[[f"bus.{bus}.{symbol}_{unit}", *flows]].sum(axis=1), 0, atol=1e-5), (bus, symbol)
    assert np.allclose(read["bus.8.p_mw"], read["load.5.p_mw"] - 15) and np.allclose(read["sgen.0.p_mw"], 15)
