"""The truth against each monitor's alarms."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from gridsentry.plots import style
from gridsentry.plots.room import Room, legend_above
from gridsentry.plots.step_axis import span_steps
from gridsentry.results.result import Result

# The width that an event's number or an alarm's mark needs, in font sizes.
MARK_WIDTH = 2
BAR_HEIGHT = 0.44
# The colour of alarms, paled so that the marks show on it.
ALARM_BAR = "#EAAE80"
# Shapes tell the verdicts apart where colours cannot.
_MARKS: dict[str, dict] = {
    "found": {"marker": "o", "color": style.BLUE, "zorder": 3},
    "not located": {"marker": "s", "color": style.BLUE, "markerfacecolor": "white", "markersize": 5, "zorder": 3},
    "false alarm": {"marker": "X", "color": style.RED, "markersize": 8, "markeredgecolor": "white"},
    "excused": {"marker": "o", "color": style.GREY, "markerfacecolor": "white", "markersize": 5},
    "missed": {"marker": "v", "color": "black", "markerfacecolor": "white"},
    "detection": {"marker": "D", "color": style.RED, "markersize": 5},
}
# Marks that would hide each other in a monitor's row are parted into lanes.
_LANES = {"found": -0.25, "not located": -0.25, "false alarm": 0.25}
_MARK_OF_VERDICT = {"hit": "found", "false_alarm": "false alarm", "excused": "excused"}


def plot_timeline(result: Result, ax: Axes | None = None) -> Axes:
    """A row of true events and one of each monitor's alarms, marked found, not located, false, excused or missed."""
    steps, monitors = style.steps_of(result), list(result.summary["monitors"])
    gaps = _gaps(result)
    rows = [("true events", result.truth, style.TRUTH)] if result.summary["scored"] else []
    first_monitor = len(rows)
    rows += [(name, style.live_alarms(result, name), ALARM_BAR) for name in monitors]
    rows += [("no readings", gaps, style.GREY)] if len(gaps) else []
    if not rows:
        raise style.NothingToPlot("The result has no truth and no monitors.")
    ax = style.axes(ax)
    style.shade_baseline(ax, result)
    for row, (_, spans, colour) in enumerate(rows):
        label = "alarm" if monitors and row == first_monitor else None
        ax.broken_barh(style.bars(spans, steps), (row - BAR_HEIGHT / 2, BAR_HEIGHT), color=colour, label=label)
    _mark_verdicts(ax, result, {name: row for row, name in enumerate(monitors, first_monitor)})
    ax.vlines(style.onsets(result, steps), -BAR_HEIGHT / 2, BAR_HEIGHT / 2, color=style.BLUE, linewidth=1)
    number_starts(ax, result.truth.set_index("event")["start"], steps)
    ax.set_yticks(range(len(rows)), [style.plain(row[0], style.name_width(ax)) for row in rows])
    ax.set_ylim(len(rows) - 0.4, -0.8 - 0.2 * Room.of(ax).is_panel)
    ax.grid(axis="y", linewidth=0.4)
    ax.set_axisbelow(True)
    span_steps(ax, result, steps)
    legend_above(ax)
    return ax


def _marks_in_line(ax: Axes) -> float:
    room = Room.of(ax)
    return room.width / (MARK_WIDTH * room.font_size)


def number_starts(ax: Axes, starts: pd.Series, steps: pd.Index) -> None:
    """Write the index of each start above the first row."""
    shown = starts[starts.between(steps[0], steps[-1])].sort_values(kind="stable")
    if len(shown) > _marks_in_line(ax):
        return
    # Those too close for a number each share a label.
    apart = shown.diff() > (steps[-1] - steps[0]) / (2 * _marks_in_line(ax))
    for _, near in shown.groupby(apart.cumsum()):
        label = ",".join(map(str, near.index[:2])) + "…" * (len(near) > 2)
        ax.text(near.iloc[0], -BAR_HEIGHT / 2 - 0.04, label, va="bottom", fontsize=Room.of(ax).small_font_size)


def _mark_verdicts(ax: Axes, result: Result, rows: dict[str, int]) -> None:
    detections, truth, steps = result.detections, result.truth, result.scores.index
    marks = detections[["monitor", "start"]].assign(mark=detections["verdict"].map(_MARK_OF_VERDICT.get))
    hits = result.hits
    judged = hits["group_size"].notna() & hits["event"].isin(truth["event"][truth["element"].notna()])
    in_place = hits["detection"][~judged | hits["located"].fillna(False)]
    marks.loc[(marks["mark"] == "found") & ~marks.index.isin(in_place), "mark"] = "not located"
    parts = [marks if result.summary["scored"] else marks.assign(mark="detection")]
    for name in rows:
        missed = truth[~truth["event"].isin(hits["event"][hits["monitor"] == name])]
        parts.append(missed[["start"]].assign(monitor=name, mark="missed"))
    marks = pd.concat(parts)
    marks = marks[marks["start"].between(steps[0], steps[-1])]
    column = (marks["start"] - steps[0]) * style.PLOT_COLUMNS // (steps[-1] + 1 - steps[0])
    marks = marks.assign(column=column.to_numpy()).drop_duplicates(["monitor", "mark", "column"])
    crowded = len(marks) > _marks_in_line(ax) * len(rows)
    for mark, look in _MARKS.items():
        own = marks[marks["mark"] == mark]
        if len(own):
            heights = own["monitor"].map(rows) + crowded * _LANES.get(mark, 0)
            size = look.get("markersize", 6) * (0.7 if crowded or Room.of(ax).is_panel else 1)
            ax.plot(own["start"], heights, linestyle="", label=mark, **look | {"markersize": size})


def _gaps(result: Result) -> pd.DataFrame:
    """The steps at which no meter was read, as spans."""
    empty = np.zeros(0, int)
    if result.summary["missing_steps"]:
        unread = (np.isnan(result.measurements.to_numpy()) | ~style.is_meter(result)).all(axis=1)
        empty = result.measurements.index.to_numpy()[unread]
    return pd.DataFrame({"start": empty, "stop": empty + 1})
