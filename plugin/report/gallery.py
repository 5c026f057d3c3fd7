"""The pictures of a run's report, within bounds on their number and size."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib import import_module
from importlib.util import find_spec

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from gridsentry import plots
from gridsentry.monitors.kinds import MONITOR_KINDS
from gridsentry.plots.close_up import steps_around
from gridsentry.plots.heat_map import MAX_NAMED_ROWS
from gridsentry.plots.room import legend_above
from gridsentry.plots.score import draw_score
from gridsentry.plots.step_axis import label_steps
from gridsentry.plots.timeline import number_starts
from gridsentry.report.figures import HALF, WIDE, Picture, picture
from gridsentry.results.clock import Clock
from gridsentry.results.incidents import Incident
from gridsentry.results.places import Places
from gridsentry.results.result import Result
from gridsentry.results.verdicts import event_text, finding_text, placing, placing_text, strength_rank
from gridsentry.results.wording import delay_text

MAX_CLOSE_UPS = 12
# The incidents whose numbers stand on the timeline and the grid.
MAX_NUMBERED = 20
# With the tables, this keeps the page under 10 MiB however many monitors there are.
MAX_PICTURE_BYTES = 7 * 2**20
WIDTH, SERIES_HEIGHT = WIDE[0], 2.6


class Gallery:
    """Draws a result's pictures. Once they fill their share of the page, the rest are counted in `left_out`."""

    def __init__(self, result: Result, incidents: Sequence[Incident] = ()) -> None:
        """The pictures of a run without a truth go by its `incidents`."""
        self._result, self._bytes = result, 0
        self._incidents = () if result.summary["scored"] else incidents
        self._monitors = result.summary["monitors"]
        self.left_out = 0

    def timeline(self) -> list[Picture]:
        scored, clock = self._result.summary["scored"], self._result.time is not None
        title = "True events against alarms" if scored else "Alarms"
        height = 1.5 + 0.3 * clock + 0.32 * len(self._monitors)
        caption = "Incidents go by their number." if self._incidents else ""
        return self._draw(title, partial(_draw_timeline, self._result, self._incidents), caption, (WIDTH, height))

    def scores(self) -> list[Picture]:
        size = (WIDTH, 2.1 if self._result.time is None else 2.4)
        return [
            drawn
            for name in self._monitors
            for drawn in self._draw(name, partial(plots.plot_score, self._result, name), size=size)
        ]

    def heat_map(self) -> list[Picture]:
        caption = (
            "Each cell shows the reading farthest from the channel's usual value in the baseline, so a spike of one "
            "step stays visible. Grey is missing." + (" ▼ marks an event's start." if len(self._result.truth) else "")
        )
        channels = self._result.measurements.shape[1]
        height = 2.3 + 0.1 * channels if channels <= MAX_NAMED_ROWS else 4.4
        return self._draw("All channels", partial(plots.plot_heat_map, self._result), caption, (WIDTH, height))

    def grid(self) -> list[Picture]:
        title, caption = "Blamed elements", "Incidents go by their number."
        if self._result.summary["scored"]:
            title = "True and blamed elements"
            caption = "Events go by their number. A dotted line joins a wrong blame to its event."
        caption += " Small dots are the other places that a finding cannot rule out."
        numbers = {one.lead.row: number for number, one in enumerate(self._incidents[:MAX_NUMBERED], 1)}
        return self._draw(title, partial(_draw_grid, self._result, numbers), caption, (WIDTH, 5.6))

    def close_ups(self) -> dict[int, Picture]:
        """By row of the detections."""
        result, places, clock = self._result, Places(self._result.tables), Clock(self._result)
        # Of each incident, the strongest alarm among those that blame a channel.
        numbers = {
            max(one.alarms, key=lambda alarm: (bool(alarm.channels), np.nan_to_num(alarm.strength))).row: number
            for number, one in enumerate(self._incidents, 1)
            if one.start >= result.scores.index[0]
        }
        chosen = result.detections.loc[list(numbers)[:MAX_CLOSE_UPS]] if numbers else chosen_detections(result)
        return {
            row: drawn
            for row, one in chosen.iterrows()
            for drawn in self._draw(
                (f"{numbers[row]}. " if numbers else "") + f"{one['monitor']}, {clock.moment(one['start'])}",
                partial(_draw_close_up, result, row),
                (one["place"] or "") if numbers else _close_up_caption(result, one, places),
                HALF if len(chosen) > 1 else (WIDTH, HALF[1]),
                rows=2,
                anchor=f"detection-{row}",
            )
        }

    def methods(self) -> dict[str, list[Picture]]:
        """Each monitor's own plots, by its name."""
        pictures = {}
        general = {"Diagnoses against the truth": plots.plot_confusion} if len(self._result.truth) > 1 else {}
        for name, monitor in self._monitors.items():
            panels = {**general, **_panels(monitor["kind"])}
            pictures[name] = [
                drawn
                for title, panel in panels.items()
                for drawn in self._draw(title, partial(_draw_panel, panel, self._result, name), size=HALF)
            ]
        return {name: own for name, own in pictures.items() if own}

    def _draw(
        self,
        title: str,
        draw: Callable[..., object],
        caption: str = "",
        size: tuple[float, float] = WIDE,
        rows: int = 1,
        anchor: str = "",
    ) -> list[Picture]:
        if self._bytes > MAX_PICTURE_BYTES:
            self.left_out += 1
            return []
        drawn = picture(title, draw, caption, size, rows=rows, anchor=anchor)
        self._bytes += len(drawn.source) if drawn else 0
        return [drawn] if drawn else []


def chosen_detections(result: Result) -> pd.DataFrame:
    """Those that get a close-up: the strongest of each monitor, verdict and diagnosis in turn; excused ones last."""
    detections = result.detections
    held = detections[detections["start"].isin(result.scores.index)]
    groups = held.groupby(["monitor", "verdict", "diagnosis"], dropna=False)
    turn = strength_rank(groups["peak_score"])
    return held.loc[(turn + len(held) * (held["verdict"] == "excused")).nsmallest(MAX_CLOSE_UPS).index].sort_index()


def _draw_timeline(result: Result, incidents: Sequence[Incident], ax: Axes) -> None:
    plots.plot_timeline(result, ax=ax)
    starts = [one.start for one in incidents[:MAX_NUMBERED]]
    number_starts(ax, pd.Series(starts, range(1, len(starts) + 1), int), result.scores.index)


def _draw_grid(result: Result, numbers: Mapping[int, int], ax: Axes) -> None:
    plots.plot_grid(result, ax=ax, labels={row: f"#{number}" for row, number in numbers.items()})


def _draw_close_up(result: Result, row: int, above: Axes, below: Axes) -> None:
    detection = result.detections.loc[row]
    plots.plot_close_up(result, row, ax=above)
    below.spines[["top", "right"]].set_visible(False)
    draw_score(below, result, detection["monitor"], steps_around(result, detection))
    above.set_xlabel("")


def _close_up_caption(result: Result, detection: pd.Series, places: Places) -> str:
    verdict = {"false_alarm": "False alarm.", "excused": "Excused."}.get(detection["verdict"], "")
    if detection["verdict"] == "hit":
        event = result.truth.loc[detection["event"]]
        how = placing_text(detection, placing(detection, event, places))
        verdict = f"Event {event['event']} ({event_text(event)}): {how}, {delay_text(result, detection['delay'])}."
    finding = finding_text(detection)
    return f"{verdict} Finding: {finding}." if finding else verdict


def _panels(kind: str | None) -> Mapping[str, Callable[..., object]]:
    """Each of our kinds may have a module of plots."""
    module = f"{plots.__name__}.{kind}"
    return import_module(module).PANELS if kind in MONITOR_KINDS and find_spec(module) else {}


def _draw_panel(panel: Callable[..., object], result: Result, monitor: str, ax: Axes) -> None:
    panel(result, monitor, ax=ax)
    if ax.get_xlabel() == "step":
        ax.figure.set_size_inches(WIDTH, SERIES_HEIGHT)  # type: ignore[union-attr]
        label_steps(ax, result)
        legend_above(ax)
