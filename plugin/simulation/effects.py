"""What an event does, as records that know no engine.

Elements are named as in channels: "bus.4", "line.l22". A size is one number, or one for each step of a block.
`phases` are letters out of "abc" in that order; without any, an effect strikes all that its element has.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self, TypeVar

import numpy as np

from gridsentry.base.arrays import Complexes, Floats

PHASES = "abc"


@dataclass(frozen=True, eq=False)
class Effect:
    def during(self, rows: slice | int) -> Self:
        """The effect in some steps of its block. In a single one, its sizes are plain numbers."""
        sizes = {name: size[rows] for name, size in vars(self).items() if isinstance(size, np.ndarray) and size.ndim}
        return replace(self, **sizes) if sizes else self


@dataclass(frozen=True, eq=False)
class GridEffect(Effect):
    """An effect that an engine works out."""

    element: str

    @property
    def is_unbalanced(self) -> bool:
        return getattr(self, "phases", "") not in ("", PHASES)


@dataclass(frozen=True, eq=False)
class ExtraPower(GridEffect):
    """A bus draws P + jQ more, shared equally by the phases, each to ground. It shows in the bus's own power."""

    power_mva: complex | Complexes
    phases: str = ""


@dataclass(frozen=True, eq=False)
class Outage(GridEffect):
    """A branch is open at both ends, or a unit or load is off. Some of a line's phases are broken conductors."""

    phases: str = ""


@dataclass(frozen=True, eq=False)
class LineConductance(GridEffect):
    """A fault at `position`, from 0 (the from-bus) to 1, that draws `p_mw` in all at the rated voltage.

    Each phase has an equal conductance to ground or, if not `grounded`, to the others. The line's meters stay at its
    ends. A line may have several.
    """

    position: float
    p_mw: float | Floats
    phases: str = ""
    grounded: bool = True

    @property
    def cut_at(self) -> float:
        """Where an engine cuts the line. A shorter section would lose its current in the round-off of its voltages."""
        return round(float(self.position), 6)


@dataclass(frozen=True, eq=False)
class LineResistance(GridEffect):
    """A line's series resistance is multiplied."""

    factor: float | Floats


@dataclass(frozen=True, eq=False)
class SetPointShift(GridEffect):
    """A unit delivers `p_mw` or `q_mvar`, or holds `vm_pu`, higher by `shift` than it was told to."""

    quantity: str
    shift: float | Floats


@dataclass(frozen=True, eq=False)
class VoltageShift(GridEffect):
    """A bus's voltage moves, all others stay, and the flows and injections follow. This can only be pretended."""

    va_degree: float | Floats = 0.0
    vm_pu: float | Floats = 0.0


@dataclass(frozen=True, eq=False)
class MeterEffect(Effect):
    """An effect on the readings alone, which works alike on every engine. `channels` are names and patterns."""

    channels: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class MeterOffset(MeterEffect):
    """The meters read too high, in their own unit. With NaN their readings are missing."""

    offset: float | Floats


@dataclass(frozen=True, eq=False)
class MeterFreeze(MeterEffect):
    """The meters repeat their last reading."""


@dataclass(frozen=True, eq=False)
class MeterReplay(MeterEffect):
    """The meters repeat what they showed `lag_steps` earlier."""

    lag_steps: int


@dataclass(frozen=True, eq=False)
class Pretence(Effect):
    """All meters read as if this acted too. The grid is untouched: the engine gives only its signature."""

    effect: GridEffect

    def during(self, rows: slice | int) -> Self:
        return replace(self, effect=self.effect.during(rows))


_Kind = TypeVar("_Kind", bound=Effect)


def of_kind(effects: Iterable[Effect], kind: type[_Kind]) -> list[_Kind]:
    return [effect for effect in effects if isinstance(effect, kind)]
