"""From effects on meters to the arrays that the instruments take."""

from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import filter as matching

import numpy as np

from gridsentry.base.arrays import Flags, Floats, Integers
from gridsentry.base.errors import unknown
from gridsentry.simulation.effects import (
    Effect,
    GridEffect,
    MeterEffect,
    MeterFreeze,
    MeterOffset,
    MeterReplay,
    Pretence,
)


@dataclass(frozen=True)
class Tampering:
    """What events do to the meters: `offset` is added to each, and a `frozen` one repeats itself.

    Both have a value for each meter, or a row of those for each step of a block. A meter with one of the `lags`
    repeats what it showed so many steps earlier.
    """

    meters: tuple[str, ...]
    offset: Floats
    frozen: Flags
    lags: Integers | None = None


class Tamperer:
    """Knows where each of a run's meters stands."""

    def __init__(self, meters: tuple[str, ...]) -> None:
        self.meters, self._places = meters, {name: place for place, name in enumerate(meters)}
        self._columns: dict[tuple[str, ...], Integers] = {}

    def columns(self, patterns: tuple[str, ...]) -> Integers:
        """The places of the meters that any of these names and patterns stands for, of which there must be one."""
        if patterns not in self._columns:
            found = ([one] if one in self._places else matching(self.meters, one) for one in patterns)
            if not (places := {self._places[name] for names in found for name in names}):
                raise unknown("meter", next(iter(patterns), ""), self.meters)
            self._columns[patterns] = np.array(sorted(places))
        return self._columns[patterns]

    def tampering(self, steps: int, effects: Iterable[MeterEffect]) -> Tampering:
        shape = steps, len(self.meters)
        offset, frozen, lags = np.zeros(shape), np.zeros(shape[1], bool), np.zeros(shape[1], int)
        for effect in effects:
            columns = self.columns(effect.channels)
            if isinstance(effect, MeterOffset):
                offset[:, columns] += np.reshape(effect.offset, (-1, 1))
            elif isinstance(effect, MeterFreeze):
                frozen[columns] = True
            elif isinstance(effect, MeterReplay):
                lags[columns] = effect.lag_steps
        return Tampering(self.meters, offset, frozen, lags)


def on_meters(effects: Iterable[Effect]) -> tuple[list[MeterEffect], list[GridEffect]]:
    """Of these effects, those on single meters, and what is pretended."""
    effects = list(effects)
    pretended = [effect.effect for effect in effects if isinstance(effect, Pretence)]
    return [effect for effect in effects if isinstance(effect, MeterEffect)], pretended
