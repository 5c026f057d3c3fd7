"""What happened, in sentences for an engineer: when, for how long, where, how large, and the likely cause."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gridsentry.base.wording import counted, figure_text
from gridsentry.channels import TAP_QUANTITIES, NameLists, element_of, is_set_point, is_status, measure_of, unit_of
from gridsentry.results.clock import Clock
from gridsentry.results.evidence import CLEAR_JUMP, Evidence
from gridsentry.results.incidents import Alarm, Gravity, Incident, incidents
from gridsentry.results.places import Unit
from gridsentry.results.result import Result
from gridsentry.results.verdicts import NAMES_SHOWN, event_text

LABELS = {Gravity.DAMAGE: "grave", Gravity.CHANGE: "change", Gravity.METER: "meter", Gravity.FAINT: "faint"}
_NOUNS = {
    Gravity.DAMAGE: "grave event",
    Gravity.CHANGE: "other change",
    Gravity.METER: "meter problem",
    Gravity.FAINT: "faint alarm",
}
_CAUSES = {
    "line_fault": "a line fault",
    "line_trip": "a line opening",
    "generator_trip": "a generator tripping",
    "line_overheating": "a line overheating",
    "stealth_attack": "falsified readings",
    "bad_data": "a faulty meter",
    "load_change": "a change of load",
}
# A move of less than one of these is told in the smaller unit.
_KILO = {"MW": "kW", "Mvar": "kvar"}
# Readings are quoted where their own move is this close to the size that the monitor gives.
_AGREEMENT = 0.1


class Account(NamedTuple):
    """One incident in words. `what` has the cause and the readings; `support`, how far to trust them."""

    incident: Incident
    label: str
    when: str
    what: str
    support: str


class Narrative:
    def __init__(self, result: Result) -> None:
        self._result, self.incidents = result, incidents(result)
        self._clock, self._evidence = Clock(result), Evidence(result)
        self._places = self._evidence.places
        self._lists = NameLists(result.measurements.columns)
        self._statuses = [name for name in result.measurements if is_status(name) and not is_set_point(name)]

    def headline(self) -> str:
        """Such as "3 incidents in the 19.6 days watched: 1 grave, 2 faint."."""
        summary, steps = self._result.summary, self._result.scores.index
        watched = summary["steps"] - summary["baseline_steps"]
        if self._clock.has_dates:
            # Counted from the baseline's last step, so that each step watched has its length.
            first = steps[-watched - 1] if watched < len(steps) else steps[-1] - watched
            span = f"{self._clock.duration(first, steps[-1])} watched"
        else:
            span = f"{counted(watched, 'step')} after the baseline"
        if not self.incidents:
            return f"Nothing unusual in the {span}."
        counts = Counter(one.gravity for one in self.incidents)
        kinds = ", ".join(counted(counts[kind], _NOUNS[kind]) for kind in sorted(counts))
        if Gravity.DAMAGE not in counts:
            kinds = kinds.replace("other ", "")
        return f"{counted(len(self.incidents), 'incident')} in the {span}" + (
            "." if set(counts) == {Gravity.CHANGE} else f": {kinds}."
        )

    def accounts(self, most: int) -> list[Account]:
        """Those of the gravest incidents."""
        return [
            Account(one, LABELS[one.gravity], self._when(one), " ".join(self._what(one)), " ".join(self._support(one)))
            for one in self.incidents[:most]
        ]

    def _when(self, incident: Incident) -> str:
        found, clock, start = incident.lead.found, self._clock, incident.start
        if incident.lead.is_loss:
            # It takes a monitor some steps to be sure of a loss.
            start = self._evidence.start_of_loss(start, self._lost_meters(incident.lead))
        moment = _capital(clock.moment(start))
        if found["stop"] is None:
            last = self._result.scores.index[-1]
            return f"{moment}, and still on " + (f"{clock.duration(start, last)} later" if last > start else "then")
        duration = clock.duration(start, found["stop"])
        if found["outcome"] == "new_normal":
            return f"{moment}, and taken as the new normal after {duration}"
        return f"{moment}, for {duration}"

    def _what(self, incident: Incident) -> Iterator[str]:
        lead = incident.lead
        if lead.is_loss:
            yield self._loss(lead)
            return
        if lead.diagnosis:
            yield self._cause(lead, incident.gravity == Gravity.FAINT)
        elif incident.dead_channels:
            yield "A loss of supply, or else a failed voltage meter."
        if len(incident.dead_channels) > 1:
            yield f"Without voltage: {_some(list(dict.fromkeys(map(self._places.station, incident.dead_channels))))}."
        reading = self._reading(incident)
        if reading:
            yield reading
        # The reading has said where its own meter is.
        if not lead.diagnosis and not (reading and set(self._names(lead)) <= set(map(element_of, lead.channels[:1]))):
            yield f"Place: {where}." if (where := self._where(lead)) else "The monitor names no place."
        yield from self._operations(incident)

    def _lost_meters(self, alarm: Alarm) -> list[str]:
        return self._evidence.blamed(None, alarm.found["element"]) if self._names(alarm) else self._evidence.meters

    def _loss(self, alarm: Alarm) -> str:
        names, count = self._names(alarm), int(alarm.found["size"])
        if not names:
            return f"All {count:,} meters were silent or frozen."
        if len(names) == 1:
            return f"{self._places.meter(names[0])} was silent or frozen."
        return f"{count:,} meters were silent or frozen: {_some([self._places.tag(name) for name in names])}."

    def _cause(self, alarm: Alarm, is_faint: bool = False) -> str:
        found, diagnosis = alarm.found, str(alarm.diagnosis)
        cause, size = _CAUSES.get(diagnosis, diagnosis.replace("_", " ")), found["size"]
        if size:
            amount = _amount(abs(size), found["unit"])
            if diagnosis == "load_change" and found["unit"] in ("MW", "Mvar"):
                more, less = ("more", "less") if size > 0 else ("less", "more")
                cause = f"{amount} {more} load or {less} generation"
            elif diagnosis == "bad_data":
                size, unit = self._in_own_unit(next(iter(self._names(alarm)), ""), size, found["unit"])
                cause = f"a meter reading {_amount(abs(size), unit)} too {'high' if size > 0 else 'low'}"
            else:
                cause += f" of {_amount(size, found['unit'])}"
        if found["phase"]:
            cause += f" on phase {found['phase']}"
        if found["probability"] is not None and not is_faint:
            cause += f" ({found['probability']:.0%} sure)"
        where = self._where(alarm)
        is_probable = alarm.probability >= 0.5 and not is_faint
        return f"{'Probably' if is_probable else 'Perhaps'} {cause}{': ' * bool(where)}{where}."

    def _where(self, alarm: Alarm) -> str:
        found, names, name_of = alarm.found, self._names(alarm), self._places.name
        if not names:
            return found.get("place") or ""
        if self._lists.joins_together(found["element"]):
            return f"{_some(list(map(name_of, names)))} together"
        along = "" if found["position"] is None else f", {found['position']:.0%} of the way along"
        if place := found.get("place"):
            return f"{place} ({'most likely ' * (len(names) > 1)}{self._places.label(names[0])}{along})"
        others = name_of(names[1]) if len(names) == 2 else f"one of {len(names) - 1:,} other places"
        return name_of(names[0]) + along + (f", or else {others}" if names[1:] else "")

    def _reading(self, incident: Incident) -> str:
        """What the meter that is most to blame has read; without one, a meter that visibly jumped."""
        lead = incident.lead
        if incident.dead_channels:
            return self._jump(incident.start, incident.dead_channels[0])
        plain = [one for one in incident.alarms if one.channels and not one.diagnosis and one.found["size"] is not None]
        # A size in another unit is that of the cause, and not of the meter.
        if sized := [one for one in plain if (one.found["unit"] or "") == unit_of(one.channels[0])]:
            return self._deviation(lead if lead in sized else sized[0])
        if lead.diagnosis == "bad_data":
            jumps = self._evidence.jumps(incident.start, lead.channels[:1])
            return self._jump(incident.start, lead.channels[0]) if jumps.max() > CLEAR_JUMP else ""
        blamed = list(dict.fromkeys(name for one in (lead, *incident.alarms) for name in one.channels))
        jumps = self._evidence.jumps(incident.start, blamed or self._evidence.meters_near(lead.found["element"]))
        if jumps.max() > CLEAR_JUMP:
            return self._jump(incident.start, str(jumps.idxmax()))
        return f"It shows most in {self._places.meter(blamed[0])}." if blamed else ""

    def _deviation(self, alarm: Alarm) -> str:
        channel, size = alarm.channels[0], alarm.found["size"]
        own, unit = self._in_own_unit(channel, size, alarm.found["unit"])
        text = f"{self._places.meter(channel)} read {_amount(abs(own), unit)} {'more' if own > 0 else 'less'}"
        move = self._move(alarm.start, channel, size)
        if move and abs(move[1] - move[0] - size) < _AGREEMENT * abs(size):
            return f"{text} than expected, going {_from_to(*move, self._places.unit(channel))}."
        return f"{text} than expected."

    def _in_own_unit(self, channel: str, size: float, unit: str | None) -> tuple[float, str | None]:
        """A meter's deviation as the user's file would show it, unless the monitor states it in some other unit."""
        own = self._places.unit(channel)
        return (size / own.gain, own.name) if (unit or "") == unit_of(channel) else (size, unit)

    def _jump(self, step: int, channel: str) -> str:
        move = self._move(step, channel)
        return f"{self._places.meter(channel)} went {_from_to(*move, self._places.unit(channel))}." if move else ""

    def _move(self, step: int, channel: str, direction: float = 0) -> tuple[float, float] | None:
        """From the reading before the largest step to the farthest after it; by default, the way that goes farther."""
        readings = self._evidence.around(step, [channel])[:, 0]
        readings = readings[np.isfinite(readings)]
        if len(readings) < 2:
            return None
        sign = np.sign(direction or max(readings - readings[0], key=abs))
        row = int((sign * np.diff(readings)).argmax())
        return readings[row], sign * (sign * readings[row + 1 :]).max()

    def _operations(self, incident: Incident) -> Iterator[str]:
        """Known operations explain many an alarm. A tap that follows a grave event says nothing new."""
        is_grave = incident.gravity == Gravity.DAMAGE
        statuses = [name for name in self._statuses if not (is_grave and measure_of(name) in TAP_QUANTITIES)]
        for alarm in incident.alarms:
            rows = self._evidence.around(alarm.start, statuses)
            moved = np.flatnonzero(np.abs(rows[-1:] - rows[:1]) > 0)
            if texts := [
                f"{self._places.tag(statuses[at])} went from {rows[0, at]:g} to {rows[-1, at]:g}" for at in moved
            ]:
                when = "that time" if alarm.start == incident.start else self._clock.moment(alarm.start)
                yield f"At about {when}, {_some(texts)}."
                return

    def _support(self, incident: Incident) -> Iterator[str]:
        others = [name for name in self._result.summary["monitors"] if name not in incident.monitors]
        seen = f"Seen by {_some(incident.monitors)}" + (" alone" if others and len(incident.monitors) == 1 else "")
        if math.isfinite(strength := incident.strength):
            seen += f", at {'up to ' * (len(incident.alarms) > 1)}{_number(strength)} times the threshold"
        yield f"{seen}."
        if incident.gravity == Gravity.FAINT:
            yield "That may be chance."
        if earlier := incident.follows:
            yield f"It began as the incident of {self._clock.moment(earlier.start)} ended, and may be only that end."
        lead = incident.lead
        for alarm in incident.alarms:
            if alarm.diagnosis not in (None, lead.diagnosis):
                cause = self._cause(alarm)
                yield f"By {alarm.found['monitor']}: {cause[0].lower()}{cause[1:]}"
        if self._result.summary["scored"]:
            events = {one.found["event"] for one in incident.alarms} - {None}
            texts = [f"{number} ({event_text(self._result.truth.loc[number])})" for number in sorted(events)]
            if texts:
                yield f"Counted with event {_some(texts)}."
            elif any(one.found["verdict"] == "excused" for one in incident.alarms):
                yield "Excused, as it came during or just after a known event."
            else:
                yield "No known event is near it."

    def _names(self, alarm: Alarm) -> list[str]:
        return self._lists.split(alarm.found["element"])


def is_narrated(result: Result) -> bool:
    """Whether a result leads with what happened: it was monitored, and has dates or no truth to be scored by."""
    summary = result.summary
    is_monitored = bool(summary["monitors"]) and summary["steps"] > summary["baseline_steps"]
    return is_monitored and (not summary["scored"] or Clock(result).has_dates)


def _from_to(before: float, after: float, unit: Unit) -> str:
    """With the decimals that give the difference three digits."""
    before, after, form = unit.reading(before), unit.reading(after), ".4g"
    if unit.name in _KILO and abs(after - before) < 1:
        before, after, unit = 1000 * before, 1000 * after, Unit(_KILO[unit.name])
    if before != after and max(abs(before), abs(after)) < 1e12:
        form = f"z,.{max(0, 2 - math.floor(math.log10(abs(after - before))))}f"
    return f"from {before:{form}} to {after:{form}} {unit.name}".rstrip()


def _number(value: float) -> str:
    return f"{value:.3g}" if abs(value) >= 1e9 else figure_text(value)


def _amount(size: float, unit: str | None) -> str:
    if unit in _KILO and abs(size) < 1:
        size, unit = 1000 * size, _KILO[unit]
    return " ".join(filter(None, [_number(size), unit]))


def _some(names: list[str]) -> str:
    """Such as "a, b and c" and "a, b, c, d and 7 more"."""
    if len(names) > NAMES_SHOWN:
        names = [*names[:NAMES_SHOWN], f"{len(names) - NAMES_SHOWN:,} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _capital(text: str) -> str:
    return text[:1].upper() + text[1:]
