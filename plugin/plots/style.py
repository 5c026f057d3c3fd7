"""What all plots share: colours, axes, thinning, and the shading of truth and alarms."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gridsentry.base.arrays import Flags, Floats
from gridsentry.base.errors import unknown
from gridsentry.base.wording import printable
from gridsentry.channels import is_status
from gridsentry.plots.room import Room
from gridsentry.results.verdicts import alarm_spans

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from gridsentry.results.result import Result

# Okabe and Ito's palette, which stays distinct under colour blindness.
BLUE, ORANGE, GREEN, PINK, SKY, RED, YELLOW = (
    "#0072B2",
    "#E69F00",
    "#009E73",
    "#CC79A7",
    "#56B4E9",
    "#D55E00",
    "#F0E442",
)
GREY = "#666666"
PALETTE = (BLUE, ORANGE, GREEN, PINK, SKY, RED, GREY, YELLOW)
TRUTH, ALARM = SKY, RED
# More columns than a plot has pixels would add bytes and no detail.
PLOT_COLUMNS = 1500
# The characters of a name that fit beside an axis or in a legend.
LABEL_WIDTH, PANEL_LABEL_WIDTH = 28, 20


class NothingToPlot(ValueError):
    """The result does not hold what this plot shows."""


def axes(ax: Axes | None) -> Axes:
    """Return `ax`, or the axes of a new figure."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=(8, 3.5), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    Room.of(ax).fit_type(ax)
    return ax


def name_width(ax: Axes) -> int:
    """The characters of a name that fit beside this axes or in its legend."""
    return PANEL_LABEL_WIDTH if Room.of(ax).is_panel else LABEL_WIDTH


def plain(text: object, width: int | None = None) -> str:
    """A user's name as a label, which loses its middle if it is longer than `width`.

    matplotlib would read it as mathematics between dollar signs, and SVG cannot hold control characters.
    """
    label = printable(text)
    if width is not None and len(label) > width:
        label = f"{label[: width // 2]}…{label[len(label) - (width - 1) // 2 :]}"
    return label.replace("$", r"\$")


def thin(series: pd.Series) -> tuple[Floats, Floats]:
    """Steps and values to draw: each column of pixels keeps its lowest and highest, so no spike is lost."""
    steps, values = series.index.to_numpy(float), series.to_numpy(float)
    if len(values) <= 2 * PLOT_COLUMNS:
        return steps, values
    edges = np.linspace(0, len(values), PLOT_COLUMNS, endpoint=False).astype(int)
    extremes = np.column_stack([np.fmin.reduceat(values, edges), np.fmax.reduceat(values, edges)])
    return np.repeat(steps[edges], 2), extremes.ravel()


def draw_series(ax: Axes, series: pd.Series, **line_style: Any) -> None:
    """Draw values against their steps."""
    steps, values = thin(series)
    # A line cannot show a value that has a gap on either side.
    known = np.isfinite(values)
    moves = np.pad((np.diff(steps) != 0) & known[1:] & known[:-1], 1)[: len(values) + 1]
    lone = known & ~moves[1:] & ~moves[:-1]
    if len(steps) < len(series):
        lone = np.repeat(lone[::2] & lone[1::2], 2)
    dots = {"marker": ".", "markersize": 3, "markevery": lone} if lone.any() and "marker" not in line_style else {}
    ax.plot(steps, values, **{"linewidth": 1, **dots, **line_style})
    ax.set_xlabel("step")


def steps_of(result: Result) -> pd.Index:
    """The steps that a result holds."""
    if result.scores.index.empty:
        raise NothingToPlot("The result holds no steps.")
    return result.scores.index


def monitor_of(result: Result, monitor: str | None) -> str:
    """The name of a monitor in the result: the first, unless one is given."""
    names = list(result.summary["monitors"])
    if not names:
        raise NothingToPlot("The result has no monitors.")
    if monitor is not None and monitor not in names:
        raise unknown("monitor", monitor, names)
    return names[0] if monitor is None else monitor


def is_meter(result: Result) -> Flags:
    """Which columns of the measurements are meters, and neither factors nor statuses."""
    factors = set(result.summary["factors"])
    return np.array([name not in factors and not is_status(name) for name in result.measurements], bool)


def baseline_rows(result: Result) -> int:
    """How many of the rows that a result holds belong to the baseline; `keep_steps` may have dropped them."""
    held = len(result.scores)
    return min(held, max(0, result.summary["baseline_steps"] - (result.summary["steps"] - held)))


def shade_baseline(ax: Axes, result: Result) -> None:
    """Shade the steps that the monitors learnt from."""
    if rows := baseline_rows(result):
        steps = result.scores.index
        ax.axvspan(steps[0] - 0.5, steps[rows - 1] + 0.5, color="#E9EBEE", linewidth=0, zorder=0, label="baseline")


def shade_truth(ax: Axes, result: Result, steps: pd.Index | None = None) -> None:
    """Shade each true event over the full height, within `steps` if they are given."""
    _shade(ax, result, result.truth, steps, (0, 1), color=TRUTH, alpha=0.2, label="event")
    # Shading alone would hide an event that begins during another.
    if len(starts := onsets(result, result.scores.index if steps is None else steps)):
        ax.vlines(starts, 0, 1, transform=ax.get_xaxis_transform(), color=TRUTH, linewidth=0.6, zorder=1)


def shade_alarms(ax: Axes, result: Result, monitor: str, steps: pd.Index | None = None) -> None:
    """Mark a monitor's alarms in a strip along the bottom."""
    _shade(ax, result, live_alarms(result, monitor), steps, (0, 0.035), color=ALARM, label="alarm")


def live_alarms(result: Result, monitor: str) -> pd.DataFrame:
    """The spans in which a monitor's alarms were on. A detection's own `stop` may be backdated."""
    return pd.DataFrame(alarm_spans(result, monitor), columns=["start", "stop"])


def onsets(result: Result, steps: pd.Index) -> Floats:
    """The events' starts within `steps`, one for each column of pixels."""
    starts = result.truth["start"].to_numpy(float)
    if steps.empty:
        return starts[:0]
    starts = starts[(starts >= steps[0]) & (starts <= steps[-1])]
    columns = (starts - steps[0]) * PLOT_COLUMNS // (steps[-1] + 1 - steps[0])
    return starts[np.unique(columns, return_index=True)[1]]


def bars(spans: pd.DataFrame, steps: pd.Index) -> list[tuple[float, float]]:
    """The left edge and width of each span within `steps`. Those that no plot could tell apart are joined."""
    if spans.empty or steps.empty:
        return []
    first, end = steps[0], steps[-1] + 1
    starts, stops = spans["start"].to_numpy(float), spans["stop"].astype(float).fillna(np.inf).to_numpy()
    shown = np.flatnonzero((stops > first) & (starts < end))
    if not len(shown):
        return []
    shown = shown[np.argsort(starts[shown])]
    starts, reach = starts[shown].clip(min=first), np.maximum.accumulate(stops[shown].clip(max=end))
    apart = starts[1:] - reach[:-1] > ((end - first) / PLOT_COLUMNS if len(shown) > PLOT_COLUMNS / 10 else 0)
    starts, stops = starts[np.append(True, apart)], reach[np.append(apart, True)]
    return list(zip(starts, stops - starts, strict=True))


def _shade(
    ax: Axes, result: Result, spans: pd.DataFrame, steps: pd.Index | None, height: tuple[float, float], **style: Any
) -> None:
    if shown := bars(spans, result.scores.index if steps is None else steps):
        ax.broken_barh(shown, height, transform=ax.get_xaxis_transform(), linewidth=0.8, **style)
