"""A grid model with its meters and their noise, from which an estimator is built for any setting of the statuses."""

import logging
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from gridsentry.base.arrays import Floats
from gridsentry.base.errors import InputError
from gridsentry.base.notes import note
from gridsentry.channels import TAP_QUANTITIES, is_set_point
from gridsentry.grid.estimator import StateEstimator
from gridsentry.grid.model import GridModel

logger = logging.getLogger(__name__)


class Setup(NamedTuple):
    """What stays the same when the grid's layout changes."""

    model: GridModel
    meters: tuple[str, ...]
    statuses: tuple[str, ...]
    noise: Floats
    load_uncertainty: float | None

    def named(self, values: Floats) -> dict[str, float]:
        """The statuses at the end of a step's values, without the set points, which change nothing in the model."""
        statuses = values[len(values) - len(self.statuses) :]
        return {name: float(statuses[place]) for place, name in _of_the_model(self.statuses)}

    def check(self) -> None:
        """Refuse meters that are not on the grid, or that leave a part of it unobservable."""
        estimator = self.estimator({})
        if not estimator.meters.rows:
            raise InputError(
                "No channel measures the grid's state. Name meters like `bus.3.vm_pu` or `line.0.p_from_mw`."
            )
        estimator.check_coverage()
        if unused := estimator.meters.unused:
            note(logger, "%d channels are no function of the state, and go unused: %s, ...", len(unused), unused[0])

    def estimator(self, statuses: Mapping[str, float]) -> StateEstimator:
        return StateEstimator(
            self.model,
            self.meters,
            self.noise,
            load_uncertainty=self.load_uncertainty,
            statuses=statuses,
            fixed_reference=False,
        )


@lru_cache(maxsize=8)
def _of_the_model(statuses: tuple[str, ...]) -> list[tuple[int, str]]:
    return [(place, name) for place, name in enumerate(statuses) if not is_set_point(name)]


def layout_of(statuses: Mapping[str, float]) -> tuple[float, ...]:
    """The statuses that change the nodes or what is connected to them: all but taps."""
    return tuple(value for name, value in statuses.items() if not name.endswith(TAP_QUANTITIES))
