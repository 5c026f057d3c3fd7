"""A plan on the grid, and the gain of each meter."""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PathCollection
from matplotlib.colors import LogNorm
from matplotlib.ticker import MaxNLocator

from gridsentry.base.arrays import Floats
from gridsentry.channels import element_of, parse_channel
from gridsentry.location.coverage import KINDS
from gridsentry.location.signatures import LOAD
from gridsentry.plots import style
from gridsentry.plots.grid import MAX_LABELLED_PLACES, GridMap
from gridsentry.plots.room import Room, legend_above
from gridsentry.plots.ticks import plain_ticks

if TYPE_CHECKING:
    from gridsentry.cases.plans.result import Plan

LABELS = {"smallest_mw": "smallest found (MW)", "group_size": "places in its group"}
# A meter at a branch's end is drawn this far along it.
END_POSITION = 0.15


def plot_coverage(plan: "Plan", kind: str = KINDS[LOAD], column: str = "smallest_mw", ax: Axes | None = None) -> Axes:
    """The grid, with each bus or line in the colour of its figure in `coverage`. A cross marks a blind spot."""
    rows = plan.coverage[plan.coverage["kind"] == kind]
    if rows.empty:
        raise style.NothingToPlot(f"The plan has no {kind}.")
    grid, ax = GridMap(plan.tables), style.axes(ax)
    grid.draw(ax)
    room, shown = Room.of(ax), rows[rows[column].notna() & (rows["found"] | (column == "smallest_mw"))]
    area = room.mark_scale**2 * float(np.clip(4000 / len(rows), 6, 70))
    if len(shown):
        low, high = shown[column].min(), shown[column].max()
        scale: dict[str, Any] = {"norm": LogNorm(low / 1.1, high * 1.1), "cmap": "viridis", "zorder": 3}
        if kind == KINDS[LOAD]:
            marks: Any = _dots(ax, grid.points(shown["element"]), area, c=shown[column], linewidths=0, **scale)
        else:
            ends = [grid.points(shown["element"], np.full(len(shown), end)) for end in (0, 1)]
            width = np.sqrt(area) / 2.2
            marks = ax.add_collection(
                LineCollection(list(np.stack(ends, axis=1)), array=shown[column], linewidths=width, **scale)
            )
        bar = ax.figure.colorbar(marks, ax=ax, label=LABELS[column], shrink=0.8).ax
        plain_ticks(bar.yaxis, high / low)
        room.fit_type(bar)
    if len(blind := rows[~rows["found"]]):
        _dots(
            ax,
            grid.points(blind["element"]),
            0.6 * area,
            c=style.RED,
            marker="x",
            linewidths=1,
            zorder=4,
            label="blind spot",
        )
    _draw_meters(ax, grid, plan, area)
    legend_above(ax)
    return ax


def plot_gains(plan: "Plan", ax: Axes | None = None) -> Axes:
    """What is left after each purchase, as a share of what there was."""
    if plan.placement.empty:
        raise style.NothingToPlot("The plan adds no meters.")
    ax, names = (
        style.axes(ax),
        {"mean_group_size": "mean group", "blind_spots": "blind spots", "unseen_trips": "unseen trips"},
    )
    for (key, name), colour, marker in zip(names.items(), ("black", style.RED, style.GREEN), "oxs", strict=True):
        if before := plan.summary["before"][key]:
            ax.plot(
                100 * np.append(before, plan.placement[key]) / before,
                marker=marker,
                markersize=4,
                color=colour,
                label=name,
            )
    ax.set(xlabel="elements metered in addition", ylabel="left (% of today's)", ylim=(0, None))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    legend_above(ax)
    return ax


def _draw_meters(ax: Axes, grid: GridMap, plan: "Plan", area: float) -> None:
    """Those that are there are left out where they are nearly everywhere."""
    channels = [channel for channel in map(parse_channel, plan.meters) if channel]
    positions = [
        END_POSITION if one.side in ("from", "hv") else 1 - END_POSITION if one.side else np.nan for one in channels
    ]
    points = np.unique(grid.points([one.element for one in channels], positions), axis=0)
    look: dict[str, Any] = {"facecolors": "none", "zorder": 5, "linewidths": 1.1}
    if len(points) < len(plan.tables["buses"]) / 2:
        _dots(ax, points, max(2 * area, 40), marker="^", edgecolors="black", label="metered", **look)
    if len(points := grid.points(map(element_of, plan.placement["element"]))):
        _dots(ax, points, max(2.6 * area, 60), marker="D", edgecolors=style.PINK, label="proposed", **look)
    for number, point in enumerate(points[:MAX_LABELLED_PLACES], 1):
        label = ax.annotate(str(number), point, (6, 5), textcoords="offset points", fontweight="bold", zorder=6)
        label.set_in_layout(False)


def _dots(ax: Axes, points: Floats, area: float, **look: Any) -> PathCollection:
    return ax.scatter(points[:, 0], points[:, 1], area, **look)
