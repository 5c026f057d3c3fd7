"""What passes between the steps of the tracker, and what is kept of them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gridsentry.base.arrays import Flags, Floats
from gridsentry.diagnosis.changes import Change, tripped_branches
from gridsentry.grid.equations import Equations
from gridsentry.grid.gain import Gain
from gridsentry.grid.network import Network


class Frame(NamedTuple):
    """A step's readings by meter row, with a weight for every row, and the grid as its taps then stood."""

    readings: Floats
    weights: Floats
    equations: Equations
    # The steps that the forecast must bridge.
    gap: float = 1.0


class Border(NamedTuple):
    """Dense columns beside the sparse Jacobian: the moves of state that mimic them, and what those leave."""

    moves: Floats
    left: Floats

    @staticmethod
    def of(gain: Gain, columns: Floats) -> Border:
        moves = gain.fit(columns)
        return Border(moves, columns - gain.jacobian @ moves)


class Linearisation(NamedTuple):
    gain: Gain
    factors: Border
    equations: Equations


@dataclass(frozen=True, eq=False)
class Belief:
    """All that one step hands to the next."""

    state: Floats
    set_points: Floats
    supplied: Flags
    changes: tuple[Change, ...] = ()
    linear: Linearisation | None = None
    # Whether the next step must do without a forecast.
    released: bool = False
    # For nodes that have just been supplied again, the steps for which their set points went unseen.
    unseen: Floats | None = None

    @property
    def parameters(self) -> Floats:
        return np.concatenate([np.zeros(0), *(change.values for change in self.changes)])

    def closed(self, network: Network) -> Flags:
        """The branches that carry power from end to end."""
        closed = network.closed & self.supplied[network.ends[:, 0]]
        closed[list(tripped_branches(self.changes))] = False
        return closed


class Fit(NamedTuple):
    belief: Belief
    cost: float
    # By row, at the minimum.
    residuals: Floats
    weights: Floats
    common_move: Floats
    # The changes' columns dh/dθ.
    columns: Floats
    gross: bool


class Step(NamedTuple):
    before: Belief
    frame: Frame
    fit: Fit


@dataclass(frozen=True, eq=False)
class Story:
    belief: Belief
    steps: tuple[Step, ...]
    # Running sums of χ² with penalties, and of evidence: one before the first step, and one after each.
    costs: tuple[float, ...]
    totals: tuple[Floats, ...]
    # The steps since its last edit, that one included. Going back further would lose the edit.
    edited: int = 0

    @property
    def cost(self) -> float:
        return self.costs[-1] + sum(change.implausibility for change in self.belief.changes)

    def rewound(self, back: int) -> Story:
        return Story(self.steps[-back].before, self.steps[:-back], self.costs[:-back], self.totals[:-back])
