"""Which lines can carry a fault."""

import numpy as np

from gridsentry.base.arrays import Flags
from gridsentry.simulation.set_points import SetPoints


def closed_lines(set_points: SetPoints) -> Flags:
    """For each line, whether in the first step it is in service, with no open switch and no bus out of service."""
    grid = set_points.grid
    lines, switches = grid["line"], grid["switch"]
    closed = set_points.read("line", "in_service")[0].copy()
    if not (live := set_points.read("bus", "in_service")[0]).all():
        for end in ("from_bus", "to_bus"):
            closed &= live[grid["bus"].index.get_indexer(lines[end].values)]
    if len(switches.index) and (opened := ~set_points.read("switch", "closed")[0]).any():
        closed &= ~np.isin(lines.index.values, switches["element"].values[opened & (switches["et"].values == "l")])
    return closed
