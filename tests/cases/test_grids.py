import json
import random

import numpy as np
import pandapower as pp
import pandas as pd
import pytest
import simbench
from pandapower.control import ConstControl, DiscreteTapControl, SplineCharacteristic
from pandapower.control.controller.DERController import DERController, QModelConstQ
from pandapower.timeseries import DFData, OutputWriter
from pandapower.toolbox import nets_equal
from scipy.io import savemat

from gridsentry.base.errors import InputError
from gridsentry.cases import run_scenario
from gridsentry.cases.grids import is_grid_file, is_simbench_code, load_grid
from gridsentry.controllers import LoadStep


def test_names_are_told_apart():
    assert all(map(is_simbench_code, simbench.collect_all_simbench_codes()))
    assert not any(map(is_grid_file, simbench.collect_all_simbench_codes()))
    assert not is_simbench_code("1-MV-rural--0-sw.json")
    assert is_grid_file("1-MV-rural--0-sw.json")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("case_118", "Did you mean 'case118'"),
        ("1-MV-rurl--0-sw", "Did you mean '1-MV-rural--0-sw'"),
        ("1-MV-rural", "Did you mean '1-MV-rural--"),
        ("create_empty_network", "Unknown grid"),
        ("sorted_from_json", "Unknown grid"),
        ("absent.json", "There is no grid file"),
    ],
)
def test_other_names_are_refused(name, message):
    with pytest.raises(InputError, match=message):
        load_grid(name)


def test_a_randomly_built_grid_is_always_the_same():
    state = random.getstate()
    first = load_grid("create_kerber_landnetz_kabel_1")
    assert random.getstate() == state
    random.random()
    pd.testing.assert_frame_equal(load_grid("create_kerber_landnetz_kabel_1").line, first.line)


def test_simbench_grids_are_those_of_simbench():
    code = "1-LV-rural1--2-no_sw"
    ours, theirs = load_grid(code), simbench.get_simbench_net(code)
    for name, table in theirs.items():
        if isinstance(table, pd.DataFrame):
            pd.testing.assert_frame_equal(ours[name], table)
    for name, table in theirs.profiles.items():
        pd.testing.assert_frame_equal(ours.profiles[name], table, check_dtype=False)


def test_a_saved_net_keeps_its_controllers_and_loses_its_writer(tmp_path):
    net = load_grid("simple_four_bus_system")
    ConstControl(net, "load", "p_mw", [0], profile_name=["a"], data_source=DFData(pd.DataFrame({"a": [1.0]})))
    DiscreteTapControl(net, 0, 0.98, 1.02).flag = np.False_
    SplineCharacteristic(net, [0, 1, 2], [0, 1, 4])
    LoadStep(net, bus=2, delta_p_mw=0.01, start=5)
    OutputWriter(net, output_path=str(tmp_path / "elsewhere"))
    pp.to_json(net, str(tmp_path / "net.json"))
    loaded = load_grid("net.json", tmp_path)
    assert nets_equal(loaded, net, name_selection=["bus", "line", "load", "trafo"])
    assert list(map(type, loaded.controller.object)) == [ConstControl, DiscreteTapControl, LoadStep]
    assert loaded.controller.object[0].data_source.df.a[0] == 1
    assert not loaded.controller.object[1].flag
    assert loaded.characteristic.object[0](2) == pytest.approx(4)
    assert "output_writer" not in loaded


def test_saved_controllers_that_cannot_last_are_refused(tmp_path):
    net = load_grid("simple_four_bus_system")
    data = DFData(pd.DataFrame({"a": [0.01] * 25}))
    ConstControl(net, "load", "p_mw", [0], profile_name=["a"], data_source=data)
    DERController(net, [0], q_model=QModelConstQ(0.1))
    pp.to_json(net, str(tmp_path / "net.json"))
    for steps, message in ((30, "no data for step 25"), (25, "lost its q_model")):
        with pytest.raises(InputError, match=message):
            run_scenario({"grid": str(tmp_path / "net.json"), "steps": steps})


def saved(module, name, content, **more):
    return {"_module": module, "_class": name, "_object": content, **more}


def in_table(cell):
    table = json.dumps({"columns": ["object"], "index": [0], "data": [[cell]]})
    return saved("pandas.core.frame", "DataFrame", table, orient="split")


def in_controller(value):
    return saved("pandapower.control.controller.const_control", "ConstControl", json.dumps({"values": value}))


def in_net(value):
    return saved("pandapower.auxiliary", "pandapowerNet", json.dumps({"extra": value}))


@pytest.mark.parametrize("wrap", [lambda cell: cell, in_table, lambda cell: in_table(in_controller([cell])), in_net])
@pytest.mark.parametrize("kind", ["Thing", "function"])
def test_a_saved_net_imports_nothing(tmp_path, monkeypatch, wrap, kind):
    (tmp_path / "users_module.py").write_text(f"open({str(tmp_path / 'imported')!r}, 'w').close()")
    monkeypatch.syspath_prepend(tmp_path)
    content = {"extra": wrap(saved("users_module", kind, "name"))}
    (tmp_path / "net.json").write_text(json.dumps(saved("pandapower.auxiliary", "pandapowerNet", content)))
    with pytest.raises(InputError, match=f"It names users_module.{kind}"):
        load_grid(tmp_path / "net.json")
    assert not (tmp_path / "imported").exists()


def test_a_saved_net_reads_no_other_file(tmp_path):
    (tmp_path / "other.json").write_text('{"a": [1]}')
    content = {"bus": saved("pandas.core.frame", "DataFrame", str(tmp_path / "other.json"))}
    (tmp_path / "net.json").write_text(json.dumps(saved("pandapower.auxiliary", "pandapowerNet", content)))
    with pytest.raises(InputError, match="points outside the file"):
        load_grid(tmp_path / "net.json")


@pytest.mark.parametrize("name", ["net.json", "case.m", "case.mat"])
@pytest.mark.parametrize("text", ["{", "[1]", "mpc.bus = [1 2];"])
def test_damaged_files_get_a_message(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match="Cannot read"):
        load_grid(name, tmp_path)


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


def test_a_matpower_case_that_computes_is_refused(tmp_path):
    (tmp_path / "ohms.m").write_text(SCRIPT + "mpc.branch(:, [BR_R BR_X]) = mpc.branch(:, [BR_R BR_X]) / 16;")
    with pytest.raises(InputError, match=r"MATLAB code.*savecase"):
        load_grid("ohms.m", tmp_path)
