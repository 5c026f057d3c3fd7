"""What `Sentry` makes of outages, gaps and lost readings, for any monitor."""

import numpy as np
import pandas as pd
import pytest
from toys import ZScore, watch

from gridsentry import ScanMonitor, Sentry
from gridsentry.conditioning.clock import Clock

SETTINGS = {"baseline_steps": 300, "alarm_budget_per_1000": 0.1}
EVENT = 450
both_monitors = pytest.mark.parametrize("monitor", [ZScore, ScanMonitor])


def voltages():
    """With a sag in the first channel, which every test must find."""
    rows = 230 + np.random.default_rng(0).normal(size=(500, 4))
    rows[EVENT : EVENT + 20, 0] -= 30
    return rows


def reported(result):
    return [(one.start, one.diagnosis == "bad_data") for one in result.detections.itertuples()]


@both_monitors
@pytest.mark.parametrize("code", [0, -9999])
def test_an_outage_in_the_baseline_is_named_and_blinds_nothing(monitor, code, caplog):
    rows = voltages()
    rows[100:106, 0] = code
    result = watch([monitor()], rows, **SETTINGS).result()
    assert result.summary["left_out"] == [{"channel": "meter 0", "start": 100, "stop": 106, "reading": code}]
    assert f"meter 0 read {code} in steps 100 to 105" in caplog.text
    assert reported(result) == [(EVENT, False)]
    assert np.array_equal(result.measurements, rows)


def test_a_clean_baseline_is_kept_whole(caplog):
    assert watch([ZScore()], voltages(), **SETTINGS).result().summary["left_out"] == []
    assert "Left out" not in caplog.text


@pytest.mark.parametrize("stride", [1, 5, 900])
def test_a_regular_stride_is_no_gap_and_skipped_numbers_are_one(stride):
    clock = Clock(range(0, 20 * stride, stride), [None] * 20)
    assert not clock.skipped.any()
    assert [clock.next(step * stride, None) for step in (20, 21, 30, 31)] == [0, 0, 8, 0]


def test_rows_missing_from_the_times_are_a_gap():
    times = pd.date_range("2024-03-01", periods=40, freq="15min")
    clock = Clock(range(20), times[:20])
    assert [clock.next(step, times[row]) for step, row in enumerate((20, 21, 30, 31), start=20)] == [0, 0, 8, 0]


@pytest.mark.parametrize("told_by", ["steps", "times", "nothing"])
def test_the_jump_over_a_gap_is_an_event_only_if_nothing_tells_of_the_gap(told_by):
    rows = voltages() + 60 * np.sin(2 * np.pi * np.arange(500) / 200)[:, None]
    times = pd.date_range("2024-03-01", periods=500, freq="min")
    sentry, opened = Sentry([ScanMonitor()], list("abcd"), **SETTINGS), []
    for count, row in enumerate(np.r_[:350, 400:500]):
        if sentry.update(row if told_by == "steps" else count, rows[row], times[row] if told_by == "times" else None):
            opened.append(row)
    assert opened == [400] * (told_by == "nothing") + [EVENT]


@both_monitors
@pytest.mark.parametrize("struck", [slice(2, 3), slice(None)], ids=["a channel", "the feed"])
@pytest.mark.parametrize("frozen", [False, True])
def test_lost_readings_are_bad_data_until_they_return(monitor, struck, frozen):
    rows = voltages()
    rows[340:380, struck] = rows[339, struck] if frozen else np.nan
    found = watch([monitor()], rows, **SETTINGS).result().detections
    loss, event = found.itertuples()
    assert (loss.diagnosis, loss.stop, event.start) == ("bad_data", 380, EVENT) and 340 <= loss.start < 355


@both_monitors
def test_a_deadband_is_no_bad_data(monitor):
    rows = voltages()
    for step in range(1, len(rows)):
        rows[step] = np.where(np.abs(rows[step] - rows[step - 1]) > 2, rows[step], rows[step - 1])
    assert reported(watch([monitor()], rows, **SETTINGS).result()) == [(EVENT, False)]


@both_monitors
def test_unsolved_steps_are_no_bad_data(monitor):
    rows = [None if 340 <= step < 380 else values for step, values in enumerate(voltages())]
    assert reported(watch([monitor()], rows, list("abcd"), **SETTINGS).result()) == [(EVENT, False)]


@both_monitors
def test_a_bus_that_a_reported_event_cuts_off_is_no_bad_data(monitor):
    rows = voltages()
    rows[EVENT : EVENT + 20, 3] = np.nan
    assert reported(watch([monitor()], rows, **SETTINGS).result()) == [(EVENT, False)]


@both_monitors
def test_a_counter_reads_as_its_rise(monitor):
    rises = voltages()
    rows = np.column_stack([1e6 + rises[:, :2].cumsum(axis=0), rises[:, 2:]])
    rows[380, 0] = rows[400:402, 1] = np.nan
    (event,) = watch([monitor()], rows, **SETTINGS).result().detections.itertuples()
    assert (event.start, event.stop) == (EVENT, EVENT + 20) and event.size == pytest.approx(-30, rel=0.1)


def test_a_meter_that_froze_once_in_the_baseline_has_no_deadband():
    rows = np.random.default_rng(0).uniform(0, 1, (500, 1))
    rows[100:140], rows[400:440] = rows[100], 0.01
    ((start, is_bad_data),) = reported(watch([ZScore()], rows, **SETTINGS).result())
    assert 400 < start < 410 and is_bad_data


class Jumpy(ZScore):
    """It raises an alarm at its first repeated or missing step."""

    last = None

    def score(self, values):
        repeated, self.last = np.array_equal(values, self.last), values
        return 100 if repeated else super().score(values)


def test_an_alarm_that_a_frozen_feed_raises_does_not_excuse_it():
    rows = voltages().round()
    rows[340:380] = rows[339]
    assert "bad_data" in watch([Jumpy()], rows, **SETTINGS).result().detections["diagnosis"].tolist()


@both_monitors
def test_a_loss_that_outlasts_the_event_it_came_with_is_reported(monitor):
    rows = voltages()
    rows[EVENT:, 3] = np.nan
    (event, loss) = reported(watch([monitor()], rows, **SETTINGS).result())
    assert event == (EVENT, False) and loss[1] and EVENT + 20 <= loss[0] < EVENT + 30
