"""Solar units, whose inverters have ratings, losses and a threshold below which they stop."""

import math

from gridsentry.controllers.engines.opendss.circuit import Circuit
from gridsentry.controllers.engines.opendss.description import Description


class Inverters:
    def __init__(self, described: Description) -> None:
        units, factors = described.grid["sgen"], described.power_factors
        saved = zip((part.name for part in described.parts["sgen"]), units["p_mw"], units["q_mvar"], strict=True)
        self._with_factor = {name: (factors[name], p_mw, q_mvar) for name, p_mw, q_mvar in saved if name in factors}

    def tell(self, circuit: Circuit, name: str, p_mw: float, q_mvar: float) -> None:
        """`p_mw` is what the panels give."""
        irradiance = 1000 * p_mw / (circuit.number(name, "pmpp") or 1)
        circuit.edit(name, irradiance=irradiance, **self._reactive(name, p_mw, q_mvar))

    def _reactive(self, name: str, p_mw: float, q_mvar: float) -> dict[str, float]:
        """An inverter keeps its power factor while P and Q move together, so that Q ends where it cuts out."""
        if name in self._with_factor:
            factor, saved_mw, saved_mvar = self._with_factor[name]
            if math.isclose(q_mvar * saved_mw, p_mw * saved_mvar) and (saved_mw or not q_mvar):
                return {"pf": factor}
        return {"kvar": 1000 * q_mvar}
