"""The signatures of one setting of the switches, worked out when a change first needs them, and their best match."""

from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache

import numpy as np

from gridsentry.base.errors import InputError
from gridsentry.location.hypotheses import Hypotheses
from gridsentry.location.model_response import ModelResponses
from gridsentry.location.places import PlaceNames
from gridsentry.location.recent import Measure
from gridsentry.location.response import Response, Responses
from gridsentry.location.signatures import LOAD, Signatures
from gridsentry.location.terminals import NOWHERE, Terminals
from gridsentry.location.weighing import Match, Trial, Weighing

# A grid of more buses times meters than the first number is searched by regions of the second.
MOST_CELLS, REGION_CELLS, FEWEST_BUSES, SEARCHES = 600_000, 150_000, 24, 3
# The first region is found among so many times as many buses.
SCREENED = 8


def atlas_of(responses: Responses, meters: Sequence[str], statuses: Mapping[str, float]) -> "Atlas":
    """Runs on one model share the atlas of a whole grid. A search by regions depends on the searches before it."""
    if not isinstance(responses, ModelResponses):
        return Atlas(responses.of(meters, statuses), meters)
    shared = _last_atlas(responses, tuple(meters), tuple(statuses.items()))
    return shared if shared._is_whole else Atlas(shared._response, meters)


@lru_cache(maxsize=1)
def _last_atlas(responses: ModelResponses, meters: tuple[str, ...], statuses: tuple[tuple[str, float], ...]) -> "Atlas":
    return Atlas(responses.of(meters, dict(statuses)), meters)


class Atlas:
    def __init__(self, response: Response, meters: Sequence[str]) -> None:
        self._response, self._outline, self._meters = response, response.outline, list(meters)
        cells = len(meters) * self._outline.bus_phases.shape[1] ** 2
        self._most_buses = min(response.most_buses, max(REGION_CELLS // cells, FEWEST_BUSES))
        self._is_whole = len(self._outline.live) <= min(response.most_buses, max(MOST_CELLS // cells, FEWEST_BUSES))
        # The hypotheses at hand, and the buses whose neighbours are all among them.
        self._region: Hypotheses | None = None
        self._core: set[int] = set()

    @cached_property
    def place_names(self) -> PlaceNames:
        return PlaceNames(self._outline)

    @cached_property
    def _terminals(self) -> Terminals:
        terminals = Terminals(self._outline, self._response.point, self._meters)
        if not terminals.has_signature.any():
            raise InputError("The grid's model knows none of these meters. Add voltages or powers.")
        return terminals

    def match(self, measure: Measure, centre: int | None) -> tuple[Match, int]:
        """A large grid is searched from the bus `centre`, if there is one. Also return that for the next search."""
        weighing = Weighing(measure, self._terminals, self._response.point)
        if centre is None:
            centre = NOWHERE if self._is_whole else self._first_guess(weighing)
        for _ in range(SEARCHES):
            trial = weighing.trial(self._hypotheses(centre))
            if self._is_whole or (centre := self._bus_of(trial)) in self._core:
                break
        return weighing.match(trial, self.place_names), centre

    def _first_guess(self, weighing: Weighing) -> int:
        """The dark bus that is nearest to the supply, or else that at which a load step fits best."""
        order, terminals = self._outline.tree[0], self._terminals
        dark = order[np.isin(order, terminals.bus[weighing.darkness.dark & terminals.is_magnitude])]
        return int(dark[0]) if len(dark) else self._bus_of(weighing.trial(self._screen))

    @cached_property
    def _screen(self) -> Hypotheses:
        """Load steps at buses from all over the grid."""
        live, count = self._outline.live, min(SCREENED * self._most_buses, self._response.most_buses)
        signatures = Signatures(self._response, self._terminals, live[:: -(-len(live) // count)])
        return Hypotheses(self._outline, signatures.families([LOAD]), self._meters, self._response.point.readings)

    def _hypotheses(self, centre: int) -> Hypotheses:
        """Those of all buses, or else of the nearest to the centre."""
        outline, buses = self._outline, self._outline.live
        if self._region is None or not (self._is_whole or centre in self._core):
            if not self._is_whole:
                near = outline.outwards(np.array([centre if centre >= 0 else buses[0]]))[0][: self._most_buses]
                self._core, buses = {centre, *near[: len(near) // 2].tolist()}, np.intersect1d(buses, near)
            families = Signatures(self._response, self._terminals, buses).families()
            self._region = Hypotheses(outline, families, self._meters, self._response.point.readings)
        return self._region

    def _bus_of(self, trial: Trial) -> int:
        return next(iter(self.place_names.buses_of(trial.hypotheses.elements[trial.best])), NOWHERE)
