"""The settings of a `Sentry`: their defaults, and the checks that need no readings."""

from collections import Counter
from collections.abc import Iterable

from gridsentry.base.arguments import name_list, real_number, whole_number
from gridsentry.base.errors import InputError
from gridsentry.base.limits import MAX_CHANNELS, MAX_MONITORS, check_limit

BASELINE_STEPS = 500
# Fewer steps cannot be split into a head to fit on and a tail to calibrate on.
MIN_BASELINE_STEPS = 10


def default_baseline_steps(steps: int) -> int:
    """Half of a run whose length is known, and at most 500 steps."""
    return max(MIN_BASELINE_STEPS, min(steps // 2, BASELINE_STEPS))


def check_settings(monitors: int, baseline_steps: int, budget: float, seed: int, keep_steps: int | None) -> None:
    """Refuse settings of a `Sentry` that cannot work."""
    check_limit("monitors", monitors, MAX_MONITORS, "Compare them in several runs with one seed.")
    whole_number("baseline_steps", baseline_steps, minimum=MIN_BASELINE_STEPS)
    real_number("alarm_budget_per_1000", budget, above=0, maximum=1000)
    whole_number("seed", seed)
    if keep_steps is not None:
        whole_number("keep_steps", keep_steps, minimum=1)


def checked_channels(channels: Iterable[str]) -> tuple[str, ...]:
    names = tuple(map(str, name_list(channels)))
    check_limit("channels", len(names), MAX_CHANNELS, "Watch the grid by areas.")
    if not names:
        raise InputError("There are no channels. Give `channels` a name for each value of a step.")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"The channel {repeated[0]!r} is named twice. Give each channel its own name.")
    return names
