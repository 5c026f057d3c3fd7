"""What can be metered on a three-phase net, and whether a net is one."""

import re

import numpy as np
from pandapower.auxiliary import pandapowerNet

from gridsentry.controllers.site import NetSite
from gridsentry.simulation import phases
from gridsentry.simulation.effects import PHASES

ASYMMETRIC = ("asymmetric_load", "asymmetric_sgen")
UNITS = ("load", "sgen", *ASYMMETRIC)
METERED = ("line", "trafo", "ext_grid", "shunt", *UNITS)
_OF_PHASES = re.compile(
    r"(^|\.)([a-z]+_([abcn?]|\[[abc-]+\])_[^.]*(pu|degree|mw|mvar|ka|percent|\*)|unbalance_percent)$"
)


class ThreePhaseSite(NetSite):
    def channels(self) -> list[str]:
        return phases.result_channels(self.grid, METERED)

    def meter_set(self, name: str) -> list[str]:
        return phases.meter_set(self.grid, name, ("line", "trafo"))


def names_phases(pattern: str) -> bool:
    """Whether it is a channel, a quantity or a pattern such as "bus.*.vm_?_pu", which only three phases have."""
    return bool(_OF_PHASES.search(pattern))


def is_unbalanced(net: pandapowerNet) -> bool:
    """Whether some load or unit has unequal phases, and the lines have the zero-sequence data to work that out."""
    columns = [[f"p_{phase}_mw" for phase in PHASES], [f"q_{phase}_mvar" for phase in PHASES]]
    unequal = any(
        np.ptp(net[table][names].to_numpy(float), axis=1).any()
        for table in ASYMMETRIC
        if len(net[table])
        for names in columns
    )
    return unequal and (not len(net.line) or ("r0_ohm_per_km" in net.line and net.line["r0_ohm_per_km"].notna().any()))
