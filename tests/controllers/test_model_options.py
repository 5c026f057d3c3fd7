"""The grid model under each option of `runpp`, against `runpp`."""

import inspect
from copy import deepcopy
from functools import partial

import numpy as np
import pandapower as pp
import pytest
from awkward_grid import awkward_net, channels_of, read, true_state
from toys import ZScore, grid

from gridsentry import InputError, StateEstimator, WlsMonitor
from gridsentry.cases import replay, run_scenario
from gridsentry.cases.scenario.schema import PowerFlow
from gridsentry.controllers import LoadNoise, Meters, Observer, StealthAttack, grid_model, simulate
from gridsentry.grid.equations import Equations
from gridsentry.grid.meters import MeterRows
from gridsentry.grid.network import connect

OPTIONS = [
    {"calculate_voltage_angles": False},
    {"calculate_voltage_angles": "auto"},
    {"trafo_model": "pi"},
    {"trafo3w_losses": "star"},
    {"switch_rx_ratio": 0.5},
    {"consider_line_temperature": True},
    {"neglect_open_switch_branches": True},
    {"enforce_p_lims": True},
    {"enforce_q_lims": True},
    {"distributed_slack": True},
]


def sensitive_net():
    """Every one of the options changes its solution."""
    net = awkward_net()
    net.line = net.line.assign(temperature_degree_celsius=70.0, alpha=0.004)
    net.gen = net.gen.assign(max_p_mw=9.0, min_q_mvar=-1.0, max_q_mvar=1.0, slack_weight=1.0)
    net.sgen = net.sgen.assign(max_p_mw=0.5, q_mvar=0.3, max_q_mvar=0.1)
    return net


NET = sensitive_net()
CHANNELS = channels_of(NET, ("vm", "va", "p", "q"))


@pytest.mark.parametrize("stored", [False, True], ids=["given", "stored"])
@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_the_model_is_the_grid_that_runpp_solves(options, stored):
    net, given = deepcopy(NET), {} if stored else options
    pp.set_user_pf_options(net, **options if stored else {})
    network = connect(grid_model(net, **given))
    assert net.res_bus.empty
    pp.runpp(net, numba=False, lightsim2grid=False, init="dc", tolerance_mva=1e-10, **given)
    meters, state = MeterRows(network, CHANNELS), true_state(net, network)
    equations = Equations(network, meters.rows)
    assert np.nanmax(np.abs(equations.difference(meters.readings(read(net, CHANNELS)), equations.values(state)))) < 1e-6
    angles, magnitudes = state.reshape(2, -1)
    np.testing.assert_allclose(network.held_angles[network.slack], angles[network.slack])
    np.testing.assert_allclose(network.held_magnitudes[network.regulated], magnitudes[network.regulated])
    units = [device.power.real * net.sn_mva for device in network.devices if device.role == "generator"]
    assert units == pytest.approx([net.res_sgen.p_mw[0], net.res_gen.p_mw[0]])


def test_every_option_of_runpp_and_of_a_scenario_is_known():
    defaults = {one.name: one.default for one in list(inspect.signature(pp.runpp).parameters.values())[1:-1]}
    others = dict.fromkeys(PowerFlow.model_fields) | {"trafo3w_losses": "hv", "switch_rx_ratio": 2}
    del others["engine"], others["phases"], others["fast"]
    assert (grid_model(NET, **others | defaults).branches.admittances == grid_model(NET).branches.admittances).all()
    with pytest.raises(InputError, match="Did you mean 'trafo_model'"):
        grid_model(NET, trafo_modell="pi")


class Peeking(ZScore):
    reads_grid = True

    def prepare(self, context):
        self.grid = context.grid


@pytest.mark.parametrize("way", ["to the loop", "in the net", "by the run function"])
def test_monitors_and_attackers_get_the_options_however_they_are_given(way):
    options = {"calculate_voltage_angles": False, "trafo_model": "pi", "consider_line_temperature": True}
    net, monitor = deepcopy(NET), Peeking()
    pp.set_user_pf_options(net, **options if way == "in the net" else {})
    run = partial(pp.runpp, numba=False, **options if way == "by the run function" else {})
    StealthAttack(net, 21, delta_vm_pu=0.02, start=10)
    observer = Observer(net, [monitor], Meters("pmu", noise=0), baseline_steps=10)
    simulate(net, range(11), run=run, **options if way == "to the loop" else {})
    expected = grid_model(NET, **options)
    np.testing.assert_array_equal(monitor.grid.branches.admittances, expected.branches.admittances)
    readings = observer.result().measurements
    assert readings["bus.21.vm_pu"].diff()[10] == pytest.approx(0.02)
    assert StateEstimator(expected, list(readings)).estimate(readings.loc[10]).chi_squared < 1e-6


def test_a_scenarios_options_reach_the_estimate_and_its_replay(tmp_path):
    scenario = {"grid": "create_cigre_network_mv", "steps": 60, "baseline_steps": 50, "meters": {"set": "scada"}}
    scenario |= {"power_flow": {"calculate_voltage_angles": False}, "monitors": [{"kind": "wls"}]}
    run = run_scenario(scenario)
    run.save(tmp_path / "run")
    again = replay(tmp_path / "run" / "measurements.parquet", ["wls"], grid=scenario["grid"])
    for result in (run, again):
        assert (result.tables["wls.state"] - run.tables["true_state"]).abs().max().max() < 0.1


def test_tdpf_is_refused_by_name_where_a_model_is_needed():
    net = grid("case33bw")
    net.line = net.line.assign(tdpf=True, type="ol", r_theta_kelvin_per_mw=5.0, conductor_outer_diameter_m=0.015)
    LoadNoise(net)
    Observer(net, [WlsMonitor()], "scada")
    with pytest.raises(InputError, match="option tdpf"):
        simulate(net, range(4), tdpf=True, tdpf_update_r_theta=False)
