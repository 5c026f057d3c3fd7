"""The built-in load curves: a factor on every load for each step."""

from collections.abc import Callable

import numpy as np

from gridsentry.base.arrays import Floats, Integers


def flat(steps: Integers) -> Floats:
    return np.ones(len(steps))


def daily(steps: Integers, period_steps: float, swing: float = 0.15) -> Floats:
    """A sine with the period of a day."""
    return 1 + swing * np.sin(2 * np.pi * steps / period_steps)


def ramp_sine(
    steps: Integers, start: float = 0.9, slope: float = 0.002, swing: float = 0.05, period_steps: float = 24
) -> Floats:
    """The second paper's profile: a linear rise with a sine on top."""
    return start + slope * steps + daily(steps, period_steps, swing) - 1


def regimes(steps: Integers, levels: tuple[float, ...] = (0.7, 1.0, 1.2), dwell_steps: int = 40) -> Floats:
    """Operating levels that take turns."""
    return np.array(levels)[steps // dwell_steps % len(levels)]


CURVES: dict[str, Callable[..., Floats]] = {"flat": flat, "daily": daily, "ramp-sine": ramp_sine, "regimes": regimes}
