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
    "plan": "plans.api",
    "replay": "recordings.api",
    "run_scenario": "runner",
    "sweep": "sweeps.coordinator",
    "three_phase_responses": "runner",
    "watch": "live.api",
}
__all__ = list(_EXPORTS)
__getattr__ = lazy_exports(__name__, _EXPORTS)
