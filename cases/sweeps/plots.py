"""A sweep's plots. Each compares contenders, such as one list of `Sweep.groups()`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.ticker import MaxNLocator, PercentFormatter
from matplotlib.transforms import offset_copy

from gridsentry.base.arrays import Floats
from gridsentry.cases.sweeps.bootstrap import Bootstrap
from gridsentry.cases.sweeps.contenders import Contender
from gridsentry.cases.sweeps.league import PER_1000, best_within, least_delays, trade_off
from gridsentry.cases.sweeps.sizes import detection_by_size, smallest_steps
from gridsentry.cases.sweeps.tally import Tally
from gridsentry.plots import style
from gridsentry.plots.grid import GridMap
from gridsentry.plots.room import Room, legend_above
from gridsentry.plots.ticks import LINEAR_SPAN, PLAIN_NUMBERS, plain_ticks
from gridsentry.results.file_names import saved_tables
from gridsentry.results.places import SWITCHES
from gridsentry.results.run_folder import read_saved_table, read_summary

LEGEND_WIDTH = 52
# Error bars stand this many points apart. More bands than these would blend into one.
BAR_SPACING, MAX_BANDS, MAX_LABELLED_SIZES = 2, 4, 6
# The trade-off is drawn from no false alarm up to this many times the budget.
BUDGETS_SHOWN, RATES_DRAWN = 30, 60
# Yellow is too pale for a line.
_COLOURS, _MARKERS, _DASHES = style.PALETTE[:-1], "osD^vP", ("-", "--", "-.", ":")


def plot_sizes(
    rivals: Sequence[Contender], kind: str | None = None, unit: str | None = None, ax: Axes | None = None
) -> Axes:
    """The share detected against the size of one kind of event: by default, the kind and unit with the most sizes."""
    tables = [detection_by_size(one.tally) for one in rivals]
    offered = pd.concat(tables).dropna()
    for column, given in (("kind", kind), ("unit", unit)):
        offered = offered if given is None else offered[offered[column] == given]
    if offered.empty:
        raise style.NothingToPlot(f"The sweep has no {kind or 'such'} events with a size.")
    kind, unit = offered.groupby(["kind", "unit"])["size"].nunique().idxmax()
    tables = [table[(table["kind"] == kind) & (table["unit"] == unit)].dropna() for table in tables]
    sizes = np.unique(np.concatenate([table["size"].to_numpy(float) for table in tables]))
    if len(sizes) < 2:
        raise style.NothingToPlot(f"The sweep has {kind} events of one size at most.")
    ax = style.axes(ax)
    for place, (table, look) in enumerate(zip(tables, _looks(rivals), strict=True)):
        errors = np.abs(table[["detected_low", "detected_high"]].sub(table["detected"], axis=0).to_numpy(float).T)
        ax.plot(table["size"], table["detected"], **look)
        # Side by side, since bars on top of each other blend.
        points = BAR_SPACING * (place - (len(rivals) - 1) / 2)
        beside = offset_copy(ax.transData, ax.figure.figure, points, units="points")
        ax.errorbar(
            table["size"], table["detected"], errors, fmt="none", color=look["color"], alpha=0.6, transform=beside
        )
    if sizes[-1] > LINEAR_SPAN * sizes[0]:
        ax.set_xscale("log")
        plain_ticks(ax.xaxis, sizes[-1] / sizes[0])
    if len(sizes) <= MAX_LABELLED_SIZES and _are_apart(ax, sizes):
        ax.set_xticks(sizes, [f"{size:g}" for size in sizes])
        ax.minorticks_off()
    ax.set_xlabel(f"size ({style.plain(unit)})" if unit else "size")
    return _of_shares(ax, "events detected")


def plot_trade_off(rivals: Sequence[Contender], ax: Axes | None = None) -> Axes:
    """The share detected against the false alarms allowed, as the threshold moves. A marker shows the real run."""
    ax = _against_false_alarms(
        rivals,
        lambda tally, bootstrap, rates: best_within(*trade_off(tally, bootstrap), rates),
        lambda tally: tally["detected"].sum(),
        ax,
    )
    return _of_shares(ax, "events detected")


def plot_delay_trade_off(rivals: Sequence[Contender], ax: Axes | None = None) -> Axes:
    """The mean delay against the false alarms allowed, likewise. A missed event counts as `max_delay`."""

    def summed_delays(tally: Tally) -> float:
        missed = tally["events"].sum() - tally.delays.total()
        return sum(delay * count for delay, count in tally.delays.items()) + missed * tally.max_delay

    ax = _against_false_alarms(rivals, least_delays, summed_delays, ax)
    longest = max(one.tally.max_delay for one in rivals)
    ax.set_ylim(-0.03 * longest, 1.03 * longest)
    return _finished(ax, "mean delay (steps)")


def _against_false_alarms(
    rivals: Sequence[Contender],
    within: Callable[[Tally, Bootstrap, Floats], Floats],
    summed_as_run: Callable[[Tally], float],
    ax: Axes | None,
) -> Axes:
    """Draw a mean over the events: the best `within` each rate, with its band, and that of the real runs."""
    quiet = max(one.tally["logged_quiet_steps"].sum() for one in rivals)
    if not quiet or not any(one.tally["logged_events"].any() for one in rivals):
        raise style.NothingToPlot("The sweep has no events, or no quiet steps.")
    ax = style.axes(ax)
    budgets, single = sorted({one.tally.budget for one in rivals}), PER_1000 / quiet
    highest = max(BUDGETS_SHOWN * budgets[-1], 3 * single)
    rates = np.append(0, np.geomspace(single, highest, RATES_DRAWN))
    bootstrap = Bootstrap(len(rivals[0].tally.counts))
    for one, look in zip(rivals, _looks(rivals), strict=True):
        tally = one.tally
        best, low, high = np.array([bootstrap.interval(draws) for draws in within(tally, bootstrap, rates)]).T
        ax.step(rates, best, where="post", markevery=[], **look)
        if len(rivals) <= MAX_BANDS:
            ax.fill_between(rates, low, high, step="post", color=look["color"], alpha=0.1, linewidth=0)
        if tally["events"].any() and tally["quiet_steps"].any():
            rate = PER_1000 * tally["false_alarms"].sum() / tally["quiet_steps"].sum()
            mean = summed_as_run(tally) / tally["events"].sum()
            ax.plot(rate, mean, look["marker"], color=look["color"], markeredgecolor="black", clip_on=False, zorder=3)
    ax.axvline(budgets[0], color=style.GREY, linewidth=0.8, linestyle=":")
    ax.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(single)), linscale=0.5)
    ax.xaxis.set_major_formatter(PLAIN_NUMBERS)
    ax.set_xlim(left=0)
    ax.set_xlabel("false alarms per 1000 quiet steps")
    return ax


def plot_delays(rivals: Sequence[Contender], ax: Axes | None = None) -> Axes:
    """The share of all events that are detected within each delay."""
    if not any(one.tally.delays for one in rivals):
        raise style.NothingToPlot("No event was detected.")
    ax = style.axes(ax)
    delays = np.arange(max(max(one.tally.delays, default=0) for one in rivals) + 2)
    marks = 4 if Room.of(ax).is_panel else 10
    for one, look in zip(rivals, _looks(rivals), strict=True):
        within = np.cumsum([one.tally.delays[delay] for delay in delays.tolist()]) / max(one.tally["events"].sum(), 1)
        ax.step(delays, within, where="post", markevery=max(len(delays) // marks, 1), **look)
    ax.xaxis.set_major_locator(MaxNLocator(marks, integer=True))
    ax.set_xlabel("delay (steps)")
    return _of_shares(ax, "events detected by then")


def plot_smallest_steps(contender: Contender, ax: Axes | None = None) -> Axes:
    """The grid, with each bus in the colour of the smallest load step that is detected there."""
    steps = smallest_steps(contender.tally)
    if steps.empty or (len(steps) == 1 and steps["smallest_tried_mw"].equals(steps["largest_tried_mw"])):
        raise style.NothingToPlot("The sweep has load steps of one bus and size at most.")
    example = contender.tally.example
    names = {"buses", "branches", "attached", SWITCHES}.intersection(saved_tables(read_summary(example)))
    grid = GridMap({name: read_saved_table(example, name) for name in names})
    ax = style.axes(ax)
    grid.draw(ax)
    seen, blind = steps.dropna(), steps[steps["smallest_mw"].isna()]
    # The scale is that of the sizes tried, so the maps of one sweep share it.
    low, high = steps["smallest_tried_mw"].min(), steps["largest_tried_mw"].max()
    room = Room.of(ax)
    area = room.mark_scale**2 * float(np.clip(4000 / len(steps), 10, 70))
    scale: dict[str, Any] = {"norm": LogNorm(low / 1.05, high * 1.05), "cmap": "viridis"}
    x, y = grid.points(seen["bus"]).T
    dots = ax.scatter(x, y, area, seen["smallest_mw"], edgecolors="#333", zorder=3, **scale)
    dots.set_linewidth(0.4)
    bar = ax.figure.colorbar(dots, ax=ax, label="step (MW)", shrink=0.8).ax
    plain_ticks(bar.yaxis, high / low)
    room.fit_type(bar)
    ax.scatter([], [], 40 * room.mark_scale**2, "white", edgecolors="#333", label="the smallest step detected")
    if len(blind):
        look: dict[str, Any] = {"marker": "X", "edgecolors": style.RED, "linewidths": 0.9, "zorder": 3}
        x, y = grid.points(blind["bus"]).T
        ax.scatter(x, y, 1.2 * area, blind["largest_tried_mw"], **look, **scale)
        ax.scatter(
            [],
            [],
            50 * room.mark_scale**2,
            "white",
            label=f"not even the largest tried: {len(blind)} of {len(steps)} buses",
            **look,
        )
    legend_above(ax)
    return ax


def _are_apart(ax: Axes, sizes: Floats) -> bool:
    """Whether each has room for a label of its own."""
    places = ax.xaxis.get_transform().transform(sizes)
    return bool(np.diff(places).min() * MAX_LABELLED_SIZES >= np.ptp(places))


def _looks(rivals: Sequence[Contender]) -> Iterator[Mapping[str, Any]]:
    for one, colour, marker, dash in zip(rivals, cycle(_COLOURS), cycle(_MARKERS), cycle(_DASHES)):
        # matplotlib hides a label that starts with an underscore.
        label = " " + style.plain(one.label, LEGEND_WIDTH)
        yield {"color": colour, "marker": marker, "linestyle": dash, "markersize": 4, "linewidth": 1.3, "label": label}


def _of_shares(ax: Axes, up: str) -> Axes:
    ax.set_ylim(-0.03, 1.03)
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    return _finished(ax, up)


def _finished(ax: Axes, up: str) -> Axes:
    ax.set_ylabel(Room.of(ax).upright(up))
    ax.grid(axis="y", color="#E9EBEE")
    legend_above(ax)
    return ax
