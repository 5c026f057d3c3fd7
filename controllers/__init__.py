"""pandapower controllers that inject events and observe the meters, and a fast power flow for their loop."""

from gridsentry.base.lazy import lazy_exports

_EXPORTS = {
    "ClockShift": "events",
    "FalseSetPoint": "events",
    "GeneratorTrip": "events",
    "LineFault": "events",
    "LineOverheating": "events",
    "LineTrip": "events",
    "LoadNoise": "backgrounds",
    "LoadOscillation": "events",
    "LoadProfile": "backgrounds",
    "LoadRamp": "events",
    "LoadRedistribution": "events",
    "LoadStep": "events",
    "MeterBias": "events",
    "MeterDrift": "events",
    "MeterDropout": "events",
    "MeterStuck": "events",
    "Meters": "observer",
    "Observer": "observer",
    "Redispatch": "backgrounds",
    "ReplayAttack": "events",
    "StealthAttack": "events",
    "TableProfile": "backgrounds",
    "fast_power_flow": "power_flow",
    "grid_model": "model",
    "simulate": "loop",
}
__all__ = list(_EXPORTS)
__getattr__ = lazy_exports(__name__, _EXPORTS)
