"""Scoring detections against the truth, by the same rules for every monitor."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gridsentry.base.arguments import whole_number
from gridsentry.base.arrays import Flags, Floats, Integers
from gridsentry.base.logs import StepRecord
from gridsentry.channels import GROUP_SEPARATOR
from gridsentry.protocol import Episode
from gridsentry.results.matching import Hit, Match, Matcher
from gridsentry.results.records import DETECTION_COLUMNS, HIT_COLUMNS, truth_table, typed_rows
from gridsentry.settings import SECONDS_PER_DAY

MAX_DELAY = 20
GRACE_STEPS = 40
# A detection names this many channels to blame.
BLAMED_CHANNELS = 5
# The starts and the stops of half-open intervals.
Intervals = tuple[Integers, Integers]


class Verdict(NamedTuple):
    """What became of an episode: "hit", "false_alarm" or "excused", and None where there is no truth.

    `event` to `diagnosed` are of the first of its `hits`.
    """

    episode: Episode
    verdict: str | None = None
    stuck: bool | None = None
    hits: tuple[Hit, ...] = ()
    # For each hit, the steps by which the detection's stop lies after the event's.
    stop_errors: tuple[int | None, ...] = ()
    event: int | None = None
    delay: int | None = None
    located: bool | None = None
    narrowed: bool | None = None
    group_size: int | None = None
    diagnosed: bool | None = None


class Scorer:
    """The truth of one run, and the steps that it leaves quiet. `channels` are names that are never lists."""

    def __init__(
        self,
        truth: pd.DataFrame | None,
        steps: StepRecord,
        baseline_steps: int,
        max_delay: int,
        grace_steps: int,
        elements: Mapping[str, str],
        channels: Iterable[str] = (),
    ) -> None:
        self.truth = truth_table(truth)
        self.max_delay = whole_number("max_delay", max_delay, minimum=1)
        self.grace_steps = whole_number("grace_steps", grace_steps, minimum=0)
        self._scored, self._steps = truth is not None, steps
        self._matcher = matcher = Matcher(self.truth, self.max_delay, self.grace_steps, elements, channels)
        self._end = steps.last + 1 if len(steps) else 0
        # An event without a stop acts to the end of the run.
        self._stops: list[int] = self.truth["stop"].fillna(self._end).tolist()
        self._acting_until = list(map(max, self._stops, self.truth["last_change"].tolist()))
        # Steps are counted by row, which stays exact where step numbers skip or old logs were dropped.
        self._baseline_rows = min(baseline_steps, len(steps))
        self._busy = _union(
            np.append(steps.rows_before(matcher.earliest), 0),
            np.append(steps.rows_before(matcher.busy_until), self._baseline_rows),
        )
        self._quiet_steps = len(steps) - _length(self._busy)

    def judge(
        self, episodes: Sequence[Episode], scores: pd.DataFrame, step_seconds: float | None
    ) -> tuple[list[Verdict], dict[str, Any]]:
        """A verdict on each of one monitor's episodes, and that monitor's figures for the summary."""
        matches = self._matcher.match(episodes)
        verdicts = list(map(self._verdict, episodes, matches))
        hits = [hit for match in matches for hit in match.hits]
        false_starts = [one.episode.start for one in verdicts if one.verdict == "false_alarm"]
        per_event = Counter(event for match in matches for event in match.events)
        quiet = self._quiet_steps
        rate = len(false_starts) / quiet if quiet else None
        figures = {
            "events": len(self.truth),
            "detected": len(hits),
            "located": sum(hit.located for hit in hits),
            "narrowed": sum(hit.narrowed for hit in hits),
            "median_group_size": _median(hit.group_size for hit in hits),
            "diagnosed": sum(hit.diagnosed for hit in hits),
            "chance_hits": self._chance_hits(false_starts) if quiet else None,
            "false_alarms": len(false_starts),
            "excused": sum(one.verdict == "excused" for one in verdicts),
            "stuck_alarms": sum(bool(one.stuck) for one in verdicts),
            "quiet_steps": quiet,
            "median_delay": _median(hit.delay for hit in hits),
            "detections_per_event": sum(per_event[hit.event] for hit in hits) / len(hits) if hits else None,
            "median_stop_error": _median(abs(off) for one in verdicts for off in one.stop_errors if off is not None),
            "false_alarms_per_1000": None if rate is None else 1000 * rate,
            "false_alarms_per_day": None if rate is None or not step_seconds else rate * SECONDS_PER_DAY / step_seconds,
            "quiet_time_in_alarm": self._quiet_steps_in_alarm(episodes, matches) / quiet if quiet else None,
            "average_precision": self._average_precision(scores),
        }
        if not self._scored:
            verdicts, figures = [Verdict(episode) for episode in episodes], dict.fromkeys(figures)
        return verdicts, {"detections": len(verdicts), **figures}

    def is_quiet(self, steps: Sequence[int] | Integers) -> Flags:
        edges = np.column_stack(self._busy).ravel()
        return np.searchsorted(edges, self._steps.rows_before(steps), side="right") % 2 == 0

    def _verdict(self, episode: Episode, match: Match) -> Verdict:
        if not match.events:
            return Verdict(episode, "false_alarm", False)
        stuck = self._alarm_off(episode) > self._warranted_until(episode, match) + self.grace_steps
        if not match.hits:
            return Verdict(episode, "excused", stuck)
        # A detection that is still open is late by the rest of the run at least.
        stop = self._end if episode.stop is None else episode.stop
        errors = tuple(
            stop - true if true < self._end else None for true in (self._stops[event] for event in match.events)
        )
        return Verdict(episode, "hit", stuck, match.hits, errors, **match.hits[0]._asdict())

    def _alarm_off(self, episode: Episode) -> int:
        return next(step for step in (episode.alarm_off, episode.stop, self._end) if step is not None)

    def _warranted_until(self, episode: Episode, match: Match) -> int:
        """The step from which none of an alarm's own events is acting, and no earlier than its start."""
        return max([episode.start, *(self._acting_until[event] for event in match.events)])

    def _quiet_steps_in_alarm(self, episodes: Sequence[Episode], matches: Sequence[Match]) -> int:
        starts = self._steps.rows_before(list(map(self._warranted_until, episodes, matches)))
        stops = self._steps.rows_before(list(map(self._alarm_off, episodes)))
        return _length(_union(np.append(self._busy[0], starts), np.append(self._busy[1], stops))) - _length(self._busy)

    def _chance_hits(self, false_starts: Sequence[int]) -> float:
        """The events that the false alarms would find, on average, if each event began at a random quiet step.

        The quiet steps are joined into a circle, so alarms that come in bursts or like a clock count as they should.
        """
        if not false_starts:
            return 0.0
        rows = np.sort(self._steps.rows_before(false_starts))
        busy_before = np.cumsum(self._busy[1] - self._busy[0])[np.searchsorted(self._busy[1], rows, side="right") - 1]
        places = rows - busy_before
        gaps = np.diff(places, append=places[0] + self._quiet_steps)
        edges = self._steps.rows_before(np.stack([self._matcher.earliest, self._matcher.too_late]))
        first, stop = edges.clip(min=self._baseline_rows)
        windows = Counter((stop - first).tolist())
        return sum(count * int(gaps.clip(max=length).sum()) for length, count in windows.items()) / self._quiet_steps

    def _average_precision(self, scores: pd.DataFrame) -> float | None:
        """Ranks each event's first `max_delay` steps among quiet blocks of that length, by highest score."""
        steps, score = scores.index.to_numpy(), scores["score"].fillna(-np.inf).to_numpy()
        first, stop = np.searchsorted(steps, [self._matcher.earliest, self._matcher.too_late])
        events = np.array([score[slice(*span)].max() for span in zip(first, stop, strict=True) if span[0] < span[1]])
        quiet = score[self.is_quiet(steps)]
        if not len(events) or not len(quiet):
            return None
        return average_precision(events, np.maximum.reduceat(quiet, np.arange(0, len(quiet), self.max_delay)))


def average_precision(positives: Floats, negatives: Floats) -> float:
    """The mean, over the positives, of the precision of a threshold just under each."""
    true = len(positives) - np.searchsorted(np.sort(positives), positives)
    false = len(negatives) - np.searchsorted(np.sort(negatives), positives)
    return float(np.mean(true / (true + false)))


def detection_table(verdicts: Sequence[Verdict], times: Mapping[Episode, Any] | None) -> pd.DataFrame:
    """The rows of `detections.csv`, in the order of their starts."""
    ordered = _by_start(verdicts)
    rows = [
        vars(verdict.episode)
        | vars(verdict.episode.finding)
        | verdict._asdict()
        | {"channels": GROUP_SEPARATOR.join(verdict.episode.finding.channels[:BLAMED_CHANNELS]) or None}
        for verdict in ordered
    ]
    table = typed_rows(rows, DETECTION_COLUMNS)
    if times is not None:
        table["time"] = pd.Series([times.get(verdict.episode) for verdict in ordered], dtype=object).infer_objects()
    return table


def hit_table(verdicts: Sequence[Verdict]) -> pd.DataFrame:
    """A row for each event that a monitor found. `detection` is a row of the detections."""
    rows = [
        hit._asdict() | {"monitor": verdict.episode.monitor, "detection": row, "stop_error": error}
        for row, verdict in enumerate(_by_start(verdicts))
        for hit, error in zip(verdict.hits, verdict.stop_errors, strict=True)
    ]
    return typed_rows(rows, HIT_COLUMNS)


def _by_start(verdicts: Sequence[Verdict]) -> list[Verdict]:
    return sorted(verdicts, key=lambda verdict: verdict.episode.start)


def _median(values: Iterable[int | None]) -> float | None:
    known = [value for value in values if value is not None]
    return float(np.median(known)) if known else None


def _union(starts: Integers, stops: Integers) -> Intervals:
    """Merge half-open intervals into sorted ones that do not touch."""
    order = np.argsort(starts)
    starts, reach = starts[order], np.maximum.accumulate(np.maximum(stops, starts)[order])
    is_first = np.append(True, starts[1:] > reach[:-1])
    return starts[is_first], reach[np.append(is_first[1:], True)]


def _length(intervals: Intervals) -> int:
    return int((intervals[1] - intervals[0]).sum())
