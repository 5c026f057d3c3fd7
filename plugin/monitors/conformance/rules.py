"""The rules that a monitor must keep, tried by running copies of it through `Sentry`."""

import logging
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass
from difflib import get_close_matches

import numpy as np
import pandas as pd

from gridsentry.base.arguments import whole_number
from gridsentry.base.arrays import Floats
from gridsentry.base.errors import InputError
from gridsentry.base.seeds import random_stream
from gridsentry.grid.model import GridModel
from gridsentry.monitors.conformance.audit import HOOKS, METHODS, SCORES, Audited
from gridsentry.monitors.conformance.behaviours import misbehaviours
from gridsentry.monitors.conformance.streams import CHANGED_STEPS, QUIET_STEPS, Stream, grid_stream, users_stream
from gridsentry.monitors.kinds import factors_of, kind_of, named_monitors
from gridsentry.protocol import Monitor
from gridsentry.settings import MIN_BASELINE_STEPS

COPYABLE, DETERMINISTIC, RESETS = "deep-copyable", "deterministic", "fit resets"
RESPONDS, UNTIDY = "responds to a gross change", "survives untidy streams"
# A gross change must score above this share of the quiet steps before it.
QUIET_SHARE = 0.95
# Runs count as the same within this relative difference: sums may be taken in another order.
SAME = 1e-6
# A method whose name is this much like a hook's is taken for a misspelling.
MISSPELT = 0.9


class ConformanceError(InputError):
    """`broken` maps each rule that the monitor breaks to what was seen."""

    def __init__(self, kind: str, broken: dict[str, str]) -> None:
        lines = "".join(f"\n- {rule}: {seen}" for rule, seen in broken.items())
        super().__init__(f"The monitor {kind!r} breaks {len(broken)} of the rules:{lines}")
        self.broken = broken


def check_monitor(
    monitor: Monitor,
    *,
    baseline_steps: int = 300,
    readings: pd.DataFrame | None = None,
    grid: GridModel | None = None,
) -> None:
    """Raise a `ConformanceError` that names each rule which the monitor breaks. The monitor itself is not run.

    Copies of it watch the meters of a five-bus grid. A monitor that needs channels of its own is tried on the
    first `baseline_steps` + 100 rows of its quiet `readings`, with their `grid` if it reads one.
    """
    named_monitors([monitor])
    steps = whole_number("baseline_steps", baseline_steps, MIN_BASELINE_STEPS) + QUIET_STEPS + CHANGED_STEPS
    if readings is not None and len(readings) < steps:
        raise InputError(f"`readings` has {len(readings)} rows, and {steps} are needed. Lower `baseline_steps`.")
    random = random_stream(0, "conformance")
    stream = grid_stream(int(baseline_steps), random) if readings is None else users_stream(readings[:steps], grid)
    stream = stream.with_factors(factors_of(monitor) or [], random)
    broken: dict[str, str] = {}
    logger = logging.getLogger("gridsentry")
    level = logger.level
    # The streams' faults are meant, so the warnings about them are no news.
    logger.setLevel(logging.ERROR)
    try:
        for rule, seen in (*_static_breaches(monitor), *_breaches(monitor, stream, random)):
            broken.setdefault(rule, seen)
        broken = broken or dict(misbehaviours(monitor, stream))
    finally:
        logger.setLevel(level)
    if broken:
        raise ConformanceError(kind_of(monitor), broken)


@dataclass(frozen=True)
class _Trial:
    """The scores after the baseline, and the breaches seen on the way."""

    scores: Floats
    faults: dict[str, str]
    finished: bool

    @property
    def responded(self) -> bool:
        quiet, changed = (part[np.isfinite(part)] for part in np.split(self.scores, [QUIET_STEPS]))
        return bool(len(quiet) and len(changed) and changed.max() > np.quantile(quiet, QUIET_SHARE))

    def same_as(self, other: "_Trial", steps: int | None = None) -> bool:
        return np.allclose(self.scores[:steps], other.scores[:steps], rtol=SAME, atol=0, equal_nan=True)


def _static_breaches(monitor: Monitor) -> Iterator[tuple[str, str]]:
    for name in dir(type(monitor)):
        near = get_close_matches(name, METHODS, n=1, cutoff=MISSPELT)
        if near and name not in METHODS and not name.startswith("_") and not hasattr(monitor, near[0]):
            yield HOOKS, f"`{name}` is never called. Did you mean `{near[0]}`?"


def _breaches(monitor: Monitor, stream: Stream, random: np.random.Generator) -> Iterator[tuple[str, str]]:
    if fault := _copy_fault(monitor):
        yield COPYABLE, fault
        return
    used = deepcopy(monitor)
    changed = _run(used, stream.changed())
    yield from changed.faults.items()
    if fault := _copy_fault(used):
        yield COPYABLE, f"once it is fitted, {fault}"
        return
    if not changed.finished or not np.isfinite(changed.scores).any():
        return
    quiet = _run(deepcopy(monitor), stream)
    repeatable = quiet.same_as(changed, QUIET_STEPS)
    if not repeatable:
        yield DETERMINISTIC, "two copies scored the same steps differently. Seed it, or use `context.random`."
    if quiet.same_as(changed) or not changed.responded:
        yield RESPONDS, "a jump of tens of deviations in most channels did not raise the score. Higher is stranger."
    if repeatable and not _run(used, stream).same_as(quiet):
        yield RESETS, "a used monitor scored differently from a new one. `fit` must forget everything."
    untidy = _run(deepcopy(monitor), stream.changed().untidy(random))
    setting = "with gaps, a wild value, and constant, duplicate, quantised and dying channels,"
    for rule, seen in untidy.faults.items():
        if rule not in changed.faults:
            yield UNTIDY, f"{setting} {seen}"
    if changed.responded and not untidy.responded:
        yield UNTIDY, f"{setting} it no longer saw a gross change."


def _copy_fault(monitor: Monitor) -> str | None:
    try:
        deepcopy(monitor)
    except Exception as error:
        return f"`copy.deepcopy` raised {type(error).__name__}: {error}. Calibration works on a copy."
    return None


def _run(monitor: Monitor, stream: Stream) -> _Trial:
    faults: dict[str, str] = {}
    try:
        sentry = stream.sentry(Audited(monitor, faults))
    except Exception:
        if not faults:
            raise
        return _Trial(np.empty(0), faults, finished=False)
    for step, values in enumerate(stream.readings.to_numpy(float)):
        sentry.update(step, values)
    result = sentry.result()
    error = result.summary["monitors"]["tried"]["error"]
    if error and not faults.keys() & {SCORES, HOOKS}:
        faults[HOOKS] = f"`Sentry` could not use it: {error}"
    return _Trial(result.scores["tried.score"].to_numpy()[stream.baseline_steps :], faults, finished=not error)
