"""The first model of a baseline, and the jumps that are part of its normal operation."""

import numpy as np

from gridsentry.base.arrays import Flags, Floats, Integers
from gridsentry.conditioning.outages import DEAD_SHARE, HABIT, jump_sizes
from gridsentry.conditioning.profile import Profile
from gridsentry.normal.forecast import DECAY, exponential_means
from gridsentry.normal.history import MAX_STEPS, SHORT_GAP_STEPS, joined, jumps_at
from gridsentry.normal.missing import LEAST_READINGS, interpolated
from gridsentry.normal.model import fit_model
from gridsentry.normal.moves import Allowance, familiar_jumps, spread_of_sizes

# No more than this share of the baseline's steps count as jumps.
JUMP_SHARE = 0.06


class Switches:
    """The channels that are switched on and off, and the steps since one last was."""

    def __init__(self, columns: Integers, limits: Floats) -> None:
        self._columns, self._limits, self._off, self.steps_since = columns, limits, b"", 0

    @classmethod
    def of(cls, rows: Floats, jumps: Flags, profile: Profile) -> "Switches | None":
        """If all `jumps` took a channel to zero or from it, and that was a habit. No other jump is then like those."""
        limits, after, before = DEAD_SHARE * np.abs(rows).max(axis=0), rows[1:][jumps[1:]], rows[:-1][jumps[1:]]
        switched = ((np.abs(after) < limits) != (np.abs(before) < limits)) & profile.jumps(after - before)
        columns = np.flatnonzero(switched.any(axis=0))
        return cls(columns, limits[columns]) if switched.any(axis=1).all() and len(after) >= 2 * HABIT else None

    def see(self, values: Floats) -> None:
        off = (np.abs(values[self._columns]) < self._limits).tobytes()
        self._off, self.steps_since = off, (self.steps_since + 1) * (off == self._off)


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
        self.jump_spread, self.switches = 0.0, None
        if jumps.sum() >= HABIT:
            seen = jumps_at(rows, np.flatnonzero(seams), model)[jumps[seams]]
            self.familiar, self.jump_spread = familiar_jumps(seen, model), spread_of_sizes(seen / model.noise)
            self.switches = Switches.of(rows, jumps, profile)
        self.tidy = not (np.isnan(meters[: self.head]).any() or seams[:count].any() or skipped[: self.head].any())
        self.means = exponential_means(rows[:count]) if self.tidy else np.tile(rows[0], (len(DECAY), 1))
        self.jump_rows = {int(read[0]), *read[jumps].tolist()}
