"""`wls` through switching operations, reported and not."""

import numpy as np
import pandapower.networks as networks
import pandas as pd
import pytest
from pandapower.control import ConstControl
from pandapower.timeseries import DFData
from wls_runs import found, replay

from gridsentry import WlsMonitor
from gridsentry.controllers import LineFault, LoadNoise, LoadStep, Meters, Observer, grid_model, simulate

STEPS = np.arange(130)


def switched(net, lines, start, stop, meters="scada", **settings):
    """The lines change their state between these steps."""
    for line in lines:
        states = ((start <= STEPS) & (stop > STEPS)) ^ net.line.in_service[line]
        ConstControl(net, "line", "in_service", line, data_source=DFData(pd.DataFrame({"x": states})), profile_name="x")
    LoadNoise(net, sigma=0.01, seed=1)
    observer = Observer(net, [WlsMonitor()], meters=meters, baseline_steps=80, seed=1, **settings)
    simulate(net, STEPS.tolist())
    return observer.result()


@pytest.mark.parametrize("quality", ["ideal", "field"])
def test_a_load_that_changes_in_the_step_of_a_switching_operation_is_found(quality):
    net = networks.case14()
    LoadStep(net, bus=9, delta_p_mw=10, start=90, stop=105)
    result = switched(net, [4], 90, 120, Meters("scada", quality=quality), model_error=0.03)
    assert found(result) == [(90, "load_change", "bus.9")]
    assert result.detections.loc[0, ["stop", "size"]].tolist() == pytest.approx([105, 10], abs=1)


def test_a_transfer_of_loads_that_no_meter_has_shown_raises_no_alarm():
    net = networks.case33bw()
    for line in (6, 32):
        states = pd.DataFrame({"x": (STEPS >= 90) ^ net.line.in_service[line]})
        ConstControl(net, "line", "in_service", line, data_source=DFData(states), profile_name="x")
    model = grid_model(net)
    net.load["scaling"] = np.random.default_rng(2).uniform(0.6, 1.4, len(net.load))
    meters = Meters(["line.0.[pq]_from_*", "line.17.[pq]_from_*", "bus.32.vm_pu"], noise="0.1%")
    readings = switched(net, [], 0, 0, meters).measurements
    assert found(replay(readings[:120], grid=model, noise=None, baseline_steps=80)) == []


def test_an_open_point_that_moves_unreported_is_named_and_cleared():
    result = switched(networks.case33bw(), [6, 32], 90, 110)
    assert found(result) == []
    readings = result.measurements.drop(columns=["line.6.in_service", "line.32.in_service"])
    result = replay(readings, grid=grid_model(networks.case33bw()), noise=None, baseline_steps=80)
    assert found(result) == [(90, "line_trip", "line.6"), (91, "unknown", "line.32")]
    assert result.detections["stop"].tolist() == [110, 110]


def test_a_fault_is_cleared_when_its_line_is_opened():
    net = networks.case14()
    LineFault(net, 4, 0.3, 15, start=90)
    reported = switched(net, [4], 94, 200)
    unreported = replay(reported.measurements.drop(columns="line.4.in_service"), baseline_steps=80)
    assert found(reported) == [(90, "line_fault", "line.4")]
    assert found(unreported) == [(90, "line_fault", "line.4"), (94, "line_trip", "line.4")]
    for result in (reported, unreported):
        assert result.detections.loc[0, ["stop", "outcome"]].tolist() == [94, "cleared"]
