"""How the set points move from step to step: a few common factors, and each on its own."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gridsentry.base.arrays import Flags, Floats
from gridsentry.grid.set_points import SetPoints

# Before anything is learnt: each power's move in a step, as a share, and a slack angle's, in radians.
FIRST_MOVE, FIRST_ANGLE_MOVE = 0.03, 1e-3
# No set point is taken for stiller than this share of that, or the filter would stop following it.
LEAST_MOVE_SHARE = 2e-3
# A magnitude that moves by less than this share of its margin in a step is as good as constant.
STILL_SHARE = 0.2


@dataclass(eq=False)
class Forecast:
    """The next set points are the last ones, plus `factors` times a random vector, plus their own noise."""

    variances: Floats
    least_variances: Floats
    factors: Floats
    factor_variances: Floats
    # The share of its own move that a set point keeps: 1 for a random walk, little for white noise.
    persistence: Floats
    # The mean of each magnitude that is held, and how far one frame's estimate of it may be from that.
    held: Floats
    held_margins: Floats
    # Variances count this many times over, where moves have heavier tails than a normal law's.
    caution: float = 1.0

    @property
    def loose(self) -> Flags:
        """The set points that one frame may set anew: not zero injections, nor magnitudes known far better."""
        return (self.persistence > 0) & (self.variances > (STILL_SHARE * self.held_margins) ** 2)

    @property
    def factor_information(self) -> Floats:
        return np.diag(1 / (self.caution * self.factor_variances))


def first_forecast(points: SetPoints) -> Forecast:
    """A cautious forecast from the model alone. Loads and power stations move together, and so do `sgen`."""
    network = points.network
    patterns = np.zeros((2, network.size), complex)
    for device in network.devices:
        if device.role in ("load", "generator"):
            patterns[int("sgen" in device.element), network.node_of_point[device.point]] += device.power
    factors = np.array([points.of_power(pattern) for pattern in patterns]).T
    variances = np.where(points.is_reference, FIRST_ANGLE_MOVE, points.sigmas(FIRST_MOVE)) ** 2
    least = np.where(points.is_zero, variances, LEAST_MOVE_SHARE**2 * variances)
    return Forecast(
        variances,
        least,
        factors,
        np.full(factors.shape[1], FIRST_MOVE**2),
        1.0 * ~points.is_zero,
        points.nominal,
        np.zeros(len(variances)),
    )
