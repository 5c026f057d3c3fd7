"""The axis of steps, which shows each tick's date and time too where a run has a clock."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from gridsentry.plots.style import plain
from gridsentry.results.result import Result

# The room that a tick with a date needs.
INCHES_PER_TICK = 1.15
TICK_WIDTH = 16


def label_steps(ax: Axes, result: Result) -> None:
    """Label an x axis whose limits are set. It stays in steps, since a clock may jump or repeat an hour."""
    inches = ax.get_position().width * ax.figure.bbox.width / ax.figure.dpi
    ticks = max(3, round(inches / INCHES_PER_TICK))
    ax.xaxis.set_major_locator(MaxNLocator(ticks + 1, integer=True, steps=[1, 2, 2.5, 5, 10], min_n_ticks=1))
    time = None if result.time is None else result.time.dropna()
    if time is None or time.empty:
        ax.xaxis.set_major_formatter("{x:.0f}")
        ax.set_xlabel("step")
        return
    pattern, label = "", "step and time"
    if time.dtype.kind == "M":
        in_view = time.loc[slice(*map(round, sorted(ax.get_xlim())))]
        pattern, label = _pattern_and_label(time if in_view.empty else in_view)

    def tick(step: float, _: float) -> str:
        if (moment := time.get(round(step))) is None:
            return f"{step:.0f}"
        # Milliseconds are enough.
        text = moment.strftime(pattern)[: -3 if "%f" in pattern else None] if pattern else plain(moment, TICK_WIDTH)
        return f"{step:.0f}\n{text}"

    ax.xaxis.set_major_formatter(tick)
    ax.set_xlabel(label)


def span_steps(ax: Axes, result: Result, steps: pd.Index) -> None:
    """Make the x axis run over these steps, and label it."""
    ax.set_xlim(steps[0] - 0.5, steps[-1] + 0.5)
    label_steps(ax, result)


def _pattern_and_label(time: pd.Series) -> tuple[str, str]:
    first, last = time.min(), time.max()
    zone = f" ({first.tz})" if first.tz else ""
    if last - first > pd.Timedelta(days=20):
        return "%Y-%m-%d", f"step and date{zone}"
    seconds = (last - first).total_seconds()
    clock = "%H:%M" if seconds > 1800 else "%H:%M:%S" if seconds > 30 else "%H:%M:%S.%f"
    if first.date() == last.date():
        return clock, f"step and time on {first.date()}{zone}"
    return f"%Y-%m-%d\n{clock}", f"step and time{zone}"
