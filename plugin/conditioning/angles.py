"""Unwrapping phase angles, so that passing the end of their range is no jump."""

import re
from collections.abc import Sequence

import numpy as np

from gridsentry.base.arrays import Flags, Floats, wrapped
from gridsentry.channels import parse_channel

_ANGLE_NAME = re.compile(r"va_degree|(?<![a-z])(ang|angle|deg|degrees?)(?![a-z]|[ _][cf]\b)", re.IGNORECASE)
_RADIAN_NAME = re.compile(r"[\[(_ ]rad(ians?)?[\])]?$", re.IGNORECASE)
FULL_TURN = 360.0
_TURNS = np.array([[2 * np.pi], [FULL_TURN]])
# An unnamed angle is told from other meters by moving smoothly: its steps vary by less than this share of a
# turn, it takes more values than a switch does, and a wrap lands within this many deviations of its course.
_SMOOTH_SHARE = 0.02
_LEAST_VALUES = 3
_WRAP_DEVIATIONS = 8
# The speed of turning is an average over about ten steps.
_SPEED_GAIN = 0.1
# Devices overshoot the range by up to this share of a turn, and round to about a tenth of that.
_SLACK = 0.01
# With more of its baseline beyond a turn, a column such as `solar_rad` is no wrapped angle, whatever its name.
_STRAY_SHARE = 0.1


class AngleUnwrapper:
    """Adds whole turns to each angle channel to keep it next to its last reading.

    A column of a recording is an angle if its name says so, or from the moment that it leaves one end of
    0..360, ±180, 0..2π or ±π and goes on from the other end just as it was moving.
    """

    def __init__(self, channels: Sequence[str]) -> None:
        self._named = np.array([_named_turn(name) for name in channels])
        self._free = np.array([parse_channel(name) is None for name in channels], bool)

    def fit(self, baseline: Floats) -> Floats:
        allowed = np.zeros((len(_TURNS), len(self._free)))
        allowed[:, self._free] = [_allowed_miss(baseline[:, self._free], turn) for turn in _TURNS.ravel()]
        beyond = (np.abs(baseline) > self._named * (1 + _SLACK)).mean(axis=0)
        named = np.where(self._free & (beyond > _STRAY_SHARE), 0, self._named)
        self._columns = np.flatnonzero(allowed.any(axis=0) | (named > 0))
        self._allowed, self._turn = allowed[:, self._columns], named[self._columns]
        self._last = np.full(len(self._columns), np.nan)
        self._added = np.zeros(len(self._columns))
        self._steps_since = np.ones(len(self._columns))
        self._speed = _first_speed(baseline[:, self._columns], self._allowed)
        self._limit = self._allowed.max(axis=0)
        return np.array([self.next(row) for row in baseline]) if len(self._columns) else baseline

    def next(self, values: Floats) -> Floats:
        if not len(self._columns):
            return values
        angles = values[self._columns]
        # No wrapped angle is this large; a logger's -9999 must not count as turns.
        read = np.abs(angles) <= FULL_TURN * (1 + _SLACK)
        jump = np.where(read, angles - self._last, np.nan)
        if (np.abs(jump - self._speed * self._steps_since) > np.pi).any():
            added = self._turns_to_add(angles, jump)
            self._added += added
            jump += added
        change = np.clip(jump / self._steps_since - self._speed, -self._limit, self._limit)
        np.add(self._speed, _SPEED_GAIN * change, out=self._speed, where=~np.isnan(change))
        np.copyto(self._last, angles, where=read)
        self._steps_since = np.where(read, 1, self._steps_since + np.isnan(angles))
        values = values.copy()
        values[self._columns] += self._added
        return values

    def _turns_to_add(self, angles: Floats, jump: Floats) -> Floats:
        # An angle is taken to keep turning as it was, also across a gap.
        course = self._speed * self._steps_since
        turns = np.rint((course - jump) / _TURNS)
        on_course = np.abs(jump + turns * _TURNS - course) <= np.minimum(self._allowed * self._steps_since, _TURNS / 4)
        wraps = (turns != 0) & on_course & (self._allowed > 0) & _in_range(np.array([angles, self._last]), _TURNS)
        # A voltage of 6.28 kV that falls to nothing has not wrapped.
        wraps &= (angles != 0) & (self._last != 0)
        self._turn = np.where(wraps.any(axis=0), _TURNS[wraps.argmax(axis=0), 0], self._turn)
        return np.nan_to_num(np.where(self._turn == _TURNS, turns * _TURNS, 0).sum(axis=0))


def _named_turn(name: str) -> float:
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
