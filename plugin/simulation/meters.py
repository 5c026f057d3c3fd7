"""Which channels are metered, and how well."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from gridsentry.base.arguments import as_list, real_number, whole_number
from gridsentry.base.arrays import Floats
from gridsentry.base.errors import unknown
from gridsentry.base.seeds import random_stream
from gridsentry.channels import is_status, parse_channel, select_channels
from gridsentry.noise import NoiseSpec
from gridsentry.simulation.elements import load_powers_mw
from gridsentry.simulation.engine import Site
from gridsentry.simulation.meter_errors import MeterErrors
from gridsentry.simulation.phases import BRANCH_SIDES, METERED_BRANCHES
from gridsentry.simulation.statuses import set_point_channels, set_point_of, status_channels
from gridsentry.simulation.tables import Grid, locate

_VOLTAGE = [("bus", "vm_pu")]
_SCADA = [
    *_VOLTAGE,
    ("bus", "p_mw"),
    ("bus", "q_mvar"),
    *(
        (table, quantity)
        for table in METERED_BRANCHES
        for end in BRANCH_SIDES[table]
        for quantity in (f"p_{end}_mw", f"q_{end}_mvar")
    ),
]
# The balanced sets, as columns of result tables.
METER_SETS = {"voltage": _VOLTAGE, "scada": _SCADA, "pmu": [*_SCADA, ("bus", "va_degree")]}

VOLTAGE_NOISE_PU, ANGLE_NOISE_DEGREE, LOADING_NOISE_PERCENT = 1e-3, 1e-2, 0.1
PMU_NOISE_SHARE = 0.1
# Power meters err by this share of a mean load, and by no more than on the IEEE cases.
POWER_NOISE_SHARE, MAX_POWER_NOISE_MW = 0.025, 0.2


@dataclass
class Meters(MeterErrors):
    """A set's name, or a list of channels and patterns such as "bus.*.vm_pu".

    `noise` overrides the set's defaults. `factors` are channels that may be causes; they are sampled every
    `factor_every` steps and held. `statuses` adds status channels to those that the grid's controls operate;
    there, "gen.*.p_mw" stands for the set points, "gen.*.p_set_mw".
    `absent` is the share of the meters that is left out, chosen by the run's seed.

    `quality="field"` gives the errors of real meters, and `noise_tails`, `noise_memory`, `gain_error`, `resolution`,
    `deadband` and `lost` set each one. Monitors are told only the `noise`.
    """

    channels: str | Sequence[str] = "voltage"
    noise: NoiseSpec | None = None
    factors: Sequence[str] = field(default=(), kw_only=True)
    factor_every: int = field(default=1, kw_only=True)
    statuses: Sequence[str] = field(default=(), kw_only=True)
    absent: float = field(default=0.0, kw_only=True)

    def __post_init__(self) -> None:
        if isinstance(self.channels, str) and self.channels not in METER_SETS:
            if "." not in self.channels:
                raise unknown("meter set", self.channels, METER_SETS)
            self.channels = [self.channels]
        if not isinstance(self.channels, str):
            self.channels = list(self.channels)
        super().__post_init__()
        self.factors, self.statuses = as_list(self.factors), as_list(self.statuses)
        self.factor_every = whole_number("factor_every", self.factor_every, minimum=1)
        self.absent = real_number("absent", self.absent, minimum=0, maximum=1)

    def select(self, site: Site, seed: int) -> list[str]:
        """The names of the meters and statuses."""
        chosen = site.meter_set(self.channels) if isinstance(self.channels, str) else find_channels(site, self.channels)
        if self.absent:
            meters = [name for name in chosen if not is_status(name)]
            lost = set(random_stream(seed, "absent").choice(meters, round(self.absent * len(meters)), replace=False))
            chosen = [name for name in chosen if name not in lost]
        statuses = map(set_point_of, find_channels(site, self.statuses))
        return list(dict.fromkeys([*chosen, *statuses, *site.operated()]))

    def default_noise(self, grid: Grid, channels: Sequence[str], power_noise_mw: float) -> Floats:
        """Each channel's standard deviation, unless `noise` says otherwise."""
        share = PMU_NOISE_SHARE if self.channels == "pmu" else 1
        by_unit = {
            "pu": share * VOLTAGE_NOISE_PU,
            "degree": ANGLE_NOISE_DEGREE,
            "mw": share * power_noise_mw,
            "mvar": share * power_noise_mw,
            "percent": LOADING_NOISE_PERCENT,
        }
        deviations = np.array([by_unit.get(name.rpartition("_")[2], 0.0) for name in channels])
        for column, name in enumerate(channels):
            if name.endswith("_ka"):
                deviations[column] = power_noise_mw / (math.sqrt(3) * _rated_kv(grid, name))
        return deviations


def power_noise_mw(grid: Grid) -> float:
    """The default noise of a `scada` power meter on this grid."""
    loads = load_powers_mw(grid).abs()
    mean_load = loads[loads > 0].mean()
    return float(np.fmin(MAX_POWER_NOISE_MW, POWER_NOISE_SHARE * (mean_load if mean_load > 0 else grid["sn_mva"] / 10)))


def find_channels(site: Site, patterns: Iterable[str]) -> list[str]:
    """Expand names and patterns over all result cells and statuses of the grid.

    A set point must be spelt out, so that "gen.0.*" stays the unit's meters.
    """
    patterns = list(patterns)
    if not patterns:
        return []
    others = [*site.channels(), *status_channels(site.grid)]
    return [
        *select_channels([one for one in patterns if not _names_set_point(one)], others),
        *select_channels([one for one in patterns if _names_set_point(one)], set_point_channels(site.grid)),
    ]


def _names_set_point(pattern: str) -> bool:
    return "_set" in pattern.rpartition(".")[2]


def _rated_kv(grid: Grid, name: str) -> float:
    """The rated voltage at the end where a current is measured."""
    channel = parse_channel(name)
    assert channel is not None
    table, row = locate(grid, channel.element)
    element = grid[table].iloc[row]
    column = next(column for column in (f"{channel.side}_bus", "from_bus", "bus") if column in element)
    return float(grid["bus"].at[element[column], "vn_kv"])
