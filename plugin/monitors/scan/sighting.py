"""What the evidence of one step says: where a change is, when it began, and which channels to blame."""

from dataclasses import dataclass

import numpy as np

from gridsentry.base.arrays import Floats, Integers
from gridsentry.monitors.scan.model import SPARE
from gridsentry.monitors.scan.scanner import Scanner

BLAMED_CHANNELS = 10
# A change lies within the factors if no channel has this share of their evidence.
IN_FACTORS_SHARE = 0.5


@dataclass(frozen=True, eq=False)
class Sighting:
    # For each column: the evidence that no known change explains.
    strength: Floats
    column: int
    # The step at which the change began, or None if it is not a step.
    onset: int | None
    suspects: Integers

    def age(self, step: int) -> int:
        return 0 if self.onset is None else step - self.onset


def sight(scanner: Scanner, strength: Floats) -> Sighting:
    column, channels, scan = int(strength.argmax()), scanner.channels, scanner.steps
    age = scan.likeliest_age(column)
    stepped = abs(scan.evidence[age, column]) >= scanner.slow[:, column].max()
    blame = strength[:channels]
    if stepped:
        explained = scanner.strength()[:channels] - blame
        blame = np.maximum(np.abs(scan.evidence[age, :channels]), scan.lone_evidence(age)) - explained
        if column >= channels + SPARE and blame.max() < IN_FACTORS_SHARE * strength[column]:
            blame = scan.factor_moves(age)
    suspects = np.argsort(-blame, kind="stable")[:BLAMED_CHANNELS]
    return Sighting(strength, column, scanner.step - age if stepped else None, suspects)
