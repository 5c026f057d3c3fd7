"""Online monitors for power grids, their alarms, and their scores against the truth."""

from gridsentry.base.lazy import lazy_exports

__version__ = "0.2.0"

_EXPORTS = {
    "Context": "protocol",
    "Episode": "protocol",
    "FcmMonitor": "monitors.fcm",
    "Finding": "protocol",
    "GridModel": "grid.model",
    "InputError": "base.errors",
    "Monitor": "protocol",
    "Result": "results.result",
    "RingMonitor": "monitors.ring",
    "ScanMonitor": "monitors.scan",
    "Sentry": "sentry",
    "StateEstimator": "grid.estimator",
    "WlsMonitor": "monitors.wls",
    "check_monitor": "monitors.conformance",
}
__all__ = list(_EXPORTS)
__getattr__ = lazy_exports(__name__, _EXPORTS)
