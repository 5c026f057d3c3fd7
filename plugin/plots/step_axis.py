"""The axis of steps, which shows each tick's date and time too where a run has a clock."""

from collections.abc import Sequence

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from gridsentry.plots.room import CHARACTER_WIDTH, Room
from gridsentry.plots.style import plain
from gridsentry.results.result import Result

# The points between ticks on a wide axis.
TICK_SPACING = 83
TICK_WIDTH = 16


class _StepLocator(MaxNLocator):
    """Round steps, with fewer of them where their labels would touch on the axis as it is finally laid out."""

    def __init__(self, ax: Axes) -> None:
        super().__init__(integer=True, steps=[1, 2, 2.5, 5, 10], min_n_ticks=1)
        self._ax, self._room = ax, Room.of(ax)

    def __call__(self) -> Sequence[float]:
        low, high = self._ax.get_xlim()
        points_per_step = 72 * self._ax.bbox.width / self._ax.figure.dpi / abs(high - low)
        label_of = self._ax.xaxis.get_major_formatter()
        for bins in range(max(3, round(self._room.width / TICK_SPACING)) + 1, 0, -1):
            self.set_params(nbins=bins)
            ticks = super().__call__()
            longest = max(len(line) for tick in ticks for line in label_of(tick, 0).split("\n"))
            if (
                len(ticks) < 2
                or (ticks[1] - ticks[0]) * points_per_step > (CHARACTER_WIDTH * longest + 1) * self._room.font_size
            ):
                break
        return ticks


def label_steps(ax: Axes, result: Result) -> None:
    """Label an x axis whose limits are set. It stays in steps, since a clock may jump or repeat an hour."""
    ax.xaxis.set_major_locator(_StepLocator(ax))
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
