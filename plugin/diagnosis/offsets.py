"""What is left of each meter's residual for good: errors of the model that no calibration reaches."""

import numpy as np

from gridsentry.base.arrays import Floats

MEMORY_STEPS = 400
# A mean residual is taken for chance up to this χ², so that a right model gets no noise added.
CHANCE = 4.0
# A residual counts for at most this many deviations.
LARGEST = 4.0


class Offsets:
    def __init__(self, sigmas: Floats) -> None:
        self.sigmas = sigmas
        self.means: Floats = np.zeros(len(sigmas))
        self.applied: Floats = np.zeros(len(sigmas))
        self.steps = 0

    def learn(self, residuals: Floats) -> None:
        """Take residuals from which `applied` has been taken off; zero for a meter that was not used."""
        self.steps = min(self.steps + 1, MEMORY_STEPS)
        limit = LARGEST * self.sigmas
        self.means += np.clip(residuals + self.applied - self.means, -limit, limit) / self.steps

    def apply(self) -> None:
        """Shrink each mean by what chance would give, or by less if the means as a whole are beyond chance."""
        squares = np.maximum(self.steps * (self.means / self.sigmas) ** 2, 1e-12)
        share = np.maximum(1 - CHANCE / squares, 1 - 1 / np.mean(np.minimum(squares, 25)))
        self.applied = self.means * np.maximum(share, 0)
