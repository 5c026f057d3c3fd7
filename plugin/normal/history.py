"""The recent readings that the model is refitted on, and joining them across jumps."""

import numpy as np

from gridsentry.base.arrays import Flags, Floats, Integers
from gridsentry.normal.forecast import step_response
from gridsentry.normal.model import Model

# More steps hardly improve the model, and fewer follow the seasons better.
MAX_STEPS = 3601
# With very many channels the history is shorter, down to a least length.
MAX_READINGS, MIN_STEPS = 8_000_000, 513
# A jump is measured between the means of up to this many steps on each side.
PIER_STEPS = 32
# A hole of up to this many steps hides no jump.
SHORT_GAP_STEPS = 1


class History:
    """A ring of rows, addressed by the time in steps since the start of the baseline.

    A row is `normal` if it may be learnt, and marked in `jumps` if the readings jumped to it for a known reason.
    """

    def __init__(self, channels: int) -> None:
        self.capacity = min(max(MAX_READINGS // channels, MIN_STEPS), MAX_STEPS)
        self.rows = np.zeros((self.capacity, channels))
        self.read, self.normal, self.jumps = np.zeros((3, self.capacity), bool)
        self.now = -1

    def add(self, values: Floats, offset: Floats, normal: bool, jumped: bool) -> None:
        self.now += 1
        place = self.now % self.capacity
        np.subtract(values, offset, self.rows[place])
        self.read[place], self.normal[place], self.jumps[place] = True, normal, jumped

    def extend(self, rows: Floats) -> None:
        """Add normal rows."""
        self.skip(len(rows))
        places = self.places(len(rows))
        self.rows[places], self.read[places], self.normal[places] = rows[len(rows) - len(places) :], True, True

    def leave_out(self, steps: int) -> None:
        self.normal[self.places(steps)] = False

    def mark_jump(self, age: int) -> None:
        self.jumps[(self.now - age) % self.capacity] = True

    def keep_only(self, steps: int) -> None:
        """Whatever was read in the last steps is normal, and nothing before them."""
        places = self.places(steps)
        self.normal[:] = False
        self.normal[places], self.jumps[places] = self.read[places], False

    def make_up_past(self, channels: Flags, readings: Floats) -> Floats:
        """Give channels that have just begun to read a past: their readings so far, mirrored. Return all rows."""
        places = self.latest_times(self.capacity) % self.capacity
        self.rows[np.ix_(places, channels)] = np.pad(readings, ((len(places), 0), (0, 0)), "symmetric")[-len(places) :]
        return self.rows[places]

    def skip(self, steps: int) -> None:
        self.now += steps
        places = self.places(steps)
        self.read[places] = self.normal[places] = self.jumps[places] = False

    def places(self, steps: int) -> Integers:
        """Those of the last `steps` steps, in order."""
        return self._times(steps) % self.capacity

    def latest_times(self, steps: int) -> Integers:
        """Those among the last `steps` at which something was read."""
        times = self._times(steps)
        return times[self.read[times % self.capacity]]

    def at(self, times: Integers) -> Floats:
        return self.rows.take(times % self.capacity, axis=0)

    def normal_rows(self) -> tuple[Floats, Integers, Flags]:
        """Those rows, their times, and which of them follow a jump or a hole."""
        times = self._times(self.capacity)
        times = times[self.normal[times % self.capacity]]
        holes = np.diff(times, prepend=times[:1]) > 1 + SHORT_GAP_STEPS
        return self.at(times), times, self.jumps[times % self.capacity] | holes

    def _times(self, steps: int) -> Integers:
        """Those of the last `steps` that the ring still holds."""
        return np.arange(max(self.now + 1 - min(steps, self.capacity), 0), self.now + 1)


def jumps_at(rows: Floats, seams: Integers, model: Model | None) -> Floats:
    """The jump at each of these rows. With a model, each series is averaged for as long as its level holds."""
    if model is None:
        return rows[seams] - rows[seams - 1]
    gain = np.clip(1 - step_response(model.weights, 2)[1], 1 / PIER_STEPS, 1)
    edges, series, jumps = [0, *seams, len(rows)], np.arange(len(gain)), []
    for start, seam, stop in zip(edges, edges[1:], edges[2:], strict=False):
        sides = rows[max(start, seam - PIER_STEPS) : seam][::-1], rows[seam : min(stop, seam + PIER_STEPS)]
        counts = [np.minimum(np.round(1 / gain).astype(int), len(side)) for side in sides]
        before, after = (
            model.split(side - rows[seam]).cumsum(axis=0)[count - 1, series] / count
            for side, count in zip(sides, counts, strict=True)
        )
        # A difference that noise alone would give is better left in.
        jump, noise = after - before, model.deviation**2 * (1 - gain) * (1 / counts[0] + 1 / counts[1])
        jumps.append(model.join(jump * (jump**2 > 4 * noise)))
    return np.reshape(jumps, (len(seams), rows.shape[1]))


def joined(rows: Floats, seams: Flags, model: Model | None) -> Floats:
    """The rows as if there had been no jump at the `seams`."""
    places = np.flatnonzero(seams[1:]) + 1
    if not len(places):
        return rows
    later = np.cumsum(jumps_at(rows, places, model)[::-1], axis=0)[::-1]
    return rows + np.repeat(np.vstack([later, np.zeros(rows.shape[1])]), np.diff([0, *places, len(rows)]), axis=0)
