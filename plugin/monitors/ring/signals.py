"""Reading a run's MSR curves: signal areas, their durations, and each factor's degree of correlation."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from gridsentry.base.arrays import Flags, Floats
from gridsentry.base.gaussian import MAD_TO_DEVIATION

# On pure noise the MSR has a deviation of about this, divided by the window's steps.
NOISE_DEVIATION = 0.4
# A signal area lies this many such deviations under the quiet MSR: a baseline shows little of how far it
# wanders. Where the load moves it more, the area lies under this many of the baseline's own deviations.
NOISE_DEVIATIONS, BASELINE_DEVIATIONS = 8.0, 4.0
# Somewhere it is this many times as deep, so that an MSR which grazes the edge makes no string of areas.
REACH = 1.25
# A factor is sampled less often than the meters, and its correlation takes time to rise above chance. So its
# edges may lag the status MSR's by this share of a window, and a shorter stretch of correlation is no signal.
FACTOR_LAG = 0.25
# A factor that is only mistimed against a cause may top its correlation by chance, but not by this many times.
CLEAR_LEAD = 2.0
# A bend is a change of the slope over so many steps, by so many of its usual deviations within the area.
BEND_STEPS, BEND_DEVIATIONS = 3, 4.0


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
    return _table(msr, _low_spans(msr.to_numpy(), edge, reach), window_steps)


def factor_signals(
    scores: pd.DataFrame, factors: Sequence[str], window_steps: int, edge: float, reach: float, inner_radius: float
) -> pd.DataFrame:
    """The signal areas by cause. Where the U-shaped curves of several factors lie in one another, each has a row.

    As in the paper, the status MSR says that there is a signal, and a factor's own curves say which part is its.
    An area that the factors do not explain has a row without a factor.
    """
    scores = scores.dropna(subset="msr")
    msr, correlations = scores["msr"], scores[[f"correlation[{factor}]" for factor in factors]].to_numpy().T
    signals = [
        signal
        for area in _low_spans(msr.to_numpy(), edge, reach)
        for signal in _signals_in(area, msr.to_numpy(), correlations, window_steps)
    ]
    causes: list[tuple[str | None, float, float, bool]] = []
    for span, number in signals:
        if number is None:
            causes.append((None, 0.0, np.nan, False))
        else:
            lowest = scores[f"msr[{factors[number]}]"].iloc[span].min()
            causes.append((factors[number], correlations[number, span].sum(), lowest, lowest < inner_radius))
    types = {"factor": "string", "degree": float, "lowest_augmented_msr": float, "under_inner_ring": bool}
    areas = _table(msr, [signal.span for signal in signals], window_steps)
    return areas.join(pd.DataFrame(causes, columns=list(types)).astype(types))


class _Signal(NamedTuple):
    span: slice
    factor: int | None


def _signals_in(area: slice, msr: Floats, correlations: Floats, window_steps: int) -> list[_Signal]:
    """Split one area of the status MSR among the factors that moved with the meters."""
    lag = FACTOR_LAG * window_steps
    moved = [
        _Signal(span, factor)
        for factor, correlation in enumerate(correlations)
        for span in _spans(correlation[area] > 0, area.start)
        if _length(span) >= min(lag, _length(area) / 2)
    ]
    # Any factor that happens to move in the same window is correlated too. So beside stronger causes, a factor
    # must explain something that they do not, or bend the status MSR where it enters or leaves the window.
    causes: list[_Signal] = []
    for one in sorted(moved, key=lambda one: -correlations[one.factor, one.span].sum()):
        taken = [end for span, _ in causes for end in (span.start, span.stop)]
        if _adds_to(causes, one, correlations, lag) or _bends(one.span, msr, area, taken):
            causes.append(one)
    first = min((one.span.start for one in causes), default=area.stop)
    last = max((one.span.stop for one in causes), default=area.start)
    # The status MSR has the sharper edges, so the outermost causes take them.
    starts = {first: area.start} if first - area.start <= lag else {}
    stops = {last: area.stop} if area.stop - last <= lag else {}
    signals = [
        _Signal(slice(starts.get(span.start, span.start), stops.get(span.stop, span.stop)), factor)
        for span, factor in causes
    ]
    unexplained = np.ones(_length(area), bool)
    for span, _ in signals:
        unexplained[span.start - area.start : span.stop - area.start] = False
    if unexplained.any():
        signals.append(_Signal(area, None))
    return sorted(signals, key=lambda one: (one.span.start, one.span.stop))


def _adds_to(causes: Sequence[_Signal], signal: _Signal, correlations: Floats, lag: float) -> bool:
    """Whether it clearly leads the `causes` for a while. A factor of the very same shape as one is as good as it."""
    others = np.array([one.factor for one in causes if one.factor != signal.factor], int)
    own, rivals = correlations[signal.factor, signal.span], correlations[others, signal.span]
    leading_steps = (own > CLEAR_LEAD * rivals.max(axis=0, initial=0)).sum()
    return leading_steps >= min(lag, len(own)) / 2 or any(np.allclose(own, rival) for rival in rivals)


def _bends(span: slice, msr: Floats, area: slice, taken: Sequence[int]) -> bool:
    """Whether the status MSR turns down at the span's start or up at its end, away from the edges that are `taken`."""
    inside, steps = msr[area], BEND_STEPS
    if len(inside) <= 2 * steps:
        return False
    usual = MAD_TO_DEVIATION * np.median(abs(inside[: -2 * steps] - 2 * inside[steps:-steps] + inside[2 * steps :]))
    for end, last_outside, inward in ((span.start, span.start - 1, steps), (span.stop, span.stop, -steps)):
        if min(abs(end - edge) for edge in (area.start, area.stop, *taken)) > steps:
            before, at_edge, after = msr[[last_outside - inward, last_outside, last_outside + inward]]
            if (at_edge - after) - max(before - at_edge, 0) > BEND_DEVIATIONS * usual:
                return True
    return False


def _spans(flags: Flags, first: int = 0) -> list[slice]:
    edges = first + np.flatnonzero(np.diff(flags, prepend=False, append=False))
    return [slice(start, stop) for start, stop in edges.reshape(-1, 2).tolist()]


def _length(span: slice) -> int:
    return int(span.stop - span.start)


def _low_spans(msr: Floats, edge: float, reach: float | None) -> list[slice]:
    return [span for span in _spans(msr < edge) if reach is None or msr[span].min() < reach]


def _table(msr: pd.Series, spans: Sequence[slice], window_steps: int) -> pd.DataFrame:
    rows = []
    for span in spans:
        inside, stop = msr.iloc[span], msr.index[span.stop] if span.stop < len(msr) else None
        duration = max(len(inside) + 1 - window_steps, 0) if span.start and stop is not None else None
        rows.append((inside.index[0], stop, duration, inside.min(), inside.idxmin()))
    types = {"start": "Int64", "stop": "Int64", "duration": "Int64", "lowest_msr": float, "lowest_step": "Int64"}
    return pd.DataFrame(rows, columns=list(types)).astype(types)


def rank_factors(scores: pd.DataFrame, factors: Sequence[str], inner_radius: float) -> pd.DataFrame:
    """A row per factor, by falling `degree`: its correlation with the meters, summed over the steps."""
    rows = []
    for factor in factors:
        correlation, lowest = scores[f"correlation[{factor}]"], scores[f"msr[{factor}]"].min()
        rows.append((factor, correlation.sum(), correlation.max(), lowest, lowest < inner_radius))
    table = pd.DataFrame(rows, columns=["factor", "degree", "peak_correlation", "lowest_msr", "under_inner_ring"])
    return table.sort_values("degree", ascending=False, kind="stable", ignore_index=True)
