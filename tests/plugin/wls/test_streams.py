import pickle

import numpy as np
import pandapower.networks as networks
import pandas as pd
import pytest
from awkward_grid import awkward_net
from pandapower.control import ConstControl
from pandapower.timeseries import DFData
from wls_runs import BASELINE, NOISE, event, found, ieee14, quiet_readings, replay, run, state_error

from gridsentry import Context, InputError, Sentry, WlsMonitor
from gridsentry.controllers import LineFault, LoadNoise, Meters, Observer, simulate
from gridsentry.diagnosis import Diagnoser
from gridsentry.grid.model import line_constants


def test_gaps_outliers_and_unknown_noise_hide_nothing():
    readings = quiet_readings()
    readings[np.random.default_rng(0).random(readings.shape) < 0.02] = np.nan
    readings.iloc[[0, 50, 51, *range(130, 145)]] = np.nan
    readings.iloc[:170, 5] = np.nan
    readings.iloc[60, 40] = 1e6
    readings.loc[200:220, "line.1.p_to_mw"] += 3
    silence, bias = found(replay(readings, noise=None))
    assert 130 < silence[0] < 145 and silence[1:] == ("bad_data", None)
    assert bias == (200, "bad_data", "line.1.p_to_mw")


def test_meters_lost_together_are_one_finding_and_the_estimate_goes_on():
    readings = quiet_readings()
    lost = [name for name in readings if name.startswith(("line.", "bus.13."))]
    readings.loc[150:200, lost] = np.nan
    result = replay(readings)
    ((start, *finding),) = found(result)
    assert 150 <= start < 160 and finding == ["bad_data", "+".join(lost)]
    assert result.detections["stop"][0] == 201 and result.tables["wls.state"].notna().all(axis=None)


@pytest.mark.parametrize("factor", [0.0, "noise"])
def test_nonsense_is_unknown_and_is_recovered_from(factor):
    readings = quiet_readings()
    random = np.random.default_rng(1)
    readings.iloc[130:150] *= random.normal(1, 0.2, (20, readings.shape[1])) if factor == "noise" else factor
    readings.loc[200:210, "bus.3.vm_pu"] = 1e8
    result = replay(readings)
    assert [(start, diagnosis) for start, diagnosis, _ in found(result)] == [(130, "unknown"), (200, "bad_data")]
    assert result.detections["stop"].notna().all()


def test_a_code_beyond_any_range_is_a_lost_meter_and_leaves_the_estimate_alone():
    readings = quiet_readings()
    readings.loc[200:210, "bus.3.vm_pu"] = 1e12
    result = replay(readings)
    ((start, *finding),) = found(result)
    assert 200 <= start < 210 and finding == ["bad_data", "bus.3.vm_pu"]
    assert result.tables["wls.state"]["bus.3.vm_pu"].between(0.9, 1.1).all()


def test_calibration_finds_the_impedances_and_leaves_a_right_model_alone():
    true = ieee14().branches.admittances[ieee14().is_line]

    def error(model):
        return np.median(
            np.abs(line_constants(model.branches.admittances[model.is_line])[0] / line_constants(true)[0] - 1)
        )

    readings, wrong = quiet_readings()[: BASELINE + 30], ieee14(0.05)
    right, fitted = WlsMonitor(), WlsMonitor()
    assert found(replay(readings, right)) == found(replay(readings, fitted, grid=wrong)) == []
    assert error(right.grid) < 1e-4 and error(fitted.grid) < error(wrong) / 3


def test_a_meter_that_was_always_wrong_is_listed_and_spoils_nothing():
    readings = quiet_readings()[:140]
    reference = replay(readings).tables["wls.state"]
    readings["line.0.p_from_mw"] += 20
    result = replay(readings)
    assert result.tables["wls.audit"]["element"][0] == "line.0.p_from_mw" and found(result) == []
    readings.loc[130:, "line.0.p_from_mw"] += 20
    assert found(replay(readings)) == [(130, "bad_data", "line.0.p_from_mw")]
    # Taken at its word, the meter would turn the angles by a third of a degree.
    assert (result.tables["wls.state"] - reference).abs().max(axis=None) < 0.06


def test_taps_and_switches_are_followed_also_during_a_fault():
    net = awkward_net()
    steps = np.arange(170)
    changes = {
        ("trafo", "tap_pos", 4): 2 - steps // 25 % 3,
        ("switch", "closed", 2): (steps >= 110) & (steps < 140),
        ("switch", "closed", 1): steps < 125,
    }
    for (table, column, index), values in changes.items():
        ConstControl(net, table, column, index, data_source=DFData(pd.DataFrame({"x": values})), profile_name="x")
    LoadNoise(net, sigma=0.01, seed=1)
    LineFault(net, 7, 0.4, 4, start=120, stop=150)
    observer = Observer(net, [WlsMonitor()], meters=Meters("scada"), baseline_steps=80, seed=1)
    simulate(net, steps.tolist())
    result = observer.result()
    assert found(result) == [(120, "line_fault", "line.7")] and result.detections["stop"][0] == 150
    assert state_error(result).max(axis=None) < 0.002


def test_a_tap_change_that_nobody_reports_is_unknown():
    net = networks.case14()
    taps = pd.DataFrame({"x": net.trafo.tap_pos[1] + (np.arange(70) >= 50)})
    ConstControl(net, "trafo", "tap_pos", 1, data_source=DFData(taps), profile_name="x")
    observer = Observer(net, [], meters=Meters("scada"), baseline_steps=40)
    simulate(net, range(70))
    readings = observer.result().measurements.drop(columns="trafo.1.tap_pos")
    assert found(replay(readings, baseline_steps=40)) == [(50, "unknown", "trafo.1")]


def test_events_in_the_baseline_blind_nothing():
    events = [
        event("line_fault", 30, 45, line=5, position=0.4, p_mw=15),
        event("load_step", 60, 75, bus=13, delta_p_mw=20),
        event("load_step", 130, 140, bus=9, delta_p_mw=3),
    ]
    readings = run(events, 150, baseline_steps=20, monitors=[]).measurements
    assert found(replay(readings)) == [(130, "load_change", "bus.9")]


def test_a_fitted_monitor_can_be_pickled():
    readings, monitor = quiet_readings(), WlsMonitor()
    readings.loc[115:, "bus.2.p_mw"] += 5
    replay(readings[:120], monitor)
    twin = pickle.loads(pickle.dumps(monitor))
    assert twin.score(readings.iloc[120].to_numpy()) == pytest.approx(monitor.score(readings.iloc[120].to_numpy()))


@pytest.mark.parametrize(
    "channels, settings, message",
    [
        (["bus.1.vm_pu"], {"grid": None}, "needs a grid model"),
        (["frequency"], {}, "No channel measures"),
        (["bus.0.vm_pu"], {}, r"unobservable: bus\.1, bus\.2, .* and 1 more"),
        (["bus.99.vm_pu"], {}, "not on this grid"),
    ],
)
def test_what_cannot_work_is_refused_at_the_start(channels, settings, message):
    with pytest.raises(InputError, match=message):
        Sentry([WlsMonitor()], channels, **{"grid": ieee14(), "noise": NOISE} | settings)


def test_nominal_loads_can_be_forbidden():
    with pytest.raises(InputError, match="unobservable"):
        Sentry([WlsMonitor(nominal_loads=False)], [f"bus.{bus}.vm_pu" for bus in range(14)], grid=ieee14())


def test_another_monitor_can_have_its_alarms_diagnosed():
    events = [event("line_fault", 70, line=8, position=0.25, p_mw=5)]
    readings = run(events, 90, baseline_steps=60, meters={"set": "pmu"}, monitors=[]).measurements
    names = tuple(readings)
    context = Context(names, (), (), names, np.full(len(names), np.nan), ieee14(), 60, 1.0, np.random.default_rng())
    diagnoser, frames = Diagnoser(context, readings[:60]), readings.to_numpy()
    finding = diagnoser.diagnose(frames[60:70], frames[70:])
    assert (finding.diagnosis, finding.element) == ("line_fault", "line.8")
    assert finding.position == pytest.approx(0.25, abs=0.05 / 12)
    assert diagnoser.diagnose(frames[58:64], frames[64:70]) is None
