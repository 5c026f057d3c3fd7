"""One change that was reported already: where it shows, how far it went, and whether it is still moving."""

from collections import deque

import numpy as np

from gridsentry.base.arrays import Floats
from gridsentry.monitors.scan.evidence import AGES, StepScan
from gridsentry.monitors.scan.sighting import Sighting

# The largest evidence over all ages is about this in a column that holds only noise.
NOISE_EVIDENCE = 2.5
# A change may show this many times as strongly in a column as it did before, relative to its strongest.
MARGIN = 2.0
# It may also show where noise has hidden it so far, and anywhere by this share over the times it was seen.
HIDDEN_EVIDENCE, UNSEEN_SHARE = 3.5, 0.8
# The columns in which it shows at least this share of its strongest are its core.
CORE_SHARE = 0.7
# After a rest it must show most in a channel that had at least this share.
SAME_PLACE = 0.6
# In its first steps a change may still spread and grow.
RISE_STEPS = 4
# A move this many times the recent ones in the same place is another event: later on, and in the rise.
ESCALATION, RISE_ESCALATION = 3.0, 10.0
RECENT_STEPS = 32
# Recent moves with a mean square under this are noise, and any sudden step among them is another event.
CALM_SQUARE = 1.5
# More evidence in the same place belongs to the same change for this long: after a step (twice as long
# after a gradual one), and after a change that has kept moving or covers only this share of the columns.
LINGER_STEPS, LONG_LINGER_STEPS, NARROW_SHARE = 50, 300, 0.1
# A change that has kept moving upsets the forecasts. For a while it may echo with this share of its strength.
ECHO_SHARE, ECHO_STEPS = 0.5, 24
# The end of a change is recognised for this long, or for a short time if it may have been a false alarm.
MEMORY_STEPS, DOUBTFUL_MEMORY_STEPS = 3000, 200
DOUBTFUL_THRESHOLDS = 1.3
# Nothing in the rise of a change of this many thresholds is another event, nor a little longer if it keeps moving.
VIOLENT_THRESHOLDS = 5.0
# The same holds once a change has grown that strong in its rise, or this many times.
SWELLING = 2.0
# The step that ends a change undoes it within this share and this many standard errors.
END_SHARE, END_ERRORS = 0.35, 3.0
# And its pattern over the columns is the opposite, with at least this cosine.
END_LIKENESS = 0.65
# Only a change whose moves went mostly one way has such an end.
ONE_WAY_SHARE = 0.5
# The end may show in any column with this share of its strongest, since the model has moved on.
END_SPREAD, END_MARGIN = 0.25, 1.3


class Change:
    """`column` is where it showed most when it was reported, and `moved` the step at which it last did."""

    def __init__(self, step: int, sighting: Sighting, channels: int, threshold: float) -> None:
        strength, column = sighting.strength, sighting.column
        self.column, self._channels, self._restless = column, channels, sighting.onset is None
        self._gradual = self._restless or sighting.age(step) >= AGES // 2
        self.began = self.moved = self._rose = step
        self._size = self._travel = self._first_move = self._largest_step = self._lean = self._stir = 0.0
        self._pattern: Floats = np.zeros(len(strength))
        self._power, self._sightings = np.zeros(len(strength)), 0
        self._recent: deque[float] = deque(maxlen=RECENT_STEPS)
        self._peaks = deque([(step, strength[column])])
        self._doubtful = strength[column] < DOUBTFUL_THRESHOLDS * threshold
        self._onset_limit = (
            np.inf if strength[column] > VIOLENT_THRESHOLDS * threshold else RISE_ESCALATION * strength[column]
        )
        self._swollen = min(SWELLING * strength[column], VIOLENT_THRESHOLDS * threshold)
        if self._doubtful or self._restless or sighting.age(step) > RISE_STEPS:
            self._onset_limit = 0.0
        self._note(strength)

    def rising(self, step: int) -> bool:
        return step - self._rose <= RISE_STEPS

    def lingers(self, step: int) -> bool:
        # Where a change covers few columns, little is lost by a long wait.
        narrow = len(self.core) <= NARROW_SHARE * len(self._power)
        proven = self._restless and self._sightings > 1
        over = not (self._travel or self._restless)
        if over:
            return step - self.moved <= LINGER_STEPS
        return step - self.moved <= (LONG_LINGER_STEPS if proven or narrow else LINGER_STEPS * (1 + self._gradual))

    def forgotten(self, step: int) -> bool:
        memory = DOUBTFUL_MEMORY_STEPS if self._doubtful else MEMORY_STEPS
        return not self.lingers(step) and (not self._size or step - self.moved > memory)

    def resumes(self, strength: Floats, step: int) -> bool:
        """Whether this evidence in the channels may be more of the change: if it has rested, in the same place."""
        return self.lingers(step) and (step - self.moved <= AGES or self._footprint[strength.argmax()] >= SAME_PLACE)

    def strength_in(self, strength: Floats) -> float:
        return float(strength[self.core].max())

    def echo(self, step: int) -> float:
        while self._peaks and self._peaks[0][0] < step - ECHO_STEPS:
            self._peaks.popleft()
        return ECHO_SHARE * max((peak for _, peak in self._peaks), default=0.0) * self._restless

    def covers(self, strongest: float, step: int) -> bool:
        """Whether evidence anywhere is still the onset of this change, as when a fault spreads over the phases."""
        raging = self._onset_limit == np.inf and step - self._rose <= AGES and step - self.moved <= RISE_STEPS
        return (self.rising(step) or (raging and self._sightings > 1)) and strongest < self._onset_limit

    def swell(self, strength: Floats, step: int) -> None:
        """A change that swells in its own place in its first steps is the front of a violent one."""
        own, strongest = self.strength_in(strength), strength.max()
        if step - self.began <= RISE_STEPS and self._swollen < own and strongest < min(MARGIN * own, self._onset_limit):
            self._onset_limit = np.inf

    def explains(self, strength: Floats, step: int) -> Floats:
        """How much of each column's evidence the change can account for, given that in its core."""
        return self._reach * max(self.strength_in(strength), self.echo(step))

    def ends_with(self, scan: StepScan, age: int, step: int) -> bool:
        """Whether a step of this age undoes the change."""
        size, error = scan.size(age, self.column)
        if size * self._size >= 0 or abs(self._size) < ONE_WAY_SHARE * self._travel:
            return False
        likeness = float(-self._pattern @ _pattern_of(scan.evidence[age]))
        if not self._gradual:
            return likeness > END_LIKENESS and abs(size + self._size) < END_SHARE * abs(self._size) + END_ERRORS * error
        # The forecast has followed a part of a ramp, so its size and pattern are known only roughly.
        alike = likeness > (END_LIKENESS / 2 if self.lingers(step) else END_LIKENESS)
        one_way = abs(self._lean) >= ONE_WAY_SHARE * self._stir
        return alike and one_way and age < AGES // 2 and END_SHARE < abs(size / self._size) < AGES

    def end_explains(self, scan: StepScan, age: int) -> Floats:
        """How much of each column's evidence the end of the change can account for."""
        evidence = scan.evidence[age]
        shown = END_MARGIN * np.abs(self._pattern * (self._pattern @ evidence)) + NOISE_EVIDENCE
        shown[self._channels :] = np.inf
        return shown + (1 if self._gradual else END_SPREAD) * self.strength_in(np.abs(evidence))

    def is_outdone(self, scan: StepScan, age: int, step: int) -> bool:
        """Whether a step of this age, in the same place, is too large or too sudden to be more of the same."""
        move = abs(scan.evidence[0, self.column])
        if self.rising(step):
            return move > RISE_ESCALATION * max(self._first_move, *self._recent, NOISE_EVIDENCE)
        before = np.array(self._recent)[: max(len(self._recent) - age, 0)]
        if step - self.moved > AGES and age < RISE_STEPS and np.mean(before**2) < CALM_SQUARE:
            return abs(scan.evidence[age, self.column]) > HIDDEN_EVIDENCE
        recent = max(*self._recent, self._first_move * (step - self._rose <= AGES), NOISE_EVIDENCE)
        return move > ESCALATION * recent

    def watch(self, move: float) -> None:
        """Take a step's one-step evidence in the change's column."""
        self._recent.append(abs(move))
        if abs(move) > HIDDEN_EVIDENCE:
            self._lean, self._stir = self._lean + move, self._stir + abs(move)

    def add_step(self, scan: StepScan, age: int, step: int) -> None:
        """Count a step of this age towards the change's size, before it is taken out of the evidence."""
        size, _ = scan.size(age, self.column)
        self._size, self._travel = self._size + size, self._travel + abs(size)
        if abs(size) > self._largest_step:
            self._largest_step, self._pattern = abs(size), _pattern_of(scan.evidence[age])
        if step == self._rose:
            self._first_move = abs(scan.evidence[0, self.column])

    def carry_on(self, step: int, strength: Floats) -> None:
        self.swell(strength, step)
        self._restless |= not self.rising(step)
        self.moved, self._gradual = step, True
        self._note(strength)
        self._peaks.append((step, self.strength_in(strength)))

    def end(self, scan: StepScan, step: int) -> None:
        self._size = self._travel = self._largest_step = 0.0
        self._restless = False
        self.moved = self._rose = step
        self._first_move = abs(scan.evidence[0, self.column])

    def _note(self, strength: Floats) -> None:
        self._power += np.maximum(strength**2 - NOISE_EVIDENCE**2, 0)
        self._sightings += 1
        strongest = np.sqrt(max(self._power.max(), 1))
        footprint = np.sqrt(self._power) / strongest
        footprint[self.column] = 1
        self._footprint = footprint / max(footprint[: self._channels].max(), 1e-9)
        self.core = np.flatnonzero(footprint >= CORE_SHARE)
        self._reach = MARGIN * footprint + HIDDEN_EVIDENCE / strongest + UNSEEN_SHARE / self._sightings
        # Each factor answers in its own way, and is another one after a refit.
        self._reach[self._channels :] += END_SPREAD


def _pattern_of(evidence: Floats) -> Floats:
    """The signed evidence beyond the noise, as a unit vector."""
    clear = evidence - np.clip(evidence, -NOISE_EVIDENCE, NOISE_EVIDENCE)
    return clear / max(float(np.linalg.norm(clear)), 1e-9)
