"""Scoring detections against the truth, by the same rules for every monitor."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gridsentry.base.arguments import whole_number
from gridsentry.base.arrays import Flags, Floats, Integers
from gridsentry.base.logs import StepRecord
from gridsentry.channels import GROUP_SEPARATOR, element_of
from gridsentry.protocol import Episode
from gridsentry.results.records import DETECTION_COLUMNS, right_diagnosis, truth_table, typed

MAX_DELAY = 20
GRACE_STEPS = 40
SECONDS_PER_DAY = 86_400
# A detection names this many channels to blame.
BLAMED_CHANNELS = 5


class Verdict(NamedTuple):
    """What became of an episode: "hit", "false_alarm" or "excused", and None where there is no truth."""

    episode: Episode
    verdict: str | None = None
    event: int | None = None
    delay: int | None = None
    located: bool | None = None
    diagnosed: bool | None = None


class Scorer:
    """The truth of one run, and the steps that it leaves quiet."""

    def __init__(
        self,
        truth: pd.DataFrame | None,
        steps: StepRecord,
        baseline_steps: int,
        max_delay: int,
        grace_steps: int,
        elements: Mapping[str, str],
    ) -> None:
        self.truth = truth_table(truth)
        self.max_delay = whole_number("max_delay", max_delay, minimum=1)
        self.grace_steps = whole_number("grace_steps", grace_steps, minimum=0)
        self._scored, self._steps, self._elements = truth is not None, steps, elements
        self._events = self.truth.astype(object).where(self.truth.notna(), None).to_dict("records")
        self._starts = self.truth["start"].to_numpy(np.int64)
        self._earliest = self._starts - self.truth["tolerance"].to_numpy(np.int64)
        # Steps are counted by row, which stays exact where step numbers skip or old logs were dropped.
        busy_until = self.truth["last_change"].to_numpy(np.int64) + self.grace_steps
        self._busy = _union(
            np.append(steps.rows_before(self._earliest), 0),
            np.append(steps.rows_before(busy_until), min(baseline_steps, len(steps))),
        )

    def judge(
        self, episodes: Sequence[Episode], scores: pd.DataFrame, step_seconds: float | None
    ) -> tuple[list[Verdict], dict[str, Any]]:
        """A verdict on each of one monitor's episodes, and that monitor's figures for the summary."""
        verdicts = self._match(episodes)
        hits = [verdict for verdict in verdicts if verdict.verdict == "hit"]
        false_alarms = sum(verdict.verdict == "false_alarm" for verdict in verdicts)
        quiet = len(self._steps) - _length(self._busy)
        rate = false_alarms / quiet if quiet else None
        figures = {
            "events": len(self._events),
            "detected": len(hits),
            "located": sum(bool(hit.located) for hit in hits),
            "diagnosed": sum(bool(hit.diagnosed) for hit in hits),
            "false_alarms": false_alarms,
            "excused": len(verdicts) - len(hits) - false_alarms,
            "quiet_steps": quiet,
            "median_delay": float(np.median([hit.delay or 0 for hit in hits])) if hits else None,
            "false_alarms_per_1000": None if rate is None else 1000 * rate,
            "false_alarms_per_day": None if rate is None or not step_seconds else rate * SECONDS_PER_DAY / step_seconds,
            "quiet_time_in_alarm": self._quiet_steps_in_alarm(episodes) / quiet if quiet else None,
            "average_precision": self._average_precision(scores),
        }
        if not self._scored:
            verdicts, figures = [Verdict(episode) for episode in episodes], dict.fromkeys(figures)
        return verdicts, {"detections": len(verdicts), **figures}

    def is_quiet(self, steps: Sequence[int] | Integers) -> Flags:
        edges = np.column_stack(self._busy).ravel()
        return np.searchsorted(edges, self._steps.rows_before(steps), side="right") % 2 == 0

    def _match(self, episodes: Sequence[Episode]) -> list[Verdict]:
        """Each detection takes one event that is still undetected: the one it names, or else the oldest."""
        undetected = np.ones(len(self._events), bool)
        verdicts = []
        for episode, quiet in zip(episodes, self.is_quiet([episode.start for episode in episodes]), strict=True):
            in_time = (self._earliest <= episode.start) & (episode.start < self._starts + self.max_delay)
            candidates = sorted(np.flatnonzero(undetected & in_time), key=self._starts.__getitem__)
            if not candidates:
                verdicts.append(Verdict(episode, "false_alarm" if quiet else "excused"))
                continue
            named = [row for row in candidates if self._names(episode.element, self._events[row]["element"])]
            row = (named or candidates)[0]
            undetected[row] = False
            event = self._events[row]
            diagnosed = episode.diagnosis is not None and episode.diagnosis == right_diagnosis(event["kind"])
            delay = episode.start - event["start"]
            verdicts.append(Verdict(episode, "hit", event["event"], delay, bool(named), diagnosed))
        return verdicts

    def _names(self, blamed: str | None, true: str | None) -> bool:
        """Whether a finding names the true element, its channel or its bus, alone or in a group."""
        if blamed is None or true is None:
            return False
        members = {blamed, *blamed.split(GROUP_SEPARATOR)}
        return any(true in self._lineage(member) or member in self._lineage(true) for member in members)

    def _lineage(self, name: str) -> tuple[str, str, str]:
        element = element_of(name)
        return name, element, self._elements.get(element, element)

    def _quiet_steps_in_alarm(self, episodes: Sequence[Episode]) -> int:
        stops = [self._steps.last + 1 if episode.stop is None else episode.stop for episode in episodes]
        starts = self._steps.rows_before([episode.start for episode in episodes])
        either = _union(np.append(self._busy[0], starts), np.append(self._busy[1], self._steps.rows_before(stops)))
        return _length(either) - _length(self._busy)

    def _average_precision(self, scores: pd.DataFrame) -> float | None:
        """Ranks each event's first `max_delay` steps among quiet blocks of that length, by highest score."""
        steps, score = scores.index.to_numpy(), scores["score"].fillna(-np.inf).to_numpy()
        first, stop = np.searchsorted(steps, [self._earliest, self._starts + self.max_delay])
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
    ordered = sorted(verdicts, key=lambda verdict: verdict.episode.start)
    rows = [
        vars(verdict.episode)
        | vars(verdict.episode.finding)
        | verdict._asdict()
        | {"channels": GROUP_SEPARATOR.join(verdict.episode.finding.channels[:BLAMED_CHANNELS]) or None}
        for verdict in ordered
    ]
    table = typed(pd.DataFrame(rows, columns=list(DETECTION_COLUMNS)), DETECTION_COLUMNS)
    if times is not None:
        table["time"] = pd.Series([times.get(verdict.episode) for verdict in ordered], dtype=object).infer_objects()
    return table


def _union(starts: Integers, stops: Integers) -> tuple[Integers, Integers]:
    """Merge half-open intervals into sorted ones that do not touch."""
    order = np.argsort(starts)
    starts, reach = starts[order], np.maximum.accumulate(np.maximum(stops, starts)[order])
    is_first = np.append(True, starts[1:] > reach[:-1])
    return starts[is_first], reach[np.append(is_first[1:], True)]


def _length(intervals: tuple[Integers, Integers]) -> int:
    return int((intervals[1] - intervals[0]).sum())
