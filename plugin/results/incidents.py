"""The detections of all monitors, joined into one incident for each thing that happened, the gravest first."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
import pandas as pd

from gridsentry.base.arrays import Floats
from gridsentry.base.limits import MAX_CHANNELS
from gridsentry.channels import NameLists, element_of, measure_of
from gridsentry.results.evidence import Evidence
from gridsentry.results.places import Places
from gridsentry.results.records import LOCATING_NAMES, records
from gridsentry.results.result import Result

# Alarms of several monitors that open within this many steps are of one event, wherever they point.
SAME_ONSET_STEPS = 3
# A false alarm mostly stays under this many times the threshold, and is over within these steps. A slow change
# scores no higher, but lasts.
FAINT_STRENGTH, FAINT_STEPS = 1.5, 20
# Below this share of the voltage, the supply counts as interrupted (IEEE 1159).
INTERRUPTED_PU = 0.1
_VOLTS = ("V", "kV")
_DAMAGE = ("line_fault", "line_trip", "generator_trip", "line_overheating", "stealth_attack")


class Gravity(IntEnum):
    DAMAGE = 0
    CHANGE = 1
    METER = 2
    FAINT = 3


@dataclass(frozen=True, eq=False)
class Alarm:
    """A detection. `found` is its row as a dictionary, with None for what is missing."""

    row: int
    found: dict[str, Any]
    # The peak score over the threshold; NaN where that has no meaning, as for lost readings.
    strength: float
    channels: list[str]
    # The likeliest elements, and then those of the channels most to blame.
    elements: list[str]

    @property
    def start(self) -> int:
        return self.found["start"]

    @property
    def ends(self) -> list[float]:
        """The change's end and the alarm's, as far as they have come."""
        return [self.found[key] for key in ("stop", "alarm_off") if self.found[key] is not None] or [math.inf]

    @property
    def end(self) -> float:
        return max(self.ends)

    @property
    def is_loss(self) -> bool:
        diagnosis, unit, size = (self.found[key] for key in ("diagnosis", "unit", "size"))
        return (diagnosis, unit) == ("bad_data", "channels") and 0 < (size or 0) <= MAX_CHANNELS

    @property
    def diagnosis(self) -> str | None:
        return None if self.found["diagnosis"] in ("", "unknown") else self.found["diagnosis"]

    @property
    def probability(self) -> float:
        """That the diagnosis is right; even odds where the monitor does not say."""
        stated = self.found["probability"]
        return 0 if self.diagnosis is None else 0.5 if stated is None else stated


@dataclass(eq=False)
class Incident:
    """`alarms` are in the order of their starts. `returns` were raised by the end of the same change."""

    alarms: list[Alarm]
    returns: list[Alarm]
    # The voltage meters that fell to nothing.
    dead_channels: Sequence[str] = ()
    # The incident that ended at the very step at which this one began.
    follows: Incident | None = None

    @property
    def start(self) -> int:
        return self.alarms[0].start

    @property
    def monitors(self) -> list[str]:
        return list(dict.fromkeys(alarm.found["monitor"] for alarm in (*self.alarms, *self.returns)))

    @property
    def strength(self) -> float:
        return max((alarm.strength for alarm in self.alarms if not math.isnan(alarm.strength)), default=math.nan)

    @property
    def lead(self) -> Alarm:
        """The alarm that says most: the surest diagnosis, or else the strongest."""
        return max(self.alarms, key=lambda alarm: (alarm.probability, _or_zero(alarm.strength)))

    @property
    def gravity(self) -> Gravity:
        lead = self.lead
        # A diagnosis takes for granted that something happened, so its probability says nothing against chance.
        is_clear = len(self.monitors) > 1 or not self.strength < FAINT_STRENGTH
        # A `stop` after the alarm's end rests on a second jump, which may be as faint.
        lasts = min(lead.ends) - self.start >= FAINT_STEPS
        if not (is_clear or lasts or self.dead_channels):
            return Gravity.FAINT
        if lead.diagnosis == "bad_data" and lead.probability >= 0.5:
            return Gravity.METER
        # A probability is low wherever few meters leave the place in doubt, so strength and witnesses count too.
        is_damage = lead.diagnosis in _DAMAGE and (is_clear or lead.probability >= 0.5)
        return Gravity.DAMAGE if is_damage or self.dead_channels else Gravity.CHANGE


def incidents(result: Result) -> list[Incident]:
    """By gravity; within it by the sum of the monitors' strengths, and lost readings by their number."""
    evidence = Evidence(result)
    places = evidence.places
    found: list[Incident] = []
    current: list[Incident] = []
    for alarm in _alarms(result, evidence):
        current = [one for one in current if any(alarm.start <= own.end + SAME_ONSET_STEPS for own in one.alarms)]
        latest = current[::-1]
        if same := [one for one in latest if _belongs(alarm, one, places, result.summary["max_delay"])]:
            max(same, key=lambda one: any(_same_place(alarm, own, places) for own in one.alarms)).alarms.append(alarm)
        elif ended := next((one for one in latest if any(_undoes(alarm, own, places) for own in one.alarms)), None):
            ended.returns.append(alarm)
        else:
            before = next((one for one in latest if _ends_at(one.lead, alarm.start) and not alarm.is_loss), None)
            found.append(Incident([alarm], [], follows=before))
            current.append(found[-1])
    voltages = [name for name in evidence.meters if measure_of(name) == "vm_pu" or places.unit(name).name in _VOLTS]
    for one in found:
        one.dead_channels = _dead_channels(one.start, voltages, evidence)
    end = result.scores.index[-1] if len(result.scores) else 0

    def rank(one: Incident) -> tuple[float, ...]:
        lead = one.lead
        lost = lead.found["size"] * (min(lead.end, end) - lead.start) if lead.is_loss else 0
        weakest_first = sorted(one.alarms + one.returns, key=lambda alarm: _or_zero(alarm.strength))
        strengths = {alarm.found["monitor"]: _or_zero(alarm.strength) for alarm in weakest_first}
        return one.gravity, -sum(strengths.values()), -lost

    return sorted(found, key=rank)


def _alarms(result: Result, evidence: Evidence) -> list[Alarm]:
    lists, table = NameLists(result.measurements.columns), result.detections.sort_values("start", kind="stable")
    alarms = []
    for row, found, threshold in zip(table.index, records(table), _thresholds(result, table), strict=True):
        peak = found["peak_score"]
        strength = float(peak) / float(threshold) if peak is not None and 0 < threshold < math.inf else math.nan
        channels = evidence.blamed(found["channels"], found["element"])
        named = [*lists.split(found["element"])[:LOCATING_NAMES], *channels[:LOCATING_NAMES]]
        alarms.append(Alarm(row, found, strength, channels, list(dict.fromkeys(map(element_of, named)))))
    return alarms


def _thresholds(result: Result, detections: pd.DataFrame) -> Floats:
    """That at each start. The first that is still held stands for those that `keep_steps` has dropped."""
    thresholds = np.full(len(detections), np.nan)
    for name, rows in detections.groupby("monitor").indices.items():
        known = result.scores[f"{name}.threshold"].dropna()
        thresholds[rows] = np.append(known, np.nan)[known.index.searchsorted(detections["start"].iloc[rows])]
    return thresholds


def _belongs(alarm: Alarm, incident: Incident, places: Places, max_delay: int) -> bool:
    """Two alarms of one monitor are two events, unless another monitor saw a stronger one all through both."""
    is_new = alarm.found["monitor"] not in incident.monitors
    for own in incident.alarms:
        if own.found["monitor"] == alarm.found["monitor"]:
            continue
        delay, is_there = alarm.start - own.start, _same_place(alarm, own, places)
        if alarm.is_loss and own.is_loss:
            is_same = delay <= SAME_ONSET_STEPS and alarm.found["element"] == own.found["element"]
        elif is_new and delay <= SAME_ONSET_STEPS:
            is_same = is_there or not (alarm.is_loss or own.is_loss)
        else:
            is_within = own.found["outcome"] == "cleared" and alarm.strength <= own.strength
            is_same = is_there and alarm.start < own.end and (is_within or (is_new and delay < max_delay))
        if is_same:
            return True
    return False


def _ends_at(alarm: Alarm, step: int) -> bool:
    return alarm.found["outcome"] == "cleared" and alarm.found["stop"] == step


def _undoes(alarm: Alarm, earlier: Alarm, places: Places) -> bool:
    """Whether a monitor that missed a change's start took its end for an event: as large, and the other way."""
    before, now = earlier.found, alarm.found
    if before["outcome"] != "cleared" or before["monitor"] == now["monitor"] or before["unit"] != now["unit"]:
        return False
    is_opposite = bool(before["size"] and now["size"]) and 0.5 < -now["size"] / before["size"] < 2
    return is_opposite and abs(alarm.start - before["stop"]) <= SAME_ONSET_STEPS and _same_place(alarm, earlier, places)


def _same_place(one: Alarm, other: Alarm, places: Places) -> bool:
    """The first choice of either is among those of the other, or next to one."""
    return any(
        first == name or places.are_neighbours(first, name)
        for own, others in ((one, other), (other, one))
        for first in own.elements[:1]
        for name in others.elements
    )


def _dead_channels(step: int, voltages: list[str], evidence: Evidence) -> list[str]:
    readings = evidence.around(step, voltages)
    if len(readings) < 2:
        return []
    # A meter in volts has no rating here, so it goes by what it read before, if that was steady and so no noise.
    is_steady = np.abs(readings[1:2] - readings[:1]) < INTERRUPTED_PU**2 * readings[:1]
    rated = np.where([measure_of(name) == "vm_pu" for name in voltages], 1, np.where(is_steady, readings[:1], np.nan))
    died = (readings[:1] > INTERRUPTED_PU * rated) & (np.abs(readings) < INTERRUPTED_PU * rated)
    return [voltages[column] for column in np.flatnonzero(died.any(axis=0))]


def _or_zero(strength: float) -> float:
    return 0 if math.isnan(strength) else strength
