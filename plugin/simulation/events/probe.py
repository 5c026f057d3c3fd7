"""Trying a user's `effects` before the run, for the mistakes that would make the truth false or stop the run."""

from typing import Any

import numpy as np

from gridsentry.base.arrays import Integers
from gridsentry.base.errors import InputError
from gridsentry.simulation.effects import PHASES, Effect, GridEffect, Pretence
from gridsentry.simulation.events.event import Event

PROBED_STEPS = 1000


def probe_effects(event: Event, end: int) -> None:
    """In the event's first steps before the run's `end`."""
    count = min(end if event.stop is None else min(event.stop, end), event.start + PROBED_STEPS) - event.start
    if count < 1:
        return
    elapsed, later = np.arange(count), slice(count // 2, None)
    effects, again = _effects(event, elapsed), _effects(event, elapsed[later])
    for effect in effects:
        for name, size in vars(effect).items():
            if isinstance(effect, GridEffect) and np.asarray(size).dtype.kind in "fc" and not np.isfinite(size).all():
                raise InputError(f"The `{name}` of a {event.kind} is not always finite. `elapsed` starts at 0.")
    if len(effects) != len(again) or not all(map(_are_alike, (one.during(later) for one in effects), again)):
        raise InputError(
            f"The effects of a {event.kind} in a step depend on more than that step's `elapsed`, so engines would "
            "disagree on them. Draw any random numbers in the constructor, and index them with `elapsed`."
        )
    phased = [one for one in effects if hasattr(one, "phases")]
    if event.phases not in ("", PHASES) and phased and not any(vars(one)["phases"] for one in phased):
        raise InputError(
            f"A {event.kind} is on the phases {event.phases!r}, but its {type(phased[0]).__name__} is on all. "
            "Give that effect `phases=self.phases`."
        )


def _effects(event: Event, elapsed: Integers) -> list[Effect]:
    try:
        with np.errstate(all="ignore"):
            return [one.effect if isinstance(one, Pretence) else one for one in event.effects(elapsed) or ()]
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"The `effects` of a {event.kind} raised {type(error).__name__}: {error}. `elapsed` is an array of several "
            "steps, so write np.where(elapsed < 5, a, b) in the place of an `if`."
        ) from error


def _are_alike(one: Effect, other: Effect) -> bool:
    return type(one) is type(other) and all(map(_is_same, vars(one).values(), vars(other).values()))


def _is_same(one: Any, other: Any) -> bool:
    if np.asarray(one).dtype.kind in "fc":
        return np.size(one) in (1, np.size(other)) and bool(np.allclose(one, other, rtol=1e-9, atol=0, equal_nan=True))
    return bool(np.array_equal(one, other))
