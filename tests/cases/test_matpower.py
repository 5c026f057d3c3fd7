import logging

import numpy as np
import pandapower as pp
import pandas as pd
import pytest
from scipy.io import savemat

from benchmarks.field.recordings import DATA
from gridsentry.base.errors import InputError
from gridsentry.cases import run_scenario
from gridsentry.cases.grids import load_grid

REAL = DATA / "matpower"

# Gaps in the bus numbers, a bus without a voltage level, an idle unit ahead of a running one, a charged phase
# shifter with its tap on the low side, and a branch between two levels that is out of service.
CASE = {
    "bus": [
        [1, 3, 0, 0, 0, 0, 1, 1, 0, 110, 1, 1.1, 0.9],
        [2, 2, 10, 3, 0, 0, 1, 1, 0, 110, 1, 1.1, 0.9],
        [7, 1, 30, 10, 1, 5, 1, 1, 0, 20, 1, 1.1, 0.9],
        [9, 1, 5, 1, 0, 0, 1, 1, 0, 0, 1, 1.1, 0.9],
    ],
    "gen": [
        [1, 0, 0, 99, -99, 1.02, 100, 1, 200, 0],
        [2, 50, 0, 99, -99, 0.95, 100, 0, 200, 0],
        [2, 20, 0, 99, -99, 1.01, 100, 1, 200, 0],
    ],
    "branch": [
        [1, 2, 0.02, 0.06, 0.03, 0, 0, 0, 0, 0, 1, -360, 360],
        [7, 2, 0.01, 0.2, 0.02, 0, 0, 0, 0.95, 3, 1, -360, 360],
        [1, 7, 0.01, 0.3, 0, 50, 0, 0, 1.03, -2, 1, -360, 360],
        [7, 9, 0.01, 0.1, 0.01, 0, 0, 0, 0, 0, 1, -360, 360],
        [1, 9, 0.01, 0.1, 0, 0, 0, 0, 0, 0, 0, -360, 360],
    ],
}
SCRIPT = "function mpc = small\n% mpc.bus = [0];\nmpc.baseMVA = 100;\n" + "".join(
    f"mpc.{name} = [\n" + "".join(f"\t{str(row)[1:-1]}; % a row\n" for row in rows) + "];\n"
    for name, rows in CASE.items()
)


@pytest.mark.parametrize("name", ["small.m", "small.mat"])
def test_a_matpower_case_obeys_matpowers_equations(tmp_path, name):
    (tmp_path / "small.m").write_text(SCRIPT)
    savemat(tmp_path / "small.mat", {"mpc": {"baseMVA": 100, **CASE}})
    net = load_grid(name, tmp_path)
    pp.runpp(net, numba=False, tolerance_mva=1e-10)
    solved = net.res_bus.set_index(net.bus.name.astype(int))
    voltage = solved.vm_pu * np.exp(1j * np.radians(solved.va_degree))
    current = {bus[0]: complex(bus[4], bus[5]) / 100 * voltage[bus[0]] for bus in CASE["bus"]}
    for start, end, r, x, b, _, _, _, ratio, shift, status, _, _ in CASE["branch"]:
        tap = (ratio or 1) * np.exp(1j * np.radians(shift))
        series = (voltage[start] / tap - voltage[end]) / complex(r, x)
        current[start] += status * (series + 0.5j * b * voltage[start] / tap) / tap.conjugate()
        current[end] += status * (-series + 0.5j * b * voltage[end])
    power = 100 * voltage * pd.Series(current).apply(np.conj)
    np.testing.assert_allclose([power[7], power[9], power[2].real], [-30 - 10j, -5 - 1j, 10], atol=1e-6)
    np.testing.assert_allclose(solved.vm_pu[[1, 2]], [1.02, 1.01])


def loaded(folder, closing_lines, script=SCRIPT):
    (folder / "case.m").write_text(script + closing_lines)
    return load_grid("case.m", folder)


def solved(net, **options):
    pp.runpp(net, numba=False, **options)
    return net


def test_ohms_and_kilowatts_are_converted(tmp_path):
    closing_lines = """
        [PQ, PV, REF, NONE, BUS_I, BUS_TYPE, PD, QD, GS, BS, BUS_AREA, VM, ...
            VA, BASE_KV] = idx_bus;
        [~, ~, BR_R, BR_X] = idx_brch;
        volts = mpc.bus(1, BASE_KV) * 1e3;  % it's in kV
        mpc.branch(:, [BR_R BR_X]) = mpc.branch(:, [BR_R, BR_X]) / (volts^2 / (mpc.baseMVA * 1e6));
        mpc.bus(:, QD) = mpc.bus(:, PD) * sin(acos(0.8)) / 1e3;
        mpc.bus(:, PD) = mpc.bus(:, PD) * 0.8 / 1e3;
    """
    net = loaded(tmp_path, closing_lines)
    np.testing.assert_allclose(net.line.loc[0, ["r_ohm_per_km", "x_ohm_per_km"]].astype(float), [0.02, 0.06])
    np.testing.assert_allclose(net.load[["p_mw", "q_mvar"]], np.outer([10, 30, 5], [0.8e-3, 0.6e-3]))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp1252"])
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_a_case_is_read_however_it_was_saved(tmp_path, encoding, newline):
    (tmp_path / "case.m").write_text(SCRIPT + "% Jyväskylä…\nmpc.bus(2, 3) = 11;", encoding, newline=newline)
    assert load_grid("case.m", tmp_path).load.p_mw.tolist() == [11, 30, 5]


@pytest.mark.parametrize(
    ("closing_lines", "message"),
    [
        ("mpc = scale_load(2, mpc);", r"line 22, `mpc = scale_load\(2, mpc\)`.*savecase"),
        ("mpc.baseMVA = 0;", "baseMVA is not one number above zero"),
        ("mpc.gen(:, 9:10) = [];", "mpc.gen has 8 columns, and needs at least 10"),
        ("mpc.branch(2, 4) = 1 / 0;", r"mpc.branch\(2, 4\) is inf"),
        ("mpc.bus(4, 1) = 7;", "the bus 7 twice"),
        ("mpc.branch(3, 2) = 8;", "Row 3 of its mpc.branch names the bus 8"),
        ("mpc.gen(:, 8) = 0;", "no slack"),
    ],
)
def test_a_wrong_case_is_refused_with_its_cause(tmp_path, closing_lines, message):
    with pytest.raises(InputError, match=message):
        loaded(tmp_path, closing_lines)


def test_a_matlab_file_without_a_case_is_named(tmp_path):
    savemat(tmp_path / "a.mat", {"volts": [1.0]})
    with pytest.raises(InputError, match="MATLAB file, but holds no MATPOWER case"):
        load_grid("a.mat", tmp_path)


UNITS = "mpc.gen(2:3, [4 5 8]) = [{} -1 1; {} -3 1]; mpc.gen(2:3, 6) = [1.0; 1.05];"


def test_the_units_of_a_bus_share_its_reactive_power_by_their_ranges(tmp_path):
    net = solved(loaded(tmp_path, UNITS.format(20, 60)), enforce_q_lims=True)
    share = (net.res_gen.q_mvar - net.gen.min_q_mvar) / (net.gen.max_q_mvar - net.gen.min_q_mvar)
    # Beyond what the first unit could give alone, and at the last unit's set point, as in MATPOWER.
    assert net.res_gen.q_mvar.sum() > 20
    assert net.res_bus.vm_pu[1] == pytest.approx(1.05)
    assert share[0] == pytest.approx(share[1])
    assert net.sgen.empty


@pytest.mark.parametrize("limit", [500, 0.1])
def test_the_slack_gives_the_reactive_power_that_the_unit_beside_it_cannot(tmp_path, limit):
    alone = solved(loaded(tmp_path, "")).res_ext_grid.q_mvar[0]
    unit = f"mpc.gen(end + 1, :) = mpc.gen(1, :); mpc.gen(end, [2 4 5]) = [0 {limit} -{limit}];"
    net = solved(loaded(tmp_path, unit), enforce_q_lims=True)
    assert net.res_ext_grid.q_mvar[0] == pytest.approx(alone - np.clip(alone, -limit, limit), abs=1e-5)


def test_the_units_of_a_bus_reach_their_limits_together(tmp_path):
    net = solved(loaded(tmp_path, UNITS.format(5, 15)), enforce_q_lims=True)
    np.testing.assert_allclose(net.res_gen.q_mvar, [5, 15])
    assert net.res_bus.vm_pu[1] < 1.05


def test_a_bus_keeps_its_voltage_when_one_of_its_unlimited_units_trips(tmp_path):
    net = loaded(tmp_path, UNITS.format("Inf", "Inf"))
    net.gen.loc[0, "in_service"] = False
    assert solved(net, enforce_q_lims=True).res_bus.vm_pu[1] == pytest.approx(1.05)
    assert np.isfinite(net.res_gen.q_mvar).all()


def test_a_unit_at_a_load_bus_has_a_fixed_output(tmp_path):
    net = solved(loaded(tmp_path, "mpc.gen(end + 1, 1:8) = [7 4 2 9 -9 1.1 100 1];"))
    assert net.res_sgen.to_numpy().tolist() == [[4, 2]]


def test_without_a_unit_at_the_slack_the_first_regulated_bus_takes_over(tmp_path):
    net = solved(loaded(tmp_path, "mpc.gen(1, 8) = 0;"))
    assert net.ext_grid.bus.tolist() == [1]
    assert net.res_ext_grid.p_mw[0] > 45


# Two buses that hold 1 pu, joined by 1 pu of reactance: 50 MW flow at 30 degrees, and also at 150.
TWO_SOLUTIONS = """
    mpc.baseMVA = 100;
    mpc.bus = [1 3 0 0 0 0 1 1 0 110 1 1.1 0.9; 2 2 0 0 0 0 1 1 30 110 1 1.1 0.9; 3 1 1e-6 0 0 0 1 1 0 110 1 1.1 0.9];
    mpc.gen = [1 0 0 999 -999 1 100 1 200 0; 2 50 0 999 -999 1 100 1 200 0];
    mpc.branch = [1 2 0 1 0 0 0 0 0 0 1; 1 3 0 0.1 0 0 0 0 0 0 1];
"""


def test_a_net_has_no_start_voltages_where_it_needs_none(tmp_path):
    net = loaded(tmp_path, "", TWO_SOLUTIONS)
    assert net.res_bus.empty
    assert solved(net, init="flat").res_bus.va_degree[1] == pytest.approx(30)


def test_the_files_voltages_choose_the_solution_also_in_a_saved_copy(tmp_path):
    net = loaded(tmp_path, "mpc.bus(2, 9) = 145;", TWO_SOLUTIONS)
    pp.to_json(net, str(tmp_path / "net.json"))
    for one in (net, load_grid("net.json", tmp_path)):
        assert solved(one).res_bus.va_degree[1] == pytest.approx(150)


@pytest.mark.parametrize("fast", [True, False])
@pytest.mark.parametrize(("init", "angle"), [(None, 150), ("results", 150), ("flat", 30)])
def test_a_run_stays_on_the_files_solution_through_an_islanding(tmp_path, caplog, fast, init, angle):
    loaded(tmp_path, "mpc.bus(2, 9) = 145;", TWO_SOLUTIONS)
    scenario = {
        "grid": str(tmp_path / "case.m"),
        "steps": 6,
        "monitors": [],
        "background": {"load_noise": 0},
        "meters": {"set": ["bus.1.va_degree"], "noise": 0},
        "power_flow": {"fast": fast, "init": init},
        "events": [{"kind": "line_trip", "line": 1, "start": 2, "stop": 4}],
    }
    with caplog.at_level(logging.WARNING):
        np.testing.assert_allclose(run_scenario(scenario).measurements["bus.1.va_degree"], angle, atol=1e-5)
    assert "slower runpp" not in caplog.text


# MATPOWER 8.1's own runpf: the lowest voltage, and the power of the units at the slack bus.
@pytest.mark.skipif(not REAL.exists(), reason="MATPOWER's cases are not beside the project")
@pytest.mark.parametrize(
    ("name", "lowest_pu", "slack_mva"),
    [
        ("case33bw", 0.91309, 3.9177 + 2.4351j),
        ("case85", 0.87389, 2.8136 + 2.7529j),
        ("case533mt_hi", 0.95875, 15.0487 + 0.2393j),
        ("case24_ieee_rts", 0.97786, 187.2464 + 133.9915j),
        ("case13659pegase", 0.83836, 76.8682 + 15.8068j),
    ],
)
def test_matpowers_own_cases(name, lowest_pu, slack_mva):
    net = solved(load_grid(f"{name}.m", REAL))
    units = pd.concat([net.res_ext_grid, net.res_gen[net.gen.bus.isin(net.ext_grid.bus)]])
    assert net.res_bus.vm_pu.min() == pytest.approx(lowest_pu, abs=1e-5)
    assert complex(units.p_mw.sum(), units.q_mvar.sum()) == pytest.approx(slack_mva, abs=1e-3)
