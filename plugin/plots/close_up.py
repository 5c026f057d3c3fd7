"""One detection from near: the channel that it blames, around its start."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from gridsentry.base.arrays import Floats
from gridsentry.base.errors import InputError, unknown
from gridsentry.channels import NameLists, unit_of
from gridsentry.plots import style
from gridsentry.plots.heat_map import usual_values
from gridsentry.plots.room import Room
from gridsentry.plots.step_axis import span_steps
from gridsentry.results.result import Result

# The rows shown on either side of an alarm, and the most of the alarm itself.
MARGIN_ROWS, MAX_ALARM_ROWS = 40, 120
# The rows on either side of its start in which an unexplained alarm's cause is sought.
ONSET_ROWS = 3
# A jump of this many standard deviations shows at a glance.
CLEAR_JUMP = 5
# A group of elements may have thousands of members.
MAX_NAMES = 40


def plot_close_up(result: Result, detection: int = 0, channel: str | None = None, ax: Axes | None = None) -> Axes:
    """A channel around a row of `result.detections`: by default the one most to blame, or else that moved most."""
    if result.detections.empty:
        raise style.NothingToPlot("The result has no detections.")
    if detection not in result.detections.index:
        raise InputError(f"There is no detection {detection!r}. Give a row of `result.detections`, such as 0.")
    found = result.detections.loc[detection]
    steps = steps_around(result, found)
    around, role = result.measurements.loc[steps[0] : steps[-1]], ""
    if channel is None:
        blamed = _blamed_channels(result, found)
        role = "blamed: " if blamed else "moved most: "
        channel = _telling_channel(around, int(steps.searchsorted(found["start"])), blamed)
    elif channel not in result.measurements:
        raise unknown("channel", channel, list(result.measurements))
    ax = style.axes(ax)
    style.shade_truth(ax, result, steps)
    style.draw_series(ax, around[channel], color=style.GREY)
    ax.axvline(found["start"], color=style.ALARM, linewidth=1, zorder=1.5, label="alarm raised")
    ax.set_title(role + style.plain(channel, style.name_width(ax) + 12), loc="left", fontsize=Room.of(ax).font_size)
    ax.set_ylabel(unit_of(channel) or "reading")
    ax.ticklabel_format(axis="y", useOffset=False)
    span_steps(ax, result, steps)
    return ax


def steps_around(result: Result, detection: pd.Series) -> pd.Index:
    """The steps of a close-up, from before the event if the detection has one."""
    steps, start = style.steps_of(result), detection["start"]
    if start < steps[0]:
        raise style.NothingToPlot(f"Step {start} is no longer held, because of `keep_steps`.")
    delay = 0 if pd.isna(detection["delay"]) else max(0, detection["delay"])
    stop = steps[-1] if pd.isna(detection["alarm_off"]) else detection["alarm_off"]
    onset, raised, ended = steps.searchsorted([start - delay, start, stop])
    return steps[max(0, onset - MARGIN_ROWS) : min(ended, raised + MAX_ALARM_ROWS) + MARGIN_ROWS]


def _blamed_channels(result: Result, detection: pd.Series) -> list[str]:
    """The channels that a detection names, the most suspect first."""
    lists = NameLists(result.measurements.columns)
    named = [*lists.split(detection["channels"]), *lists.split(detection["element"])[:MAX_NAMES]]
    return [name for name in dict.fromkeys(named) if name in result.measurements]


def _telling_channel(around: pd.DataFrame, raised: int, blamed: list[str]) -> str:
    """The first blamed channel, unless another shows the change and it does not; without any, the one moved most."""
    if not blamed:
        return around.columns[_moves(around.to_numpy(float), raised).argmax()]
    jumps = _moves(around[blamed].diff().to_numpy(float), raised)
    return blamed[jumps.argmax() if jumps[0] < CLEAR_JUMP < jumps.max() else 0]


def _moves(values: Floats, raised: int) -> Floats:
    """How far each column gets from its earlier values around the row `raised`, in standard deviations."""
    centre, spread = usual_values(values, max(1, raised))
    onset = values[max(0, raised - ONSET_ROWS) : raised + ONSET_ROWS]
    return np.nan_to_num(np.fmax.reduce(np.abs(onset - centre)) / spread, nan=-1)
