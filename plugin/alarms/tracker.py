"""The changes in force: which of them a move belongs to, and when each has ended."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gridsentry.alarms.alarm import CALM_STEPS, Alarm
from gridsentry.alarms.attribution import Attribution, attribute, undoing
from gridsentry.alarms.calibration import Calibration, FixedLevel, is_near
from gridsentry.alarms.change import END_STEPS, RESTING_STEPS, UNDONE_SHARE, Change, StepChange
from gridsentry.alarms.direction import off_course, place_of, slow_place
from gridsentry.alarms.gauge import Gauge
from gridsentry.alarms.habits import Habits
from gridsentry.alarms.phase import PhaseNamer
from gridsentry.base.arrays import Floats
from gridsentry.channels import unit_of
from gridsentry.normal.cycle import Cycle
from gridsentry.normal.filter import AGES
from gridsentry.normal.forecaster import MARGINAL, WILD, Forecaster
from gridsentry.normal.moves import VARIATION, Allowance, Move
from gridsentry.protocol import CLEARED, NEW_NORMAL, Context, Episode, Monitor

# A faint change's direction is estimated again at these ages. So is that of any change that has grown this many times.
REVIEW_AGES, GROWTH = (1, 2, 4, 8), 1.5
# An echo of a jump in a monitor's own memory lasts for no more than this many steps, and this many of those memories.
ECHO_STEPS, ECHO_MEMORIES = 100, 4
MAX_CHANGES = 8


class Tracker(Alarm):
    """The monitor says that a step is strange, and the forecaster's innovations say what moved.

    A change that began with a step is followed by its gauge. One that began slowly has no level to come back to,
    and lasts until the score is calm. The tracker `cleans` the readings of a monitor that cannot be told of jumps.
    """

    def __init__(
        self,
        name: str,
        monitor: Monitor,
        rule: Calibration | FixedLevel,
        episodes: list[Episode],
        forecaster: Forecaster,
        context: Context,
    ) -> None:
        super().__init__(name, monitor, rule, episodes)
        self._forecaster, self._meters, self._hold_steps = forecaster, context.meters, context.hold_steps
        self._is_told = hasattr(monitor, "jumped") or getattr(monitor, "forecaster", None) is forecaster
        # A level from theory is about the readings as they are, so they are left so.
        self.cleans = not (self._is_told or isinstance(rule, FixedLevel))
        self._changes: list[Change] = []
        # Changes that became normal but may still end, with the time until which they are looked for.
        self._dormant: dict[Change, float] = {}
        self._next_expiry = math.inf
        self._sized: set[Episode] = set()
        self._steps: deque[int] = deque(maxlen=AGES)
        self._scores: deque[float] = deque(maxlen=AGES + 1)
        self._echo_steps, self._may_restart = 0, False
        self._habits = Habits()
        self._phases = PhaseNamer(context.meters)

    def judge(self, step: int, score: float, threshold: float) -> Sequence[Episode]:
        forecaster, high = self._forecaster, score > threshold
        self._steps.append(step)
        self._scores.append(score)
        if high:
            forecaster.take_waiting()
        if forecaster.history.now >= self._next_expiry:
            self._review_dormant()
        if forecaster.excused:
            self._below = 0
        # Soon after a high score or a known jump, a high score may be an echo.
        fresh = self._below >= CALM_STEPS
        # Once its slow evidence is gone, a slow change is over, however the steps' evidence still echoes it.
        echo = forecaster.is_scored and self._changes and not high and score == forecaster.steps.strongest()[0]
        self._count(-math.inf if echo else score, threshold)
        self._echo_steps, self.quiet = 0 if fresh else self._echo_steps + 1, True
        if not (high or self._changes or (forecaster.sudden and self._dormant)):
            forecaster.may_wait = not (self._is_told or self._dormant)
            self._calibrate(score)
            return ()
        forecaster.may_wait = False
        for episode in self.open:
            episode.age += 1
        count, self._verdict = len(self.episodes), (step, score, threshold)
        mover = self._sort_out(fresh) if high or forecaster.sudden or self._changes else None
        if high and (mover := mover or self._likeliest()):
            self._credit(mover)
        elif not high and not self._changes:
            self._calibrate(score)
        self.quiet = not high and (forecaster.is_scored or len(self._step_changes()) == len(self._changes))
        for change in list(self._changes):
            self._follow(change, change is mover)
        forecaster.changes = self._offset_of(None)
        forecaster.learning = not any(change.strong for change in self._changes)
        return self.episodes[count:]

    def _calibrate(self, score: float) -> None:
        """Only on step evidence, where a score has that in it: slow evidence would take the threshold along."""
        self.rule.add(self._forecaster.steps.strongest()[0] if self._forecaster.is_scored else score)

    def _step_at(self, age: int) -> int:
        """The filter's steps reach back into the baseline, where nothing can have ended."""
        return self._steps[max(len(self._steps) - 1 - age, 0)]

    def _step_changes(self) -> list[StepChange]:
        return [change for change in self._changes if isinstance(change, StepChange)]

    def _likeliest(self) -> Change | None:
        """The change behind a high score that shows no new move."""
        return min(self._changes, key=lambda change: (isinstance(change, StepChange), change.rested), default=None)

    def _credit(self, change: Change) -> None:
        (_, score, threshold), episode, slow = self._verdict, change.episode, not isinstance(change, StepChange)
        episode.peak_score = max(episode.peak_score, score)
        if not change.strong and (slow or self._forecaster.is_scored):
            episode.strong = not is_near(score, self.rule.levels.centre, threshold)
            self._forecaster.history.leave_out(
                change.strong * (episode.age + (2 * AGES if slow else episode.lead_steps + 1))
            )

    def _sort_out(self, fresh: bool) -> Change | None:
        """Give the latest move to a known cause or to a new change, and return the change that moved."""
        forecaster, (_, score, threshold) = self._forecaster, self._verdict
        high, level = score > threshold, threshold if forecaster.is_scored else forecaster.level
        # Step evidence never echoes.
        may_be_echo = not (fresh or forecaster.is_scored)
        if high and self._may_restart and not self._changes and self._echo_steps > self.linger_steps:
            self.stuck, self._may_restart = True, False
        if forecaster.steps.strongest()[0] > (MARGINAL * level if fresh and high else level):
            # While the alarm is on anyway, only evidence that noise seldom gives is worth a second episode.
            least = max(level, forecaster.level) if self._changes or may_be_echo else 0
            return self._explain_move(level, may_open_above=least if high else math.inf)
        outlasts_echo = self._echo_steps > ECHO_STEPS + ECHO_MEMORIES * self.rule.levels.memory_steps
        if (
            high
            and not self._changes
            and (not may_be_echo or (outlasts_echo and not isinstance(self.rule, FixedLevel)))
        ):
            place, unrest = slow_place(forecaster)
            self.rule.withdraw(2 * AGES)
            self._add(change := Change(self._open(*self._verdict), forecaster, place))
            change.note_move(unrest)
            return change
        return None

    def _explain_move(self, level: float, may_open_above: float) -> Change | None:
        forecaster, age = self._forecaster, self._forecaster.steps.likeliest_age()
        move = forecaster.move(age)
        explained, large = min(level, MARGINAL * move.strongest), move.strongest > WILD * level
        # No cause is known so well that it leaves nothing of a huge move.
        explained = max(explained, min(VARIATION * move.strongest, WILD * level))
        if may_learn := not self.cleans and forecaster.familiar_for(move).directions:
            self._learn_habit(move, explained)
        if self._wakes_dormant(move, age, explained):
            return None
        for over in [one for one in self._step_changes() if large and one.back_steps - age >= END_STEPS]:
            # Only its tail was awaited.
            self._remove(over, CLEARED)
        # None stands for normal operation.
        owners: list[Change | None] = [*self._changes, *[None][: len(forecaster.familiar.directions)]]
        causes = [change.allowance(move, large) if change else self._familiar(move, level) for change in owners]
        offsets = [change.offset if change else np.zeros(len(move.size)) for change in owners]
        found = (len(self._changes) > 1 and undoing(move, offsets, explained)) or attribute(move, causes, explained)
        if found.left > explained and not (found.left > may_open_above and self._is_seen(age)):
            return None
        owner = self._begin(move, age, found) if found.left > explained else owners[int(np.argmax(found.deviations))]
        forecaster.restart(age, owner)
        for change, share, deviations in zip(owners, found.shares, found.deviations, strict=True):
            if change is owner or deviations > level:
                self._move(change, owner, share, move, age, deviations > WILD * level)
        if owner is None:
            forecaster.history.mark_jump(age)
        elif owner.strong:
            forecaster.history.leave_out(age + 1)
        if may_learn and owner and found.left > explained:
            self._habits.add(owner, move, forecaster.history.now)
        return owner

    def _familiar(self, move: Move, level: float) -> Allowance:
        """A familiar jump explains nothing if it would leave more channels to explain than have moved."""
        familiar, covariance = self._forecaster.familiar_for(move), move.covariance
        limits = level * np.sqrt(covariance.variances + np.sum(covariance.directions**2, axis=1))
        left = move.size - familiar.share(covariance.inflated(directions=familiar.directions).solve(move.size))
        return Allowance() if np.sum(abs(left) > limits) > np.sum(abs(move.size) > limits) else familiar

    def _is_seen(self, age: int) -> bool:
        """Whether the monitor responded to a move. A score that was high anyway must rise by as much as a quiet one."""
        (_, score, threshold), before = self._verdict, self._scores[max(len(self._scores) - 2 - age, 0)]
        if self._forecaster.is_scored or before <= threshold or len(self._scores) < age + 2:
            return True
        # A change that has only just moved may have scored higher still.
        restless = any(change.rested < RESTING_STEPS for change in self._step_changes())
        return restless or score - before > threshold - self.rule.levels.centre

    def _learn_habit(self, move: Move, level: float) -> None:
        forecaster = self._forecaster
        if stray := self._habits.match(move, forecaster.history.now, forecaster.familiar, level):
            forecaster.add_familiar([stray.jump, move.size])
            if stray.change in self._changes:
                forecaster.accept(stray.change.offset)
                self._remove(stray.change, NEW_NORMAL)
            self._dormant.pop(stray.change, None)
            self._review_dormant()

    def _begin(self, move: Move, age: int, found: Attribution) -> Change:
        forecaster = self._forecaster
        if found.shares:
            own = move.series - move.model.split(np.sum(found.shares, axis=0))
            move = Move(move.model, own, move.variances, missing=forecaster.missing)
        before = forecaster.filter.forecast(age) - self._usual(forecaster.cycle, age) - forecaster.changes
        self.rule.withdraw(0 if self._changes else age)
        change = StepChange(self._open(*self._verdict), forecaster, place_of(forecaster, move), before, age)
        change.episode.strong = move.strongest > WILD * forecaster.level
        change.note_move(change.direction, move.unseen)
        self._add(change)
        return change

    def _move(
        self, change: Change | None, owner: Change | None, share: Floats, move: Move, age: int, large: bool
    ) -> None:
        """The `owner` got the whole jump, and passes on each other change's share."""
        if change is not owner and owner:
            owner.shift(-share)
        if change is not owner and change:
            change.shift(share)
        if change:
            change.note_move(share, move.unseen)
            change.episode.strong |= large
        if isinstance(change, StepChange):
            sharp = large and not age and abs(change.amount_in(share)) > UNDONE_SHARE
            change.note_return(self._level_of(change), self._step_at(age), age, sharp)
        elif change:
            change.fell_at = self._step_at(age) if change.amount_in(share) < -UNDONE_SHARE else None

    def _wakes_dormant(self, move: Move, age: int, level: float) -> bool:
        """Whether the move undoes a change that had become normal."""
        forecaster = self._forecaster
        for change in reversed(self._dormant):
            undone = abs(change.jumped + change.amount_in(move.size)) < abs(change.jumped) / 2
            if undone and move.left_by_return(change.jumped * change.direction) < level:
                forecaster.restart(age, None)
                if self._dormant.pop(change) == math.inf:
                    forecaster.make_normal(-change.offset)
                else:
                    for other in self._step_changes():
                        other.rebase(-change.offset)
                    if change.episode.outcome == NEW_NORMAL or change.strong:
                        change.episode.stop, change.episode.outcome = self._step_at(age), CLEARED
                if change.strong:
                    forecaster.history.mark_jump(age)
                self._below = 0
                self._review_dormant()
                return True
        return False

    def _review_dormant(self) -> None:
        forecaster = self._forecaster
        kept = [(change, until) for change, until in self._dormant.items() if forecaster.history.now < until]
        self._dormant = dict(kept[-MAX_CHANGES:])
        self._next_expiry = min(self._dormant.values(), default=math.inf)
        offsets = [change.offset for change, until in self._dormant.items() if until < math.inf]
        forecaster.dormant = np.sum([np.zeros(len(self._meters)), *offsets], axis=0)

    def _usual(self, cycle: Cycle, age: int = 0) -> Floats:
        return self._forecaster.offset + cycle.at(self._forecaster.history.now - age)

    def _level_of(self, change: StepChange) -> Floats:
        """The readings less their usual course, and less the other changes."""
        level = self._forecaster.values - self._usual(change.cycle)
        return level - self._offset_of(change) if len(self._changes) > 1 else level

    def _offset_of(self, except_for: Change | None) -> Floats:
        offsets = [change.offset for change in self._step_changes() if change is not except_for]
        return sum(offsets[1:], offsets[0]) if offsets else np.zeros(len(self._meters))

    def _follow(self, change: Change, moved: bool) -> None:
        (step, score, threshold), episode = self._verdict, change.episode
        if isinstance(change, StepChange):
            self._review(change)
            change.rested += 1
            outcome = None if self._is_hidden(change) else change.follow(self._level_of(change), step)
            # A high score holds the alarm, unless it may be an echo in the monitor's memory.
            if self._below < 2 and not self.cleans and change is self._likeliest():
                outcome = None
        else:
            change.rested = 0 if score > threshold else change.rested + 1
            # Slow evidence takes some steps to see that a jump has ended the change.
            fell_at = change.fell_at
            change.note_back(step if fell_at is None or fell_at < self._steps[0] else fell_at, not score > threshold)
            is_due = episode.age % AGES == AGES - 1 and not change.rested
            if is_due and (place := slow_place(self._forecaster)[0]).evidence > change.evidence:
                change.aim(self._forecaster, place)
                change.amount = change.mean = 1.0
            if episode.age % (AGES // 4) == 0 and self._may_echo(change):
                self._follow_course(change)
            is_back = self.calm and not (change.off_course and self._may_echo(change))
            outcome = CLEARED if is_back and change.rested >= AGES * self._forecaster.is_scored else None
        self._describe(change, moved)
        crowded = len(self._changes) > MAX_CHANGES and change is self._changes[0]
        if episode.age >= self._hold_steps or crowded:
            self._accept(change, crowded)
        elif outcome and episode.age:
            self._end(change, outcome)

    def _is_hidden(self, change: StepChange) -> bool:
        """Under a far larger change in its own direction, a level says nothing of it. Only a jump can end it."""
        others = (one for one in self._changes if one is not change and one.strong)
        is_covered = any(2 * VARIATION * abs(change.amount_in(one.direction)) > UNDONE_SHARE for one in others)
        return is_covered and change.strong and change.jumped > 1 / 2

    def _may_echo(self, change: Change) -> bool:
        """Only a cycle tells what the readings would have been without a change, and only if it came alone.

        Step evidence is too short to make much of an echo.
        """
        forecaster, episode = self._forecaster, change.episode
        alone = len(self._changes) == 1 and episode is self.episodes[-1]
        return alone and episode.age >= AGES and not forecaster.is_scored and forecaster.cycle.period > 1

    def _follow_course(self, change: Change) -> None:
        forecaster = self._forecaster
        evidence = off_course(forecaster).strongest / forecaster.level
        if change.off_course and evidence < 1 / 2:
            forecaster.forget(change.direction, change.weights, change.episode.age + 2 * AGES, AGES // 2)
        change.off_course = evidence > (1 / 2 if change.off_course else 1)

    def _review(self, change: StepChange) -> None:
        forecaster, model, age = self._forecaster, self._forecaster.model, change.episode.age
        young = age in REVIEW_AGES and change.moves == 1 and not change.strong
        if young or (change.rested == 0 and age and abs(change.jumped) > GROWTH):
            variances = model.deviation**2 * (forecaster.filter.jump.variance if young else 1)
            place = place_of(forecaster, Move(model, model.split(change.offset), variances))
            if place.evidence > change.evidence * (1 if young else 1 / GROWTH):
                change.aim(forecaster, place)
        if change.gauge is None:
            # A faint change may fade without a jump, and what is subtracted for it would then hold this one's alarm.
            others = [(2 * VARIATION if one.strong else 1) * one.offset for one in self._changes if one is not change]
            # A set point may glide back from an operation unseen, which would hold a modest change's alarm for good.
            others += [(2 * VARIATION if change.strong else 1) * one for one in forecaster.operated]
            change.gauge = Gauge(forecaster, change.cycle, change.direction, others)

    def _describe(self, change: Change, moved: bool) -> None:
        episode = change.episode
        episode.threshold = self._verdict[2]
        found = self._explain(episode) if self._explain else None
        if change.coded:
            # The monitor is asked all the same, since that may be how it learns of the episode.
            found, names = None, tuple(self._meters[column] for column in change.coded)
            episode.finding = replace(episode.finding, element=names[0], diagnosis="bad_data", channels=names)
        # A monitor that no longer sees the change, or sees another, would blame noise. It may still follow the
        # tracker's suspects, or diagnose on a grid.
        if found and (
            moved
            or episode.element is None
            or found.channels[:1] == (self._meters[episode.suspects[0]],)
            or (self._is_told and getattr(self.monitor, "reads_grid", False))
        ):
            episode.finding = found
            self._sized.discard(episode)
        if episode.finding.size is None or (episode in self._sized and episode.finding.size != change.size):
            unit = unit_of(self._meters[episode.suspects[0]]) or None
            episode.finding = replace(episode.finding, size=change.size, unit=unit)
            self._sized.add(episode)
        if self._phases:
            self._phases.describe(episode, change.direction, self._forecaster.model.noise)

    def _end(self, change: Change, outcome: str) -> None:
        forecaster = self._forecaster
        if isinstance(change, StepChange):
            if outcome == CLEARED and 0 < change.back_steps <= min(forecaster.filter.ages, change.rested - 1):
                # Its end was too small to be noticed as a move, and may yet add up to one.
                forecaster.restart(change.back_steps - 1, change)
            left_in = abs(change.left_in) > 2 * VARIATION * change.episode.age
            if outcome == CLEARED and change.confirmed and left_in and self._may_echo(change):
                forecaster.forget(change.direction, change.weights, change.episode.age + AGES, change.back_steps)
            if abs(change.jumped) > 1 / 2:
                self._let_rest(change, forecaster.history.now + self._hold_steps)
            for other in self._step_changes() if outcome == NEW_NORMAL else ():
                other.rebase(change.offset)
        self._remove(change, outcome)

    def _accept(self, change: Change, crowded: bool) -> None:
        """A change that has lasted this long is the new normal."""
        if isinstance(change, StepChange) and (change.rested >= RESTING_STEPS or crowded):
            change.shift((change.mean - change.jumped) * change.direction)
            self._forecaster.accept(change.offset)
            self._let_rest(change, math.inf)
        elif not crowded:
            self._forecaster.start_again(change.episode.age)
            self._forecaster.accept(0)
            self.stale = change.episode.age * self.cleans
        self._remove(change, NEW_NORMAL)

    def _let_rest(self, change: Change, until: float) -> None:
        self._dormant[change] = until
        self._review_dormant()

    def _add(self, change: Change) -> None:
        change.episode.absorbed = True
        self._changes.append(change)
        self._forget_gauges()

    def _remove(self, change: Change, outcome: str) -> None:
        step, episode = self._verdict[0], change.episode
        stop = change.back_since if outcome == CLEARED and change.back_since is not None else step
        self._close(episode, step, stop, outcome)
        if not change.strong and (isinstance(change, StepChange) or not self._forecaster.is_scored):
            self.rule.add_from_episode(episode.peak_score, change.confirmed)
        self._forecaster.disown(change)
        self._changes.remove(change)
        self._sized.discard(episode)
        self._echo_steps, self._may_restart = 0, self.cleans
        self._forget_gauges()

    def _forget_gauges(self) -> None:
        """Each one weighs the channels with the other changes in mind."""
        for change in self._step_changes():
            change.gauge = None
