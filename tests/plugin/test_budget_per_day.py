import numpy as np
import pandas as pd
import pytest
from toys import ZScore, watch

from gridsentry import InputError, ScanMonitor, Sentry

ROWS = np.random.default_rng(0).normal(size=(400, 3)) + 30 * np.outer(np.arange(400) >= 380, [1, 0, 0])


@pytest.mark.parametrize("monitor", [ZScore, ScanMonitor])
@pytest.mark.parametrize("stated", [True, False], ids=["step_seconds", "times"])
def test_a_budget_per_day_is_the_same_budget_per_1000_steps(monitor, stated):
    # A day has 96 steps of 15 minutes.
    expected = watch([monitor()], ROWS, list("abc"), baseline_steps=200, alarm_budget_per_1000=5).result()
    settings = {"alarm_budget_per_day": 0.48, "step_seconds": 900 if stated else None}
    sentry = Sentry([monitor()], list("abc"), baseline_steps=200, **settings)
    for step, time in enumerate(pd.date_range("2024-03-01", periods=len(ROWS), freq="15min")):
        sentry.update(step, ROWS[step], None if stated else time)
    result = sentry.result()
    pd.testing.assert_frame_equal(result.scores, expected.scores)
    assert 380 in result.detections["start"].tolist()
    assert (result.summary["alarm_budget_per_day"], result.summary["step_seconds"]) == (0.48, 900)
    assert result.summary["alarm_budget_per_1000"] == pytest.approx(5)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"alarm_budget_per_day": 1, "alarm_budget_per_1000": 1}, "not both"),
        ({"alarm_budget_per_day": 1}, "needs the length of a step"),
        ({"alarm_budget_per_day": 0, "step_seconds": 60}, "above 0"),
        ({"alarm_budget_per_day": 100, "step_seconds": 3600}, "more than one false alarm in each step"),
    ],
)
def test_a_budget_that_cannot_work_is_named(settings, message):
    with pytest.raises(InputError, match=message):
        watch([ZScore()], ROWS[:1], **settings)
