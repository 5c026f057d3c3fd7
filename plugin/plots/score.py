"""A monitor's score against its threshold."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from gridsentry.plots import style
from gridsentry.plots.room import legend_above
from gridsentry.plots.step_axis import span_steps
from gridsentry.results.result import Result

# A peak this many times the threshold would flatten all else on a linear axis.
LOG_RATIO = 20
# matplotlib's tick arithmetic overflows near the largest floats.
MAX_SCORE = 1e100


def plot_score(result: Result, monitor: str | None = None, ax: Axes | None = None) -> Axes:
    """The score and threshold of `monitor` (default: the first), with its alarms and the true events."""
    monitor, steps = style.monitor_of(result, monitor), style.steps_of(result)
    if result.scores[f"{monitor}.score"].isna().all():
        raise style.NothingToPlot(f"Monitor {monitor!r} scored no step.")
    ax = style.axes(ax)
    style.shade_baseline(ax, result)
    draw_score(ax, result, monitor, steps)
    legend_above(ax)
    return ax


def draw_score(ax: Axes, result: Result, monitor: str, steps: pd.Index) -> None:
    """Draw the score, threshold, alarms and events over a stretch of steps."""
    score, threshold = (result.scores[f"{monitor}.{name}"].loc[steps[0] : steps[-1]] for name in ("score", "threshold"))
    threshold = threshold.where(threshold.abs() < MAX_SCORE)
    score = _bounded(score, threshold)
    style.shade_truth(ax, result, steps)
    style.shade_alarms(ax, result, monitor, steps)
    style.draw_series(ax, score, color=style.BLUE, label="score")
    style.draw_series(ax, threshold, color="black", linestyle="--", label="threshold")
    level = threshold.abs().min()
    logarithmic = level > 0 and score.abs().max() > LOG_RATIO * level
    if logarithmic:
        ax.set_yscale("symlog", linthresh=10 ** np.floor(np.log10(level)), linscale=0.5)
        ax.yaxis.get_major_locator().set_params(numticks=6)  # type: ignore[call-arg]
        ax.yaxis.set_major_formatter("{x:g}")
        ax.minorticks_off()
    # Leaves room for the strip of alarms.
    ax.margins(y=0.08)
    ax.set_ylabel("score (log scale)" if logarithmic else "score")
    span_steps(ax, result, steps)


def _bounded(score: pd.Series, threshold: pd.Series) -> pd.Series:
    """An infinite score is a spike too: it is drawn beyond all others."""
    sizes = np.abs(np.append(score, threshold))
    limit = 2 * sizes[sizes < MAX_SCORE].max(initial=0) or 1
    return score.clip(-limit, limit)
