"""What the baseline says of each channel by itself: how finely it reads, and how far it usually moves."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from gridsentry.base.arrays import Flags, Floats
from gridsentry.channels import measure_of
from gridsentry.conditioning.gaps import moves_of

# The precision of a power flow or of a single-precision number, as a share of a channel's level.
PRECISION = 1e-6
# The deviation of a rounding error, in digits.
ROUNDING = 12**-0.5
# A channel's usual move is the one that this share of its moves stay under. For Gaussian noise that is 2.3 deviations.
USUAL_SHARE, USUAL_DEVIATIONS = 0.9, 1.645 * 2**0.5
# Fewer moves than this do not show which are usual. One of up to this share of the level is then the last digit.
LEAST_MOVES, FLICKER_SHARE = 10, 0.02
# A move this many times the usual one is a jump: twelve deviations of Gaussian noise.
JUMP_MOVES = 5.0


@dataclass(frozen=True, eq=False)
class Profile:
    """A value per channel, in its own unit."""

    # A smaller difference is none.
    round_off: Floats
    # The share of its steps at which it repeats its reading, and its median move when it does not.
    repeats: Floats
    digit: Floats
    usual_move: Floats
    # The noise that the user stated, or NaN.
    stated: Floats

    @property
    def still(self) -> Flags:
        return self.repeats == 1

    @property
    def least_noise(self) -> Floats:
        """No model may trust the channel further. A quantised or deadbanded one can move by a digit at any time."""
        return np.fmax(np.maximum(self.round_off, ROUNDING * self.digit * self.repeats), self.stated / 2)

    @property
    def noise(self) -> Floats:
        """As stated, or else as if all its moves were noise."""
        seen = self.usual_move / USUAL_DEVIATIONS * np.sqrt(1 - self.repeats)
        return np.maximum(np.where(self.stated > 0, self.stated, seen), self.least_noise)

    def updated(self, channels: Flags, other: "Profile") -> "Profile":
        """With the `other` one's values for these channels."""
        return Profile(**{name: np.where(channels, vars(other)[name], own) for name, own in vars(self).items()})

    def jumps(self, moves: Floats) -> Flags:
        return np.abs(moves) > JUMP_MOVES * self.usual_move


def profile_of(rows: Floats, names: Sequence[str], stated: Floats | None = None) -> Profile:
    """`rows` has a row per step, and may hold gaps."""
    measures = np.array([measure_of(name) for name in names])
    level = pd.Series(np.nan_to_num(column_quantiles(np.abs(rows), 0.5)))
    # Channels are of a kind if they measure the same quantity or, failing that, read about the same.
    kinds = np.where(measures != "", measures, np.round(np.log2(np.maximum(level, 1e-300))).astype(str))
    # A flow that happens to be zero has the round-off of the other flows.
    size = np.maximum(np.maximum(level, level.groupby(kinds).transform("mean")).to_numpy(), measures != "")
    size = np.where(size > 0, size, np.fmax(np.fmax.reduce(np.abs(rows), initial=0) * PRECISION, 0))
    round_off = PRECISION * np.where(size > 0, size, size[size > 0].min() if size.any() else PRECISION)
    moves = np.abs(moves_of(rows))
    real = np.where(moves > round_off, moves, np.nan)
    count = np.isfinite(real).sum(axis=0)
    repeats = 1 - count / np.maximum(np.isfinite(moves).sum(axis=0), 1)
    if (off := rows == 0).any():
        # Switching on or off says nothing of how a running machine moves.
        running = np.where(off[1:] | off[:-1], np.nan, real)
        real = np.where(np.isfinite(running).sum(axis=0) >= LEAST_MOVES, running, real)
    digit, usual = np.nan_to_num(column_quantiles(real, [0.5, USUAL_SHARE]))
    # One that has hardly moved yet will move like others of its kind that mostly rest, or by its last decimal.
    digit = np.where((count >= LEAST_MOVES) | (digit <= FLICKER_SHARE * level) | (repeats < 0.5), digit, 0)
    peers = pd.Series(digit).where((digit > 0) & (repeats > 0.5)).groupby(kinds).transform("median")
    likely = peers.fillna(_last_decimal(rows[:, count >= LEAST_MOVES])).to_numpy()
    digit = np.where(count >= LEAST_MOVES, digit, np.maximum(likely, digit))
    usual = np.maximum(np.where(count >= LEAST_MOVES, usual, digit), round_off)
    return Profile(round_off, repeats, digit, usual, np.full(len(names), np.nan) if stated is None else stated)


def column_quantiles(rows: Floats, shares: float | list[float]) -> Floats:
    """Passing over NaN, which numpy's own function does one column at a time."""
    if not len(rows):
        return np.full((*np.shape(shares), rows.shape[1]), np.nan)
    ranks = np.multiply.outer(shares, np.maximum(np.isfinite(rows).sum(axis=0) - 1, 0)).round().astype(int)
    return np.sort(np.ascontiguousarray(rows.T))[np.arange(rows.shape[1]), ranks]


def _last_decimal(rows: Floats) -> float:
    """The power of ten to which all these readings were rounded, or 0."""
    values = np.unique(rows[-2 * LEAST_MOVES :])
    values = values[np.isfinite(values)]
    if len(values) < 2:
        return 0.0
    largest = np.floor(np.log10(np.diff(values).min() * (1 + PRECISION)))
    for step in 10.0 ** np.arange(largest, np.log10(PRECISION * np.abs(values).max()), -1):
        if np.allclose(values / step, np.round(values / step), rtol=0, atol=0.01):
            return float(step)
    return 0.0
