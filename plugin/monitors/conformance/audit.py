"""A stand-in for a monitor, which passes each call on and notes what breaks the protocol."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from gridsentry.monitors.kinds import factors_of
from gridsentry.protocol import Finding

SCORES, INPUTS, HOOKS = "finite scalar scores", "leaves its inputs alone", "well-formed hooks"


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) or (_is_numeric(value, 0) and isinstance(value, np.ndarray | np.generic))


def _is_numeric(value: Any, *dimensions: int) -> bool:
    try:
        array = np.asarray(value)
    except ValueError:
        return False
    return array.dtype.kind in "biuf" and array.ndim in dimensions


def _is_named(value: Any, valid: Callable[[Any], bool]) -> bool:
    return isinstance(value, Mapping) and all(isinstance(name, str) and valid(item) for name, item in value.items())


def _is_finding(value: Any) -> bool:
    return (
        isinstance(value, Finding)
        and all(isinstance(text, str | None) for text in (value.element, value.diagnosis))
        and all(number is None or _is_number(number) for number in (value.position, value.position_sigma))
        and not isinstance(value.channels, str)
    )


# What each hook must return: in words, and as a test.
RETURNS: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "held_out_scores": (
        "a row of scores, some of them finite",
        lambda value: _is_numeric(value, 1) and bool(np.isfinite(value).any()),
    ),
    "baseline_series": (
        "a dict of arrays with a row per step",
        lambda value: _is_named(value, lambda item: _is_numeric(item, 1, 2)),
    ),
    "explain": ("a `Finding` of texts and numbers, or None", lambda value: value is None or _is_finding(value)),
    "absorb": ("True, False or None", lambda value: value is None or isinstance(value, bool)),
    "ended": ("True or False", lambda value: isinstance(value, bool | np.bool_)),
    "series": (
        "a dict of floats or rows of floats",
        lambda value: _is_named(value, lambda item: _is_numeric(item, 0, 1)),
    ),
    "tables": ("a dict of DataFrames", lambda value: _is_named(value, lambda item: isinstance(item, pd.DataFrame))),
}
METHODS = ("prepare", "fit", "score", "jumped", "learn", *RETURNS)


class Audited:
    """Has exactly the monitor's methods and attributes. `faults` gets the first breach of each rule."""

    def __init__(self, monitor: object, faults: dict[str, str]) -> None:
        self._monitor, self._faults = monitor, faults

    def __deepcopy__(self, memo: dict[int, Any]) -> "Audited":
        return Audited(deepcopy(self._monitor, memo), self._faults)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._monitor, name)
        return partial(self._call, name, found) if name in METHODS else found

    def _call(self, name: str, method: Callable[..., Any], *arguments: Any) -> Any:
        data = arguments[0] if name in ("fit", "score", "learn") else None
        kept = deepcopy(data)
        try:
            returned = method(*arguments)
        except Exception as error:
            rule = SCORES if name in ("fit", "score") else HOOKS
            self._faults.setdefault(rule, f"`{name}` raised {type(error).__name__}: {error}")
            raise
        if kept is not None and not np.array_equal(kept, data, equal_nan=True):  # type: ignore[arg-type]
            self._faults.setdefault(INPUTS, f"`{name}` changed its argument. Work on a copy.")
        if name == "score":
            return self._checked_score(returned, data)
        if name in RETURNS and not RETURNS[name][1](returned):
            self._faults.setdefault(HOOKS, f"`{name}` must return {RETURNS[name][0]}, not {returned!r:.80}.")
            raise TypeError(self._faults[HOOKS])
        return returned

    def _checked_score(self, score: Any, values: Any) -> float:
        if not _is_number(score):
            self._faults.setdefault(SCORES, f"`score` must return one float, not {score!r:.80}.")
            return np.nan
        if not np.isfinite(float(score)) and not self._nothing_read(values):
            self._faults.setdefault(SCORES, f"`score` returned {score}. Put a floor under what it divides by.")
        return score

    def _nothing_read(self, values: Any) -> bool:
        """A monitor that reads gaps owes no score for a step without meters. Its factors are still held."""
        missing = np.isnan(values)
        return bool(missing.any() and (~missing).sum() <= len(factors_of(self._monitor) or ()))
