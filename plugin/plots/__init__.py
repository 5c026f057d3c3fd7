"""Plots of a `Result`. Each takes `ax=None` and returns its axes."""

from gridsentry.base.lazy import lazy_exports

_EXPORTS = {
    "GridMap": "grid",
    "NothingToPlot": "style",
    "plot_close_up": "close_up",
    "plot_confusion": "confusion",
    "plot_grid": "grid",
    "plot_heat_map": "heat_map",
    "plot_score": "score",
    "plot_timeline": "timeline",
    "plot_band": "fcm",
    "plot_clusters": "fcm",
    "plot_forecast": "fcm",
    "plot_memberships": "fcm",
    "plot_position_errors": "fcm",
    "plot_searches": "fcm",
    "plot_factors": "ring",
    "plot_msr": "ring",
    "plot_ring": "ring",
    "plot_spectrum": "ring",
    "plot_chi_squared": "wls",
    "plot_state": "wls",
    "plot_state_error": "wls",
}
__all__ = list(_EXPORTS)
__getattr__ = lazy_exports(__name__, _EXPORTS)
