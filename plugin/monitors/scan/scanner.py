"""From forecast errors to evidence, kept in scale with what quiet steps show; and when to refit."""

import numpy as np

from gridsentry.base.arrays import Floats
from gridsentry.monitors.scan.evidence import AGES, BLOCK_STEPS, SlowScan, StepScan
from gridsentry.monitors.scan.follower import Follower
from gridsentry.monitors.scan.model import SPARE
from gridsentry.monitors.scan.spread import Records, Spread

# The model is refitted when the history has grown by this share, within these limits.
REFIT_GROWTH, MIN_REFIT_STEPS, MAX_REFIT_STEPS = 0.35, 8, 1400
# The spread of the evidence is sampled once in so many steps.
SAMPLE_STEPS = 8
# The measured spread is put to use once in so many blocks, and at once while it is young.
RESCALE_BLOCKS = 8
# Slow evidence stays high for long, and would blur the scores that thresholds are fitted to. It is stretched
# about five deviations, so that it shows only when it comes near them.
SLOW_GAIN, SLOW_TOLL = 2.0, 5.0
# Old evidence may spread this much more than theory says before that of drift is discounted too.
DRIFT_GRACE = 1.15
# A jump with less evidence than this stays in the history. One does no harm there, and if such jumps are
# common, as those of a heat pump are, the next model expects them.
LEARNT_EVIDENCE = 12.0
# Evidence this strong is no noise, even if it raises no alarm. Once it has not grown for a few steps it is
# taken out, or it would echo and raise the threshold.
CLEAR_EVIDENCE, STALE_STEPS = 6.2, 4
# If it has fallen to this share by then, it was a spike.
SPIKE_SHARE = 0.7


class Scanner:
    """`strongest` is the largest evidence at the last step; `steps.evidence` and `slow` hold all of it."""

    def __init__(self, follower: Follower) -> None:
        self.follower = follower
        self.channels = len(follower.model.centre)
        self.steps = StepScan(follower.model)
        columns = self.steps.evidence.shape[1]
        self._slow_scan = SlowScan(self.channels, columns)
        self._spread = Spread(columns, np.arange(1, AGES + 1) / (1.5 * SAMPLE_STEPS))
        self._records = Records(SlowScan.ROWS, columns)
        self._block, self._filled = np.zeros((BLOCK_STEPS, columns)), 0
        self.slow = np.zeros((SlowScan.ROWS, columns))
        self.strongest = self.strongest_step = self._strongest_slow = self._clear_evidence = 0.0
        # The number of steps seen, and that number at the last fresh start.
        self.step = follower.history.steps
        self.restarted = self._blocks = 0
        self.refit()

    def advance(self, values: Floats) -> None:
        if self.follower.outdated:
            self.refit()
        self.step += 1
        self.strongest_step = self.steps.add(self.follower.advance(values))
        self._block[self._filled] = self.steps.evidence[0]
        self._filled = (self._filled + 1) % BLOCK_STEPS
        if not self._filled:
            self._raw_slow = self._slow_scan.add(self._block * self.steps.spread[0])
            self.slow = self._raw_slow * self._slow_scale - SLOW_TOLL
            self._strongest_slow = self.slow.max()
        self.strongest = max(self.strongest_step, self._strongest_slow)

    def strength(self) -> Floats:
        """The strongest evidence of any kind in each column."""
        return np.maximum(np.abs(self.steps.evidence).max(axis=0), self.slow.max(axis=0))

    def restart(self, age: int, lasted: int = 0) -> None:
        """Take a jump of unknown size, `age` steps before the last, out of the evidence."""
        books = max(self.strongest, self._clear_evidence) > LEARNT_EVIDENCE
        self.restarted, self._clear_evidence = self.step, 0.0
        self.steps.clear()
        for errors in self.follower.restart(age, books, lasted):
            self.strongest = self.strongest_step = self.steps.add(errors)

    def clear_slow(self) -> None:
        self._slow_scan.clear()
        self._records.forget_waiting()
        self.slow[:], self._block[:], self._strongest_slow = 0, 0, 0.0

    def learn(self, trusted: bool = False) -> None:
        """Count the last step as normal: for certain, if it is `trusted`."""
        if self._clear_evidence or self.strongest_step > CLEAR_EVIDENCE:
            self._drop_unreported()
        if not self._filled % SAMPLE_STEPS:
            self._spread.add(self.steps.evidence, self.steps.spread)
        if not self._filled:
            self._slow_scan.learn()
            self._records.add(self._raw_slow, trusted)
            self._blocks += 1
            if self._blocks < 2 * RESCALE_BLOCKS or not self._blocks % RESCALE_BLOCKS:
                self._rescale()
        overdue = self.step - self._refit_step
        if overdue >= 0 and (overdue >= self._refit_steps // 2 or not (self.follower.settling or self._clear_evidence)):
            self.refit()

    def refit(self) -> None:
        self._refit_steps = min(max(int(REFIT_GROWTH * self.step), MIN_REFIT_STEPS), MAX_REFIT_STEPS)
        self._refit_step = self.step + self._refit_steps
        replayed = self.follower.refit(AGES)
        if replayed is not None:
            self.steps = StepScan(self.follower.model)
            self._slow_scan.forget_from(self.channels + SPARE)
            self._rescale()
            for errors in replayed:
                self.steps.add(errors)

    def _drop_unreported(self) -> None:
        if self.strongest_step > self._clear_evidence:
            age, column = divmod(int(np.abs(self.steps.evidence).argmax()), self.slow.shape[1])
            # Fresh starts in quick succession would leave the forecasts nothing to correct themselves by.
            if self.step > self.restarted + AGES or (self.strongest_step > LEARNT_EVIDENCE and not age):
                self._clear_evidence, self._clear_place = self.strongest_step, (self.step, age, column)
            return
        step, age, column = self._clear_place
        waited = self.step - step
        if waited < STALE_STEPS:
            return
        now = abs(self.steps.evidence[min(age + waited, AGES - 1), column])
        if age >= STALE_STEPS or now > SPIKE_SHARE * self._clear_evidence:
            self.restart(age + waited)
        elif self._clear_evidence > LEARNT_EVIDENCE:
            self.restart(age + waited, lasted=age + 1)
        self._clear_evidence = 0.0

    def _rescale(self) -> None:
        spread = self._spread.estimate(self.channels)
        self.steps.rescale(spread)
        slow_spread = self._records.estimate(self.channels)
        # Where old steps vary more than theory says, drift does so all the more.
        slow_spread[SlowScan.DRIFT] = np.maximum(slow_spread[SlowScan.DRIFT], (spread[-1] / DRIFT_GRACE) ** 1.5)
        self._slow_scale = SLOW_GAIN / slow_spread
