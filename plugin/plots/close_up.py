"""One detection from near: the channel that it blames, around its start."""

import pandas as pd
from matplotlib.axes import Axes

from gridsentry.base.errors import InputError, unknown
from gridsentry.plots import style
from gridsentry.plots.room import Room
from gridsentry.plots.step_axis import span_steps
from gridsentry.results.evidence import CLEAR_JUMP, Evidence
from gridsentry.results.places import Places
from gridsentry.results.result import Result

# The rows shown on either side of an alarm, and the most of the alarm itself.
MARGIN_ROWS, MAX_ALARM_ROWS = 40, 120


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
        evidence = Evidence(result)
        blamed = evidence.blamed(found["channels"], found["element"])
        role = "blamed: " if blamed else "moved most: "
        channel = _telling_channel(evidence, found, blamed)
    elif channel not in result.measurements:
        raise unknown("channel", channel, list(result.measurements))
    ax = style.axes(ax)
    style.shade_truth(ax, result, steps)
    places = Places(result.tables)
    tag, unit = places.tag(channel), places.unit(channel)
    style.draw_series(ax, unit.reading(around[channel]), color=style.GREY)
    ax.axvline(found["start"], color=style.ALARM, linewidth=1, zorder=1.5, label="alarm raised")
    ax.set_title(role + style.plain(tag, style.name_width(ax) + 12), loc="left", fontsize=Room.of(ax).font_size)
    ax.set_ylabel(style.plain(unit.name) or "reading")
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


def _telling_channel(evidence: Evidence, found: pd.Series, blamed: list[str]) -> str:
    """The first blamed channel, unless another shows the change and it does not; without any, the one near its place
    that moved most.
    """
    jumps = evidence.jumps(found["start"], blamed or evidence.meters_near(found["element"]) or evidence.meters)
    return str(jumps.idxmax()) if not blamed or jumps.iloc[0] < CLEAR_JUMP < jumps.max() else blamed[0]
