"""The streams that a monitor is tried on: a five-bus grid's meters, or the user's own readings."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from gridsentry.base.arrays import Complexes, Floats, Integers
from gridsentry.grid.equations import Equations
from gridsentry.grid.meters import MeterRows
from gridsentry.grid.model import Branches, Device, GridModel, pi_admittances
from gridsentry.grid.network import connect
from gridsentry.protocol import Monitor
from gridsentry.sentry import Sentry

# After the baseline come these quiet steps, and then those of the gross change.
QUIET_STEPS, CHANGED_STEPS = 80, 20
# The grid: a slack bus and four loads, meshed, in per unit.
BASE_MVA, BASE_KV = 100.0, 110.0
LINES = ((0, 1), (0, 2), (1, 2), (1, 3), (2, 4), (3, 4))
LINE_IMPEDANCE, END_ADMITTANCE = 0.02 + 0.08j, 0.01j
# How far each bus's angle, then its magnitude, lies under the slack's, and how much that varies.
DROPS = np.array([0, 0.045, 0.05, 0.07, 0.072, 0, 0.018, 0.02, 0.028, 0.029])
DROP_NOISE = 0.002
NOISE = {"vm_pu": 0.001, "mw": 0.2, "mvar": 0.2}
# The gross change: all loads grow by this share, and every voltage sags by this much more.
LOAD_GROWTH, SAG_PU = 0.6, 0.04
# On the user's readings it is this many deviations of each channel.
GROSS_DEVIATIONS = 30
MISSING_SHARE = 0.03


@dataclass(frozen=True, eq=False)
class Stream:
    """Quiet `readings`, and the `jump` of each channel that makes a gross change of its last steps."""

    readings: pd.DataFrame
    jump: Floats
    noise: Floats | None = None
    grid: GridModel | None = None

    @property
    def baseline_steps(self) -> int:
        return len(self.readings) - QUIET_STEPS - CHANGED_STEPS

    @property
    def meters(self) -> Integers:
        """The places of the channels that the gross change moves."""
        return np.flatnonzero(self.jump)

    def sentry(self, monitor: Monitor, **settings: Any) -> Sentry:
        own: dict[str, Any] = {"baseline_steps": self.baseline_steps, "grid": self.grid, "noise": self.noise}
        return Sentry({"tried": monitor}, self.readings.columns, **own, **settings)

    def changed(self) -> "Stream":
        late = np.arange(len(self.readings)) >= len(self.readings) - CHANGED_STEPS
        return replace(self, readings=self.readings + np.outer(late, self.jump))

    def with_factors(self, names: list[str], random: np.random.Generator) -> "Stream":
        """Add a channel of noise for each factor that it lacks."""
        names = [name for name in names if name not in self.readings]
        factors = dict(zip(names, random.normal(size=(len(self.readings), len(names))).T, strict=True))
        padding = (0, len(names))
        noise = None if self.noise is None else np.pad(self.noise, padding)
        return Stream(self.readings.assign(**factors), np.pad(self.jump, padding), noise, self.grid)

    def untidy(self, random: np.random.Generator) -> "Stream":
        """The faults of real meters, as far as there are channels for them. The last channel only has gaps."""
        values, baseline = self.readings.to_numpy(float, copy=True), self.baseline_steps
        spare = list(values.T[:-1])
        for column in spare[:1]:
            column[:] = np.nanmean(column)
        for column in spare[1:2]:
            tick = 3 * np.nanstd(column) or 1.0
            column[:] = np.round(column / tick) * tick
        for column in spare[2:3]:
            column[:] = values[:, 3]
        for column in spare[4:5]:
            column[baseline + QUIET_STEPS // 4 : baseline + QUIET_STEPS // 2] = np.nan
        for column in spare[5:6]:
            column[baseline // 2] += 1000 * np.nanstd(column)
        values[random.random(values.shape) < MISSING_SHARE] = np.nan
        values[[baseline // 3, baseline + QUIET_STEPS // 8]] = np.nan
        return replace(self, readings=pd.DataFrame(values, self.readings.index, self.readings.columns))


def users_stream(readings: pd.DataFrame, grid: GridModel | None) -> Stream:
    return Stream(readings, GROSS_DEVIATIONS * readings.std().fillna(0).to_numpy(), grid=grid)


def grid_stream(baseline_steps: int, random: np.random.Generator) -> Stream:
    """Voltages and powers at every bus and line end. Each step obeys the grid's equations, but for the noise."""
    buses = len(DROPS) // 2
    channels = [f"bus.{bus}.{quantity}" for quantity in ("vm_pu", "p_mw", "q_mvar") for bus in range(buses)]
    quantities = ("p_from_mw", "q_from_mvar", "p_to_mw", "q_to_mvar")
    channels += [f"line.{line}.{quantity}" for quantity in quantities for line in range(len(LINES))]
    flat = np.repeat([0.0, 1.0], buses)
    # With a load at every bus, any state is a power flow. The loads' nominal powers are those of the usual one.
    read = _meters(_grid(np.zeros(buses, complex)), channels)
    active, reactive = read(flat - DROPS)[buses : 3 * buses].reshape(2, -1)
    grid = _grid(np.asarray(active + 1j * reactive, complex) / -BASE_MVA)
    wander = 1 + DROP_NOISE * random.normal(size=(baseline_steps + QUIET_STEPS + CHANGED_STEPS, len(DROPS)))
    exact = np.array([read(flat - drops) for drops in DROPS * wander])
    noise = np.array([size for name in channels for unit, size in NOISE.items() if name.endswith(unit)])
    jump = read(flat * (1 - SAG_PU) - (1 + LOAD_GROWTH) * DROPS) - read(flat - DROPS)
    return Stream(pd.DataFrame(exact + noise * random.normal(size=exact.shape), columns=channels), jump, noise, grid)


def _grid(powers: Complexes) -> GridModel:
    count = len(LINES)
    branches = Branches(
        elements=tuple(f"line.{line}" for line in range(count)),
        sides=(("from", "to"),) * count,
        points=np.array(LINES),
        admittances=pi_admittances(np.full(count, LINE_IMPEDANCE), END_ADMITTANCE, END_ADMITTANCE),
        shifts=np.zeros(count),
        in_service=np.ones(count, bool),
    )
    slack = Device("ext_grid.0", 0, True, "slack", vm_pu=1.0, va_radian=0.0)
    loads = [Device(f"load.{bus - 1}", bus, True, "load", powers[bus]) for bus in range(1, len(powers))]
    buses = np.arange(len(powers))
    return GridModel(BASE_MVA, buses, np.full(len(buses), BASE_KV), buses >= 0, branches, (), {}, (slack, *loads))


def _meters(grid: GridModel, channels: list[str]) -> Callable[[Floats], Floats]:
    """The function from a state to what the channels read."""
    network = connect(grid)
    meters = MeterRows(network, channels)
    equations, to_channels = Equations(network, meters.rows), np.linalg.pinv(meters.matrix.toarray())
    return lambda state: to_channels @ equations.values(state)
