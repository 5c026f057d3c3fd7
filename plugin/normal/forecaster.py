"""From samples to innovations: the model, its filter and its history, through gaps, operations and known jumps."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Protocol

import numpy as np
from numpy.linalg import norm
from scipy.linalg.blas import ddot
from scipy.special import ndtri

from gridsentry.base.arrays import Flags, Floats, Integers
from gridsentry.base.seeds import random_stream
from gridsentry.base.threads import single_threaded
from gridsentry.conditioning.profile import profile_of
from gridsentry.conditioning.statuses import Statuses
from gridsentry.normal.baseline import FirstFit
from gridsentry.normal.cycle import Cycle
from gridsentry.normal.filter import AGES, FRESH_START, SETTLING_STEPS, Filter, Inflation
from gridsentry.normal.forecast import MEMORY_STEPS, exponential_means
from gridsentry.normal.history import MAX_STEPS, SHORT_GAP_STEPS, History, joined
from gridsentry.normal.missing import FIRST_READINGS, LEAST_READINGS, Missing
from gridsentry.normal.model import Model, fit_model
from gridsentry.normal.moves import FAMILIAR_SHARE, MAX_FAMILIAR, Allowance, Move, familiar_jumps
from gridsentry.normal.operations import Expected, Operations
from gridsentry.normal.steps import StepEvidence

# The model is refitted when the history has grown by a share. A fit costs as much as it has readings, so the share
# rises from the first to the second between these numbers of them.
REFIT_GROWTHS, REFIT_READINGS, MIN_REFIT_STEPS = (0.35, 0.8), (100_000, 400_000), 8
# One that gives no monitor its score waits this many times as long, and one that is in doubt this many times less.
IDLE_PACE, HASTE = 3, 4
# Noise passes `level` in any series about once in this many steps. Evidence of `CLEAR` times that is no noise,
# and of `WILD` times no part of normal operation. From `MARGINAL` times on it is worth a look.
RARE_STEPS, MARGINAL, CLEAR, WILD = 10_000, 0.8, 1.3, 2.5
# Clear evidence that a monitor scores itself has raised its alarm within this many steps, if it ever does.
SCORED_PATIENCE = 5
# After a longer gap, a cycle has moved on too far for the filter's allowance for a changed slope.
LONG_GAP_STEPS = 16
# Up to this many plain steps may wait, to be taken together.
WAITING_STEPS = 256


class Cause(Protocol):
    def shift(self, jump: Floats) -> None:
        """Take a further part of the jump that it caused."""


class Forecaster:
    """Fitted on the `head` share of a baseline. `walk_forward` must then take it through the rest.

    After a step, `values` are its readings without gaps, and `missing` flags those that are made up. The step is
    `sudden` if an innovation passes `level`, and `excused` if it held a jump with a known cause.

    Three sums say what the readings have gained: `offset`, by operations and by changes that became normal;
    `changes`, by those that are still open; and `jumps`, by every jump but an operation's. A tracker sets `changes`,
    and turns `learning` off while the readings are not normal. It `is_scored` if its step evidence is a score.
    While nobody needs its innovations it `may_wait`, and is then up to date only after `take_waiting`.
    """

    def __init__(
        self,
        meters: Floats,
        statuses: Floats,
        skipped: Integers,
        names: Sequence[str],
        status_names: Sequence[str],
        noise: Floats,
        head: float = 1,
        is_scored: bool = False,
        stated: Mapping[str, Floats] | None = None,
    ) -> None:
        self._names, self._random, self.is_scored = names, random_stream(0, "forecaster"), is_scored
        self.profile = profile_of(meters[-2 * MAX_STEPS :], names, noise)
        self.level = float(-ndtri(1 / (2 * RARE_STEPS * (len(names) + AGES))))
        known = {place: stated[name] for place, name in enumerate(status_names) if stated and name in stated}
        self.history, self.operations = History(len(names)), Operations(len(names), statuses.shape[1], known)
        self._statuses = Statuses(statuses, status_names) if statuses.shape[1] else None
        operations = self._statuses.changes if self._statuses else statuses
        first = FirstFit(
            meters, skipped, np.any(operations != 0, axis=1), head, self.history.capacity, self.profile, self._random
        )
        self._baseline = meters, skipped, operations, first
        self.head, self.familiar, self._missing = first.head, first.familiar, Missing(meters[: first.head])
        self._jump_spread, self._switches = first.jump_spread, first.switches
        self._handed_out: Floats
        self._use(Filter(first.model, first.means))

        self.values: Floats = first.model.centre
        self.missing: Flags | None = None
        self.learning, self.sudden, self.excused = True, False, False
        self.changes: Floats = np.zeros(len(names))
        self.offset = self.jumps = self.dormant = self._lasting = self.changes
        # The time of the last jump that was taken out, and that up to which the history is known to be normal.
        self.restarted, self.trusted_until = -2 * AGES, 0
        # That of the last which was no normal operation, and that at which a change last became normal.
        self.shifted, self.accepted = self.restarted, -1
        self.may_wait, self._room = False, 0.0
        self._waiting: list[Floats] = []
        self._cause: Cause | None = None
        self._operated: Floats | None = None
        self._blind_steps, self._patience, self._fitted_at, self._refit_time = 0, 0, 0, math.inf
        self._unknown_steps = 0

    @property
    def model(self) -> Model:
        return self.filter.model

    @property
    def since_restart(self) -> int:
        return self.history.now - self.restarted

    @property
    def operated(self) -> Sequence[Floats]:
        """The directions in which known operations have moved the readings."""
        return familiar_jumps(self.operations.jumps, self.model).directions if len(self.operations.jumps) else ()

    @cached_property
    def cycle(self) -> Cycle:
        """It is often first asked for at an alarm, whose slow onset must not be part of it."""
        rows, times, _ = self.history.normal_rows()
        count = max(np.searchsorted(times, self._fitted_at, side="right"), 3 * len(times) // 4, 1)
        return (
            Cycle(rows[:count], times[:count]) if len(rows) else Cycle(self.model.centre[None].copy(), np.zeros(1, int))
        )

    def walk_forward(self) -> Iterator[int]:
        """Take each row of the baseline that is not yet known as if it were live, and yield its number."""
        meters, skipped, operations, first = self._baseline
        del self._baseline
        start = self.head if first.tidy else 0
        self.history.extend(meters[:start])
        for row in range(start, len(meters)):
            if row == self.head:
                self._refit(fit=not first.tidy)
            self.skip(int(skipped[row]))
            self._advance(meters[row], operations[row], row in first.jump_rows)
            yield row
        self._refit(fit=start < len(meters))
        self.trusted_until = self.history.now

    def skip(self, steps: int) -> None:
        """The history follows a long gap only once that has ended."""
        if self._waiting:
            self.take_waiting()
        self._room = 0
        self.history.skip(min(steps, max(LONG_GAP_STEPS - self._blind_steps, 0)))
        self._blind_steps += steps

    def advance(self, meters: Floats, statuses: Floats) -> None:
        if self.may_wait and len(self._waiting) < self._room and not math.isnan(ddot(meters, meters)):
            return self._waiting.append(meters)
        if self._waiting:
            self.take_waiting()
        self._advance(meters, self._statuses.next(statuses) if self._statuses else statuses)
        idle = self.may_wait and not self._is_busy()
        self._room = min(WAITING_STEPS, self._refit_time - self.history.now) if idle else 0

    @single_threaded
    def take_waiting(self) -> None:
        """All at once, but for the latest steps, and those from a jump on. The filter must see each of those."""
        if not self._waiting:
            return
        rows, self._waiting, self._room = np.array([self.values, *self._waiting]), [], 0
        jumps = (np.abs(np.diff(rows, axis=0)) > self.level * self.model.wander_of_channels(1)).any(axis=1)
        if count := max(int(np.append(jumps, True).argmax()) - AGES, 0):
            self.filter.pass_over(rows[1 : 1 + count])
            self.history.extend(rows[1 : 1 + count] - self.offset)
        for values in rows[1 + count :]:
            self._advance(values, values[:0])

    def move(self, age: int) -> Move:
        """The step that began `age` steps before the last."""
        spread = np.broadcast_to(self.steps.spread, self.steps.evidence.shape)[age, :-1]
        return Move(self.model, *self.filter.move_at(age), spread, self.missing)

    def restart(self, age: int, cause: Cause | None) -> None:
        """Take a jump of unknown size out of the innovations, `age` steps before the last."""
        self._hand_out(self.filter.steps[-1 - age].jump.total)
        self.filter.restart(age)
        self._cause, self._patience = cause, 0
        self.restarted = self.shifted = self.history.now
        self._hand_out(self.filter.jump.total)

    def suspect(self) -> None:
        """The last steps may hold a jump. If it is clear and no alarm claims it, it is taken out, or it would echo."""
        self._patience = self._patience or (SCORED_PATIENCE if self.is_scored else AGES - 1)

    def hasten_refit(self) -> None:
        """The model may be out of date, as it is when a season turns."""
        self._refit_time = min(self._refit_time, self._fitted_at + self._refit_steps // HASTE)

    def disown(self, cause: Cause) -> None:
        if self._cause is cause:
            self._cause = None

    def make_normal(self, jump: Floats | float) -> None:
        """From now on the readings are normal with this jump in them."""
        self._lasting = self._lasting + jump
        self.offset = self._lasting + self.operations.offset

    def accept(self, jump: Floats | float) -> None:
        """A change has become normal, with this jump in it. What the readings showed until now is explained."""
        self.make_normal(jump)
        self.accepted = self.restarted = self.shifted = self.history.now
        # The jump is not known so exactly that it puts the readings back in their old range.
        self.trusted_until = self.history.now + AGES
        self._refit_time = min(self._refit_time, self.trusted_until)

    def forget(self, direction: Floats, weights: Floats, steps: int, kept: int) -> None:
        """Forecast as if the readings had kept to their cycle in the last `steps`, but for the last `kept` of those.

        A change that was no plain step has gone into the means, and would echo for as long as their memory lasts.
        Only its `direction` is put back, of which the `weights` measure the amount.
        """
        history, cycle = self.history, self.cycle
        times = history.latest_times(history.capacity)
        rows, changed = history.at(times), (history.now - steps < times) & (times <= history.now - kept)
        earlier = ~history.normal[times % history.capacity] & (times <= history.now - steps)
        rows[earlier] = cycle.at(times[earlier])
        rows[changed] -= np.outer((rows[changed] - cycle.at(times[changed])) @ weights, direction)
        self._hand_out(self.filter.jump.total)
        self._use(Filter(self.model, exponential_means(rows[:-1]) + self.offset))
        self.filter.advance(self.values)
        self.cycle, self.restarted, self.shifted, self._patience = cycle, history.now, history.now, 0

    def familiar_for(self, move: Move) -> Allowance:
        """What the jumps of the baseline may explain: nothing, of a move far larger than their sizes scatter."""
        if self._switches and self._switches.steps_since >= AGES:
            return Allowance()
        noise, directions = self.model.noise, self.familiar.directions
        largest = max((norm(direction / noise) for direction in directions), default=0) / FAMILIAR_SHARE
        too_large = norm(move.size / noise) > largest * (1 + self.level * self._jump_spread)
        return Allowance() if too_large else self.familiar

    def add_familiar(self, jumps: Sequence[Floats]) -> None:
        self.familiar = Allowance([*self.familiar.directions, *jumps][:MAX_FAMILIAR])
        self._refit_time, self._switches = self.history.now, None

    def start_again(self, steps: int) -> None:
        """Only the last steps show what is normal now."""
        if len(self.history.latest_times(steps)) >= FIRST_READINGS:
            self.history.keep_only(steps)
            self.trusted_until = self.history.now
            self.profile = profile_of(self.history.normal_rows()[0], self._names, self.profile.stated)
            self._refit()

    def _advance(self, values: Floats, operation: Floats, jumped: bool = False) -> None:
        if self._patience or self.history.now >= self._refit_time or self.filter.jump.total is not self._handed_out:
            self._catch_up()
        if self._statuses:
            self.operations.leak()
            self.make_normal(0)
            if np.count_nonzero(operation):
                self._operated = operation if self._operated is None else self._operated + operation
        history, stored, inflation, self.missing, self.excused = self.history, values, None, None, False
        if self._blind_steps or self._missing.watchful or math.isnan(ddot(values, values)):
            if np.count_nonzero(absent := np.isnan(values)) == len(values):
                self.sudden, self.missing = False, absent
                return self.skip(1)
            if self._blind_steps > LONG_GAP_STEPS:
                self._bridge_gap()
            values, self.missing, inflation = self._missing.fill(values, self.filter, self._blind_steps)
            if self._unknown_steps:
                inflation = FRESH_START._replace(blind_steps=inflation.blind_steps if inflation else 1)
                self._unknown_steps = (self._unknown_steps - 1) * bool(absent.any())
            # A guess has no noise, and would make its channel look more exact than it is.
            stored = values + self.missing * self.model.noise * self._random.standard_normal(len(values))
            self._blind_steps = 0
            if np.count_nonzero(self._missing.arrived):
                self._refit_time = history.now - self._refit_steps
        self.values = values
        if self._switches:
            self._switches.see(values)
        if jumped or inflation or self._operated is not None:
            jumped = self._allow_for_jump(values, FRESH_START if jumped else inflation)
        else:
            self.filter.advance(values)
            if self.sudden and self.since_restart and len(self.filter.steps) > 1:
                self._drop_outlier()
        history.add(stored, self.offset, self.learning, jumped)
        if jumped:
            self.restarted, self.shifted = history.now, self.shifted if self.excused else history.now
        self.sudden = self.filter.steps[-1].peak > self.level
        if self.familiar.directions and (self.sudden or self.steps.strongest()[0] > self.level):
            self._excuse_familiar(0 if self.sudden else self.steps.likeliest_age())
        if self.sudden:
            self.suspect()

    def _is_at_fault(self) -> bool:
        """The baseline is normal. If it keeps surprising the model, those were no jumps, and must be learnt."""
        return not self.trusted_until and bool((self.history.read & ~self.history.normal).sum() > 2 * AGES)

    def _is_busy(self) -> bool:
        """Whether the next step may need more than a forecast."""
        gaps = self._blind_steps or self._missing.watchful
        jumps = self.sudden or self._patience or self.filter.jump.age < SETTLING_STEPS
        return bool(gaps or jumps or self._statuses or self.familiar.directions)

    def _bridge_gap(self) -> None:
        """The means go on along the cycle. Of a gap that would cost much of the history, only the phase counts."""
        history, steps = self.history, self._blind_steps
        cycle = self.cycle if history.normal.sum() >= FIRST_READINGS else None
        period = cycle.period if cycle else 1
        if cycle and period > 1:
            past = history.now - LONG_GAP_STEPS - np.arange(4 * int(MEMORY_STEPS[-1]))[::-1]
            self.filter.shift(exponential_means(cycle.at(past + steps) - cycle.at(past)))
        # Nothing says how far readings wander in longer than they were seen. Angles come back a step after the rest.
        self._unknown_steps = 2 * int(steps > history.normal.sum())
        rest = steps - LONG_GAP_STEPS
        history.skip(rest % period if steps > history.capacity // 4 else rest)

    def _catch_up(self) -> None:
        """What the last step left to do, now that its verdict is known."""
        jump, now = self.filter.jump, self.history.now
        # A jump's estimate improves ever more slowly, so it is handed out whenever its age has doubled.
        if jump.total is not self._handed_out and (jump.age.bit_count() == 1 or jump.age == SETTLING_STEPS):
            self._hand_out(jump.total)
        if self._patience:
            self._patience -= 1
            if not self._patience and self.steps.strongest()[0] > CLEAR * self.level and not self._is_at_fault():
                self.restart(age := self.steps.likeliest_age(), None)
                self.history.leave_out(age + 1)
        if now >= self._refit_time and self.learning:
            # Not just after a jump, unless jumps have kept it waiting for long.
            overdue = now - self._refit_time > self._refit_steps // 2
            if self.since_restart > 1 if overdue else self.since_restart > AGES and not self._patience:
                self._refit()

    def _allow_for_jump(self, values: Floats, inflation: Inflation | None) -> bool:
        """Take a step after a gap or an operation, and say whether it may have held a real jump."""
        self._hand_out(self.filter.jump.total)
        operation, self._operated, self._cause = self._operated, None, None
        if operation is not None:
            # The baseline holds no event, so there each operation teaches, whatever was stated of it.
            is_tested = inflation is None and self.trusted_until
            expected = self.operations.expected(operation, self.model) if is_tested else None
            # A fresh start would lose the evidence that has been building up.
            if expected and (self.steps.strongest()[0] > MARGINAL * self.level or self._hides_event(values, expected)):
                self.operations.assume(operation, expected.jump)
                self.make_normal(0)
                self.filter.shift(expected.jump)
                self.filter.advance(values)
                # What is left is a jump like any other, which the monitors must see.
                return False
            self.operations.add(operation)
            inflation, self._cause = FRESH_START, self.operations
        assert inflation
        self.filter.advance(values, inflation)
        self._hand_out(self.filter.jump.total)
        self.excused = bool(np.abs(self.filter.steps[-1].errors).max() > self.level)
        return self.excused or inflation.fresh or inflation.blind_steps > SHORT_GAP_STEPS

    def _hides_event(self, values: Floats, expected: Expected) -> bool:
        """Whether more has moved than an operation. A control often acts because of an event, in its very step."""
        move, deviations = values - self.filter.forecast() - expected.jump, np.sqrt(expected.variances)
        left = self.model.split(move if self.missing is None else move * ~self.missing)
        left = self.model.as_gaussian(left / deviations) * deviations
        return bool(np.abs(self.steps.of_move(left, expected.variances)).max() > self.level)

    def _drop_outlier(self) -> None:
        clear = np.abs(self.model.as_gaussian(self.filter.steps[-2].innovations)).max() > CLEAR * self.level
        if self.filter.drop_outlier() and clear:
            self.history.leave_out(1)

    def _excuse_familiar(self, age: int) -> None:
        move, shifted = self.move(age), self.shifted
        left, (share,) = move.explained_by([self.familiar_for(move)])
        if left.max() < min(self.level, move.deviations_of(share) / 2):
            self.restart(age, None)
            self.history.mark_jump(age)
            self.sudden, self.excused, self.shifted = False, True, shifted

    def _hand_out(self, total: Floats) -> None:
        """Give the cause of the last jump what its estimate has gained."""
        if total is self._handed_out:
            return
        jump, self._handed_out = self.model.join(total - self._handed_out), total
        if self._cause:
            self._cause.shift(jump)
        if self._cause is self.operations:
            self.make_normal(0)
        else:
            self.jumps = self.jumps + jump

    @single_threaded
    def _refit(self, fit: bool = True) -> None:
        history, arrived = self.history, self._missing.arrived
        if welcome := fit and arrived.any():
            past = history.make_up_past(arrived, self._missing.first_readings(arrived))
            self.profile = self.profile.updated(arrived, profile_of(past, self._names, self.profile.stated))
        if fit and history.normal.sum() - (history.normal & history.jumps).sum() >= LEAST_READINGS:
            self._hand_out(self.filter.jump.total)
            rows, _, seams = history.normal_rows()
            rows = joined(rows, seams, self.model)
            model = fit_model(rows, self.profile, None if welcome else self.model.noise)
            anew = welcome or self._is_at_fault()
            self._use(Filter(model, exponential_means(rows) + self.offset) if anew else self.filter.with_model(model))
        known = int(history.normal.sum())
        # A young model has much to learn, however wide it is.
        readings = known * min(len(self._names), REFIT_READINGS[1] / MAX_STEPS)
        steps = max(int(known * np.interp(readings, REFIT_READINGS, REFIT_GROWTHS)), MIN_REFIT_STEPS)
        self._refit_steps = steps if self.is_scored else min(IDLE_PACE * steps, MAX_STEPS)
        self._fitted_at, self._refit_time = history.now, history.now + self._refit_steps

    def _use(self, follower: Filter) -> None:
        self.filter, self.steps, self._handed_out = follower, StepEvidence(follower), follower.jump.total
        vars(self).pop("cycle", None)
