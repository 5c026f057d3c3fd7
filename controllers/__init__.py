"""pandapower controllers that inject events and observe the meters, and a fast power flow for their loop."""

from gridsentry.base.lazy import lazy_exports

_EXPORTS = {
    "GeneratorTrip": "outages",
    "LineFault": "line_fault",
    "LineOverheating": "outages",
    "LineTrip": "outages",
    "LoadNoise": "backgrounds",
    "LoadOscillation": "load_events",
    "LoadProfile": "backgrounds",
    "LoadRamp": "load_events",
    "LoadStep": "load_events",
    "MeterBias": "meter_events",
    "MeterDrift": "meter_events",
    "MeterDropout": "meter_events",
    "MeterStuck": "meter_events",
    "Meters": "meters",
    "Observer": "observer",
    "Redispatch": "redispatch",
    "StealthAttack": "attack",
    "TableProfile": "backgrounds",
    "fast_power_flow": "power_flow",
    "grid_model": "model",
    "simulate": "loop",
}
__all__ = list(_EXPORTS)
__getattr__ = lazy_exports(__name__, _EXPORTS)
