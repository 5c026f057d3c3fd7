"""The grid, with the true and the blamed elements."""

from collections.abc import Iterable, Mapping
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from gridsentry.base.arrays import Floats
from gridsentry.channels import GROUP_SEPARATOR, NameLists, element_of, struck_elements
from gridsentry.plots import style
from gridsentry.plots.grid_layout import bus_positions
from gridsentry.plots.room import Room, legend_above
from gridsentry.results.audits import baseline_audit
from gridsentry.results.places import SWITCHES
from gridsentry.results.result import Result

# More labels than these would hide the grid.
MAX_NUMBERED_BUSES, MAX_LABELLED_PLACES = 60, 20
# A panel of a figure has room for fewer buses' numbers, and for fewer elements' names beside the events' numbers.
PANEL_NUMBERED_BUSES, PANEL_NAMED_PLACES = 15, 3
# On a grid of so few buses, their names stand in the place of their numbers, if none is longer than this.
MAX_NAMED_BUSES, MAX_NAME_LENGTH = 30, 20
# Labels closer than this share of the grid's extent would cover each other.
LABEL_REACH = 0.03
# An open switch is drawn this far along its branch.
SWITCH_POSITION = 0.2
_MONITOR_LOOKS = tuple(zip("x+12", (style.RED, "black", style.GREEN, style.PINK), strict=True))
_STRAY_MARKERS = "PD^v"
_PAPER = {"facecolor": "white", "alpha": 0.75, "linewidth": 0, "pad": 1}


class GridMap:
    """Draws the grid of a result's `tables`, and tells where its elements are, for plots of your own:

    grid = GridMap(result.tables)
    grid.draw(ax)
    ax.scatter(*grid.points(["bus.3", "line.0", "load.7.p_mw"]).T, c=[0.2, 1.0, 0.5])
    """

    def __init__(self, tables: Mapping[str, pd.DataFrame]) -> None:
        if "buses" not in tables or tables["buses"].empty:
            raise style.NothingToPlot("The result has no grid.")
        buses, branches, attached = tables["buses"], tables["branches"], tables["attached"]
        switches = tables.get(SWITCHES, branches[:0].assign(branch="", closed=True))
        self._open = switches[~switches["closed"].to_numpy(bool)]
        # A coupler or a branch that the model has open is none of its branches.
        idle = switches[(switches["element"] == switches["branch"]) & ~switches["branch"].isin(branches["element"])]
        branches = pd.concat([branches, idle[list(branches)]], ignore_index=True) if len(idle) else branches
        self._buses = buses["element"].tolist()
        self._numbers = [bus.removeprefix("bus.") for bus in self._buses]
        names = buses["name"].fillna("").astype(str)
        has_names = len(buses) <= MAX_NAMED_BUSES and names.str.len().max() <= MAX_NAME_LENGTH
        # A name that is only a number would pass for the index.
        self._names = names.where(names.map(lambda name: has_names and any(map(str.isalpha, name))), self._numbers)
        self._positions = bus_positions(buses, branches)
        rows = {bus: row for row, bus in enumerate(self._buses)}
        self._branches = branches["element"]
        self._ends = np.column_stack([branches[end].map(rows).to_numpy(int) for end in ("from_bus", "to_bus")])
        # The two buses that each element lies between; for most they are the same.
        self._between = {bus: (row, row) for bus, row in rows.items()}
        self._between |= {name: self._between[bus] for name, bus in attached.itertuples(index=False) if bus in rows}
        self._between |= {name: self._between[bus] for name, bus in switches[["element", "from_bus"]].values.tolist()}
        self._between |= dict(zip(self._branches, map(tuple, self._ends.tolist()), strict=True))

    def draw(self, ax: Axes) -> None:
        """Draw the buses and branches in grey, with names or numbers on a small grid. Open ones are dashed."""
        room = Room.of(ax)
        size = room.mark_scale * float(np.clip(40 / np.sqrt(len(self._buses)), 1, 5))
        look: dict[str, Any] = {"color": "#AAB1B9", "linewidth": min(1, size / 2)}
        ax.plot(*self.lines(set(self._branches) - set(self._open["branch"])).T, **look)
        if len(self._open):
            ax.plot(*self.lines(self._open["branch"]).T, linestyle=(0, (3, 3)), **look)
            near, far = (self.points(self._open[end]) for end in ("from_bus", "to_bus"))
            along = np.where(self._open["element"] == self._open["branch"], 0.5, SWITCH_POSITION)[:, None]
            look = {"marker": "s", "markersize": size + 1, "color": "black", "markerfacecolor": "white", "zorder": 2.5}
            ax.plot(*(near + along * (far - near)).T, linestyle="", markeredgewidth=0.7, label="open", **look)
        ax.plot(*self._positions.T, linestyle="", marker="o", markersize=size, markeredgewidth=0, color=style.GREY)
        if len(self._buses) <= (PANEL_NUMBERED_BUSES if room.is_panel else MAX_NUMBERED_BUSES):
            numbers: dict[tuple[float, ...], list[str]] = {}
            for bus, point in zip(self._numbers if room.is_panel else self._names, self._positions, strict=True):
                numbers.setdefault(tuple(point), []).append(style.plain(bus))
            for place, there in numbers.items():
                _label(ax, ", ".join(there), place, (-5, -5), ha="right", va="top", color=style.GREY)
        ax.set_aspect("equal", adjustable="datalim")
        ax.margins(0.07)
        ax.set_axis_off()

    def points(self, elements: Iterable[str], positions: Iterable[float] | None = None) -> Floats:
        """An x and a y for each element or channel, NaN if it is not drawn. On a branch: its position, or halfway."""
        ends = np.array([self._between.get(element_of(name), (-1, -1)) for name in elements], int).reshape(-1, 2)
        shares = np.full(len(ends), np.nan) if positions is None else np.fromiter(positions, float)
        first, second = self._positions[ends.T]
        points = first + np.nan_to_num(shares, nan=0.5)[:, None] * (second - first)
        return np.where(ends < 0, np.nan, points)

    def lines(self, elements: Iterable[str]) -> Floats:
        """The branches among these elements, as points for one `ax.plot`, with NaN between them."""
        segments = self._positions[self._ends[self._branches.isin(list(elements))]]
        return np.pad(segments, ((0, 0), (0, 1), (0, 0)), constant_values=np.nan).reshape(-1, 2)


def plot_grid(
    result: Result, monitor: str | None = None, ax: Axes | None = None, *, labels: Mapping[int, str] | None = None
) -> Axes:
    """The grid with each event's element, and the elements blamed by `monitor` (default: by each monitor).

    `labels` are written at the places of these rows of the detections.
    """
    monitors = list(result.summary["monitors"]) if monitor is None else [style.monitor_of(result, monitor)]
    grid = GridMap(_as_operated(result))
    ax = style.axes(ax)
    grid.draw(ax)
    struck = result.truth.assign(element=result.truth["element"].map(struck_elements)).explode("element")
    _draw_truth(ax, grid, struck.dropna(subset="element"))
    blamed = result.detections.dropna(subset="element")
    lists = NameLists(result.measurements.columns)
    blamed = blamed.assign(
        together=[lists.joins_together(names) for names in blamed["element"]],
        element=list(map(lists.split, blamed["element"])),
    )
    blamed = blamed.explode("element").dropna(subset="element")
    is_likeliest = ~blamed.index.duplicated() | blamed["together"].to_numpy(bool)
    blamed, others = blamed[is_likeliest], blamed[~is_likeliest & (blamed["verdict"] != "excused")]
    for name, (marker, colour), stray_marker in zip(monitors, cycle(_MONITOR_LOOKS), cycle(_STRAY_MARKERS)):
        own, label = blamed[blamed["monitor"] == name], style.plain(name, style.name_width(ax))
        look = {"color": colour, "markerfacecolor": "none"}
        possible = others[others["monitor"] == name].assign(position=np.nan)
        _mark(ax, grid, possible, "_possible", marker="o", markersize=4, markeredgewidth=0, color=colour, alpha=0.6)
        found, false = own[~own["verdict"].isin(["false_alarm", "excused"])], own[own["verdict"] == "false_alarm"]
        _mark(ax, grid, found, f"blamed by {label}", marker=marker, markersize=9, markeredgewidth=1.6, **look)
        _join_to_truth(ax, grid, found, result.truth, colour)
        _mark(ax, grid, false, f"false alarm of {label}", marker=stray_marker, markersize=7, **look)
    firsts = blamed[~blamed.index.duplicated() & blamed.index.isin(list(labels or ()))]
    _label_places(ax, grid, firsts, labels or {})
    legend_above(ax)
    return ax


def _as_operated(result: Result) -> Mapping[str, pd.DataFrame]:
    """The grid's tables, with each switch as the audit found it, or as its status mostly read."""
    if SWITCHES not in result.tables:
        return result.tables
    states = {}
    if (audit := baseline_audit(result.tables)) is not None:
        wrong = audit[audit["problem"] == "status"]
        states = dict(zip(wrong["element"].str.partition(GROUP_SEPARATOR).get(0, ()), wrong["estimate"], strict=True))
    read = [name for name in result.measurements if name.endswith(".closed")]
    states = result.measurements[read].mean().dropna().to_dict() | states
    switches = result.tables[SWITCHES]
    closed = (switches["element"] + ".closed").map(states).fillna(switches["closed"].astype(float)) >= 0.5
    return {**result.tables, SWITCHES: switches.assign(closed=closed)}


def _label_places(ax: Axes, grid: GridMap, rows: pd.DataFrame, labels: Mapping[int, str]) -> None:
    """Labels that would cover each other are joined."""
    points = dict(zip(rows.index, grid.points(rows["element"], rows["position"]), strict=True))
    reach, places = LABEL_REACH * max(ax.dataLim.size), list[tuple[Floats, list[str]]]()
    for row in (row for row in labels if row in points and np.isfinite(points[row]).all()):
        texts = next((texts for point, texts in places if np.hypot(*point - points[row]) <= reach), None)
        if texts is None:
            places.append((points[row], texts := []))
        texts.append(style.plain(labels[row]))
    for point, texts in places:
        _label(ax, ", ".join(texts), point, (0, 8), ha="center", va="bottom", bbox=_PAPER, fontweight="bold")


def _draw_truth(ax: Axes, grid: GridMap, truth: pd.DataFrame) -> None:
    ax.plot(*grid.lines(map(element_of, truth["element"])).T, color=style.TRUTH, linewidth=3)
    crowded = truth["element"].nunique() > MAX_LABELLED_PLACES
    look = {"marker": "o", "color": style.TRUTH, "markerfacecolor": style.TRUTH + "55", "markeredgewidth": 1.5}
    _mark(ax, grid, truth, "true event", markersize=9 if crowded else 16, **look)
    if crowded:
        return
    # Events that share a place share a label.
    places: dict[tuple[float, ...], list[str]] = {}
    named = not Room.of(ax).is_panel or truth["element"].nunique() <= PANEL_NAMED_PLACES
    for element, events in truth.groupby("element", sort=False):
        point = grid.points([element], events["position"].head(1))[0]
        numbers = ", ".join(map(str, events["event"].head(3))) + (", …" if len(events) > 3 else "")
        if np.isfinite(point).all():
            places.setdefault(tuple(point), []).append(
                f"{numbers}: {style.plain(element, style.name_width(ax))}" if named else f"#{numbers}"
            )
    for place, labels in places.items():
        _label(ax, ("\n" if named else " ").join(labels), place, (0, 11), ha="center", va="bottom", bbox=_PAPER)


def _join_to_truth(ax: Axes, grid: GridMap, found: pd.DataFrame, truth: pd.DataFrame, colour: str) -> None:
    """A dotted line from each wrongly blamed element to its event, lest it pass for another event's."""
    wrong = found[~found["narrowed"].fillna(True)]
    if not 0 < len(wrong) <= MAX_LABELLED_PLACES:
        return
    events = truth.loc[wrong["event"]].fillna({"element": ""})
    ends = [grid.points(rows["element"], rows["position"]) for rows in (wrong, events)]
    ax.plot(*np.stack(ends).transpose(2, 0, 1), color=colour, linestyle=":", linewidth=0.9)


def _mark(ax: Axes, grid: GridMap, rows: pd.DataFrame, label: str, **look: Any) -> None:
    points = grid.points(rows["element"], rows["position"])
    points = np.unique(points[np.isfinite(points).all(axis=1)], axis=0)
    if len(points):
        sizes = {
            name: look[name] * Room.of(ax).mark_scale for name in ("markersize", "markeredgewidth") if name in look
        }
        ax.plot(*points.T, linestyle="", label=label, **look | sizes)


def _label(ax: Axes, text: str, point: Iterable[float], offset: tuple[int, int], **look: Any) -> None:
    x, y = point
    room = Room.of(ax)
    shift = offset[0] * room.mark_scale, offset[1] * room.mark_scale
    label = ax.annotate(text, (x, y), shift, textcoords="offset points", fontsize=room.small_font_size, **look)
    # The margins leave room, and measuring every label would double the time.
    label.set_in_layout(False)
