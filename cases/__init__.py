"""What to run: scenarios, recordings and sweeps."""

from gridsentry.base.lazy import lazy_exports

_EXPORTS = {
    "Scenario": "scenario.schema",
    "Simulation": "cosim.simulation",
    "Sweep": "sweeps.saved",
    "audit": "audits.api",
    "bundled_cases": "catalogue",
    "load_grid": "grids",
    "load_labelled": "sweeps.labelled",
    "load_plugins": "plugins",
    "load_scenario": "scenario.load",
    "replay": "recordings.api",
    "run_scenario": "runner",
    "sweep": "sweeps.coordinator",
    "watch": "live.api",
}
__all__ = list(_EXPORTS)
__getattr__ = lazy_exports(__name__, _EXPORTS)
