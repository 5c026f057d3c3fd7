"""Known operations, such as tap changes, and telling when one hides an event in the same step."""

from collections import deque

import numpy as np

from gridsentry.base.arrays import Floats
from gridsentry.monitors.scan.model import Model

REMEMBERED_JUMPS = 12
# An operation's jump is a mixture of this many of the last ones of its status, and of a shift in proportion.
MIXED_JUMPS = 4
# A jump is judged once this many have been compared with earlier ones.
KNOWN_AFTER = 2
# It holds an event if it misfits by this many deviations, and this many times as much as any remembered one.
EVENT_DEVIATIONS, EVENT_MISFITS = 7.0, 1.5


class Operations:
    def __init__(self) -> None:
        self._jumps: dict[bytes, deque[Floats]] = {}
        self._misfits: dict[bytes, deque[float]] = {}

    def share_beside_event(self, operated: bytes, jump: Floats, level: Floats, model: Model) -> Floats | None:
        """The operation's own share of a jump that also holds an event; None if the jump is all its own."""
        jumps = self._jumps.setdefault(operated, deque(maxlen=MIXED_JUMPS))
        misfits = self._misfits.setdefault(operated, deque(maxlen=REMEMBERED_JUMPS))
        if jumps:
            known = np.array([*jumps, level])
            whitened = model.split(model.centre + np.vstack([known, jump])) / model.deviation
            mixture = np.linalg.lstsq(whitened[:-1].T, whitened[-1])[0]
            misfit = float(np.abs(whitened[-1] - mixture @ whitened[:-1]).max())
            usual = max(misfits) if len(misfits) >= KNOWN_AFTER else np.inf
            misfits.append(min(misfit, EVENT_MISFITS * usual))
            if misfit > max(EVENT_DEVIATIONS, EVENT_MISFITS * usual):
                return mixture @ known
        jumps.append(jump)
        return None


def without_operations(rows: Floats, statuses: Floats) -> Floats:
    """A first guess at the rows without their operations: as if nothing had moved in those steps."""
    operated = (np.diff(statuses, axis=0, prepend=statuses[:1]) != 0).any(axis=1)
    return rows - np.cumsum(np.diff(rows, axis=0, prepend=rows[:1]) * operated[:, None], axis=0)
