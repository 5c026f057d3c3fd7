"""The ring monitor's settings: their checks, and the window that suits a baseline."""

from collections.abc import Mapping
from typing import Any

from gridsentry.base.arguments import real_number, whole_number
from gridsentry.base.errors import InputError, unknown
from gridsentry.monitors.ring.literal import TEST_FUNCTIONS

RULES = ("calibrated", "inner-ring")
PAPER_WINDOW_STEPS = 240
# A shorter window leaves no room for rows: it has a ring only for half as many.
MIN_WINDOW_STEPS = 8


def check_settings(
    window_steps: Any,
    factors: Any,
    rule: Any,
    areas: Any,
    products: Any,
    signal_to_noise: Any,
    test_function: Any,
) -> None:
    """Refuse what cannot work on any stream."""
    if window_steps is not None:
        whole_number("window_steps", window_steps, minimum=MIN_WINDOW_STEPS)
    if isinstance(factors, str):
        raise InputError(f"`factors` must be a list of channels. Write [{factors!r}].")
    if rule not in RULES:
        raise unknown("rule", rule, RULES)
    if areas is not None and not isinstance(areas, Mapping):
        raise InputError('`areas` must give each area a list of channels, such as {"north": ["bus.1?.vm_pu"]}.')
    whole_number("products", products, minimum=1)
    real_number("signal_to_noise", signal_to_noise, above=0)
    if test_function is not None and test_function not in list(TEST_FUNCTIONS):
        raise unknown("test function", test_function, TEST_FUNCTIONS)


def window_for(baseline_steps: int, window_steps: int | None, products: int) -> int:
    """The user's window if the baseline holds it. By default the paper's, or else half of what the baseline holds."""
    longest = baseline_steps // products
    if window_steps is None:
        window_steps = PAPER_WINDOW_STEPS if longest >= PAPER_WINDOW_STEPS else max(longest // 2, MIN_WINDOW_STEPS)
    if window_steps > longest:
        times = f" times `products` = {products}" if products > 1 else ""
        shorter = f"`window_steps` to {longest} or less, or " if longest >= MIN_WINDOW_STEPS else ""
        raise InputError(
            f"The ring monitor's `window_steps` = {window_steps}{times} is longer than the baseline of "
            f"{baseline_steps} steps. Set {shorter}`baseline_steps` to {window_steps * products} or more."
        )
    return int(window_steps)
