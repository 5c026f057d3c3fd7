"""Our controllers beside a user's relay and tables, in a dead part of the grid, and in a second run."""

import numpy as np
import pandapower as pp
import pandas as pd
import pytest
from pandapower.timeseries import OutputWriter
from toys import Hook, grid

from gridsentry import InputError
from gridsentry.controllers import (
    GeneratorTrip,
    LineFault,
    LineTrip,
    LoadNoise,
    LoadStep,
    Meters,
    Observer,
    fast_power_flow,
    simulate,
)


def readings(net, steps, run=fast_power_flow):
    observer = Observer(net, [], Meters(["bus.*.*", "line.*.*_mw", "line.*.loading_percent"], noise=0))
    simulate(net, range(steps), run=run, numba=False, tolerance_mva=1e-10)
    return observer.result().measurements


@pytest.mark.parametrize("run", [pp.runpp, fast_power_flow])
@pytest.mark.parametrize(("table", "column", "row"), [("line", "in_service", 2), ("switch", "closed", 0)])
def test_a_relay_clears_a_fault_in_the_step_in_which_it_acts(run, table, column, row):
    def relay(net, step):
        if step == 2:
            net[table].loc[row, column] = False

    net, faulted, opened = nets = [grid("case9") for _ in range(3)]
    for one in nets:
        pp.create_switch(one, one.line.from_bus[2], 2, "l")
    for one in (net, faulted):
        LineFault(one, 2, 0.3, 20, start=1)
    relay(opened, 2)
    Hook(net, "control_step", relay)
    expected = np.vstack([readings(faulted, 2), readings(opened, 2)])
    np.testing.assert_allclose(readings(net, 4, run).filter(regex="^bus|^line"), expected, atol=1e-6)
    assert net.line.equals(opened.line)
    assert net.switch.equals(opened.switch)


def test_an_event_without_supply_enters_the_truth_when_the_supply_returns():
    net = grid("case33bw")
    pp.create_sgen(net, 16, 0.1)
    LineTrip(net, 10, start=1, stop=5)
    LoadStep(net, 15, 0.1, start=2)
    LineFault(net, 12, 0.5, 0.1, start=2, stop=4)
    GeneratorTrip(net, sgen=0, start=2, stop=4)
    observer = Observer(net, [])
    simulate(net, range(7))
    assert observer.result().truth[["element", "start"]].to_numpy().tolist() == [["line.10", 1], ["bus.15", 5]]


def test_a_second_run_repeats_the_first_to_the_last_digit():
    net = grid("case9")
    LoadNoise(net, 0.05)
    assert readings(net, 5).equals(readings(net, 5))


HOURS = pd.date_range("2024-01-01", periods=4, freq="h")


def wind(index, steps):
    net = grid("case9")
    observer = Observer(net, [], factors=pd.DataFrame({"wind": [1.0, 2.0]}, index))
    simulate(net, steps)
    return observer.result().measurements["wind"].tolist()


@pytest.mark.parametrize(("index", "steps"), [([0.0, 2.0], range(4)), ([0.0, 1.0], [0.0, 0.5, 1.0, 1.5])])
def test_factors_may_be_indexed_by_floats(index, steps):
    assert wind(index, steps) == [1, 1, 2, 2]


@pytest.mark.parametrize(
    ("index", "steps"),
    [([0, 1], range(100, 104)), ([7, 8], range(4)), (HOURS[::2], range(4)), (HOURS[::2].tz_localize("UTC"), HOURS)],
)
def test_factors_that_do_not_fit_the_run_are_refused(index, steps):
    with pytest.raises(InputError, match="Index the"):
        wind(index, steps)


@pytest.mark.parametrize("run", [pp.runpp, fast_power_flow])
@pytest.mark.parametrize("level", [-5, 0])
def test_a_users_power_flow_at_the_end_of_a_step_hides_no_event(level, run):
    net = grid("case9")
    Hook(net, "finalize_control", lambda net, step: pp.runpp(net, numba=False), level)
    LoadStep(net, bus=4, delta_p_mw=30, start=1)
    writer = OutputWriter(net, log_variables=[("res_bus", "p_mw")])
    assert readings(net, 3, run)["bus.4.p_mw"].tolist() == pytest.approx([90, 120, 120])
    assert writer.output["res_bus.p_mw"][4].tolist() == pytest.approx([90, 120, 120])


@pytest.mark.parametrize("after_a_run", [False, True])
def test_a_controlled_power_flow_outside_a_time_series_solves_the_plain_net(after_a_run):
    net = grid("case9")
    LoadStep(net, bus=4, delta_p_mw=30, start=1)
    if after_a_run:
        readings(net, 3)
    net.load.loc[net.load.bus == 4, "p_mw"] = 70.0
    pp.runpp(net, run_control=True, numba=False)
    assert net.res_bus.p_mw[4] == pytest.approx(70)
