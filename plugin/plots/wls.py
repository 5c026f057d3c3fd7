"""Plots of the `wls` monitor: its estimate against the true state, and its χ²."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from gridsentry.base.errors import unknown
from gridsentry.channels import unit_of
from gridsentry.plots import style
from gridsentry.plots.room import legend_above
from gridsentry.results.result import Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The line on the plot of χ² is passed by this share of healthy steps.
CHI_SQUARED_CHANCE = 0.001


def plot_state(result: Result, monitor: str = "wls", channel: str | None = None, ax: Axes | None = None) -> Axes:
    """One estimated voltage, with its truth and its meter where there are any.

    The default channel is the magnitude whose estimate varies most.
    """
    state = _state(result, monitor)
    channel = channel or str(state.filter(like="vm_pu").std().fillna(0).idxmax())
    if channel not in state:
        raise unknown("state", channel, state.columns)
    ax = style.axes(ax)
    if channel in result.measurements:
        style.draw_series(
            ax, result.measurements[channel], color=style.GREY, linestyle="", marker=".", ms=2, label="reading"
        )
    if "true_state" in result.tables and channel in result.tables["true_state"]:
        style.draw_series(ax, result.tables["true_state"][channel], color=style.ORANGE, linewidth=2.5, label="truth")
    style.draw_series(ax, state[channel], color=style.BLUE, label="estimate")
    ax.set_ylabel(f"{channel} ({unit_of(channel)})")
    ax.ticklabel_format(axis="y", useOffset=False)
    return _finish(ax, result, monitor)


def plot_state_error(result: Result, monitor: str = "wls", ax: Axes | None = None) -> Axes:
    """The root mean square error of the magnitudes over all buses, for the estimate and for the meters."""
    if "true_state" not in result.tables:
        raise style.NothingToPlot("Only a simulated run knows its true state.")
    truth = result.tables["true_state"].filter(like="vm_pu")
    state, ax = _state(result, monitor), style.axes(ax)
    for label, table, colour in (("readings", result.measurements, style.GREY), ("estimate", state, style.BLUE)):
        shared = truth.columns.intersection(table.columns)
        errors = np.sqrt(((table[shared] - truth[shared]) ** 2).mean(axis=1))
        if (errors > 0).any():
            style.draw_series(ax, errors.where(errors > 0), color=colour, label=label)
            ax.set_yscale("log")
    ax.set_ylabel("rms error of vm_pu (pu)")
    return _finish(ax, result, monitor)


def plot_chi_squared(result: Result, monitor: str = "wls", ax: Axes | None = None) -> Axes:
    """The meters' χ² under the model as diagnosed. It returns to its degrees of freedom if the diagnosis is right."""
    from scipy.special import chdtri

    columns = result.scores.reindex(columns=[f"{monitor}.chi_squared", f"{monitor}.degrees_of_freedom"])
    chi_squared, freedom = (columns[name] for name in columns)
    if not (freedom > 0).any():
        raise style.NothingToPlot(f"Monitor {monitor!r} has no more meters than states, so χ² says nothing.")
    limit = pd.Series(chdtri(freedom, CHI_SQUARED_CHANCE), freedom.index)
    ax = style.axes(ax)
    style.draw_series(ax, chi_squared, color=style.BLUE, label="χ²")
    style.draw_series(ax, freedom, color=style.ORANGE, label="degrees of freedom")
    style.draw_series(ax, limit, color=style.GREY, linestyle="--", label=f"{1 - CHI_SQUARED_CHANCE:.1%} quantile")
    ax.set(ylabel="χ² of the meters", yscale="symlog" if chi_squared.max() > 10 * limit.max() else "linear")
    return _finish(ax, result, monitor)


def _state(result: Result, monitor: str) -> pd.DataFrame:
    state = result.tables.get(f"{monitor}.state")
    if state is None or state.isna().all(axis=None):
        raise style.NothingToPlot(f"Monitor {monitor!r} estimated no state.")
    return state


def _finish(ax: Axes, result: Result, monitor: str) -> Axes:
    style.shade_truth(ax, result)
    style.shade_alarms(ax, result, monitor)
    legend_above(ax)
    return ax


PANELS: dict[str, Callable[..., Axes]] = {
    "Estimated state": plot_state,
    "Error of the estimated state": plot_state_error,
    "χ² of the meters": plot_chi_squared,
}
