import pandapower as pp
import pandas as pd
import pytest
from pandapower import control
from pandapower.control.controller.DERController import DERController
from pandapower.timeseries import DFData, OutputWriter

from gridsentry import InputError
from gridsentry.cases import load_grid, run_scenario
from gridsentry.controllers import GeneratorTrip, LoadNoise, TableProfile


@pytest.fixture
def net():
    net = load_grid("simple_four_bus_system")
    tap = {"tap_side": "hv", "tap_pos": 0, "tap_neutral": 0, "tap_min": -9, "tap_max": 9, "tap_step_percent": 1.0}
    net.trafo = net.trafo.assign(**tap, tap_changer_type="Ratio")
    control.Characteristic(net, [-1, 1], [1.03, 1.03])
    return net


def const(net, element="load", variable="p_mw", value=0.01, **options):
    return control.ConstControl(net, element, variable, 0, "a", DFData(pd.DataFrame({"a": [value] * 5})), **options)


def follower(net):
    tap = control.ContinuousTapControl(net, 0, 1.0, tol=1e-5)
    return control.VmSetTapControl(net, tap.index, 0)


def saved(net, folder):
    pp.to_json(net, str(folder / "net.json"))
    return str(folder / "net.json")


WRITERS = [
    (const, "element"),
    (lambda net: control.DiscreteTapControl(net, 0, 0.98, 1.02), "element"),
    (lambda net: control.ContinuousTapControl(net, 0, 1.0), "element"),
    (lambda net: DERController(net, [0]), "element"),
    (lambda net: control.CharacteristicControl(net, "sgen", "q_mvar", 0, "res_bus", "vm_pu", 0, 0), "output_element"),
    (lambda net: control.TapDependentImpedance(net, 0, 0, output_variable="vk_percent"), "output_element"),
    (
        lambda net: control.BinarySearchControl(
            net, True, "sgen", "q_mvar", [0], [True], [1], "res_line", ["q_to_mvar"], [0], 0.0, "Q_ctrl"
        ),
        "output_element",
    ),
    (follower, "output_element"),
    (LoadNoise, "element"),
    (lambda net: GeneratorTrip(net, sgen=0, start=1), "table"),
]


@pytest.mark.parametrize(("build", "attribute"), WRITERS)
def test_each_kind_loads_unless_it_is_aimed_away_from_the_grid(net, tmp_path, build, attribute):
    controller = build(net)
    assert type(load_grid(saved(net, tmp_path)).controller.object.iloc[-1]) is type(controller)
    setattr(controller, attribute, "output_writer")
    with pytest.raises(InputError, match=rf"a {type(controller).__name__}, writes to .*net\.output_writer"):
        load_grid(saved(net, tmp_path))


@pytest.mark.parametrize(
    ("element", "variable"),
    [
        ("output_writer", "object.output_path"),
        ("controller", "object.element"),
        ("controller", "in_service"),
        ("characteristic", "object.y_vals"),
        ("load", "object.p_mw"),
        ("res_bus", "vm_pu"),
        ("user_pf_options", "init"),
        ("_ppc", "bus"),
    ],
)
def test_only_cells_of_the_grids_tables_may_be_written(net, tmp_path, element, variable):
    OutputWriter(net)
    const(net, element, variable, in_service=False)
    with pytest.raises(InputError, match=rf"controller 0, a ConstControl, writes to `\w+` of net\.{element}"):
        load_grid(saved(net, tmp_path))


def test_a_profile_of_other_cells_is_refused(net, tmp_path):
    TableProfile(net, pd.DataFrame({"load.0.p_mw": [0.01]})).cells = ["controller.0.level"]
    with pytest.raises(InputError, match=r"`level` of net\.controller"):
        load_grid(saved(net, tmp_path))


def test_a_saved_attribute_cannot_stand_in_for_a_method(net, tmp_path):
    const(net).time_step = net.characteristic.object[0]
    with pytest.raises(InputError, match="method time_step of a ConstControl"):
        load_grid(saved(net, tmp_path))


def test_a_tap_controller_keeps_its_moving_set_point_and_no_more(net, tmp_path):
    controller = follower(net)
    meters = {"set": ["bus.1.vm_pu"], "noise": 0}
    result = run_scenario({"grid": saved(net, tmp_path), "steps": 3, "monitors": [], "meters": meters})
    assert result.measurements["bus.1.vm_pu"].to_numpy() == pytest.approx(1.03, abs=1e-3)
    controller.output_variable = "element"
    with pytest.raises(InputError, match=r"`element` of net\.controller"):
        load_grid(saved(net, tmp_path))


def test_a_table_of_the_users_own_may_be_written(net, tmp_path):
    net["weather"] = pd.DataFrame({"sun": [0.0]})
    const(net, "weather", "sun", 0.002)
    control.Characteristic(net, [0, 1], [0, 1])
    control.CharacteristicControl(net, "sgen", "p_mw", 0, "weather", "sun", 0, 1)
    meters = {"set": ["sgen.0.p_mw"], "noise": 0}
    result = run_scenario({"grid": saved(net, tmp_path), "steps": 3, "monitors": [], "meters": meters})
    assert result.measurements["sgen.0.p_mw"].to_numpy() == pytest.approx(0.002)
