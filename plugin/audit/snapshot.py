"""The equations of one operating point, and a state for it that wrong meters do not pull away."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from gridsentry.base.arrays import Flags, Floats
from gridsentry.grid.equations import Equations, Quantity
from gridsentry.grid.estimator import LOAD_UNCERTAINTY, LOOSE_ANGLE_SIGMA, live_rows
from gridsentry.grid.gain import Gain, limited
from gridsentry.grid.meters import MeterRows
from gridsentry.grid.network import Network, connect
from gridsentry.grid.set_points import SetPoints
from gridsentry.grid.setup import Setup, layout_of

# Nominal powers are often peak values, and may accuse a meter only when they are this many times further off.
NOMINAL_DOUBT = 2.0
# A set point that a meter reads counts this many times less. It keeps the state fixed if that meter is lost.
METERED_DOUBT = 10.0
# How far the model may be from a reading before anything is calibrated: as a share of a power, and of a voltage.
ROUGH_POWER, ROUGH_VOLTAGE = 0.02, 0.003
MISFIT = 10.0
# P and Q, of loads and of generators.
LEVELS = 4
MAX_ITERATIONS, TOLERANCE = 25, 1e-3


class Layout:
    """The rows for one setting of the switches: the meters, then the set points that are assumed."""

    def __init__(self, setup: Setup, network: Network, present: Flags) -> None:
        self.network, self.meters = network, MeterRows(network, setup.meters)
        points, self.count = SetPoints(network), len(self.meters.rows)
        is_read = np.isfinite(self.meters.readings(np.where(present, 0, np.nan)))
        metered = points.metered(self.meters.rows, is_read)
        kept = (~metered | ~points.is_power) & np.tile(network.supplied, 2)
        self.equations = Equations(network, self.meters.rows + [points.rows[row] for row in np.flatnonzero(kept)])
        self.live = live_rows(self.equations, network.supplied)
        sigmas = points.sigmas(setup.load_uncertainty or LOAD_UNCERTAINTY)
        is_nominal = ~(points.is_zero | points.is_reference)
        sigmas *= np.where(is_nominal, np.where(metered, METERED_DOUBT, NOMINAL_DOUBT), 1)
        if (is_read & (self.equations.quantities[: self.count] == Quantity.ANGLE)).any():
            sigmas[points.is_reference] = LOOSE_ANGLE_SIGMA
        self.assumed, self.assumed_sigmas = points.nominal[kept], sigmas[kept]
        self.is_nominal, self.is_held = (
            np.pad((is_nominal & flags)[kept], (self.count, 0)) for flags in (points.is_power, ~points.is_power)
        )
        self.uncertainty = NOMINAL_DOUBT * (setup.load_uncertainty or LOAD_UNCERTAINTY)
        # All loads, and all generators, may be at another level than their nominal one, in P and in Q.
        fed = [network.nominal(role) for role in ("load", "generator")]
        levels = np.array([points.of_power(part)[kept] for one in fed for part in (one.real, 1j * one.imag)])
        self.levels = sparse.csr_array(np.pad(levels.T, ((self.count, 0), (0, 0))))
        # A node's first bus names it alike in all layouts.
        self.first_points = np.unique(network.node_of_point, return_index=True)[1][self.equations.nodes]

    @cached_property
    def channels(self) -> sparse.csr_array:
        """From the channels to all rows."""
        empty = sparse.csr_array((len(self.assumed), len(self.meters.channels)))
        return sparse.vstack([self.meters.matrix, empty], format="csr")

    @cached_property
    def _squares(self) -> Floats:
        return np.asarray(self.meters.matrix.power(2).sum(axis=1))

    def targets(self, values: Floats) -> Floats:
        return np.concatenate([self.meters.readings(values), self.assumed])

    def sigmas(self, noise: Floats) -> Floats:
        return np.concatenate([self.meters.sigmas(noise), self.assumed_sigmas])

    def spread(self, by_row: Floats) -> Floats:
        """The least change of the channels that changes the meters' rows by this much."""
        return (by_row[: self.count] / self._squares) @ self.meters.matrix

    def by_channel(self, by_row: Floats, default: Floats | float, is_deviation: bool = False) -> Floats:
        """Give each channel its row's figure. Channels that are summed into one row share its noise equally."""
        matrix, each = self.meters.matrix, by_row[: self.count] / (np.sqrt(self._squares) if is_deviation else 1)
        values = np.full(matrix.shape[1], default, float)
        values[matrix.indices] = np.repeat(each, np.diff(matrix.indptr))
        return values


class Snapshot(NamedTuple):
    """A layout, with the taps of one operating point."""

    layout: Layout
    equations: Equations


def snapshots_of(setup: Setup, settings: Sequence[Mapping[str, float]], present: Flags) -> list[Snapshot]:
    layouts: dict[tuple[float, ...], Layout] = {}
    made: dict[bytes, Snapshot] = {}
    keys = [np.array(list(statuses.values())).tobytes() for statuses in settings]
    for key, statuses in dict(zip(keys, settings, strict=True)).items():
        network, switches = connect(setup.model, statuses), tuple(np.nan_to_num(layout_of(statuses)))
        if switches not in layouts:
            layouts[switches] = Layout(setup, network, present)
        made[key] = Snapshot(layouts[switches], layouts[switches].equations.with_admittances(network.admittances))
    return [made[key] for key in keys]


def _rough_sigmas(layout: Layout, targets: Floats, noise: Floats) -> Floats:
    quantities = layout.equations.quantities
    shares = np.select(
        [quantities == Quantity.ANGLE, quantities == Quantity.MAGNITUDE], [0, ROUGH_VOLTAGE], ROUGH_POWER
    )
    shares[layout.count :] = 0
    return np.hypot(layout.sigmas(noise), shares * np.nan_to_num(targets))


def robust_states(snapshots: Sequence[Snapshot], readings: Sequence[Floats] | Floats, noise: Floats) -> list[Floats]:
    """Huber's estimate for each point; or a flat state, where that is none that a grid could have."""
    states: list[Floats] = []
    last: dict[Layout, Floats] = {}
    for snapshot, values in zip(snapshots, readings, strict=True):
        network = snapshot.layout.network
        state = _robust_state(snapshot, values, noise, last.get(snapshot.layout))
        if is_sane := 0.5 < np.median(state[network.size :][network.supplied]) < 1.5:
            last[snapshot.layout] = state
        states.append(state if is_sane else network.flat_state())
    return states


def rough_misses(snapshot: Snapshot, state: Floats, values: Floats, noise: Floats) -> Floats:
    """By how much the meters miss the state, in units of what a rough model would give."""
    layout, equations = snapshot
    targets = layout.targets(values)
    misses = equations.difference(targets, equations.values(state)) / _rough_sigmas(layout, targets, noise)
    return np.abs(misses[: layout.count][np.isfinite(targets[: layout.count])])


def misfitting_share(snapshot: Snapshot, state: Floats, values: Floats, noise: Floats) -> float:
    misses = rough_misses(snapshot, state, values, noise)
    return float(np.mean(misses > MISFIT)) if len(misses) else 1.0


def _robust_state(snapshot: Snapshot, values: Floats, noise: Floats, start: Floats | None) -> Floats:
    layout, equations = snapshot
    targets = layout.targets(values)
    used = np.isfinite(targets) & layout.live
    sigmas, targets = _rough_sigmas(layout, targets, noise), np.nan_to_num(targets)
    state = layout.network.flat_state() if start is None else start.copy()
    if len(angles := equations.angle_rows[(equations.angle_rows < layout.count) & used[equations.angle_rows]]):
        turn = np.angle(np.exp(1j * (targets - equations.values(state))[angles]).sum())
        state[: layout.network.size] += turn
    # A current's magnitude does not say which way it flows, so from a flat start the other meters go first.
    is_cold, is_current = start is None, equations.quantities == Quantity.CURRENT
    for _ in range(MAX_ITERATIONS):
        residuals = equations.difference(targets, equations.values(state))
        misses = np.abs(residuals[: layout.count]) / sigmas[: layout.count]
        weights = (used & ~(is_current & is_cold)) / sigmas**2
        # Far from the minimum all residuals are large, and only the largest are suspect.
        usual = np.quantile(misses[used[: layout.count]], 0.9) if used[: layout.count].any() else 0
        weights[: layout.count] /= np.maximum(misses / max(2, usual), 1)
        step = Gain(equations.jacobian(state), weights).fit(residuals)
        state, length = state + limited(step), np.abs(step).max()
        if length < TOLERANCE and not (is_cold and is_current.any()):
            break
        is_cold &= length > 10 * TOLERANCE
    return state
