"""Plots of the `fcm` monitor: its forecast, limits, clusters and searches, and the error of fault positions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from gridsentry.base.errors import unknown
from gridsentry.channels import GROUP_SEPARATOR, measure_of, unit_of
from gridsentry.plots.room import Room, legend_above
from gridsentry.plots.style import (
    ALARM,
    BLUE,
    GREY,
    ORANGE,
    PALETTE,
    NothingToPlot,
    axes,
    draw_series,
    name_width,
    plain,
    shade_alarms,
    shade_truth,
)
from gridsentry.results.result import Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The stretch of a band that is drawn, around its step.
STEPS_BEFORE, STEPS_AFTER = 40, 60


def plot_forecast(result: Result, monitor: str = "fcm", channel: str | None = None, ax: Axes | None = None) -> Axes:
    """The forecast state of the healthy grid against the true one, or against the readings where none is known.

    The default channel is the voltage magnitude, or else any channel, whose forecast varies most.
    """
    forecast = _table(result, monitor, "forecast")
    truth = result.tables.get("true_state", pd.DataFrame())
    if channel is None:
        voltages = forecast.loc[:, [measure_of(name) == "vm_pu" for name in forecast]]
        channel = str((forecast if voltages.empty else voltages).std().fillna(0).idxmax())
    series = _column(result, forecast, channel)
    ax = axes(ax)
    steps = series.index
    draw_series(
        ax, result.measurements.loc[steps, channel], color=GREY, linestyle="", marker=".", ms=3, label="reading"
    )
    if channel in truth:
        draw_series(ax, truth[channel].reindex(steps), color=ORANGE, linewidth=2, label="truth")
    draw_series(ax, series, color=BLUE, label="forecast")
    return _finish(ax, result, monitor, channel, steps)


def plot_band(
    result: Result,
    monitor: str = "fcm",
    channel: str | None = None,
    step: int | None = None,
    centred: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """A channel and its limits around a step: by default, the one most to blame for the strongest alarm.

    A band is often a hairline beside the channel's own swing, so `centred` draws both relative to its middle.
    """
    lower, upper = (_table(result, monitor, name) for name in ("lower", "upper"))
    found = result.detections.query("monitor == @monitor and start in @lower.index")
    found = found.sort_values("peak_score", na_position="first")
    if step is None:
        step = int(lower.index[-1] if found.empty else found["start"].iloc[-1])
    elif step not in lower.index:
        raise NothingToPlot(f"The limits of step {step} were not kept. Raise the monitor's `logged_readings`.")
    if channel is None:
        blamed = found.loc[found["start"] == step, "channels"].dropna()
        names = [name for listed in blamed for name in listed.split(GROUP_SEPARATOR) if name in lower]
        channel = names[0] if names else str(lower.columns[0])
    around = slice(step - STEPS_BEFORE, step + STEPS_AFTER)
    low, high = (_column(result, table, channel).loc[around] for table in (lower, upper))
    readings = result.measurements.loc[low.index, channel]
    if centred:
        low, high, readings = (series - (low + high) / 2 for series in (low, high, readings))
    ax = axes(ax)
    ax.fill_between(low.index, low, high, step="mid", color=BLUE, alpha=0.3, linewidth=0, label="feasible region")
    draw_series(ax, readings, color=GREY, marker=".", ms=3, linewidth=0.5, label="reading")
    outliers = readings.where((readings < low) | (readings > high))
    draw_series(ax, outliers, color=ALARM, linestyle="", marker=".", ms=5, label="outside")
    return _finish(ax, result, monitor, channel, low.index, "\nfrom the band's middle" if centred else "")


def plot_clusters(result: Result, monitor: str = "fcm", ax: Axes | None = None) -> Axes:
    """The operating points of the latest fit, coloured by their greatest membership, and the centres."""
    points, centres = (_table(result, monitor, name) for name in ("points", "centres"))
    ax = axes(ax)
    first, label = "component 1", "{} (noise deviations)".format
    flat = "component 2" not in points
    across = points.index if flat else points["component 2"]
    ax.scatter(
        across,
        points[first],
        s=8 * Room.of(ax).mark_scale ** 2,
        c=[PALETTE[cluster % len(PALETTE)] for cluster in points["cluster"]],
    )
    if flat:
        ax.hlines(centres[first], across.min(), across.max(), color="black", linewidth=0.8, label="centre")
    else:
        ax.scatter(centres["component 2"], centres[first], marker="x", color="black", label="centre")
    ax.set(xlabel="step" if flat else label("component 2"), ylabel=Room.of(ax).upright(label(first)))
    legend_above(ax)
    return ax


def plot_memberships(result: Result, monitor: str = "fcm", ax: Axes | None = None) -> Axes:
    """How much each step belongs to each cluster."""
    table = _table(result, monitor, "memberships")
    ax = axes(ax)
    for number, cluster in enumerate(table):
        colour = PALETTE[number % len(PALETTE)]
        draw_series(ax, _column(result, table, cluster), color=colour, label=f"cluster {cluster}")
    ax.set_ylabel("membership")
    legend_above(ax)
    return ax


def plot_searches(result: Result, monitor: str = "fcm", ax: Axes | None = None) -> Axes:
    """The best cost after each round of the latest searches: the particle swarms, and the chosen grasshoppers."""
    swarms, grasshoppers = (_table(result, monitor, name) for name in ("swarm", "grasshopper"))
    count = str(len(_table(result, monitor, "centres")))
    curves = {f"particle swarm, {name}": swarms[name] for name in swarms}
    curves[f"grasshoppers, {count} clusters"] = grasshoppers[count]
    ax = axes(ax)
    for colour, (label, costs) in zip(PALETTE, curves.items(), strict=False):
        ax.step(costs.index, 100 * costs / costs.iloc[0], where="post", color=colour, label=label)
    ax.locator_params(axis="x", integer=True)
    ax.set(xlabel="round", ylabel="best cost (% of the first)")
    legend_above(ax)
    return ax


def plot_position_errors(
    result: Result | Sequence[Result], monitor: str = "fcm", length_m: float | None = None, ax: Axes | None = None
) -> Axes:
    """The error of each located fault against its true position, over one run or several."""
    errors = pd.concat([position_errors(one, monitor) for one in ([result] if isinstance(result, Result) else result)])
    if errors.empty:
        raise NothingToPlot(f"Monitor {monitor!r} gave no position for any line fault.")
    scale, unit = (100, "% of the line") if length_m is None else (length_m, "m")
    ax = axes(ax)
    ax.axhline(0, color=GREY, linewidth=0.8)
    ax.scatter(scale * errors.index, scale * errors, s=16, color=BLUE)
    ax.set(xlim=(0, scale), xlabel=f"true position ({unit})", ylabel=f"error ({unit})")
    return ax


def position_errors(result: Result, monitor: str = "fcm") -> pd.Series:
    """Found minus true position by true position, as shares of the length, where the right line was named."""
    found = result.detections.query("monitor == @monitor").dropna(subset=["event", "position"])
    pairs = found.merge(result.truth.dropna(subset="position"), on=["event", "element"], suffixes=("", "_true"))
    true = pairs["position_true"].to_numpy(float)
    return pd.Series(pairs["position"].to_numpy(float) - true, true)


def _table(result: Result, monitor: str, name: str) -> pd.DataFrame:
    table = result.tables.get(f"{monitor}.{name}")
    if table is None or table.empty:
        raise NothingToPlot(f"The result has no table '{monitor}.{name}'. Name an `fcm` monitor that was fitted.")
    return table


def _column(result: Result, table: pd.DataFrame, name: str) -> pd.Series:
    """A column, with NaN for the steps that the bounded log left out, so that no line bridges them."""
    if name not in table:
        raise unknown("channel", name, table.columns)
    steps = result.scores.index
    return table[name].reindex(steps[steps >= table.index[0]]).replace([np.inf, -np.inf], np.nan)


def _finish(ax: Axes, result: Result, monitor: str, channel: str, steps: pd.Index, note: str = "") -> Axes:
    shade_truth(ax, result)
    shade_alarms(ax, result, monitor)
    unit = unit_of(channel)
    ax.set(
        xlim=(steps[0] - 1, steps[-1] + 1),
        ylabel=Room.of(ax).upright(plain(channel, name_width(ax)) + note + (f" ({unit})" if unit else "")),
    )
    ax.ticklabel_format(axis="y", useOffset=False)
    legend_above(ax)
    return ax


PANELS: dict[str, Callable[..., Axes]] = {
    "Forecast against truth": plot_forecast,
    "A channel inside its band": plot_band,
    "Clusters of operating points": plot_clusters,
    "Memberships": plot_memberships,
    "Convergence of the searches": plot_searches,
    "The shared estimator's position error along the line": plot_position_errors,
}
