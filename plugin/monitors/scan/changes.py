"""The changes that were reported already, so that their course and their end raise no second alarm."""

import numpy as np

from gridsentry.base.arrays import Flags, Floats
from gridsentry.monitors.scan.change import ESCALATION, LONG_LINGER_STEPS, NOISE_EVIDENCE, Change
from gridsentry.monitors.scan.evidence import AGES
from gridsentry.monitors.scan.scanner import Scanner
from gridsentry.monitors.scan.sighting import Sighting

# Evidence above this share of the last known threshold is checked against the known changes.
REVIEW_SHARE = 0.85
# A known change is not what moves, if its core has less than this share of the strongest evidence left.
LEAD_SHARE = 0.6
# A change that keeps moving for this long is the new normal, and is learnt.
ACCEPT_STEPS = 300
MAX_CHANGES = 16
# The largest recent move of each column fades at this rate per step.
ENVELOPE_DECAY = 0.98


class KnownChanges:
    def __init__(self, scanner: Scanner) -> None:
        self._scanner = scanner
        self._changes: list[Change] = []
        self._level, self._watched_until = np.inf, -1
        self._stirred, self._envelope = -AGES, np.zeros(scanner.slow.shape[1])

    @property
    def stirring(self) -> bool:
        """Whether a known change moved in the last few steps, and may only be passing through a calm moment."""
        return self._scanner.step - self._stirred <= AGES // 2

    def add(self, sighting: Sighting, threshold: float) -> Change:
        """Remember a change, and take it out of the evidence."""
        scanner, step = self._scanner, self._scanner.step
        change = Change(step, sighting, scanner.channels, threshold)
        change.swell(scanner.strength(), step)
        age = sighting.age(step)
        if sighting.onset is not None:
            change.add_step(scanner.steps, min(age, AGES - 1), step)
        self._changes = [*self._changes[1 - MAX_CHANGES :], change]
        self._level, self._watched_until = REVIEW_SHARE * threshold, step + LONG_LINGER_STEPS
        self._stirred, self._envelope = step, np.abs(scanner.steps.evidence[0])
        scanner.restart(age)
        scanner.clear_slow()
        return change

    def review(self) -> Floats | None:
        """After each step: the evidence that is left in each column, if any belongs to a known change."""
        scanner = self._scanner
        left, ended, moving = self._sort_out() if scanner.strongest > self._level else (None, None, [])
        if scanner.step <= self._watched_until:
            newest = scanner.steps.evidence[0]
            for change in self._changes:
                change.watch(newest.item(change.column))
            if scanner.step <= self._stirred + AGES:
                self._envelope = np.maximum(self._envelope * ENVELOPE_DECAY, np.abs(newest))
        if left is not None and left.max() <= self._level:
            self._follow(ended, moving)
        return left

    def _sort_out(self) -> tuple[Floats | None, Change | None, list[Change]]:
        scanner, scan = self._scanner, self._scanner.steps
        step, strength = scanner.step, scanner.strength()
        self._changes = [change for change in self._changes if not change.forgotten(step)]
        if self._changes and self._changes[-1].covers(scanner.strongest, step):
            newest = self._changes[-1]
            if not newest.ends_with(scan, scan.likeliest_age(newest.column), step):
                return np.zeros_like(strength), None, [newest]
        # Slow evidence saturates, and so cannot be shared out. Beside a known change it is dropped.
        fast = np.abs(scan.evidence).max(axis=0)
        left, ended, moving = strength, None, []
        for change in sorted(self._changes, key=lambda change: -change.strength_in(strength)):
            own = change.strength_in(left)
            if max(own, change.echo(step)) <= max(self._level, LEAD_SHARE * left.max()) and not change.rising(step):
                continue
            age = scan.likeliest_age(change.column)
            if not ended and change.strength_in(fast) > self._level and change.ends_with(scan, age, step):
                ended, explained = change, change.end_explains(scan, age)
            elif change.resumes(left[: scanner.channels], step) and not change.is_outdone(scan, age, step):
                moving.append(change)
                explained = change.explains(strength, step) * ~self._sudden(change)
            else:
                continue
            left = np.maximum(np.minimum(left, fast) - explained, 0)
        return None if left is strength else left, ended, moving

    def _sudden(self, change: Change) -> Flags:
        """While a change moves: the columns whose newest move has grown far more than that of its core."""
        step, moves = self._scanner.step, np.abs(self._scanner.steps.evidence[0])
        if change.rising(step) or step - change.moved > AGES:
            return np.zeros(len(moves), bool)
        recent = np.maximum(self._envelope, NOISE_EVIDENCE)
        # A factor may follow any change, in its own time.
        recent[self._scanner.channels :] *= ESCALATION
        return moves > ESCALATION * recent * max(change.strength_in(moves) / change.strength_in(recent), 1)

    def _follow(self, ended: Change | None, moving: list[Change]) -> None:
        scanner, scan = self._scanner, self._scanner.steps
        step, strength = scanner.step, scanner.strength()
        self._stirred, self._watched_until = step, step + LONG_LINGER_STEPS
        scanner.clear_slow()
        if ended:
            ended.end(scan, step)
            scanner.restart(scan.likeliest_age(ended.column))
            return
        for change in moving:
            change.carry_on(step, strength)
        first, age = moving[0], scan.likeliest_age(moving[0].column)
        scanner.follower.history.leave_out(step - age - 1)
        if step - first.began >= ACCEPT_STEPS:
            scanner.follower.history.take_in(first.began - AGES)
            first.began = step
            scanner.refit()
        elif step - scanner.restarted > AGES or first.rising(step):
            first.add_step(scan, age, step)
            scanner.restart(age if first.rising(step) or age < AGES // 2 else 0)
