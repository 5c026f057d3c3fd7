"""The recent readings that the model is refitted on, with known changes taken out."""

import numpy as np

from gridsentry.base.arrays import Floats, Integers

# More steps hardly improve the model, and fewer follow the seasons better.
MAX_STEPS = 3601
# With very many channels the history is shorter, down to a least length.
MAX_READINGS, MIN_STEPS = 8_000_000, 513
# A bridge over left-out steps rests on the mean of this many steps at each end.
PIER_STEPS = 4
# Over this many steps or more, the level is not trusted to have been followed.
LONG_STEPS = 16


class History:
    """A ring of rows, addressed by the number of steps since the start of the baseline."""

    def __init__(self, rows: Floats) -> None:
        self.steps, channels = rows.shape
        self.capacity = min(max(MAX_READINGS // channels, MIN_STEPS), MAX_STEPS)
        self._rows = np.zeros((self.capacity, channels))
        self._left_out = np.zeros(self.capacity, bool)
        self._rows[self._places(0, self.steps)] = rows[-self.capacity :]

    def add(self, values: Floats) -> None:
        place = self.steps % self.capacity
        self._rows[place] = values
        self._left_out[place] = False
        self.steps += 1

    def leave_out(self, since: int) -> None:
        self._left_out[self._places(since, self.steps)] = True

    def take_in(self, since: int) -> None:
        self._left_out[self._places(since, self.steps)] = False

    def shift(self, before: int, jump: Floats) -> None:
        """Make the rows before a jump read as if it had always been there."""
        later = self._places(before, self.steps)
        kept = self._rows[later]
        self._rows[: self.steps] += jump
        self._rows[later] = kept

    def rewrite(self, channel: int, steps: Integers, readings: Floats) -> float:
        """Make up a past for a new channel from the one that it resembles most, and return its noise."""
        recent = self._rows[steps % self.capacity]
        middle = recent.mean(axis=0)
        recent, own = recent - middle, readings - readings.mean()
        products, squares = own @ recent, np.maximum((recent**2).sum(axis=0), 1e-300)
        products[channel] = 0
        twin = np.argmax(products**2 / squares)
        slope = products[twin] / squares[twin]
        rest = readings - slope * recent[:, twin]
        places = self._places(0, self.steps)
        mirrored = np.pad(rest, (len(places), 0), "symmetric")[-len(places) :]
        self._rows[places, channel] = mirrored + slope * (self._rows[places, twin] - middle[twin])
        return float(np.diff(rest).std() / np.sqrt(2))

    def rows(self) -> tuple[Floats, float]:
        """The rows in order, with straight bridges over those left out; and the share that is real."""
        rows, left_out = (np.roll(ring[: self.steps], -self.steps, axis=0) for ring in (self._rows, self._left_out))
        edges = np.flatnonzero(np.diff(left_out, prepend=False, append=False)).reshape(-1, 2)
        real = np.flatnonzero(~left_out)
        for start, stop in edges if len(real) else ():
            split = np.searchsorted(real, start)
            before, after = real[max(split - PIER_STEPS, 0) : split], real[split : split + PIER_STEPS]
            if stop - start >= LONG_STEPS and len(before) and len(after):
                # What happened in between is not known, so the two sides are set to the same level.
                wide = rows[real[max(split - LONG_STEPS, 0) : split]], rows[real[split : split + LONG_STEPS]]
                rows[:start] += wide[1].mean(axis=0) - wide[0].mean(axis=0)
            piers = [rows[pier].mean(axis=0) for pier in (before, after) if len(pier)]
            rows[start:stop] = np.linspace(piers[0], piers[-1], stop - start)
        return rows, len(real) / len(rows)

    def _places(self, start: int, stop: int) -> Integers:
        return np.arange(max(start, self.steps - self.capacity, 0), stop) % self.capacity
