"""Meters that went dark. How far they fell depends on the loads of the hour, so only the fact counts as evidence."""

import numpy as np

from gridsentry.base.arrays import Flags, Floats
from gridsentry.location.terminals import NOWHERE, Terminals

# A voltage is dark under this share of its former reading. So is a flow, or else within its noise of zero.
DARK_VOLTAGE, DARK_FLOW = 0.7, 0.05
# A flow is lit above this share.
LIT_FLOW = 0.15
# A signature leaves nothing of a reading if it leaves less than this share.
NOTHING = 0.02
# In deviations of its noise: a flow is none under the first, and is one over the second.
NO_FLOW, FLOW = 3.0, 6.0


def emptied(moves: Floats, readings: Floats) -> Flags:
    """The meters of whose readings a trip's moves leave nothing."""
    return np.abs(readings + moves) < NOTHING * np.abs(readings)


class Darkness:
    """From the meters' levels on both sides of a change. A voltage without supply may be silent, or read 0."""

    def __init__(self, terminals: Terminals, before: Floats, after: Floats, noise: Floats, is_silent: Flags) -> None:
        is_voltage, is_flow = (one & (terminals.bus != NOWHERE) for one in (terminals.is_magnitude, terminals.is_flow))
        no_voltage = is_voltage & ((after < DARK_VOLTAGE * before) | (is_silent & (before > 0)))
        no_flow = is_flow & (np.abs(after) < np.maximum(DARK_FLOW * np.abs(before), NO_FLOW * noise))
        self.dark = no_voltage | (no_flow & (np.abs(before) > FLOW * noise))
        is_whole = after > (1 + DARK_VOLTAGE) / 2 * before
        self.lit = (is_voltage & is_whole) | (
            is_flow & (np.abs(after) > np.maximum(LIT_FLOW * np.abs(before), FLOW * noise))
        )
        self.is_voltage = is_voltage
        self.falls = (np.nan_to_num(after) - before)[self.dark]
        # Nor is there a signature for the other phases of a dark bus, or for a flow that had little to lose.
        self.unusable = self.dark | np.isin(terminals.bus, terminals.bus[no_voltage]) | (no_flow & self.dark.any())
