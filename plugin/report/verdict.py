"""The scoring in the report: each event, who found it, and at what cost."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from gridsentry.base.arrays import Floats
from gridsentry.base.wording import counted, figure_text, percent_text
from gridsentry.report.page import Cell, Table, Tone
from gridsentry.results.flaws import flaws
from gridsentry.results.places import Places
from gridsentry.results.result import Result
from gridsentry.results.terms import applicable_figures
from gridsentry.results.verdicts import (
    ELSEWHERE,
    FOUND,
    NARROWED,
    alarm_spans,
    event_text,
    finding_text,
    hits,
    is_true,
    on_since,
    outcome_text,
    placing,
    placing_text,
    span_text,
    strays,
    strength_rank,
)
from gridsentry.results.wording import delay_text, moment_text, steps_text

# A monitor's cell in the table of events holds a sentence, so more would not fit a page.
MONITORS_BESIDE_EVENTS = 4
# These bound the page's size; the run's CSV files hold every row.
MAX_OUTCOMES, MAX_DETECTIONS_LISTED = 4000, 1000
# The first of these that a monitor has stands beside its events found. Format 1 has only the second.
_PLACINGS = {"located": "located", "narrowed": "narrowed to a group"}


@dataclass(frozen=True)
class Tile:
    """A monitor's result in a few words."""

    name: str
    figure: str
    lines: list[str]
    flaws: list[str]


def headline(result: Result) -> str:
    """Of a run that is scored, or in which nothing was monitored."""
    summary, events = result.summary, len(result.truth)
    if not summary["monitors"]:
        return "No monitor watched this run." + (f" It has {counted(events, 'event')}." if events else "")
    if summary["steps"] <= summary["baseline_steps"]:
        return "Nothing was monitored: the run ended in its baseline."
    several = len(summary["monitors"]) > 1
    monitors = [applicable_figures(result, name) for name in summary["monitors"]]
    alarms = [_counted_or_no(len(strays(result)), "false alarm")]
    if stuck := sum(one["stuck_alarms"] or 0 for one in monitors):
        alarms.append(counted(stuck, "stuck alarm"))
    costs = " and ".join(alarms) + " in all" * (several and bool(stuck or len(strays(result))))
    if share := max(one["quiet_time_in_alarm"] or 0 for one in monitors):
        costs += f", and {'up to ' * several}{percent_text(share)} of the quiet time in alarm"
    if not events:
        return f"No events, and {costs}."
    found = f"{result.hits['event'].nunique():,} of {counted(events, 'event')} found"
    for key, words in _PLACINGS.items():
        if any(one[key] is not None for one in monitors):
            found += f" and {result.hits['event'][result.hits[key]].nunique():,} {words}"
            break
    return f"{found}{' by at least one monitor' * several}, with {costs}."


def tiles(result: Result) -> Iterator[Tile]:
    for name in result.summary["monitors"]:
        figures = applicable_figures(result, name)
        lines = ["stopped by an error"] if figures["error"] else []
        found = flaws(figures)
        false, quiet = figures["false_alarms"], counted(figures["quiet_steps"], "quiet step")
        if figures["events"]:
            placed = [f"{figures[key]:,} {words}" for key, words in _PLACINGS.items() if figures[key] is not None]
            figure = ",\n".join([f"{figures['detected']:,} of {figures['events']:,} found", *placed[:1]])
            lines += [*_hit_lines(result, figures), f"{_counted_or_no(false, 'false alarm')} in {quiet}"]
        else:
            figure = counted(false, "false alarm")
            lines.append(f"in {quiet}")
        if figures["stuck_alarms"] == 0:
            lines.append("no stuck alarms")
        if figures["quiet_time_in_alarm"] is not None and "quiet_time_in_alarm" not in found:
            lines.append(f"{percent_text(figures['quiet_time_in_alarm'])} of the quiet time in alarm")
        yield Tile(name, figure, lines, list(found.values()))


def _hit_lines(result: Result, figures: Mapping[str, Any]) -> Iterator[str]:
    if figures["chance_hits"] and "chance_hits" not in flaws(figures):
        yield f"chance alone would find {figure_text(figures['chance_hits'])}"
    if figures["diagnosed"] is not None:
        yield f"{figures['diagnosed']:,} diagnosed"
    if figures["detected"]:
        yield f"median delay {steps_text(result, figures['median_delay'])}"


def event_tables(result: Result, close_ups: Mapping[int, str]) -> Iterator[Table]:
    """A row for each event and a column for each monitor. `close_ups` gives the anchors of detections."""
    monitors, time = list(result.summary["monitors"]), result.time
    events = [event for _, event in result.truth.head(MAX_OUTCOMES // max(1, len(monitors))).iterrows()]
    if not events:
        return
    found, places = hits(result), Places(result.tables)
    alarms = {name: alarm_spans(result, name) for name in monitors}

    def row(event: pd.Series, names: list[str]) -> Iterator[Cell]:
        yield Cell(f"{event['event']}: {event_text(event)}", places.text(event["element"]))
        yield Cell(span_text(event), "" if time is None else moment_text(time.get(event["start"])))
        for name in names:
            hit = found.get((event["event"], name))
            yield (
                _missed(alarms[name], event["start"]) if hit is None else _found(result, places, event, hit, close_ups)
            )

    for first in range(0, max(1, len(monitors)), MONITORS_BESIDE_EVENTS):
        names = monitors[first : first + MONITORS_BESIDE_EVENTS]
        rows = [list(row(event, names)) for event in events]
        yield Table(["event", "steps", *names], rows, _cut_note(len(events), len(result.truth), "truth.csv"))


def detection_list(detections: pd.DataFrame, close_ups: Mapping[int, str]) -> Table:
    """Detections that belong to no event; the strongest, if there are too many."""
    rank = strength_rank(detections.groupby("monitor")["peak_score"])
    listed = detections.loc[rank.nsmallest(MAX_DETECTIONS_LISTED).index].sort_index()
    rows = [
        [
            one["monitor"],
            Cell(span_text(one), moment_text(one.get("time")), anchor=close_ups.get(row, "")),
            outcome_text(one),
            f"{one['peak_score']:.3g}" if abs(one["peak_score"]) >= 1e6 else figure_text(one["peak_score"]),
            finding_text(one) or "–",
        ]
        for row, one in listed.iterrows()
    ]
    note = _cut_note(len(listed), len(detections), "detections.csv", "strongest")
    return Table(["monitor", "steps", "outcome", "peak score", "finding"], rows, note, unfolded=10)


def _missed(alarms: Floats, start: int) -> Cell:
    was_on = on_since(alarms, start) is not None
    return Cell("missed", "an alarm was already on, which earns no credit" if was_on else "", "bad")


def _found(result: Result, places: Places, event: pd.Series, hit: pd.Series, close_ups: Mapping[int, str]) -> Cell:
    checks = []
    if hit["diagnosis"] and event["diagnosis"]:
        checks.append("right diagnosis" if hit["diagnosed"] else "wrong diagnosis")
    how = placing(hit, event, places)
    if hit["element"] and event["element"] and how != NARROWED:
        checks.append("right element" if how == FOUND else "wrong element")
    finding = ("" if hit["diagnosis"] or not hit["element"] else "blames ") + finding_text(hit)
    note = " · ".join(filter(None, [finding, ", ".join(checks), outcome_text(hit)]))
    stuck = is_true(hit["stuck"])
    text = f"{placing_text(hit, how)}{',' * (how != FOUND)} {delay_text(result, hit['delay'])}{', then stuck' * stuck}"
    tone: Tone = "bad" if stuck or how == ELSEWHERE else "good" if how == FOUND else "weak"
    return Cell(text, note, tone, close_ups.get(hit.name, ""))


def _cut_note(listed: int, count: int, file: str, which: str = "first") -> str:
    return f"These are the {which} {listed:,} of {count:,}. The run's {file} has them all." if listed < count else ""


def _counted_or_no(number: int, noun: str) -> str:
    return counted(number, noun) if number else f"no {noun}s"
