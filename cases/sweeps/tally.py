"""A sweep's runs added up, one at a time, into counts whose size does not depend on the number of seeds."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gridsentry.base.arrays import Floats
from gridsentry.base.errors import InputError
from gridsentry.cases.sweeps.design import Design
from gridsentry.cases.sweeps.folder import run_path, saved_summary
from gridsentry.cases.sweeps.runs import read_logs, scorer_of
from gridsentry.cases.sweeps.thresholds import LEVELS, operating_points, relative_scores
from gridsentry.results.formats import FORMAT
from gridsentry.results.scoring import MAX_DELAY

# More seeds than this are pooled into this many blocks, which the bootstrap then draws in their place.
MAX_BLOCKS = 200
SUMMED = (
    *("events", "detected", "located", "narrowed", "diagnosed", "chance_hits"),
    *("false_alarms", "stuck_alarms", "quiet_steps"),
)
COUNTS = (
    *(*SUMMED, "runs", "steps", "ms", "steps_in_alarm", "own_detections"),
    # The events of runs with quiet steps, without which `chance_hits` is unknown.
    "chance_events",
    # What the logs of scores cover, which `keep_steps` can make less than the run.
    *("logged_events", "logged_quiet_steps"),
)


class Event(NamedTuple):
    """Events that count as alike. The size is its magnitude to three digits, or 0 if it has none."""

    kind: str
    unit: str
    size: float


@dataclass
class Tally:
    """One monitor under one setting, or several pooled. Arrays have a row per block of seeds."""

    counts: Floats
    # The events detected, the false alarms and the summed delays, at each of `LEVELS`.
    curve: Floats
    budget: float
    # A run that shows the grid.
    example: Path
    max_delay: int = MAX_DELAY
    # By which rules its runs were scored.
    format: int = FORMAT
    # How many settings are pooled. Under one seed they share their noise, and so their quiet steps.
    settings: int = 1
    # The hits that came with a diagnosis, right or wrong.
    with_diagnosis: int = 0
    delays: Counter[int] = field(default_factory=Counter)
    stop_errors: Counter[int] = field(default_factory=Counter)
    group_sizes: Counter[int] = field(default_factory=Counter)
    # Of the events that came alone. Each key ends in whether the event was detected. `steps` holds the load steps,
    # by bus and size in MW.
    events: Counter[tuple[Event, bool]] = field(default_factory=Counter)
    steps: Counter[tuple[str, float, bool]] = field(default_factory=Counter)

    def __getitem__(self, name: str) -> Floats:
        return self.counts[:, COUNTS.index(name)]


class Entry(NamedTuple):
    """`place` is the monitor's number in the scenario."""

    setting: dict[str, Any]
    monitor: str
    place: int
    tally: Tally


def tally_runs(folder: Path, design: Design, written: int) -> list[Entry]:
    """An entry per setting and monitor. A monitor that raised in a run gets nothing from that run.

    `written` is the sweep's format, which each of its runs must share.
    """
    blocks = min(design.seeds, MAX_BLOCKS)
    entries: dict[tuple[int, int], Entry] = {}
    for number, run in enumerate(design.runs()):
        if not (summary := saved_summary(folder, run)):
            continue
        if summary["format"] != written:
            raise InputError(
                f"The run in {run_path(folder, run)} was scored by the rules of format {summary['format']}, and its "
                f"sweep by those of format {written}. Their figures do not add up: run the sweep again."
            )
        seed, setting = divmod(number, design.setting_count)
        evidence = _Evidence(run_path(folder, run), summary)
        for place, (monitor, figures) in enumerate(summary["monitors"].items()):
            if figures["error"]:
                continue
            if (setting, place) not in entries:
                arrays = np.zeros((blocks, len(COUNTS))), np.zeros((blocks, 3, len(LEVELS)))
                tally = Tally(
                    *arrays,
                    summary["alarm_budget_per_1000"],
                    run_path(folder, run),
                    summary["max_delay"],
                    summary["format"],
                )
                entries[setting, place] = Entry(run.setting, monitor, place, tally)
            evidence.add(entries[setting, place].tally, seed % blocks, monitor)
    return [entries[key] for key in sorted(entries)]


def pooled(tallies: Iterable[Tally]) -> Tally:
    first, *others = tallies
    total = Tally(first.counts.copy(), first.curve.copy(), first.budget, first.example, first.max_delay, first.format)
    for tally in others:
        total.counts += tally.counts
        total.curve += tally.curve
    total.settings = sum(tally.settings for tally in (first, *others))
    for tally in (first, *others):
        total.with_diagnosis += tally.with_diagnosis
        total.delays.update(tally.delays)
        total.stop_errors.update(tally.stop_errors)
        total.group_sizes.update(tally.group_sizes)
        total.events.update(tally.events)
        total.steps.update(tally.steps)
    return total


class _Evidence:
    """One run's logs, with what its monitors share worked out once."""

    def __init__(self, path: Path, summary: dict[str, Any]) -> None:
        self._summary = summary
        truth, self._hits, self._scores, self._losses, tried, self._diagnosing = read_logs(path, summary)
        self._found_alone = {(row["monitor"], row["event"]): row["found"] for row in tried}
        steps, scorer = self._scores.index.to_numpy(), scorer_of(summary, truth)
        self._quiet = scorer.is_quiet(steps)
        starts = np.sort(truth["start"].to_numpy(np.int64))
        # An alarm for a large event also finds a small one that starts near it, which says nothing of the small one.
        own, reach = scorer.truth["start"].to_numpy(np.int64), summary["max_delay"]
        alone = starts.searchsorted(own + reach) - starts.searchsorted(own - reach, "right") == 1
        self._lone_events = list(scorer.truth[alone].itertuples())
        self._windows = np.searchsorted(steps, starts[starts >= steps[0], None] + [0, summary["max_delay"]])

    def add(self, tally: Tally, block: int, monitor: str) -> None:
        figures, steps = self._summary["monitors"][monitor], self._summary["steps"]
        # A figure that format 1 lacks is NaN, and so is every sum that it joins.
        unknown = np.nan if self._summary["format"] == 1 else 0
        counts = {name: unknown if figures[name] is None else figures[name] for name in SUMMED} | {
            "runs": 1,
            "steps": steps,
            "ms": figures["ms_per_step"] * steps,
            "steps_in_alarm": (figures["quiet_time_in_alarm"] or 0) * figures["quiet_steps"],
            "own_detections": (figures["detections_per_event"] or unknown) * figures["detected"],
            "chance_events": figures["events"] if figures["quiet_steps"] else 0,
            "logged_events": len(self._windows),
            "logged_quiet_steps": self._quiet.sum(),
        }
        tally.counts[block] += [counts[name] for name in COUNTS]
        score, threshold = (self._scores[f"{monitor}.{name}"].to_numpy() for name in ("score", "threshold"))
        relative = relative_scores(score, threshold, self._quiet)
        lost = self._scores.index.isin(self._losses["start"][self._losses["monitor"] == monitor])
        tally.curve[block] += operating_points(relative, lost, self._quiet, self._windows, self._summary["max_delay"])
        hits = {hit["event"]: hit for hit in self._hits if hit["monitor"] == monitor}
        tally.with_diagnosis += sum(hit["detection"] in self._diagnosing for hit in hits.values())
        tally.delays.update(hit["delay"] for hit in hits.values())
        tally.stop_errors.update(abs(hit["stop_error"]) for hit in hits.values() if hit["stop_error"] is not None)
        tally.group_sizes.update(hit["group_size"] for hit in hits.values() if hit["group_size"])
        for event in self._lone_events:
            size, found = 0 if pd.isna(event.size) else abs(event.size), event.event in hits
            tally.events[Event(event.kind, event.unit or "", float(f"{size:.3g}")), found] += 1
            if (event.kind, event.unit) == ("load_step", "MW"):
                tally.steps[
                    event.element, float(f"{size:.2g}"), self._found_alone.get((monitor, event.event), found)
                ] += 1
