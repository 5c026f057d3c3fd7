"""Whoever operates a tap, a switch or a shunt, the monitors know of it."""

import numpy as np
import pandapower as pp
import pandas as pd
import pytest
from pandapower.control import CharacteristicControl, ConstControl
from pandapower.control.util.characteristic import Characteristic
from pandapower.timeseries import DFData
from toys import Hook, ZScore, grid

from gridsentry import ScanMonitor, WlsMonitor
from gridsentry.controllers import LoadNoise, LoadStep, Observer, simulate

STEPS, BASELINE, OPERATION = 150, 120, 135
MOVES = {"trafo.0.tap_pos": 3, "trafo.0.tap2_pos": -2, "switch.1.closed": True, "shunt.0.step": 3}


def feeder():
    net = grid("create_cigre_network_mv")
    for tap, side in (("tap", "hv"), ("tap2", "lv")):
        settings = {"side": side, "changer_type": "Ratio", "neutral": 0, "pos": 0, "step_percent": 1.5}
        for name, value in settings.items():
            net.trafo[f"{tap}_{name}"] = value
    pp.create_shunt(net, 5, q_mvar=-0.3, step=1, max_step=3)
    LoadNoise(net, 0.01)
    return net


def by_own_controller(net, table, row, column, value):
    def operate(net, step):
        if step == OPERATION:
            net[table].loc[row, column] = value

    Hook(net, "control_step", operate)


def by_characteristic(net, table, row, column, value):
    net.bus["command"] = 0.0
    ConstControl(net, "bus", "command", 0, "on", DFData(pd.DataFrame({"on": 1.0 * (np.arange(STEPS) >= OPERATION)})))
    curve = Characteristic(net, [0, 1], [net[table].at[row, column], value])
    CharacteristicControl(net, table, column, row, "bus", "command", 0, curve.index)


def watch(net, **settings):
    observer = Observer(net, [ScanMonitor(), WlsMonitor(), ZScore()], "scada", baseline_steps=BASELINE, **settings)
    simulate(net, range(STEPS))
    return observer.result()


@pytest.mark.parametrize(
    ("operator", "status"),
    [
        *((by_own_controller, status) for status in MOVES),
        (by_characteristic, "trafo.0.tap_pos"),
        (by_characteristic, "trafo.0.tap2_pos"),
    ],
)
def test_an_operation_is_a_status_and_raises_no_alarm(operator, status):
    net = feeder()
    table, row, column = status.split(".")
    operator(net, table, int(row), column, MOVES[status])
    LoadStep(net, 5, 3.0, start=STEPS - 2)
    result = watch(net, alarm_budget_per_1000=0.1)
    assert list(result.measurements.filter(regex="pos$|closed|step|in_service")) == [status]
    assert result.measurements[status].diff().fillna(0).to_numpy().nonzero()[0].tolist() == [OPERATION]
    assert list(result.tables["noise"].index) == list(result.measurements)
    assert result.detections.groupby("monitor")["start"].min().tolist() == [STEPS - 2] * 3


def test_a_switch_that_the_callback_closes_is_a_status():
    def close(detection):
        net.switch.loc[1, "closed"] = True

    net = feeder()
    LoadStep(net, 5, 1.0, start=OPERATION)
    assert watch(net, on_detection=close).measurements["switch.1.closed"].idxmax() == OPERATION + 1


def test_a_controller_that_operates_nothing_changes_no_channel_and_no_score():
    alone, beside = feeder(), feeder()
    Hook(beside, "time_step", lambda net, step: None)
    alone, beside = watch(alone), watch(beside)
    pd.testing.assert_frame_equal(alone.measurements, beside.measurements)
    pd.testing.assert_frame_equal(alone.scores, beside.scores)
