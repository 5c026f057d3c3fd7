"""`fast_power_flow`: which model serves a step, and when `runpp` does."""

import logging
import weakref
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from pandapower import pandapowerNet, runpp
from pandapower.auxiliary import NUMBA_INSTALLED

from gridsentry.base.arrays import Flags, Floats
from gridsentry.controllers.power_flow.coverage import reasons_to_hand_back
from gridsentry.controllers.power_flow.inputs import Inputs
from gridsentry.controllers.power_flow.model import Model, Wanted

logger = logging.getLogger(__name__)

# Enough for a healthy grid and the few switching states that it keeps returning to.
KEPT_MODELS = 8
# A new model is compared with runpp to catch what it lacks, not rounding: a difference counts from this
# many solver tolerances for each bus.
CHECK_TOLERANCES = 100

# The caches are kept beside the nets, so that copying or saving a net never meets one.
_caches: dict[int, "_Cache"] = {}


def fast_power_flow(net: pandapowerNet, **options: Any) -> None:
    """Solve the net as `runpp(net, **options)` would, many times faster from the second call on.

    Pass it as `run=` to `run_timeseries` or `run_control`. Every edit of the net counts at once. What is not
    modelled goes to `runpp`, with one log line that says why, and so does a step that may not converge.
    """
    cache = _caches.get(id(net))
    if cache is None:
        cache = _caches[id(net)] = _Cache()
        weakref.finalize(net, _caches.pop, id(net))
    net["converged"] = False
    cache.run(net, options)


def solve_steps(
    net: pandapowerNet, columns: Mapping[tuple[str, str], Floats], steps: int, wanted: Wanted | None
) -> tuple[dict[str, Floats], Flags]:
    """Straight after `fast_power_flow(net)`, solve the same net with these powers, each as rows by steps.

    Return the tables as arrays of columns, rows and steps, and which steps were solved. The others need their own call.
    """
    with np.errstate(all="ignore"):
        return _caches[id(net)].solve_steps(columns, steps, wanted)


def forget(net: pandapowerNet) -> None:
    """Drop the net's models, whose warm starts would show in the last digits of another run."""
    if id(net) in _caches:
        _caches[id(net)] = _Cache()


class _Known(NamedTuple):
    """A state of the net's structure. One without a model is always handed back."""

    structure: list[object]
    status: list[object]
    model: Model | None


class _Cache:
    def __init__(self) -> None:
        self._inputs = Inputs()
        self._latest_first: list[_Known] = []
        self._logged: set[str] = set()

    def run(self, net: pandapowerNet, options: dict[str, Any]) -> None:
        self._inputs.read(net, options)
        known = self._take() or self._derive(net)
        if known is not None:
            self._keep(known)
            if known.model is None:
                _stock(net, options, numba=NUMBA_INSTALLED)
                return
            with np.errstate(all="ignore"):
                results = known.model.solve(net, self._inputs)
            if results is not None:
                known.model.write(net, results)
                return
        # numba would compile for seconds to save milliseconds on a few rebuilds.
        _stock(net, options, numba=False)
        # runpp fills in some missing inputs.
        self._inputs.read(net, options)
        with np.errstate(all="ignore"):
            model = self._build(net, options)
        self._take()
        self._keep(_Known(self._inputs.structure, self._inputs.status, model))

    def solve_steps(
        self, columns: Mapping[tuple[str, str], Floats], steps: int, wanted: Wanted | None
    ) -> tuple[dict[str, Floats], Flags]:
        model = self._latest_first[0].model
        return model.solve_steps(self._inputs, columns, steps, wanted) if model else ({}, np.zeros(steps, bool))

    def _take(self) -> _Known | None:
        for position, (structure, status, _) in enumerate(self._latest_first):
            if status == self._inputs.status and structure == self._inputs.structure:
                return self._latest_first.pop(position)
        return None

    def _keep(self, known: _Known) -> None:
        self._latest_first = [known, *self._latest_first[: KEPT_MODELS - 1]]

    def _derive(self, net: pandapowerNet) -> _Known | None:
        for structure, _, model in self._latest_first:
            if model and structure == self._inputs.structure and (variant := model.with_outages(net)):
                return _Known(structure, self._inputs.status, variant)
        return None

    def _build(self, net: pandapowerNet, options: dict[str, Any]) -> Model | None:
        if reason := next(reasons_to_hand_back(net, options, self._inputs), None):
            self._log(reason)
            return None
        model = Model(net, self._inputs)
        results = model.solve(net, self._inputs)
        if results is None:
            self._log("some steps are near collapse, or limit only some of the units at a bus")
        elif table := _first_difference(net, results):
            self._log(f"the fast model does not reproduce res_{table}")
            return None
        else:
            # Its own solution, so that unchanged inputs give unchanged results to the last digit.
            model.write(net, results)
        return model

    def _log(self, reason: str) -> None:
        if reason not in self._logged:
            self._logged.add(reason)
            logger.warning("fast_power_flow uses pandapower's slower runpp: %s.", reason)


def _stock(net: pandapowerNet, options: dict[str, Any], numba: bool) -> None:
    """Call runpp with this choice of numba, unless the user has made one."""
    if "numba" not in (net.get("user_pf_options") or ()):
        options = {"numba": numba, **options}
    runpp(net, **options)


def _first_difference(net: pandapowerNet, results: dict[str, Floats]) -> str | None:
    slack = CHECK_TOLERANCES * net["_options"]["tolerance_mva"] * len(net.bus) * max(net.sn_mva, 1)
    for table, values in results.items():
        stock = net[f"res_{table}"].to_numpy(float).T[..., None]
        if stock.shape != values.shape or not np.allclose(values, stock, 1e-4, 1e-5 + slack, equal_nan=True):
            return table
    return None
