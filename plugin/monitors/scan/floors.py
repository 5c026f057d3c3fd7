"""The least noise to assume for channels that show none: noise-free, constant, quantised or deadbanded ones."""

import numpy as np
import pandas as pd

from gridsentry.base.arrays import Floats
from gridsentry.channels import measure_of
from gridsentry.conditioning.gaps import fill_gaps

# No meter is trusted beyond this share of its usual move: below it lies the curvature of the power flow.
MOVE_FLOOR = 0.01
# Nor beyond this share of its level, which is the precision of a power flow or of a single-precision number.
LEVEL_FLOOR = 1e-6
# A meter is sticky if it repeats its reading at least this often. Its digit is its usual move when it does move.
STICKY_SHARE = 0.6
# In digits: a sticky meter's noise, and the wander per step that is allowed for.
STICKY_NOISE, STICKY_WANDER = 0.3, 0.3
# A new channel may wander by this share of its noise per step, less at each refit as its own past grows.
NEW_WANDER, NOVELTY_FADING = 0.7, 0.7
# Floors are taken from this many of the last steps.
FLOOR_STEPS = 512
# A channel that never moved is taken for sticky once it has jumped this often by itself.
FLICKERS = 4
# It jumps by itself if no more than this share of such channels jump with it.
LONE_SHARE = 0.05


class Floors:
    """`stated` is each meter's noise where the user gave it, and NaN elsewhere."""

    def __init__(self, baseline: Floats, names: list[str], stated: Floats) -> None:
        levels = pd.DataFrame(baseline).abs().median().fillna(0.0)
        # Channels are of a kind if they measure the same quantity or, failing that, read about the same.
        octaves = np.round(np.log2(np.maximum(levels, 1e-300)))
        kinds = [measure_of(name) or str(octave) for name, octave in zip(names, octaves, strict=True)]
        precision = LEVEL_FLOOR * np.maximum(levels, levels.groupby(kinds).transform("mean")).to_numpy()
        smallest = precision[precision > 0].min() if precision.any() else LEVEL_FLOOR**2
        self._precision = np.where(precision > 0, precision, smallest)
        self._least = np.fmax(self._precision, stated / 2)
        moves = np.abs(baseline[1:] - fill_gaps(baseline)[:-1])
        digits = pd.Series(self._digits_in(moves))
        self._still = ~(moves > self._precision).any(axis=0)
        borrowed = digits.where(digits > 0).groupby(kinds).transform("median").fillna(0.0).to_numpy()
        self._digits = np.where(self._still, borrowed, digits)
        self._novelty = np.zeros(len(names))
        self._flickers = np.zeros(len(names), int)

    def note_jump(self, jump: Floats) -> None:
        """Take the first step of a jump, which is about to be removed from the history."""
        watched = self._still & (self._digits == 0)
        jumped = watched & (np.abs(jump) > 10 * self._least)
        if jumped.sum() <= max(LONE_SHARE * watched.sum(), 1):
            self._flickers += jumped
            self._digits = np.where(jumped & (self._flickers > FLICKERS), np.abs(jump), self._digits)

    def note_new(self, channel: int, noise: float) -> None:
        self._novelty[channel] = NEW_WANDER * noise

    def least(self, rows: Floats) -> tuple[Floats, Floats]:
        """Each channel's least noise, and its least wander per step.

        A sticky channel that moves by one digit stays there, which would look like a step in a calm channel.
        """
        moves = np.abs(np.diff(rows[-FLOOR_STEPS:], axis=0))
        digits = np.maximum(self._digits, self._digits_in(moves) * ~self._still)
        noise = np.maximum(np.maximum(self._least, MOVE_FLOOR * moves.mean(axis=0)), STICKY_NOISE * digits)
        self._novelty *= NOVELTY_FADING
        return noise, np.maximum(STICKY_WANDER * digits, self._novelty)

    def _digits_in(self, moves: Floats) -> Floats:
        moved = moves > self._precision
        count = np.count_nonzero(moved, axis=0)
        sticky = (count > 0) & (count < (1 - STICKY_SHARE) * np.count_nonzero(moves >= 0, axis=0))
        digits = np.zeros(len(count))
        if sticky.any():
            digits[sticky] = np.nanmedian(np.where(moved[:, sticky], moves[:, sticky], np.nan), axis=0)
        return digits
