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


def test_a_simbench_grid_is_what_simbench_loads():
    ours, theirs = load_grid("1-LV-rural1--2-no_sw"), simbench.get_simbench_net("1-LV-rural1--2-no_sw")
    assert len(theirs.storage) and list(ours.profiles) == list(theirs.profiles)
    assert pp.toolbox.nets_equal(ours, theirs, exclude_elms=["profiles"])
    for kind, table in theirs.profiles.items():
        pd.testing.assert_frame_equal(ours.profiles[kind], table, check_exact=True, check_dtype=False)


def test_a_randomly_built_grid_is_always_the_same():
    state = random.getstate()
    first = load_grid("create_kerber_landnetz_kabel_1")
    assert random.getstate() == state
    random.random()
    pd.testing.assert_frame_equal(load_grid("create_kerber_landnetz_kabel_1").line, first.line)


def test_each_element_follows_the_profile_of_its_own_kind(tmp_path):
    net, draw = load_grid("case9"), np.random.default_rng(0)
    pp.create_sgens(net, [4, 5], 3.0)
    pp.create_storages(net, [4, 5], 2.0, 10.0)
    names = {"load": ["a_pload", "a_qload", "b_pload", "b_qload"], "powerplants": ["a"], "renewables": ["a", "b"]}
    time = pd.date_range("2016-01-01", periods=12, freq="15min").strftime("%d.%m.%Y %H:%M")
    net["profiles"] = {
        table: pd.DataFrame({"time": time} | {name: draw.uniform(0.8, 1, 12) for name in columns})
        for table, columns in (names | {"storage": ["a", "b"]}).items()
    }
    for table in ("load", "sgen", "gen", "storage"):
        net[table]["profile"] = np.resize(["a", "b"], len(net[table]))
    expected = simbench.get_absolute_values(net, profiles_instead_of_study_cases=True)
    meters = {"set": [f"{table}.*.{column}" for table, column in expected], "noise": 0}
    background = {"first_row": 2, "load_noise": 0}
    scenario = {"grid": str(tmp_path / "net.json"), "steps": 10, "monitors": [], "meters": meters}
    pp.to_json(net, scenario["grid"])
    seen = run_scenario(scenario | {"background": background}).measurements
    for (table, column), values in expected.items():
        np.testing.assert_allclose(seen[[f"{table}.{index}.{column}" for index in values]], values[2:])

    net.storage.loc[1, "profile"] = "c"
    pp.to_json(net, scenario["grid"])
    with pytest.raises(InputError, match=r"profile of storage\.1 'c'"):
        run_scenario(scenario)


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
