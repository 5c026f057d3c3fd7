"""Which branches may have tripped. A trip is too large for a linear pattern, above all if it islands buses."""

from collections.abc import Iterator

import numpy as np

from gridsentry.base.arrays import Floats
from gridsentry.diagnosis.changed_grid import ChangedGrid
from gridsentry.diagnosis.contrast import Contrast
from gridsentry.grid.bridges import bridges_of
from gridsentry.grid.equations import Place, Quantity

# A power meter shows no flow under the first number of deviations, and a flow over the second.
NO_FLOW, FLOW = 3.0, 6.0
LIVE_MAGNITUDE = 0.5
SUSPECTS, MOST_SUSPECTS = 2, 20
# The χ² that it is worth to explain why a voltage went missing, and why a station's powers did as well.
SILENCE, SILENT_STATION = 20.0, 12.0


class Signs:
    """What the meters themselves say of each branch: whether it carries power, and whether it has ceased to."""

    def __init__(self, contrast: Contrast, grid: ChangedGrid, noise: Floats, lost_share: float) -> None:
        self._grid, equations, meters = grid, contrast.equations, slice(grid.meters)
        quantities, self._nodes = equations.quantities[meters], equations.nodes[meters]
        readings, is_power = contrast.readings[meters], quantities > Quantity.MAGNITUDE
        now, before = np.abs(readings) / noise, np.abs(contrast.reference.readings) / noise
        fallen = is_power & (now < NO_FLOW) & (before > FLOW)
        falls = np.nan_to_num(is_power * (before**2 - now**2))
        self._is_magnitude = quantities == Quantity.MAGNITUDE
        self._lit = (is_power & (now > FLOW)) | (self._is_magnitude & (readings > LIVE_MAGNITUDE))
        self._silent = np.isnan(readings) & (contrast.reference.heard | (contrast.steps > 1)) & (before > 0)
        self.is_dead = self._is_magnitude & (readings < LIVE_MAGNITUDE)
        self.no_voltage = self._is_magnitude & self._silent
        self._dark = fallen | self.is_dead | self.no_voltage
        at_ends = equations.places[meters] == Place.END
        self.carrying, self._fallen = (
            np.bincount(equations.numbers[meters][at_ends] // 2, amounts[at_ends], len(grid.closed))
            for amounts in (self._lit, falls)
        )
        # Where readings are often lost, one more says little.
        self._silence = min(-2 * contrast.steps * np.log(lost_share + 1e-9), SILENCE)

    def support(self, grid: ChangedGrid) -> float:
        """The χ² that a grid gains by explaining missing voltages, or loses by cutting off live ones."""
        cut_off = self._grid.supplied[self._nodes] & ~grid.supplied[self._nodes]
        if live := np.count_nonzero(cut_off & self._lit & self._is_magnitude):
            return -SILENCE * live
        silent = self._silent & cut_off
        voltages = np.count_nonzero(silent & self._is_magnitude) * self._silence
        return min(voltages, SILENT_STATION) if (silent & ~self._is_magnitude).any() else voltages

    def lost(self, grid: ChangedGrid) -> Floats:
        """For each closed branch that shows no flow, the χ² by which its own meters prefer none, if that is much."""
        return self._fallen * (self._fallen > FLOW**2) * grid.closed * (self.carrying == 0)

    def suspects(self, flows: np.ndarray, evidence: Floats, variances: Floats, worth: float) -> Iterator[set[int]]:
        """Branches whose meters fell to zero, together and alone; and bridges beyond which nothing shows life.

        A bridge with no meter beyond it must explain `worth` of χ² as a loss of load at its near end, by each node's
        `evidence` for more injection and the `variances` of that.
        """
        grid, network = self._grid, self._grid.healthy.network
        counts = np.array([np.bincount(self._nodes, flags, network.size) for flags in (self._lit, self._dark)])
        bridges, sides, (lit, dark) = bridges_of(network, grid.closed, counts)
        lost = self.lost(grid)
        fallen = [int(branch) for branch in np.argsort(-lost)[:MOST_SUSPECTS] if lost[branch]]
        closed = grid.closed.copy()
        closed[fallen] = False
        supplied = network.supplied_through(closed) if fallen else grid.supplied
        # What lies beyond a tripped branch has only lost its supply.
        if tripped := {branch for branch in fallen if supplied[network.ends[branch]].any()}:
            yield tripped
        if 2 < len(tripped) <= 2 * SUSPECTS:
            # A line that is left to feed an empty bus carries nothing either.
            yield from (tripped - {branch} for branch in sorted(tripped))
        if len(tripped) > 1:
            yield from ({branch} for branch in fallen[:SUSPECTS] if branch not in bridges)
        near, fed = network.ends[bridges, sides], flows[bridges, sides].real
        gains, dark = 2 * evidence[near] * fed - variances[near] * fed**2, dark + (lost[bridges] > 0)
        possible = np.flatnonzero((lit == 0) & (self.carrying[bridges] == 0) & ((dark > 0) | (gains > worth)))
        ranked = possible[np.lexsort((-gains[possible], -dark[possible]))]
        # Where meters are few, several bridges may be alike in all that they show.
        alike = np.sum(
            (dark[ranked] == dark[ranked[:1]]) & ((dark[ranked] > 0) | (gains[ranked] > gains[ranked[:1]] / 2))
        )
        yield from ({int(bridges[index])} for index in ranked[: np.clip(alike, SUSPECTS, MOST_SUSPECTS)])

    def switchings(self, tie: int, transfer: float, flows: np.ndarray) -> Iterator[set[int]]:
        """A tie closed, and with it a branch of its loop opened: one that carried about the power now transferred."""
        grid, network = self._grid, self._grid.healthy.network
        looped = grid.closed | (np.arange(len(grid.closed)) == tie)
        before, after = (bridges_of(network, one, np.zeros((1, network.size)))[0] for one in (grid.closed, looped))
        loop, lost = np.setdiff1d(before, after), self.lost(grid)
        loop = np.union1d(loop[self.carrying[loop] == 0], np.flatnonzero(lost))
        ranked = loop[np.lexsort((np.abs(np.abs(flows[loop, 0].real) - abs(transfer)), -lost[loop]))]
        yield {tie}
        yield from ({tie, int(branch)} for branch in ranked[: 2 * SUSPECTS])
