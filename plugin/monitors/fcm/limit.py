"""Student's half-width of the bands, in deviations."""

from scipy.special import stdtrit

from gridsentry.monitors.fcm.region import POOLED_READINGS


def student_limit(readings: int, channels: int, clusters: int, budget_per_1000: float) -> float:
    """The budget is shared among both sides of both bands of every channel."""
    freedom = min(readings - 1, readings / clusters + POOLED_READINGS)
    return float(-stdtrit(freedom, min(budget_per_1000 / 1000 / (4 * channels), 0.25)))
