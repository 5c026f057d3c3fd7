"""A phasor of no size has no angle, as on a line that has tripped. That is no loss of readings."""

from collections.abc import Sequence

import numpy as np

from gridsentry.base.arrays import Floats, Integers
from gridsentry.channels import ANGLE, MAGNITUDE

# A phasor has vanished below this share of its largest magnitude in the baseline.
VANISHED_SHARE = 0.1


class Phasors:
    """Pairs the channels `NAME.angle_deg` and `NAME.magnitude`."""

    def __init__(self, baseline: Floats, names: Sequence[str]) -> None:
        columns = {name: column for column, name in enumerate(names)}
        parts = (name.rpartition(".") for name in names)
        self._magnitudes = np.array(
            [columns.get(f"{stem}.{MAGNITUDE}", -1) if end == ANGLE else -1 for stem, _, end in parts], int
        )
        self._least = VANISHED_SHARE * np.fmax.reduce(baseline)

    def have_vanished(self, columns: Integers, readings: Floats) -> bool:
        """Whether all these columns are the angles of phasors that have."""
        magnitudes = self._magnitudes[columns]
        return bool(((magnitudes >= 0) & (readings[magnitudes] < self._least[magnitudes])).all())
