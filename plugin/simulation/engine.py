"""What a power-flow tool must offer, so that every event, background and meter works on it."""

from collections.abc import Callable, Collection, Sequence
from itertools import pairwise
from typing import NamedTuple, Protocol

import numpy as np

from gridsentry.base.arrays import Flags, Floats
from gridsentry.grid.model import GridModel
from gridsentry.simulation.delivery import Delivery, as_told
from gridsentry.simulation.effects import GridEffect, LineConductance, of_kind
from gridsentry.simulation.set_points import SetPoints, moves
from gridsentry.simulation.tables import Grid


class Block(NamedTuple):
    """Steps in a row, through which the same effects act and no switch, tap or `in_service` is told to move.

    All is stated against the grid as it was loaded: a column that is not written, or an effect that is no longer
    there, is back to normal. A closed loop has blocks of one step.
    """

    set_points: SetPoints
    effects: Sequence[GridEffect] = ()

    @property
    def steps(self) -> int:
        return self.set_points.steps

    def during(self, rows: slice) -> "Block":
        return Block(self.set_points.during(rows), [effect.during(rows) for effect in self.effects])

    def stretches(self, inputs: SetPoints, varies_freely: Callable[[str, str], bool]) -> list[slice]:
        """The steps in a row that share a network: no fault changes, nor any of the `inputs` but the free columns."""
        fixed = [values for key, values in inputs.written.items() if not varies_freely(*key)]
        fixed += [np.broadcast_to(one.p_mw, self.steps)[:, None] for one in of_kind(self.effects, LineConductance)]
        cuts = np.flatnonzero(moves(fixed, self.steps)).tolist()
        return [slice(start, stop) for start, stop in pairwise([0, *cuts, self.steps])]


class Solution(NamedTuple):
    """A row for each step of a block."""

    # The channels' true values. A voltage without supply is NaN, and so is all of a step that was not solved.
    values: Floats
    solved: Flags
    # For each row of the grid's `bus`, whether any of its phases has a voltage.
    supplied: Flags


class Abilities(NamedTuple):
    """What an engine can do. A study that asks for more is refused before its first step."""

    # 1 for a balanced engine, and 3 for one that solves each phase.
    phases: int
    # The effects that `solve` takes, and those that `signature` takes.
    effects: Collection[type[GridEffect]]
    signatures: Collection[type[GridEffect]] = ()
    # The columns that may be written, such as "load.scaling". None stands for every number and flag in the tables.
    # Curves, noise and redispatch need `scaling`, `p_mw` and `q_mvar` of every table that has them.
    set_points: Collection[str] | None = None
    # The truth about a unit's trip or false set point is the change of this.
    delivery: Delivery = as_told


class Site(Protocol):
    """A grid, and what can be metered on it."""

    @property
    def grid(self) -> Grid: ...

    def channels(self) -> list[str]:
        """Every result that can be metered. The statuses and set points follow from the grid's tables."""

    def meter_set(self, name: str) -> list[str]:
        """The channels of "voltage", "scada" or "pmu"."""

    def operated(self) -> list[str]:
        """The statuses that the grid's own controls move, such as a regulator's `tap_pos`. They are always metered."""


class Engine(Site, Protocol):
    """Solves one grid, for one run. Any split of the steps into blocks gives the same values."""

    @property
    def abilities(self) -> Abilities: ...

    def model(self, model_error: float, seed: int) -> GridModel | None:
        """The balanced model for monitors that read the grid. Without one, they are refused."""

    def start(self, channels: Sequence[str], meters: int) -> None:
        """Take the channels whose values are wanted: results, and the `operated` statuses. Called once.

        The first so many are `meters`, which is all that an attacker can falsify.
        """

    def check(self, effect: GridEffect) -> None:
        """After `start`: raise an InputError if this one effect, of a type that it takes, cannot be worked out."""

    def solve(self, block: Block) -> Solution:
        """Take the next steps, with the grid's own controls acting. A step that does not converge raises nothing."""

    def signature(self, block: Block, effects: Sequence[GridEffect]) -> Floats:
        """By how much each channel would move in each step of the block, if these effects acted too.

        The controls stay where they are, and no later step is changed by the question. A `SetPointShift` of an
        `operated` status asks what that control would do.
        """
