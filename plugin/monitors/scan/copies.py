"""Channels that repeat another one exactly. Their shared noise would pass for a common factor."""

import numpy as np

from gridsentry.base.arrays import Floats


class Copies:
    """Replaces each copy by its difference from the original, which moves only if the two part."""

    def __init__(self, baseline: Floats) -> None:
        first: dict[bytes, int] = {}
        moving = np.flatnonzero(np.ptp(baseline, axis=0) > 0)
        originals = np.array([first.setdefault(baseline[:, one].tobytes(), one) for one in moving.tolist()], int)
        self._copies, self._originals = moving[originals != moving], originals[originals != moving]
        # The difference is trusted only as far as the original's own moves.
        self.least_noise = np.full(baseline.shape[1], np.nan)
        self.least_noise[self._copies] = np.diff(baseline[:, self._originals], axis=0).std(axis=0)

    def __bool__(self) -> bool:
        return bool(len(self._copies))

    def subtract(self, rows: Floats) -> Floats:
        rows = rows.copy()
        rows[..., self._copies] -= rows[..., self._originals]
        return rows
