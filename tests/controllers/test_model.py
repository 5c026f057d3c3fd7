import copy
import pickle

import numpy as np
import pandapower as pp
import pytest
from awkward_grid import awkward_net, channels_of, read, solve, true_state
from pandapower.toolbox import nets_equal

from gridsentry.base.errors import InputError
from gridsentry.controllers.model import grid_model
from gridsentry.grid.equations import SMALL_FLOW, Equations, Quantity
from gridsentry.grid.meters import MeterRows
from gridsentry.grid.model import line_constants
from gridsentry.grid.network import connect


def with_second_changer(net):
    changer = {"side": "lv", "changer_type": "Ratio", "neutral": 0, "pos": 1, "min": -5, "max": 5, "step_percent": 1.2}
    for name, value in (changer | {"step_degree": 20.0}).items():
        net.trafo[f"tap2_{name}"] = value
    return net


NET = with_second_changer(awkward_net())
MODEL = grid_model(NET)


@pytest.mark.parametrize(
    "statuses",
    [
        {},
        {"trafo.4.tap_pos": -7, "trafo3w.1.tap_pos": 4},
        {"trafo.4.tap_pos": 0.4},
        {"trafo.4.tap2_pos": -4},
        {"trafo.4.tap_pos": -7, "trafo.4.tap2_pos": 5},
        {"switch.1.closed": False, "switch.2.closed": True},
        {"switch.5.closed": False, "line.8.in_service": True, "shunt.0.step": 3},
        {"switch.3.closed": False, "gen.0.in_service": False},
    ],
)
def test_equations_give_pandapowers_results(statuses):
    net = copy.deepcopy(NET)
    net.trafo["tap_pos"] = net.trafo.tap_pos.astype(float)
    for name, value in statuses.items():
        table, number, column = name.split(".")
        net[table].at[int(number), column] = value
    solve(net)
    network = connect(MODEL, statuses)
    channels = [
        *channels_of(net, ("vm", "va", "p", "q", "i")),
        "load.3.p_mw",
        "sgen.0.p_mw",
        "ext_grid.0.q_mvar",
    ]
    meters = MeterRows(network, channels)
    equations = Equations(network, meters.rows)
    errors = equations.difference(meters.readings(read(net, channels)), equations.values(true_state(net, network)))
    assert np.isfinite(errors).mean() > 0.85
    assert np.nanmax(np.abs(errors)) < 1e-6
    assert meters.unused == []
    assert list(network.supplied[network.node_of_point[:-1]]) == list(net.res_bus.vm_pu.notna())


@pytest.mark.parametrize("measures", [("vm", "va", "p", "q"), ("vm", "p", "i")])
def test_derivatives_match_differences(measures):
    network = connect(MODEL)
    equations = Equations(network, MeterRows(network, channels_of(NET, measures)).rows)
    random = np.random.default_rng(0)
    state = network.flat_state() + random.normal(0, 0.02, 2 * network.size)
    nudges = 1e-6 * np.eye(len(state))
    numeric = np.array([equations.values(state + d) - equations.values(state - d) for d in nudges]).T / 2e-6
    # The slope of a current is faded out near its kink at zero.
    smooth = (equations.quantities != Quantity.CURRENT) | (equations.values(state) > SMALL_FLOW * network.typical_power)
    np.testing.assert_allclose(equations.jacobian(state).toarray()[smooth], numeric[smooth], atol=1e-5)
    readings, weights = random.random((2, len(numeric))) * smooth
    residuals, gradient = equations.descent(state, readings, weights)
    np.testing.assert_allclose(gradient, (weights * residuals) @ numeric, atol=1e-4)


def test_the_net_is_left_alone_and_the_model_is_frozen():
    assert nets_equal(NET, with_second_changer(awkward_net()))
    assert copy.deepcopy(MODEL) is MODEL
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(MODEL)).branches.points, MODEL.branches.points)
    with pytest.raises(ValueError, match="read-only"):
        MODEL.branches.admittances[0] = 0


def test_model_error_is_seeded_and_only_in_lines():
    wrong, again = (grid_model(NET, 0.03, seed=1).branches.admittances for _ in range(2))
    np.testing.assert_array_equal(wrong, again)
    lines, right = MODEL.is_line, MODEL.branches.admittances
    np.testing.assert_array_equal(wrong[~lines], right[~lines])
    ratios = line_constants(wrong[lines])[0].view(float) / line_constants(right[lines])[0].view(float)
    assert 0.015 < ratios.std() < 0.045


def test_bad_input_is_refused():
    with pytest.raises(InputError, match="model_error"):
        grid_model(NET, -0.1)
    with pytest.raises(InputError, match=r"'bus\.4\.vm_pu' is not on this grid"):
        MeterRows(connect(MODEL), ["bus.4.vm_pu"])
    net = copy.deepcopy(NET)
    pp.create_tcsc(net, 3, 9, 1, -10, 5, 140)
    with pytest.raises(InputError, match="tcsc"):
        grid_model(net)
