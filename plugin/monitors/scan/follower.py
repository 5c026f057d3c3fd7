"""From untidy readings to forecast errors: the model, its history, gaps, operations and fresh starts."""

import math
from collections.abc import Iterator

import numpy as np

from gridsentry.base.arrays import Flags, Floats
from gridsentry.monitors.scan.floors import Floors
from gridsentry.monitors.scan.gaps import Gaps
from gridsentry.monitors.scan.history import History
from gridsentry.monitors.scan.model import fit_model
from gridsentry.monitors.scan.operations import Operations
from gridsentry.monitors.scan.tracker import UNKNOWN, Tracker

# A history with less than this share of real readings is not worth a refit.
MIN_REAL_SHARE = 0.25


class Follower:
    """Starts from rows without gaps. `unseen` marks the channels for which those were made up."""

    def __init__(self, rows: Floats, unseen: Flags, floors: Floors, random: np.random.Generator) -> None:
        self._floors, self._random = floors, random
        self._gaps, self._operations = Gaps(unseen), Operations()
        self._offset: Floats | None = None
        self._blind_steps = self._jump_step = 0
        self._books, self._operated = True, b""
        self._noise: Floats | None = None
        # Set when the model should not wait for its next regular refit.
        self.outdated = False
        self.history = History(rows)
        self.refit(0)

    def begin_again(self, rows: Floats, unseen: Flags) -> None:
        """Keep the model, and forget all steps but these."""
        self.history, self._tracker = History(rows), Tracker(self.model, rows)
        self._gaps, self._operations = Gaps(unseen), Operations()
        self._offset, self._blind_steps, self._operated = None, 0, b""

    @property
    def settling(self) -> bool:
        return self._tracker.settling

    def refit(self, replayed: int) -> list[Floats] | None:
        """Fit a new model, if the history allows, and return its errors over up to `replayed` last steps."""
        first = self._noise is None
        if not first:
            self._book_jump()
        rows, real_share = self.history.rows()
        self.outdated = False
        if real_share < MIN_REAL_SHARE:
            return None
        self.model = fit_model(rows, *self._floors.least(rows), self._noise, real_share)
        self._noise = self.model.noise
        start = len(rows) - min(replayed, len(rows) // 4)
        self._tracker = Tracker(self.model, rows[:start])
        return [self._tracker.advance(row) for row in rows[start:]]

    def operate(self, changed: Flags) -> None:
        """Note that these statuses have changed since the last step."""
        self._operated = changed.tobytes()

    def advance(self, values: Floats) -> Floats:
        if self._offset is not None:
            values = values - self._offset
        stored = values
        if self._operated or self._gaps.watchful or self._blind_steps or math.isnan(values.dot(values)):
            if np.isnan(values).all():
                return self._coast()
            values, stored = self._mend(values.copy())
        self.history.add(stored)
        return self._tracker.advance(values)

    def restart(self, age: int, books: bool, lasted: int = 0) -> Iterator[Floats]:
        """Allow for a jump of unknown size `age` steps before the last, and yield the errors since then.

        If it `books`, the jump leaves the history too. One that `lasted` some steps ends with a second jump.
        """
        steps = self._tracker.rewind(age + 1)
        for done in range(steps):
            if done in (0, lasted):
                self._expect_jump(UNKNOWN, books, steps - done)
            yield self._tracker.repeat()
            if not done:
                self._floors.note_jump(self._book_jump())

    def _expect_jump(self, variance: Floats | float, books: bool = True, steps_ago: int = 0) -> None:
        self._book_jump()
        self._tracker.expect_jump(variance)
        self._jump_step, self._books = self.history.steps - steps_ago, books

    def _book_jump(self) -> Floats:
        jump = self._tracker.take_jump()
        if self._books and jump.any():
            self.history.shift(self._jump_step, jump)
        return jump

    def _coast(self) -> Floats:
        """Pass a step without any reading."""
        forecast = self._tracker.forecast()
        self.history.add(forecast)
        self.history.leave_out(self.history.steps - 1)
        self._blind_steps += 1
        return self._tracker.advance(forecast)

    def _mend(self, values: Floats) -> tuple[Floats, Floats]:
        """The step without gaps: as best guessed, and with the noise that real readings would have."""
        if self._blind_steps:
            self._expect_jump(self._tracker.wander(self._blind_steps))
            self._blind_steps = 0
        forecast = self._tracker.forecast()
        for channel, (steps, readings, guesses) in self._gaps.finished_trials().items():
            place, change = np.arange(len(values)) == channel, (readings - guesses).mean()
            values -= self._shift(place * change)
            if self._gaps.unseen[channel]:
                noise = self.history.rewrite(channel, steps.astype(int), readings - change)
                self._floors.note_new(channel, noise)
                self._gaps.unseen[channel], self.outdated = False, True
                self._noise = np.where(place, noise, self.model.noise if self._noise is None else self._noise)
                values[channel] = np.nan
        filled, missing = self._gaps.fill(self.history.steps, values, forecast, self.model)
        if self._operated:
            share = self._operations.share_beside_event(self._operated, filled - forecast, forecast, self.model)
            if share is None:
                self._expect_jump(UNKNOWN)
            else:
                filled -= self._shift(share)
            self._operated = b""
        return filled, filled + self.model.noise * missing * self._random.standard_normal(len(values))

    def _shift(self, change: Floats) -> Floats:
        self._offset = change if self._offset is None else self._offset + change
        return change
