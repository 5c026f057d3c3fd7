"""Channels and feeds that fall silent or freeze, told from the short gaps and repeats that any stream has."""

from dataclasses import dataclass

import numpy as np

from gridsentry.base.arrays import Flags, Floats, Integers
from gridsentry.conditioning.gaps import moves_of, spans
from gridsentry.conditioning.profile import column_quantiles

# The share of the budget of false alarms that each of the two tests may use.
BUDGET_SHARE = 0.05
# Before any run is seen, one goes on with this chance, as if so many had been.
PRIOR_CHANCE, PRIOR_RUNS = 0.1, 10
# Real runs have longer tails than that law. A run must also be this many times the second longest so far.
LONGER = 2.5
# A channel that repeats less often than this never does so by chance, and a repeat is no reading.
REPEATING_SHARE = 0.02
# The shortest loss. That is enough until the whole feed has shown this many runs that came by chance.
LEAST_STEPS, FEW_RUNS = 3, 3
# A meter at rest repeats as this quantile of the feed's meters do, up to this chance. Its first rest may be this long.
CALMEST, LONGEST_REST, FIRST_REST_STEPS = 0.75, 0.9, 13
# How often runs start just now is a mean over this many steps that have any.
RECENT_STEPS = 48
# A loss is part of what happened up to this many steps from its first, as when a trip cuts off a bus.
SAME_EVENT_STEPS = 2


@dataclass(eq=False)
class Loss:
    """These `columns` have brought nothing new for `steps` steps. It is `over` when most of them are back."""

    columns: Integers
    steps: int
    over: bool = False


class Runs:
    """How long each column has been in a state, and how long such a run can be by chance."""

    def __init__(self, inside: Flags, outside: Flags, chance: float) -> None:
        """The flags have a row per step of the baseline. Each column's longest run there may have been a fault."""
        steps, columns = inside.shape
        self._longest, counts, totals = np.zeros((2, columns)), np.zeros(columns), np.zeros(columns)
        self.lengths, self._none = np.zeros(columns, int), np.zeros(columns, bool)
        for column in np.flatnonzero(inside.any(axis=0)):
            lengths = np.diff(spans(inside[:, column])).ravel()
            self.lengths[column] = lengths[-1] * inside[-1, column]
            lengths.sort()
            self._longest[-len(lengths) :, column] = lengths[-2:]
            counts[column], totals[column] = len(lengths) - 1, lengths[:-1].sum()
        going_on = (totals - counts + PRIOR_CHANCE * PRIOR_RUNS) / (totals + PRIOR_RUNS)
        # The share of its steps that each column spends in the state by chance.
        self.shares = totals / np.maximum(totals + outside.sum(axis=0), 1)
        self._chance, self._starts = chance / columns, np.zeros(columns)
        self._by_chance = self._length_for((counts + PRIOR_CHANCE) / steps, going_on)
        # A column that was hardly ever seen outside the state may stay in it.
        self._by_chance[outside.sum(axis=0) < LEAST_STEPS + REPEATING_SHARE * steps] = np.inf
        self.limits = np.maximum(self._by_chance, LONGER * self._longest[0])
        self.floors, self._by_rest, self._has_run = np.zeros(columns), 0.0, self._longest[0] > 0
        self.running, self._seen = bool(self.lengths.any()), int(counts.sum() + (self._longest[1] > 0).sum())

    @property
    def too_long(self) -> Flags:
        if not self.running:
            return self._none
        if self._seen < FEW_RUNS:
            return (self.lengths >= LEAST_STEPS) & (self.limits < np.inf)
        long = self.lengths >= np.maximum(self.limits, self.floors)
        if np.count_nonzero(long):
            # Runs may have begun to come far more often than in the baseline.
            starts = np.maximum(self._starts[long], self._starts.mean()) + 1e-9
            long[long] = self.lengths[long] >= self._length_for(starts, np.minimum(2 * starts, 0.9))
        return long

    def allow_for_rest(self, banded: Flags, all_banded: bool) -> None:
        """Under a deadband, any signal may come to rest, and its meter then repeats as often as the calmest ones do."""
        if banded.any():
            calm = min(float(np.quantile(self.shares[:-1][banded], CALMEST)), LONGEST_REST)
            self._by_rest = np.log(self._chance) / np.log(calm)
            self.floors[:-1] = np.maximum(self._has_run[:-1] * self._by_rest, FIRST_REST_STEPS * all_banded)

    def update(self, inside: Flags, paused: Flags | bool = False) -> None:
        """A run neither grows nor ends where it is `paused`."""
        self._starts *= 1 - 1 / RECENT_STEPS
        if not (self.running or np.count_nonzero(inside)):
            return
        kept = self.lengths * (inside | paused)
        ended = self.lengths - kept
        if self._seen < FEW_RUNS:
            self._seen += int(np.count_nonzero(ended[ended < LEAST_STEPS]))
        if self._by_rest:
            by_chance = (ended > 0) & (ended < np.maximum(self.limits, self.floors))
            self.floors[:-1][by_chance[:-1]] = max(self._by_rest, self.floors[:-1].max())
        if np.count_nonzero(ended > self._longest[0]):
            # A run far beyond the others was a fault, and teaches nothing.
            ended[ended > LONGER * np.maximum(self.limits, self._longest[1])] = 0
            self._longest = np.sort([*self._longest, ended], axis=0)[1:]
            self.limits = np.maximum(self._by_chance, LONGER * self._longest[0])
        self._starts[inside > self.lengths] += 1 / RECENT_STEPS
        self.lengths = kept + inside
        self.running = bool(np.count_nonzero(self.lengths))

    def _length_for(self, starts: Floats, going_on: Floats) -> Floats:
        """The length that runs seldom reach, if they start at this rate and go on with this chance."""
        # A meter under a deadband rests far longer in a calm hour than in the average one.
        return np.maximum(1 + np.log(self._chance / starts) / np.log(1 - (1 - going_on) ** 2), LEAST_STEPS)


class Losses:
    """The last column of each test stands for the whole feed, which can be told sooner than any one channel."""

    def __init__(self, baseline: Floats, budget_per_1000: float) -> None:
        chance = BUDGET_SHARE * budget_per_1000 / 1000
        empty, repeated = np.isnan(baseline), moves_of(np.vstack([baseline[1], baseline])) == 0
        self._rest = _resting_values(baseline, repeated)
        frozen, moved = repeated & (baseline != 0) & (baseline != self._rest), ~repeated & ~empty
        self._empty = Runs(_with_feed(empty, empty), _with_feed(~empty, True), chance)
        self._frozen = Runs(_with_feed(frozen, ~moved), _with_feed(moved, True), chance)
        banded = self._frozen.shares[:-1] > REPEATING_SHARE
        # A meter that has never repeated is likely to have a deadband if most have.
        all_banded = bool(banded.mean() > 0.5)
        self._frozen.allow_for_rest(banded, all_banded)
        # Under a deadband, the meter of a dead line holds some value within a band of zero.
        digits = np.nan_to_num(
            column_quantiles(np.where(moved, np.abs(np.diff(baseline, axis=0, prepend=np.nan)), np.nan), 0.5)
        )
        self._band = 2 * digits * all_banded
        # Flags for the baseline's readings that were frozen.
        self.stale = np.zeros(baseline.shape, bool)
        limits = np.maximum(self._frozen.limits, self._frozen.floors)
        for column in np.flatnonzero(frozen.sum(axis=0) >= limits[:-1]):
            for start, stop in spans(frozen[:, column]):
                self.stale[start:stop, column] = stop - start >= limits[column]
        self._never_repeats = (frozen & ~self.stale).sum(axis=0) + 1 < REPEATING_SHARE * moved.sum(axis=0)
        self._last = baseline[-1].copy()
        self._lost = self._too_long()
        self._open: list[Loss] = []
        self.new: list[Loss] = []

    def next(self, values: Floats, complete: bool) -> Floats:
        """The readings, with NaN for the frozen ones. `new` then holds the losses that this step shows."""
        repeated = values == self._last
        if complete and not (self._empty.running or self._frozen.running or 1 in repeated.tobytes()):
            self._last = values
            return values
        empty = np.isnan(values)
        self._last = values if complete else np.where(empty, self._last, values)
        frozen = repeated & (np.abs(values) > self._band) & (values != self._rest)
        silent, stopped = np.zeros((2, len(values) + 1), bool)
        silent[:-1], silent[-1] = empty, np.count_nonzero(empty) == len(values)
        stopped[:-1], stopped[-1] = frozen, np.count_nonzero(repeated | empty) == len(values) and frozen.any()
        self._empty.update(silent)
        self._frozen.update(stopped, paused=silent)
        self._follow(self._too_long())
        stale = frozen & (self._never_repeats | self._lost[:-1] | self._lost[-1])
        return np.where(stale, np.nan, values) if np.count_nonzero(stale) else values

    def _too_long(self) -> Flags:
        return self._empty.too_long | self._frozen.too_long

    def _follow(self, lost: Flags) -> None:
        self.new = []
        if not self._open and not np.count_nonzero(lost):
            self._lost = lost
            return
        lengths = np.maximum(self._empty.lengths, self._frozen.lengths)
        fresh, self._lost = lost & ~self._lost, lost
        for loss in self._open:
            loss.steps += 1
            whole = len(loss.columns) == len(lost) - 1 and loss.steps <= lengths[-1] + 1
            loss.over = not whole and bool(
                2 * np.count_nonzero(lengths[loss.columns] >= loss.steps - 1) <= len(loss.columns)
            )
            # Channels that stopped together are one loss, though each takes its own time to show it.
            if not loss.over:
                fresh &= np.abs(lengths - loss.steps) > 1
                fresh[loss.columns] = False
        self._open = [loss for loss in self._open if not loss.over]
        if fresh.any():
            steps = int(lengths[-1] if fresh[-1] else lengths[fresh].min())
            feed = lengths[-1] >= steps - 1
            self.new = [Loss(np.arange(len(lost) - 1) if feed else np.flatnonzero(fresh), steps)]
            self._open += self.new


def _with_feed(flags: Flags, idle: Flags | bool) -> Flags:
    """Add the whole feed: it is in the state if some channel is, and all the others are `idle`."""
    return np.concatenate(
        [flags, flags.any(axis=-1, keepdims=True) & np.all(idle | flags, axis=-1, keepdims=True)], axis=-1
    )


def _resting_values(baseline: Floats, repeated: Flags) -> Floats:
    """Any meter may rest at zero. One may also rest at an end of its range, as an inverter does at its limit."""
    ends = np.array([np.fmin.reduce(baseline), np.fmax.reduce(baseline)])
    rests = np.array([(repeated & (baseline == end)).sum(axis=0) for end in ends])
    mostly = 2 * rests.max(axis=0) > np.maximum(repeated.sum(axis=0), 2 * LEAST_STEPS)
    return np.where(mostly, np.choose(rests.argmax(axis=0), ends), 0)
