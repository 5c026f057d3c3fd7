"""All channels at a glance: how far each is from its usual value."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import BoundaryNorm, ListedColormap
from scipy.special import ndtri

from gridsentry.base.arrays import Floats, Integers
from gridsentry.channels import parse_channel
from gridsentry.plots import style
from gridsentry.plots.room import Room
from gridsentry.plots.step_axis import span_steps
from gridsentry.results.evidence import ROUNDING
from gridsentry.results.places import Places
from gridsentry.results.result import Result

# Each cell gets about two pixels on a page, so that a spike's cell cannot be scaled away.
MAX_COLUMNS, MAX_ROWS = 340, 120
MAX_NAMED_ROWS = 64
# The bands' edges double, so that a spike stands out on a channel that has drifted.
LEVELS = np.array([-16, -8, -4, -2, -1, 1, 2, 4, 8, 16])
PANEL_LEVELS = np.array([-16, -4, -1, 1, 4, 16])
# The first edge lies where noise alone colours at most about this share of the cells.
NOISE_SHARE = 0.01
# Where each band lies in the colour map; the palest are skipped, since a cell is small.
SHADES = (0, 0.07, 0.14, 0.23, 0.35, 0.5, 0.65, 0.77, 0.86, 0.93, 1.0)
# Enough steps to tell a channel's usual value and spread.
REFERENCE_ROWS = 200
# The spread is that of a Gaussian which has this share of the readings within the same distance.
SPREAD_SHARE = 0.9
# The daily cycle is taken out if the baseline has seen each slot of the day, in minutes, on so many days.
SLOT_MINUTES, LEAST_DAYS = 15, 4


def plot_heat_map(result: Result, ax: Axes | None = None) -> Axes:
    """Each channel's distance from its baseline, in standard deviations. A cell shows the farthest that it covers."""
    steps, names = style.steps_of(result), list(result.measurements)
    values = _less_daily_cycle(result)
    order, groups = _by_quantity(names)
    centre, spread = usual_values(values, style.baseline_rows(result) or len(values))
    low, high = ((extreme - centre)[:, order].T / spread[order, None] for extreme in _extremes(values, steps))
    rows = _first_of_bins(len(names), MAX_ROWS)
    low, high = np.fmin.reduceat(low, rows), np.fmax.reduceat(high, rows)
    first_level = round(np.sqrt(2 * np.log(max(1, values.size / low.size) / NOISE_SHARE)))
    colours = colormaps["RdBu_r"](SHADES)
    ax = style.axes(ax)
    room = Room.of(ax)
    image = ax.imshow(
        np.where(high >= -low, high, low),
        cmap=ListedColormap(colours).with_extremes(bad="#999999"),
        norm=BoundaryNorm(first_level * LEVELS, len(colours), extend="both"),
        extent=(steps[0] - 0.5, steps[-1] + 0.5, len(names) - 0.5, -0.5),
        aspect="auto",
        interpolation="none",
    )
    shape: dict[str, Any] = (
        {"fraction": 0.05, "aspect": 25, "ticks": first_level * PANEL_LEVELS} if room.is_panel else {"fraction": 0.03}
    )
    bar = ax.figure.colorbar(image, ax=ax, pad=0.015, label=room.upright("standard deviations from usual"), **shape)
    room.fit_type(bar.ax)
    places = Places(result.tables)
    _name_rows(ax, room, [places.tag(names[column]) for column in order], groups)
    starts = style.onsets(result, steps)
    if len(starts):
        top: dict[str, Any] = {"transform": ax.get_xaxis_transform(), "clip_on": False}
        ax.plot(
            starts, np.ones(len(starts)), linestyle="", marker=7, markersize=6 * room.mark_scale, color="black", **top
        )
    span_steps(ax, result, steps)
    return ax


def _less_daily_cycle(result: Result) -> Floats:
    """The readings less the baseline's median at that time of day, so that a usual peak is not the reddest part.

    Weekends have a cycle of their own if the baseline holds enough of them.
    """
    readings, rows = result.measurements, style.baseline_rows(result)
    time = None if result.time is None else result.time.reindex(readings.index)
    if time is None or time.dtype.kind != "M" or time.isna().any():
        return readings.to_numpy(float)
    days = time[:rows].dt.normalize().drop_duplicates()
    if len(days) <= LEAST_DAYS:
        return readings.to_numpy(float)
    slots = (60 * time.dt.hour + time.dt.minute) // SLOT_MINUTES
    is_weekend = (time.dt.dayofweek > 4) & ((days.dt.dayofweek > 4).sum() >= LEAST_DAYS)
    kinds = 2 * slots + is_weekend
    groups = readings[:rows].groupby(kinds[:rows])
    # A median of few readings would follow their noise.
    cycle = groups.median().where(groups.count() >= LEAST_DAYS - 1).reindex(kinds).fillna(readings[:rows].median())
    return readings.to_numpy(float) - cycle.fillna(0).to_numpy(float)


def usual_values(values: Floats, reference_rows: int) -> tuple[Floats, Floats]:
    """Each column's centre and spread in its first rows, unmoved by outliers; in all rows where those are gaps."""
    sample = values[_first_of_bins(reference_rows, REFERENCE_ROWS)]
    unread = np.isnan(sample).all(axis=0)
    if unread.any():
        sample[:, unread] = values[np.ix_(_first_of_bins(len(values), len(sample)), unread)]
        # A channel that is read too seldom to be sampled.
        for column in np.flatnonzero(np.isnan(sample).all(axis=0)):
            read = values[~np.isnan(values[:, column]), column][: len(sample)]
            sample[: len(read), column] = read
    centre = _quantiles(sample, 0.5)
    distance = np.abs(sample - centre)
    # Not the median distance, which on a solar feeder is that of the nights.
    spread = _quantiles(distance, SPREAD_SHARE) / ndtri((1 + SPREAD_SHARE) / 2)
    floor = ROUNDING * np.fmax(np.abs(centre), 1e-3)
    # Coarse meters read one value most of the time.
    deviation = np.sqrt(np.nansum(distance**2, axis=0) / len(sample))
    return centre, np.fmax(np.where(spread > floor, spread, deviation), floor)


def _quantiles(sample: Floats, share: float) -> Floats:
    """Without the gaps, which sort last; `nanquantile` is slower, and warns of empty columns."""
    ordered, known, columns = np.sort(sample, axis=0), (~np.isnan(sample)).sum(axis=0), np.arange(sample.shape[1])
    below, above = (rounded(share * (known - 1)).astype(int) for rounded in (np.floor, np.ceil))
    return (ordered[below, columns] + ordered[above, columns]) / 2


def _first_of_bins(count: int, bins: int) -> Integers:
    bins = min(count, bins)
    return np.arange(bins) * count // bins


def _extremes(values: Floats, steps: pd.Index) -> tuple[Floats, Floats]:
    """The lowest and highest in equal stretches of steps. Where steps skip, a stretch repeats the row before."""
    span = steps[-1] + 1 - steps[0]
    edges = steps[0] + _first_of_bins(span, MAX_COLUMNS)
    first, after = steps.searchsorted(edges), steps.searchsorted(np.append(edges[1:], steps[-1] + 1))
    stretches = [values[min(start, stop - 1) : stop] for start, stop in zip(first, after, strict=True)]
    return np.array([np.fmin.reduce(rows) for rows in stretches]), np.array(
        [np.fmax.reduce(rows) for rows in stretches]
    )


def _by_quantity(names: list[str]) -> tuple[Integers, pd.Series]:
    """The columns with like quantities side by side, and the size of each such group."""
    patterns = [
        f"{channel.table}.*.{channel.quantity}" if channel else "others" for channel in map(parse_channel, names)
    ]
    codes, groups = pd.factorize(np.array(patterns, object))
    return np.argsort(codes, kind="stable"), pd.Series(np.bincount(codes), groups)


def _name_rows(ax: Axes, room: Room, names: list[str], groups: pd.Series) -> None:
    """Name every channel; failing that, each quantity with room for its name; failing that, some channels."""
    most = int(np.clip(room.height / (room.small_font_size * (1.4 if room.is_panel else 1)), 2, MAX_NAMED_ROWS))
    large = groups >= len(names) / most
    if len(names) > most and large.sum() > 1:
        ends = groups.cumsum() - 0.5
        rows, labels = (ends - groups / 2)[large].to_numpy(), list(groups.index[large])
        edges = ends[large | large.shift(-1, fill_value=False)]
        ax.hlines(
            edges[edges < len(names) - 1], 0, 1, transform=ax.get_yaxis_transform(), color=style.GREY, linewidth=0.4
        )
    else:
        rows = (
            np.arange(len(names)) if len(names) <= most else np.linspace(0, len(names) - 1, min(most, 10)).astype(int)
        )
        labels = [names[row] for row in rows]
    ax.set_yticks(rows, [style.plain(label, style.name_width(ax)) for label in labels], fontsize=room.small_font_size)
