"""Phase angles: passing the end of their range is no jump, and the speed at which they all turn is a frequency."""

import re
from collections import deque
from collections.abc import Sequence

import numpy as np

from gridsentry.base.arrays import Flags, Floats, Integers, wrapped
from gridsentry.channels import parse_channel
from gridsentry.conditioning.gaps import fill_gaps

_ANGLE_NAME = re.compile(r"va_degree|(?<![a-z])(ang|angle|deg|degrees?)(?![a-z]|[ _][cf]\b)", re.IGNORECASE)
_RADIAN_NAME = re.compile(r"[\[(_ ]rad(ians?)?[\])]?$", re.IGNORECASE)
# The tags of a PMU begin with its station's name, which may hold any word.
_NO_ANGLE_NAME = re.compile(r"\.(magnitude|frequency_hz|rocof_hz_per_s|mean|bit)$")
FULL_TURN = 360.0
_TURNS = np.array([[2 * np.pi], [FULL_TURN]])
# An unnamed angle is told from other meters by moving smoothly: its steps vary by less than this share of a
# turn, it takes more values than a switch does, and a wrap lands within this many deviations of its course.
_SMOOTH_SHARE = 0.02
_LEAST_VALUES = 3
_WRAP_DEVIATIONS = 8
# The speed of turning is an average over about ten steps.
_SPEED_GAIN = 0.1
# That speed tells where an angle is for up to this many steps unseen.
_COURSE_STEPS = 64
# So many steps tell that speed.
_SPEED_STEPS = 64
# Devices overshoot the range by up to this share of a turn, and round to about a tenth of that.
_SLACK = 0.01
# With more of its baseline beyond a turn, a column such as `solar_rad` is no wrapped angle, whatever its name.
_STRAY_SHARE = 0.1
# Angles turn if their mean travels this many times its roughness, or this share of a turn if they have a reference.
_TURNING_NOISES, _REFERENCED_SWING = 10, 0.25


class AngleUnwrapper:
    """Adds whole turns to each angle channel to keep it next to its last reading.

    A column of a recording is an angle if its name says so, or from the moment that it leaves one end of
    0..360, ±180, 0..2π or ±π and goes on from the other end just as it was moving.
    """

    def __init__(self, channels: Sequence[str]) -> None:
        self._named = np.array([_named_turn(name) for name in channels])
        self._free = np.array([not (parse_channel(name) or _NO_ANGLE_NAME.search(name)) for name in channels], bool)

    def fit(self, baseline: Floats, skipped: Integers | None = None) -> Floats:
        allowed = np.zeros((len(_TURNS), len(self._free)))
        allowed[:, self._free] = [_allowed_miss(baseline[:, self._free], turn) for turn in _TURNS.ravel()]
        beyond = (np.abs(baseline) > self._named * (1 + _SLACK)).mean(axis=0)
        named = np.where(self._free & (beyond > _STRAY_SHARE), 0, self._named)
        self.columns = np.flatnonzero(allowed.any(axis=0) | (named > 0))
        self._allowed, self._turn = allowed[:, self.columns], named[self.columns]
        self._last = np.full(len(self.columns), np.nan)
        self._added = np.zeros(len(self.columns))
        self._steps_since = np.ones(len(self.columns))
        self._speed = _first_speed(baseline[:, self.columns], self._allowed)
        self._limit = self._allowed.max(axis=0)
        # Most columns are no angle and never come near a wrap, so their steps wait until one might have.
        self._waiting: deque[tuple[Floats, int]] = deque(maxlen=_SPEED_STEPS)
        self._least_wrap = np.where(self._allowed[0] > 0, np.pi, FULL_TURN / 2) * ~self._turn.any()
        if not len(self.columns):
            return baseline
        return np.array(list(map(self.next, baseline, np.zeros(len(baseline), int) if skipped is None else skipped)))

    @property
    def turns(self) -> Floats:
        """Each channel's full turn; 0 where it is not known to be an angle."""
        turns = np.zeros(len(self._free))
        turns[self.columns] = self._turn
        return turns

    def next(self, values: Floats, skipped: int = 0) -> Floats:
        if not len(self.columns):
            return values
        angles, last = values[self.columns], self._waiting[-1][0] if self._waiting else self._last
        if np.count_nonzero(np.abs(angles - last) < self._least_wrap) == len(angles):
            self._waiting.append((angles, skipped))
            return values
        if len(self._waiting) == _SPEED_STEPS:
            self._last = self._waiting.popleft()[0]
        while self._waiting:
            self._follow(*self._waiting.popleft())
        self._follow(angles, skipped)
        values = values.copy()
        values[self.columns] += self._added
        return values

    def _follow(self, angles: Floats, skipped: int) -> None:
        self._steps_since += skipped
        # No wrapped angle is this large; a logger's -9999 must not count as turns.
        read = np.abs(angles) <= FULL_TURN * (1 + _SLACK)
        jump = np.where(read, angles - self._last, np.nan)
        if (np.abs(jump - self._speed * np.minimum(self._steps_since, _COURSE_STEPS)) > np.pi).any():
            added = self._turns_to_add(angles, jump)
            self._added += added
            jump += added
            self._least_wrap = self._least_wrap * ~self._turn.any()
        change = np.clip(jump / self._steps_since - self._speed, -self._limit, self._limit)
        np.add(self._speed, _SPEED_GAIN * change, out=self._speed, where=~np.isnan(change))
        np.copyto(self._last, angles, where=read)
        self._steps_since = np.where(read, 1, self._steps_since + np.isnan(angles))

    def _turns_to_add(self, angles: Floats, jump: Floats) -> Floats:
        # An angle is taken to keep turning as it was, also across a gap.
        course = self._speed * np.minimum(self._steps_since, _COURSE_STEPS)
        turns = np.rint((course - jump) / _TURNS)
        on_course = np.abs(jump + turns * _TURNS - course) <= np.minimum(self._allowed * self._steps_since, _TURNS / 4)
        wraps = (turns != 0) & on_course & (self._allowed > 0) & _in_range(np.array([angles, self._last]), _TURNS)
        # A voltage of 6.28 kV that falls to nothing has not wrapped.
        wraps &= (angles != 0) & (self._last != 0)
        # A course that is carried far across a gap says nothing of a channel that may be no angle at all.
        wraps &= (self._turn > 0) | (np.abs(course) < _TURNS / 4)
        self._turn = np.where(wraps.any(axis=0), _TURNS[wraps.argmax(axis=0), 0], self._turn)
        return np.nan_to_num(np.where(self._turn == _TURNS, turns * _TURNS, 0).sum(axis=0))


class Rotation:
    """Raw PMU angles all turn at the grid's frequency, and never come back to a level that a monitor could learn.

    Each then reads as its angle from their mean, plus the turn of that mean in one step.
    """

    def __init__(self, channels: Sequence[str], turns: Floats) -> None:
        self._columns = np.flatnonzero(turns)
        self._turns = turns[self._columns]
        self._referenced = all(parse_channel(channels[column]) for column in self._columns.tolist())

    def fit(self, baseline: Floats, skipped: Integers) -> Floats:
        if not len(self._columns):
            return baseline
        angles = fill_gaps(baseline[:, self._columns]) / self._turns
        mean = angles.mean(axis=1)
        # A power flow's angles have a reference, and swing together only by degrees.
        least = _REFERENCED_SWING if self._referenced else _TURNING_NOISES * np.diff(mean, 2).std()
        if not np.ptp(mean) > max(least, np.median(np.ptp(angles - mean[:, None], axis=0))):
            self._columns = self._columns[:0]
            return baseline
        self._relative, self._mean, self._idle = np.full(len(self._columns), np.nan), np.nan, 0
        self._speed = 0.0
        return np.array(list(map(self.next, baseline, skipped)))

    def next(self, values: Floats, skipped: int) -> Floats:
        if not len(self._columns):
            return values
        angles, self._idle = values[self._columns] / self._turns, self._idle + skipped + 1
        read = ~np.isnan(angles)
        if not read.any():
            return values
        known = read & ~np.isnan(self._relative)
        shifts = (angles - self._relative)[known]
        if len(shifts):
            # Nobody has counted the turns of an angle that was away, but it keeps its place among the others.
            lost = np.rint(shifts - shifts[0]) + np.rint(shifts[0] - self._mean - self._speed * self._idle)
            angles[known] -= lost
            shifts -= lost
        mean = shifts.mean() if len(shifts) else np.nan_to_num(self._mean)
        # The mean speed through a long gap is unknown, and is not the present one.
        speed = (mean - self._mean) / self._idle if self._idle <= _COURSE_STEPS else np.nan
        self._speed, self._mean, self._idle = speed if speed == speed else self._speed, mean, 0
        np.copyto(self._relative, angles - mean, where=read)
        values = values.copy()
        values[self._columns] = (angles - mean + speed) * self._turns
        return values


def _named_turn(name: str) -> float:
    if _NO_ANGLE_NAME.search(name):
        return 0.0
    return 2 * np.pi if _RADIAN_NAME.search(name) else FULL_TURN if _ANGLE_NAME.search(name) else 0.0


def _in_range(readings: Floats, turn: Floats | float) -> Flags:
    """Whether each column lies within one turn from 0, or within half a turn of it."""
    low, high = np.fmin.reduce(readings) / turn, np.fmax.reduce(readings) / turn
    return ((low >= -_SLACK) & (high <= 1 + _SLACK)) | (np.maximum(-low, high) <= 0.5 + _SLACK)


def _wrapped_steps(readings: Floats, turn: Floats | float) -> np.ma.MaskedArray:
    return np.ma.masked_invalid(wrapped(np.diff(readings, axis=0), turn))


def _allowed_miss(baseline: Floats, turn: float) -> Floats:
    """How far from its course a wrap of each column may land; 0 if it cannot be an angle of this turn."""
    if not baseline.size:
        return np.zeros(baseline.shape[1])
    deviation = _wrapped_steps(baseline, turn).std(axis=0).filled(np.inf)
    values = 1 + (np.diff(np.sort(baseline, axis=0), axis=0) > 0).sum(axis=0)
    possible = _in_range(baseline, turn) & (deviation < _SMOOTH_SHARE * turn) & (values >= _LEAST_VALUES)
    return np.where(possible, _WRAP_DEVIATIONS * deviation + _SLACK / 10 * turn, 0)


def _first_speed(baseline: Floats, allowed: Floats) -> Floats:
    turn = np.where(allowed[0] > 0, 2 * np.pi, FULL_TURN)
    return np.where(allowed.any(axis=0), _wrapped_steps(baseline[:11], turn).mean(axis=0).filled(0), 0)
