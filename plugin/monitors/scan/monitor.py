"""`ScanMonitor`: the strongest evidence of a change at any place and age."""

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from gridsentry.base.arrays import Floats
from gridsentry.base.threads import single_threaded
from gridsentry.conditioning.gaps import fill_gaps
from gridsentry.monitors.scan.bursts import Bursts
from gridsentry.monitors.scan.slow import BLOCK_STEPS, LevelRange, VarianceRise
from gridsentry.monitors.scan.spread import Spread
from gridsentry.normal.filter import AGES
from gridsentry.normal.forecaster import CLEAR, MARGINAL, WILD, Forecaster
from gridsentry.normal.steps import StepEvidence
from gridsentry.protocol import Context, Episode, Finding, context_for, skipped_steps

# The first model is fitted on this share of the baseline. The rest is scored as if live, and learnt from.
HEAD_SHARE = 0.4
# The spread of the evidence is sampled once in so many steps, and put to use once in so many blocks.
# While it has only a few samples, both happen more often.
SAMPLE_STEPS, RESCALE_BLOCKS, YOUNG_SAMPLES = 8, 16, 48
# Noise that is known from few steps follows Student's law, with this many degrees of freedom per step.
FREEDOM_PER_STEP = 0.7
# A model from as few steps as this may be wrong in any way.
YOUNG_STEPS = 60
# On white noise, evidence has about this many chances at each step to be high: per channel, and besides.
CHANCES_PER_CHANNEL, MORE_CHANCES = 1.5, 10
# On up to this many channels, BLAS starts no threads for a step's products, so only the refits need limit them.
FEW_CHANNELS = 150


class ScanMonitor:
    """Finds steps, drift, oscillation and growing variance in any channels, and says in which. See docs/scan.md."""

    kind = "scan"
    reads_gaps = reads_statuses = True

    def __init__(self, name: str | None = None) -> None:
        self.name = name
        self._context: Context | None = None

    def prepare(self, context: Context) -> None:
        self._context = context
        self.limits_threads = len(context.meters) <= FEW_CHANNELS

    def fit(self, baseline: pd.DataFrame) -> None:
        self._fitted = context = context_for(baseline, self._context)
        names = baseline.columns.map(str)
        self._order = None if list(names) == list(context.channels) else names.get_indexer(context.channels)
        rows, self._count = baseline.to_numpy(float), len(context.meters)
        meters, statuses = self._split(rows)
        self.forecaster = forecaster = Forecaster(
            meters,
            fill_gaps(statuses),
            skipped_steps(baseline),
            context.meters,
            context.statuses,
            context.noise,
            HEAD_SHARE,
            True,
            context.operations,
        )
        self._spread = Spread(forecaster.steps.evidence.shape[1], np.arange(1, AGES + 1) / (1.5 * SAMPLE_STEPS))
        self._bursts = Bursts(MARGINAL * forecaster.level)
        self._variance = VarianceRise(self._count)
        self._range: LevelRange | None = None
        self._evidence: StepEvidence | None = None
        self._steps, self._unrest, self._level, self._live = 0, 0.0, 0.0, False
        scores, peaks = [], {}
        for row in forecaster.walk_forward():
            if row >= forecaster.head and not np.isnan(meters[row]).all():
                scores.append(self._score())
                if scores[-1] > self._bursts.level:
                    peaks[len(scores) - 1] = self._bursts.peaks_of(forecaster.steps.evidence)
                self.learn(meters[row], True)
        self._unrest, self._live = 0.0, True
        self._take_model()
        for row, own in peaks.items():
            scores[row] = self._bursts.score(own)
        self._held_out = _as_if_mature(np.array(scores))

    def held_out_scores(self) -> Floats:
        return self._held_out

    def score(self, values: Floats) -> float:
        meters, statuses = self._split(values) if len(values) > self._count else (values, values)
        self.forecaster.advance(meters, statuses)
        return max(self._score(), self._unrest, self._level)

    def learn(self, values: Floats, quiet: bool) -> None:
        forecaster, steps = self.forecaster, self.forecaster.steps
        if self._evidence is not steps:
            # The tracker has just had the model fitted again.
            self._take_model()
        if forecaster.restarted == forecaster.history.now and (
            forecaster.accepted == forecaster.restarted
            or (not quiet and forecaster.changes.any() and forecaster.sudden)
        ):
            self._unrest = self._level = 0.0
            self._variance.start_again()
            if forecaster.accepted == forecaster.restarted:
                self._range = None
        if not quiet:
            return
        level = self._bursts.level
        if self._live and (self._unrest > level or self._level > level):
            forecaster.hasten_refit()
        if steps.strongest()[0] > level:
            self._bursts.add(steps.evidence, self._steps)
        if self._steps % (SAMPLE_STEPS if self._steps < YOUNG_SAMPLES * SAMPLE_STEPS else BLOCK_STEPS):
            return
        if forecaster.since_restart >= AGES and forecaster.learning:
            self._spread.add(steps.evidence, steps.spread, self._bursts.discount)
            if not self._steps % (BLOCK_STEPS * (RESCALE_BLOCKS if self._steps > YOUNG_SAMPLES * SAMPLE_STEPS else 1)):
                self._rescale()

    def explain(self, episode: Episode) -> Finding | None:
        channels = tuple(self._fitted.meters[suspect] for suspect in episode.suspects)
        if channels == episode.finding.channels:
            return None
        return Finding(self._fitted.elements[episode.suspects[0]], channels=channels)

    def _split(self, values: Floats) -> tuple[Floats, Floats]:
        if self._order is not None:
            values = values[..., self._order]
        return values[..., : self._count], values[..., self._count :]

    def _score(self) -> float:
        if self._evidence is not self.forecaster.steps:
            self._take_model()
        self._steps += 1
        if not self._steps % BLOCK_STEPS:
            self._scan_variance()
        # A level that is out of range is looked at more often, so that its end is seen in time.
        if not self._steps % (BLOCK_STEPS // 4 if self._level > self._bursts.level else BLOCK_STEPS):
            self._scan_level()
        strongest = self.forecaster.steps.strongest()[0]
        if strongest > CLEAR * self.forecaster.level:
            self.forecaster.suspect()
        return strongest

    def _rescale(self) -> None:
        steps = self.forecaster.steps
        self._bursts.update(steps.evidence.shape[1], self._steps)
        steps.rescale(self._spread.estimate(self._count) * self._bursts.discount)

    @single_threaded
    def _take_model(self) -> None:
        forecaster = self.forecaster
        self._evidence = forecaster.steps
        self._spread.resize(self._evidence.evidence.shape[1])
        self._rescale()
        self._range = LevelRange(forecaster) if self._live else None
        chance = self._fitted.alarm_budget_per_1000 / 1000 / (CHANCES_PER_CHANNEL * self._count + MORE_CHANCES)
        steps = max(int(forecaster.history.normal.sum()), 2)
        self.least_threshold = -float(stdtrit(FREEDOM_PER_STEP * steps, chance / 2))
        # However often missed events pass it, evidence beyond this is no noise.
        self.greatest_threshold = WILD * forecaster.level * (1 + (YOUNG_STEPS / steps) ** 2)

    def _scan_variance(self) -> None:
        """A block with a jump in it says nothing of the variance."""
        forecaster, steps = self.forecaster, self.forecaster.filter.steps
        if not forecaster.learning:
            self._variance.forget_latest()
        if min(forecaster.since_restart, len(steps)) >= BLOCK_STEPS:
            block = forecaster.steps.latest(BLOCK_STEPS)
            self._unrest = self._variance.evidence(block, trusted=not self._live)

    def _scan_level(self) -> None:
        """Only the steps since the last jump tell it, unless that was normal operation."""
        forecaster, history = self.forecaster, self.forecaster.history
        times = history.latest_times(min(history.now - forecaster.shifted, BLOCK_STEPS))
        if self._range and len(times) >= BLOCK_STEPS * 3 // 4:
            self._level = self._range.evidence(history.at(times), times, forecaster.changes, forecaster.dormant)


def _as_if_mature(scores: Floats) -> Floats:
    """Scale down the stretches of the tail in which a younger model scored higher than the last one does."""
    stretches = np.array_split(scores, min(max(len(scores) // 80, 1), 6))
    if len(stretches) == 1:
        return scores
    mature = float(np.median(scores[len(scores) // 2 :]))
    return np.concatenate([part * min(mature / max(float(np.median(part)), 1e-9), 1) for part in stretches])
