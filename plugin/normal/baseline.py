"""The first model of a baseline, and the jumps that are part of its normal operation."""

import numpy as np

from gridsentry.base.arrays import Flags, Floats, Integers
from gridsentry.conditioning.outages import HABIT, jump_sizes
from gridsentry.conditioning.profile import Profile
from gridsentry.normal.forecast import DECAY, exponential_means
from gridsentry.normal.history import MAX_STEPS, SHORT_GAP_STEPS, joined, jumps_at
from gridsentry.normal.missing import LEAST_READINGS, interpolated
from gridsentry.normal.model import fit_model
from gridsentry.normal.moves import Allowance, familiar_jumps, spread_of_sizes

# No more than this share of the baseline's steps count as jumps.
JUMP_SHARE = 0.06


class FirstFit:
    """A model of the rows before `head`, from a guess at their gaps and jumps.

    A filter fills and measures those far better, so unless the head is `tidy` it must go through it again.
    `means` are where that filter starts, and `jump_rows` where it must allow for a jump.
    """

    def __init__(
        self,
        meters: Floats,
        skipped: Integers,
        operated: Flags,
        share: float,
        most_rows: int,
        profile: Profile,
        random: np.random.Generator,
    ) -> None:
        read = np.flatnonzero(~np.isnan(meters).all(axis=1))
        read = read if len(read) >= LEAST_READINGS else np.arange(len(meters))
        times = (np.arange(len(meters)) + skipped.cumsum())[read]
        known = np.diff(times, prepend=times[0]) > 1 + SHORT_GAP_STEPS
        known[1:] |= np.diff(operated.cumsum()[read]) > 0
        rows = interpolated(meters[read], profile.noise / 2, random)
        sizes = jump_sizes(rows, profile, known)[1]
        jumps = sizes > np.quantile(sizes, 1 - JUMP_SHARE)
        count = max(int(share * len(read)), len(read) - MAX_STEPS, min(len(read), LEAST_READINGS))
        fitted, seams = slice(max(count - most_rows, 0), count), known | jumps
        model = fit_model(joined(rows[fitted], seams[fitted], None), profile, None)
        if seams[fitted].any():
            model = fit_model(joined(rows[fitted], seams[fitted], model), profile, model.noise)
        self.model, self.head, self.familiar = model, int(read[count - 1]) + 1, Allowance()
        self.jump_spread = 0.0
        if jumps.sum() >= HABIT:
            seen = jumps_at(rows, np.flatnonzero(seams), model)[jumps[seams]]
            self.familiar, self.jump_spread = familiar_jumps(seen, model), spread_of_sizes(seen / model.noise)
        self.tidy = not (np.isnan(meters[: self.head]).any() or seams[:count].any() or skipped[: self.head].any())
        self.means = exponential_means(rows[:count]) if self.tidy else np.tile(rows[0], (len(DECAY), 1))
        self.jump_rows = {int(read[0]), *read[jumps].tolist()}
