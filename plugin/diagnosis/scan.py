"""The strongest signature over the last steps, in standard deviations."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from gridsentry.base.arrays import Flags, Floats
from gridsentry.diagnosis.signatures import Signatures

# Evidence is summed over these numbers of steps: one for a jump, many for a ramp or a faint change.
WINDOWS = np.array([1, 2, 4, 8, 16, 32])
# What makes a χ² of two degrees of freedom as rare as one of one, near the alarm level.
PAIR_HANDICAP = 4.0
# A score under this multiple of the alarm level is marginal: it may be chance, or a load's own move.
MARGINAL = 1.4
# The share of the budget that the tests would use up if all were independent and exactly normal.
BUDGET_SHARE = 0.4
# Spreads remember this many steps, and one step counts for at most this multiple of them.
MEMORY_STEPS, LARGEST_SQUARE = 500, 16.0
# A variance from n steps, raised by this over n, gives Student's t the normal's tail at the alarm level.
DOUBT = 16.0
# Spreads change slowly, so the scales follow them only at every so many steps.
RESCALE_STEPS = 8


class Peak(NamedTuple):
    score: float
    signature: int
    # The same for the loads' and generators' powers alone.
    injection_score: float
    # Every component's squared sum in each window, over the window's length.
    squares: Floats


class Scan:
    """Sums evidence over windows. A sum that varied more than theory says on quiet steps is scaled down."""

    def __init__(self, signatures: Signatures, wandering: Flags) -> None:
        # The components of the set points that are `wandering`: a row for P, and one for Q.
        nodes = np.arange(len(wandering) // 2)
        self._powers, self._wandering = np.array([nodes, signatures.count + nodes]), wandering.reshape(2, -1)
        self.spreads = np.ones((len(WINDOWS), signatures.count + signatures.paired))
        self.steps = 0
        self.rescale(1.0)

    def peak(self, signatures: Signatures, totals: Sequence[Floats], exposure: Floats | None = None) -> Peak:
        """`totals` holds running sums of the evidence, the latest last. `exposure` is a lasting error's variance."""
        lengths = np.minimum(WINDOWS, len(totals) - 1)
        squares = np.array([totals[-1 - length] for length in lengths])
        squares -= totals[-1]
        squares *= squares
        squares *= 1 / lengths[:, None]
        scaled = squares * self._scales
        ratios = signatures.combined(scaled)
        ratios = (ratios if exposure is None else ratios / (1 + lengths[:, None] * exposure)).max(axis=0)
        ratios[: signatures.paired] -= PAIR_HANDICAP
        best = int(ratios.argmax())
        of_powers = (scaled[:, self._powers] * self._wandering).sum(axis=1).max() - PAIR_HANDICAP
        return Peak(max(float(ratios[best]), 0) ** 0.5, best, max(float(of_powers), 0) ** 0.5, squares)

    def learn(self, squares: Floats) -> None:
        self.steps += 1
        move = np.minimum(squares * self._cautions, LARGEST_SQUARE / self._scales)
        move -= self.spreads
        move *= 1 / min(self.steps + 1, MEMORY_STEPS)
        self.spreads += move
        if self.steps < RESCALE_STEPS**2 or self.steps % RESCALE_STEPS == 0:
            self.rescale(self._caution)

    def rescale(self, caution: float) -> None:
        """A cautious forecast shrinks the set points' evidence. Their spreads are learnt as if it did not."""
        self._caution, self._cautions = caution, np.ones(self.spreads.shape[1])
        self._cautions[self._powers[self._wandering]] = caution
        self._scales = 1 / np.maximum(self.spreads * (1 + DOUBT / max(self.steps, 1)), 1)


def alarm_level(signatures: int, budget_per_1000: float) -> float:
    """The level that all tests together pass no more often than the budget allows, by Bonferroni's bound."""
    return float(-ndtri(BUDGET_SHARE * budget_per_1000 / 1000 / (2 * signatures * len(WINDOWS))))


def onset(signatures: Signatures, signature: int, totals: Sequence[Floats]) -> int:
    """How many steps back the evidence for a signature most likely began."""
    components = signatures.components(signature)
    sums = np.array([totals[-1][components] - total[components] for total in totals[-2::-1]])
    return int(np.argmax((sums**2).sum(axis=1) / np.arange(1, len(totals)))) + 1
