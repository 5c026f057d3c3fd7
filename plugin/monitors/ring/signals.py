"""Reading a run's MSR curves: signal areas, their durations, and each factor's degree of correlation."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from gridsentry.base.arrays import Floats

# On pure noise the MSR has a deviation of about this, divided by the window's steps.
NOISE_DEVIATION = 0.4
# A signal area lies this many such deviations under the quiet MSR: a baseline shows little of how far it
# wanders. Where the load moves it more, the area lies under this many of the baseline's own deviations.
NOISE_DEVIATIONS, BASELINE_DEVIATIONS = 8.0, 4.0
# Somewhere it is this many times as deep, so that an MSR which grazes the edge makes no string of areas.
REACH = 1.25


def signal_levels(quiet_msr: Floats, window_steps: int) -> tuple[float, float]:
    """The MSR at a signal area's edges, and the MSR that it must reach, from the baseline's values."""
    depth = max(BASELINE_DEVIATIONS * float(np.std(quiet_msr)), NOISE_DEVIATIONS * NOISE_DEVIATION / window_steps)
    quiet = float(np.median(quiet_msr))
    return quiet - depth, quiet - REACH * depth


def signal_areas(msr: pd.Series, window_steps: int, edge: float, reach: float | None = None) -> pd.DataFrame:
    """The stretches where the MSR is under `edge` and gets under `reach`. `stop` is the first step after one.

    A signal stays in the window after its end, so it lasted `duration`: the paper's length of the area less T.
    That is 0 for a single step change, and unknown for an area that the series does not hold whole.
    """
    msr = msr.dropna()
    values, steps = msr.to_numpy(), msr.index
    edges = np.flatnonzero(np.diff(values < edge, prepend=False, append=False))
    areas = []
    for first, after in edges.reshape(-1, 2):
        lowest = first + values[first:after].argmin()
        if reach is None or values[lowest] < reach:
            closed = after < len(values)
            duration = max(after - first + 1 - window_steps, 0) if closed and first else None
            areas.append((steps[first], steps[after] if closed else None, duration, values[lowest], steps[lowest]))
    types = {
        "start": "Int64",
        "stop": "Int64",
        "duration": "Int64",
        "lowest_msr": float,
        "lowest_step": "Int64",
    }
    return pd.DataFrame(areas, columns=list(types)).astype(types)


def rank_factors(scores: pd.DataFrame, factors: Sequence[str], inner_radius: float) -> pd.DataFrame:
    """A row per factor, by falling `degree`: its correlation with the meters, summed over the steps."""
    rows = []
    for factor in factors:
        correlation, lowest = scores[f"correlation[{factor}]"], scores[f"msr[{factor}]"].min()
        rows.append((factor, correlation.sum(), correlation.max(), lowest, lowest < inner_radius))
    table = pd.DataFrame(rows, columns=["factor", "degree", "peak_correlation", "lowest_msr", "under_inner_ring"])
    return table.sort_values("degree", ascending=False, kind="stable", ignore_index=True)


def with_leading_factor(areas: pd.DataFrame, scores: pd.DataFrame, factors: Sequence[str]) -> pd.DataFrame:
    """Add to each signal area the factor with the highest degree of correlation in it, if any has one."""
    correlations = scores[[f"correlation[{factor}]" for factor in factors]]
    leading, degrees = [], []
    for start, stop in zip(areas["start"], areas["stop"], strict=True):
        degree = correlations.loc[start : None if pd.isna(stop) else stop - 1].sum().to_numpy()
        leading.append(factors[degree.argmax()] if degree.max() > 0 else None)
        degrees.append(degree.max())
    return areas.assign(factor=pd.array(leading, "string"), degree=np.array(degrees, float))
