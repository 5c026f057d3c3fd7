"""One change of the readings: its direction, what it may explain, and how it ends."""

import math

import numpy as np
from scipy.linalg.blas import ddot

from gridsentry.alarms.direction import Place
from gridsentry.alarms.gauge import MEAN_STEPS, Gauge
from gridsentry.base.arrays import Floats
from gridsentry.conditioning.outages import NO_VALUE
from gridsentry.normal.forecaster import Forecaster
from gridsentry.normal.moves import VARIATION, Allowance, Move
from gridsentry.protocol import CLEARED, NEW_NORMAL, Episode

# The deviation of a change's next move, as a share of its size and of its last moves. At five deviations, a move
# three times as large is another event.
REACH = 0.6
# However heavy the noise's tails, so is a large one of this many times its size, once it has paused.
OUTGROWN = 4.0
# What it may move in any direction fades at this rate per step, down to this share of its size.
FADING, BREATHING = 0.8, 0.02
# While it grows at every step from its onset, any channel may move by this many times its size, and more each time.
SWELLING = 6.0
# A change rests when it has not moved for this many steps. One that has moved more often than this is restless.
RESTING_STEPS, FEW_MOVES = 12, 3
# One that has rested for this long has shown that it does not grow by itself.
SETTLED_STEPS = 10 * RESTING_STEPS
# It is over when the CUSUM of the log likelihood ratio for that passes a level. That takes at least so many
# steps; and so many for a restless change that made no sharp return, and may be ringing on under the noise.
END_EVIDENCE, END_STEPS, FADING_STEPS = 10.0, 4, 32
# Readings are back within this many deviations of their wander, and this share of the change.
BACK_DEVIATIONS, BACK_SHARE = 3.5, 0.02
# A change stands out while its level is this many deviations of the wander.
STANDING_OUT = 2.5
# Later readings confirm it, if it still stands out by this many once it rests.
CONFIRMING = 4.0
# A jump back to within this share of a change undoes it.
UNDONE_SHARE = 0.35


class Change:
    """`direction` is its move at its largest, in the channels' units, and amounts of it are shares of that.

    `offset` is the sum of its jumps.
    """

    def __init__(self, episode: Episode, forecaster: Forecaster, place: Place) -> None:
        self.episode, self.confirmed = episode, False
        # The channels that read a code for "no value", if that is how it began.
        is_code = forecaster.values[place.suspects[0]] in NO_VALUE
        self.coded: list[int] = np.flatnonzero(np.isin(forecaster.values, NO_VALUE)).tolist() if is_code else []
        self.offset: Floats = np.zeros(len(place.direction))
        self.direction: Floats = self.offset
        self._last_move: Floats = self.offset
        self._envelope = self.offset
        self.moves = self.rested = 0
        # Whether the readings have left their cycle, and not yet come back to it.
        self.off_course = False
        # The latest amount, and the running mean and variance of the amounts.
        self.amount, self.mean, self._variance = 1.0, 1.0, 0.0
        # The first of the steps in which the readings seem to be back, and their number.
        self.back_since: int | None = None
        self.back_steps = 0
        # The step of its latest move, if that went a good part of the way back.
        self.fell_at: int | None = None
        self.aim(forecaster, place)

    @property
    def strong(self) -> bool:
        return self.episode.strong

    @property
    def jumped(self) -> float:
        """The amount that its jumps add up to."""
        return self.amount_in(self.offset)

    @property
    def size(self) -> float:
        """In the channel that is most to blame."""
        return float(self.direction[self.episode.suspects[0]])

    def amount_in(self, move: Floats) -> float:
        return float(ddot(self.weights, move))

    def shift(self, jump: Floats) -> None:
        self.offset = self.offset + jump

    def aim(self, forecaster: Forecaster, place: Place) -> None:
        """Take a better or a larger direction."""
        direction = place.direction if place.direction.any() else forecaster.model.noise
        weights = forecaster.model.innovation_covariance.solve(direction)
        self.weights = weights / (weights @ direction)
        scale = self.amount_in(self.direction) or 1
        self.amount, self.mean, self._variance = scale * self.amount, scale * self.mean, scale**2 * self._variance
        self.direction, self.evidence, self.episode.suspects = direction, place.evidence, tuple(place.suspects.tolist())

    def allowance(self, move: Move, large: bool) -> Allowance:
        """What it may add to this move. At rest, a `large` one further out is another event."""
        size = max(abs(self.amount), abs(self.mean), math.sqrt(self._variance), abs(self.jumped))
        amount = self.amount_in(move.size)
        outward = amount * self.mean > 0
        if outward and self.rested >= SETTLED_STEPS:
            return Allowance()
        reach = 2 * BREATHING if large and outward and self.rested >= RESTING_STEPS else REACH
        fading = REACH * FADING**self.rested
        own = BREATHING * size * self.direction
        noise, main = move.model.noise, self.episode.suspects[0]
        grows = move.size[main] * self.offset[main] > UNDONE_SHARE * self.offset[main] ** 2
        is_outgrown = large and abs(amount) > OUTGROWN * max(size, abs(self.amount_in(self._last_move)))
        if grows and self.moves == self.episode.age and self.jumped > 1 / 2:
            own = SWELLING ** min(self.moves, 3) * np.abs(self.offset / noise).max() * noise
        elif is_outgrown and self.moves < self.episode.age:
            return Allowance()
        elif self.moves > FEW_MOVES and not outward:
            # Each of its jumps took in the other channels' wander too, so it may come back in its own channel alone.
            own[main] = REACH * self.offset[main]
        # Its direction was measured through the noise too, and that error has grown with it.
        errors = min(amount**2, max(self.mean**2, 1)) / 2 * move.covariance.variances
        directions = [reach * size * self.direction, reach / 2 * self.offset, fading * self._last_move]
        return Allowance(directions, (fading * self._envelope) ** 2 + own**2 + errors)

    def note_move(self, move: Floats, unseen: Floats | float = 0.0) -> None:
        self._envelope = np.maximum(self._envelope * FADING**self.rested, np.abs(move) + unseen)
        self._last_move, self.moves, self.rested = move, self.moves + 1, 0
        self.back_since, self.back_steps = None, 0

    def note_back(self, step: int, back: bool) -> None:
        if not back:
            self.back_since, self.back_steps = None, 0
        else:
            self.back_since, self.back_steps = step if self.back_since is None else self.back_since, self.back_steps + 1


class StepChange(Change):
    """One that began `lead_steps` before its alarm, from the level `before`. It ends when that level is back."""

    def __init__(self, episode: Episode, forecaster: Forecaster, place: Place, before: Floats, lead_steps: int) -> None:
        self.gauge: Gauge | None = None
        # A later fit may have learnt a part of the change as usual.
        self.cycle = forecaster.cycle
        super().__init__(episode, forecaster, place)
        self._before, episode.lead_steps = before, lead_steps
        self._count, self._cusum, self._returned, self._largest_mean = 1, 0.0, False, 1.0
        # The variance of the amount that it may leave behind.
        self._doubt = BACK_SHARE**2
        # The sum of its amounts that no jump took out of the forecast.
        self.left_in = 0.0

    @property
    def size(self) -> float:
        return super().size * self._largest_mean

    def aim(self, forecaster: Forecaster, place: Place) -> None:
        super().aim(forecaster, place)
        self.gauge, self._largest_mean = None, 1.0

    def note_move(self, move: Floats, unseen: Floats | float = 0.0) -> None:
        super().note_move(move, unseen)
        self._cusum, self._returned = 0.0, False

    def note_return(self, level: Floats, step: int, age: int, sharp: bool) -> None:
        """If its jumps add up to nothing and the level allows, it ended at this step, however far that has wandered."""
        if self.gauge and abs(self.jumped) < UNDONE_SHARE * abs(self.mean):
            amount = self.gauge.amount(level, self._before, self._age)
            wandered = amount - self.jumped
            if wandered**2 < BACK_DEVIATIONS**2 * (self.gauge.variances(self._age)[0] + (2 * BACK_SHARE) ** 2):
                self.back_since, self.back_steps, self._returned = step, age, sharp
                if sharp and self._variance < (UNDONE_SHARE * self.mean) ** 2:
                    # A steady change varies with the grid. So does the effect of what else happened meanwhile.
                    self._doubt = min(max(self._variance, BACK_SHARE**2), VARIATION**2)
                if amount**2 > self.gauge.noise * BACK_DEVIATIONS**2:
                    self.rebase(wandered * self.direction)

    def rebase(self, jump: Floats) -> None:
        """The level from before would have this jump in it by now."""
        self._before = self._before + jump

    def follow(self, level: Floats, step: int) -> str | None:
        """Take the readings with only this change in them, and give its outcome once it has one."""
        assert self.gauge
        self.amount = amount = self.gauge.amount(level, self._before, self._age)
        self.left_in += amount - self.jumped
        usual, usual_mean = self.gauge.variances(self._age)
        usual += self._doubt
        wide = max(self._variance, usual)
        ratio = (math.log(wide / usual) + (amount - self.mean) ** 2 / wide - amount**2 / usual) / 2
        restless = self.moves > FEW_MOVES
        most = END_EVIDENCE / (FADING_STEPS if restless and not self._returned else END_STEPS)
        ratio = min(ratio, (BACK_DEVIATIONS**2 - amount**2 / usual) / 2, most)
        self._cusum = max(self._cusum + ratio, 0)
        self.note_back(step, self._cusum > 0)
        if ratio < most:
            self._learn(amount)
        if self._cusum > END_EVIDENCE - most / 2:
            return CLEARED
        self.confirmed |= self.rested >= RESTING_STEPS and self.mean**2 > CONFIRMING**2 * usual_mean
        stands_out = self.mean**2 > STANDING_OUT**2 * usual_mean or self._variance > STANDING_OUT * usual
        # Nor is it lost in the usual wander while the readings are further out than that ever takes them.
        stands_out = stands_out or (self.mean > 1 / 2 and self.gauge.off_course(level) > STANDING_OUT)
        if stands_out or self.rested < (FADING_STEPS if restless else RESTING_STEPS):
            return None
        return CLEARED if abs(self.mean) < 1 / 2 else NEW_NORMAL

    @property
    def _age(self) -> int:
        return self.episode.lead_steps + self.episode.age + 1

    def _learn(self, amount: float) -> None:
        self._count = min(self._count + 1, MEAN_STEPS)
        gain, change = 1 / self._count, amount - self.mean
        self.mean += gain * change
        self._variance = (1 - gain) * (self._variance + gain * change**2)
        if self.mean > 1 + UNDONE_SHARE:
            self._largest_mean = max(self._largest_mean, self.mean)
