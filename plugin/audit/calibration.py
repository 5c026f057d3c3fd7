"""Parameter estimation: all points' states, the meters' gains and the lines' impedances in one sparse system.

Each prior is a row of that system, so that `Gain` solves it. What the residuals would be by chance comes from
probes: random errors of all rows, the priors' included, taken through the same fit.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from gridsentry.audit.model_edits import CONSTANTS, scaled, series_parts
from gridsentry.audit.snapshot import LEVELS, Snapshot
from gridsentry.base.arrays import Complexes, Flags, Floats, Integers
from gridsentry.base.seeds import random_stream
from gridsentry.grid.equations import Equations, end_powers
from gridsentry.grid.gain import Gain

PROBES = 16
MAX_CHORDS = 6
# In per unit, radians or logarithms: a longer step leaves its linearisation behind.
LONGEST_CHORD = 0.3


class Pooled(NamedTuple):
    """Each operating point's mended readings and their variances, with a row for each and a column by channel."""

    snapshots: Sequence[Snapshot]
    readings: Floats
    variances: Floats
    # The logarithms by which gross mistakes scale the branches' constants.
    logs: Floats


@dataclass(frozen=True)
class Parameters:
    """`values` and their priors' `widths` list each channel's gain error, then the branches' constants, as logs."""

    states: Sequence[Floats]
    values: Floats
    widths: Floats
    # By point: the shares of their nominal P and Q that unmetered loads draw, and that generators feed.
    levels: Floats
    # Scales how far the nominal powers are off at each point, beyond their level and their lasting errors.
    inflation: float = 1.0

    def split(self, channels: int) -> tuple[Floats, Floats]:
        return self.values[:channels], self.values[channels:].reshape(CONSTANTS, -1)


class Calibration:
    """The fit of `pooled` readings, by chord iterations from the linearisation at `start`.

    `orders` keeps the order of the unknowns for later fits that have as many.
    """

    def __init__(self, pooled: Pooled, start: Parameters, orders: dict[int, Integers | None]) -> None:
        self.pooled, self._start = pooled, replace(start, values=start.values * (start.widths > 0))
        self.layouts = layouts = [snapshot.layout for snapshot in pooled.snapshots]
        self.is_line = layouts[0].network.model.is_line
        self.free = np.flatnonzero(start.widths)
        self._equations = equations = self._with_impedances(self._start)
        # From every point's channels to all rows, and from the power at its branch ends.
        self.channels = block_diagonal([layout.channels for layout in layouts])
        self.ends = block_diagonal(
            [one.end_response(state) for one, state in zip(equations, start.states, strict=True)]
        )
        by_state = block_diagonal([one.jacobian(state) for one, state in zip(equations, start.states, strict=True)])
        self.is_nominal = np.concatenate([layout.is_nominal for layout in layouts])
        self._loads = levels = self._load_errors()
        self.rows, self._states = by_state.shape
        jacobian = by_state
        if priors := len(self.free) + levels.shape[1]:
            by_prior = sparse.hstack([self.by_parameter[:, self.free] * start.widths[self.free], levels], format="csr")
            jacobian = sparse.block_array([[by_state, by_prior], [None, sparse.eye_array(priors, format="csr")]])
        weights, unknowns = np.concatenate([self._weights(), np.ones(priors)]), jacobian.shape[1]
        self.gain = Gain(sparse.csr_array(jacobian), weights, order=orders.get(unknowns))
        orders[unknowns] = self.gain.order
        self._iterate()

    def _load_errors(self) -> sparse.csr_array:
        """What the nominal powers' errors add: the level of all at each point, and each one's own lasting share."""
        levels = block_diagonal([layout.levels for layout in self.layouts])
        if not levels.nnz:
            return levels[:, :0]
        entries, points = levels.tocoo(), np.concatenate([layout.first_points for layout in self.layouts])
        keys, columns = np.unique(LEVELS * points[entries.row] + entries.col % LEVELS, return_inverse=True)
        powers = self.layouts[0].uncertainty * entries.data * self._start.levels.ravel()[entries.col]
        lasting = sparse.csr_array((powers, (entries.row, columns)), shape=(levels.shape[0], len(keys)))
        return sparse.hstack([levels, lasting], format="csr")

    def _weights(self) -> Floats:
        pooled = self.pooled
        variances = self.channels.power(2) @ pooled.variances.ravel()
        is_read = np.isfinite(self.channels @ pooled.readings.ravel() + variances)
        assumed = np.concatenate([np.pad(layout.assumed_sigmas, (layout.count, 0)) for layout in self.layouts])
        # A held voltage is off by the same at every point, so more points do not make it more certain.
        is_held = np.concatenate([layout.is_held for layout in self.layouts])
        variances += assumed**2 * np.select(
            [self.is_nominal, is_held], [self._start.inflation**2, len(self.layouts)], 1
        )
        return np.where(is_read & np.concatenate([layout.live for layout in self.layouts]), 1 / variances, 0)

    def _with_impedances(self, parameters: Parameters) -> list[Equations]:
        logs = parameters.split(self.pooled.readings.shape[1])[1] + self.pooled.logs
        made = {id(one): one for _, one in self.pooled.snapshots}
        if logs.any():
            factors = np.exp(logs)
            made = {
                key: one.with_admittances(scaled(one.admittances, self.is_line, factors)) for key, one in made.items()
            }
        return [made[id(one)] for _, one in self.pooled.snapshots]

    def flow_slopes(self, states: Sequence[Floats]) -> Complexes:
        """By point, constant, branch and end: the derivative of the end's power by the logarithm."""
        slopes = []
        for equations, state in zip(self._equations, states, strict=True):
            parts, impedances = series_parts(equations.admittances, self.is_line)
            shares = np.divide(impedances.real, impedances, out=np.zeros_like(impedances), where=impedances != 0)
            flows = end_powers(equations.network, parts, state)
            charging = end_powers(equations.network, equations.admittances - parts, state) * self.is_line[:, None]
            slopes.append([*(-flows * np.conj(share)[:, None] for share in (shares, 1 - shares)), charging])
        return np.array(slopes)

    def effects(self, readings: Floats, slopes: Complexes) -> sparse.csr_array:
        """What each parameter adds to the rows, at these readings and `flow_slopes`."""
        points, channels = readings.shape
        each = np.tile(np.arange(channels), points)
        gains = sparse.csr_array((np.nan_to_num(readings).ravel(), each, np.arange(len(each) + 1)))
        branches = len(self.is_line)
        columns = np.arange(branches)[:, None, None] + branches * np.arange(CONSTANTS)
        columns = np.broadcast_to(columns, (points, branches, 2, CONSTANTS))
        entries = (slopes.transpose(0, 2, 3, 1).ravel(), columns.ravel(), np.arange(0, columns.size + 1, CONSTANTS))
        powers = sparse.csr_array(entries, shape=(self.ends.shape[1], CONSTANTS * branches))
        return sparse.hstack([self.channels @ gains, sparse.csr_array((self.ends @ powers).real)], format="csr")

    @cached_property
    def by_parameter(self) -> sparse.csr_array:
        return self.effects(self.pooled.readings, self.flow_slopes(self._start.states))

    def _misfit(self, move: Floats) -> Floats:
        """The exact residuals after this move from the start."""
        parameters = self.moved(move)
        readings = self.pooled.readings * (1 - parameters.split(self.pooled.readings.shape[1])[0])
        levels, residuals = move[self._states + len(self.free) :], []
        for layout, equations, state, values in zip(
            self.layouts, self._with_impedances(parameters), parameters.states, readings, strict=True
        ):
            residuals.append(equations.difference(layout.targets(values), equations.values(state)))
        priors = parameters.values[self.free] / parameters.widths[self.free]
        return np.nan_to_num(np.concatenate([np.concatenate(residuals) - self._loads @ levels, -priors, -levels]))

    def _iterate(self) -> None:
        gain, channels = self.gain, self.pooled.readings.shape[1]
        # Gains and levels enter linearly, so any step of them holds.
        reach = np.zeros(gain.jacobian.shape[1])
        reach[: self._states] = 1
        reach[self._states :][: len(self.free)] = self._start.widths[self.free] * (self.free >= channels)
        self._reach, self._move, self.is_converged = reach, np.zeros(len(reach)), False
        change = np.inf
        for _ in range(MAX_CHORDS):
            misfit = self._misfit(self._move)
            step = gain.fit(misfit)
            explained = gain.jacobian @ step
            before, change = change, gain.weights @ explained**2
            if change > before:
                break
            self._move, self.residuals = self._move + step, misfit - explained
            self.is_converged = bool(change < 1 + 1e-4 * self.cost)
            if self.is_converged or np.abs(reach * self._move).max() > LONGEST_CHORD:
                break

    @property
    def cost(self) -> float:
        """χ², with the priors."""
        return float(self.gain.weights @ self.residuals**2)

    def moved(self, move: Floats) -> Parameters:
        start, values = self._start, self._start.values.copy()
        values[self.free] += start.widths[self.free] * move[self._states :][: len(self.free)]
        shifts = np.split(move[: self._states], np.cumsum([len(state) for state in start.states])[:-1])
        states = [state + shift for state, shift in zip(start.states, shifts, strict=True)]
        shortfalls = move[self._states + len(self.free) :][: start.levels.size]
        levels = 1 - shortfalls.reshape(start.levels.shape) if len(shortfalls) else start.levels
        return replace(start, values=values, states=states, levels=levels)

    def solution(self, change: Floats | None = None) -> Parameters:
        """The estimate; or what it would be if the residuals had this `change`."""
        move = self._move if change is None else self._move + self.gain.fit(change)
        return self.moved(move * LONGEST_CHORD / max(np.abs(self._reach * move).max(), LONGEST_CHORD))

    @cached_property
    def _probes(self) -> tuple[Floats, Floats]:
        weights = self.gain.weights
        errors = random_stream(0, "audit").standard_normal((len(weights), PROBES))
        errors *= np.where(weights > 0, np.maximum(weights, 1e-300) ** -0.5, 0)[:, None]
        moves = self.gain.fit(errors)
        return errors - self.gain.jacobian @ moves, moves[self._states :][: len(self.free)]

    @property
    def chance_residuals(self) -> Floats:
        """A column for each probe."""
        return self._probes[0]

    @property
    def chance_errors(self) -> Floats:
        """Draws of what is left of the parameters' errors, a column for each probe."""
        errors = np.zeros((len(self._start.widths), PROBES))
        errors[self.free] = self._start.widths[self.free, None] * self._probes[1]
        return errors

    @cached_property
    def pulls(self) -> Floats:
        """The weighted residuals of all rows but the priors, and in further columns those of the probes."""
        both = np.column_stack([self.residuals, self.chance_residuals])
        return (both * self.gain.weights[:, None])[: self.rows]

    def prior_rows(self, members: Flags) -> Integers:
        return self.rows + np.flatnonzero(members[self.free])


def standardised(pulls: Floats) -> Floats:
    """Squares of scores over their variance by chance. The last axis holds the observed score, then the probes'."""
    chance = np.mean(pulls[..., 1:] ** 2, axis=-1)
    return pulls[..., 0] ** 2 / np.maximum(chance, 1e-20 * chance.max(initial=0) + 1e-300)


def block_diagonal(blocks: Sequence[sparse.csr_array]) -> sparse.csr_array:
    """As `scipy.sparse.block_diag`, without its detour through coordinates."""
    columns = np.cumsum([0, *(block.shape[1] for block in blocks)])
    indices = np.concatenate([block.indices + first for block, first in zip(blocks, columns, strict=False)])
    pointers = np.cumsum(np.concatenate([[0], *(np.diff(block.indptr) for block in blocks)]))
    data = np.concatenate([block.data for block in blocks])
    return sparse.csr_array((data, indices, pointers), shape=(len(pointers) - 1, columns[-1]))
