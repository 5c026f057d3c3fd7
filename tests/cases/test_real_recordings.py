"""Real recordings, where they are at hand, each beside a made-up twin that runs in any clone."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

from benchmarks.field import recordings
from benchmarks.field.stream import Stream, events, figures_of, in_alarm
from gridsentry import ScanMonitor


def real_and(twin, real):
    is_absent = pytest.mark.skipif(
        not recordings.DATA.is_dir(), reason="The real recordings are not in the repository."
    )
    return pytest.mark.parametrize("streams", [twin, pytest.param(real, marks=is_absent)], ids=["twin", "real"])


def made_up_sags():
    """A short baseline of phasors in volts, watts and wrapping degrees. A sag of any depth swells within a cycle."""
    streams, rows, onset = [], np.arange(200), 60
    for seed, depth in enumerate(np.geomspace(0.02, 0.5, 10)):
        random, columns = np.random.default_rng(seed), {}
        sag = depth * np.interp(rows, [onset - 1, onset + 1, onset + 8, onset + 12], [0, 1, 1, 0])
        supply, load = lfilter([1], [1, -0.9], random.normal(size=(2, len(rows))))
        for phase, share in enumerate(random.permutation([1, 0.4, 0.1])):
            volts = 7200 * (1 + 2e-5 * supply + 1e-5 * random.normal(size=len(rows)) - share * sag)
            amperes = 40 * (1 + 2e-3 * load + 1e-3 * random.normal(size=len(rows)) + share * sag / 2)
            angle = 357 - 120 * phase + 0.1 * rows + 2e-3 * random.normal(size=len(rows)) - 5 * share * sag
            columns |= {f"U{phase}": volts, f"I{phase}": amperes, f"P{phase}": 0.95 * volts * amperes}
            columns[f"U{phase} angle [deg]"] = angle % 360
        truth = events((onset, onset + 12), last_change=len(rows))
        scoring = {"max_delay": recordings.SAG_ROWS_ALLOWED + 1}
        streams.append(Stream(pd.DataFrame(columns), truth, recordings.SAG_BASELINE_ROWS, scoring=scoring))
    return streams


def made_up_demand():
    """Hourly demands of unlike size, with days, weekends, weather, a growing season, gaps and gross errors."""
    random, hours, baseline = np.random.default_rng(0), np.arange(2000)[:, None], recordings.DEMAND_BASELINE_HOURS
    day = np.sin(2 * np.pi * (hours + random.integers(0, 4, 12)) / 24) * (0.1 + 0.05 * hours / len(hours))
    weather = lfilter([0.005], [1, -0.98], random.standard_t(5, (len(hours), 12)), axis=0)
    true = np.geomspace(2e3, 8e4, 12) * (1 + day - 0.06 * (hours // 24 % 7 > 4) + weather + 0.1 * hours / len(hours))
    raw, runs = true.round(), []
    for number, start in enumerate(range(300, 1950, 75)):
        stop, column = start + (1, 2, 1, 8)[number % 4], random.integers(12)
        raw[start:stop, column] *= (-1, 0, 100, np.nan)[number % 4]
        runs += [(start, stop)] * (start >= baseline)
    error = pd.DataFrame(np.nan_to_num(abs(raw / true - 1)) * (hours >= baseline)).rename(columns=str)
    time = pd.Series(pd.date_range("2019-01-07", periods=len(hours), freq="h"))
    readings, scoring = pd.DataFrame(raw).rename(columns=str), {"max_delay": 3, "grace_steps": 20}
    return [Stream(readings, events(*runs), baseline, {}, scoring, time, error)]


def watched(streams):
    return [(stream, stream.watch(ScanMonitor())) for stream in streams]


@real_and(made_up_sags, recordings.sags)
def test_sags_are_found_within_two_rows(streams):
    assert [figures_of(result)["detected"] for _, result in watched(streams())] == [1] * 10


@real_and(made_up_demand, recordings.demand)
def test_alarms_on_the_demand_are_at_corrected_values_and_catch_most_gross_errors(streams):
    ((stream, result),) = watched(streams())
    caught, errors = recordings.gross_errors(stream, result)
    assert caught > errors / 2
    assert figures_of(result)["false_alarms"] < figures_of(result)["detected"] / 2
    assert in_alarm(result).mean() < 1 / 4
