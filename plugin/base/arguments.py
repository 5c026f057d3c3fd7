"""Checks of arguments, which name the argument when they refuse it."""

import math
from collections.abc import Callable, Iterable
from numbers import Real
from typing import Any, TypeVar

from gridsentry.base.errors import InputError

# Whole numbers up to here survive a float, and sums of two fit in 64 bits.
MAX_WHOLE = 2**53

Number = TypeVar("Number", int, float)


def real_number(
    name: str, value: Any, minimum: float = -math.inf, maximum: float = math.inf, above: float = -math.inf
) -> float:
    """Return `value` as a finite float within its bounds."""
    if isinstance(value, bool) or not isinstance(value, Real) or not -1e300 < float(value) < 1e300:
        raise InputError(f"`{name}` must be a finite number, not {value!r}.")
    number = float(value)
    if number <= above:
        raise InputError(f"`{name}` must be above {above:g}, not {value}.")
    if number < minimum:
        raise InputError(f"`{name}` must be at least {minimum:g}, not {value}.")
    if number > maximum:
        raise InputError(f"`{name}` must be at most {maximum:g}, not {value}.")
    return number


def whole_number(name: str, value: Any, minimum: float = -MAX_WHOLE) -> int:
    """Return `value` as an int of at least `minimum`."""
    if type(value) is int and minimum <= value <= MAX_WHOLE:
        return value
    if not real_number(name, value, minimum, MAX_WHOLE).is_integer():
        raise InputError(f"`{name}` must be a whole number, not {value}.")
    return int(value)


def number_range(name: str, value: Any, check: Callable[..., Number], minimum: float) -> tuple[Number, Number]:
    """Return the lowest and the highest of a range, for which one number may stand."""
    ends = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value, value]
    if len(ends) != 2:
        raise InputError(f"`{name}` must be a number, or a range such as [5, 30].")
    low, high = sorted(check(name, end, minimum) for end in ends)
    return low, high


def as_list(given: Any) -> list[Any]:
    """One name, path or object may stand in the place of a list of them."""
    return [given] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)
