"""What a run must report with any monitor that sees the event at all, each tried on a few random draws."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import cache

import numpy as np

from gridsentry.base.arrays import Floats
from gridsentry.base.seeds import random_stream
from gridsentry.monitors.conformance.streams import Stream
from gridsentry.protocol import Episode, Monitor

# A behaviour must fail in two draws of three, since one false alarm is no fault.
DRAWS = 3
BUDGET_PER_1000 = 0.5
# A `stop` may be this far from the real end, and lost readings must be reported within this many steps.
STOP_STEPS, LOSS_STEPS = 3, 15
# The length and size of a plain event. A small one is this share of it, and a huge one this many times it.
EVENT_STEPS, DEVIATIONS, SMALL, HUGE = 16, 60, 0.25, 4.0
STRIDE, OUTAGE_STEPS = 5, 6


class Run:
    """A copy of the monitor that has been through the baseline. Its live steps are counted from 0."""

    def __init__(self, monitor: Monitor, stream: Stream, baseline: Floats, stride: int = 1) -> None:
        self.sentry = stream.sentry(deepcopy(monitor), alarm_budget_per_1000=BUDGET_PER_1000)
        self.detections: list[Episode] = []
        self._stride, self.now = stride, -len(baseline)
        self.play(baseline)

    def play(self, rows: Floats) -> "Run":
        for values in rows:
            self.detections += self.sentry.update(self.now * self._stride, values.copy())
            self.now += 1
        return self

    def opened(self, start: int, stop: int, lost: bool = False) -> list[Episode]:
        """The detections that open in these steps; for `lost` readings, only those of bad data."""
        during = [one for one in self.detections if start <= one.start / self._stride < stop]
        return [one for one in during if not lost or one.finding.diagnosis == "bad_data"]


class Draw:
    """Quiet readings, and the `jump` of a random meter from `onset` to `end`. `elsewhere` is that of another."""

    def __init__(self, monitor: Monitor, stream: Stream, fitted: Run, number: int) -> None:
        self.monitor, self.stream, self._fitted, self.number = monitor, stream, fitted, number
        self.random = random = random_stream(number, "behaviours")
        rows = stream.readings.to_numpy(float)
        self.baseline = rows[: stream.baseline_steps]
        # Mirrored, the quiet steps go on without a jump for as long as any window can be.
        self.quiet = np.pad(rows[stream.baseline_steps :], ((0, stream.baseline_steps), (0, 0)), "reflect")
        self.jump, self.elsewhere = np.zeros((2, rows.shape[1]))
        for jump, meter in zip((self.jump, self.elsewhere), random.permutation(stream.meters), strict=False):
            jump[meter] = random.choice([-1, 1]) * DEVIATIONS * np.nanstd(self.baseline[:, meter])
        self.onset = int(random.integers(5, 20))
        self.end = self.onset + EVENT_STEPS
        self.plain = self.watch(self.rows((self.onset, self.end, self.jump))[: self.end + 2 * EVENT_STEPS])
        self.seen = self.plain.opened(self.onset, self.end)

    def rows(self, *events: tuple[int, int, Floats]) -> Floats:
        rows = self.quiet.copy()
        for start, stop, jump in events:
            rows[start:stop] += jump
        return rows

    def watch(self, rows: Floats) -> Run:
        return deepcopy(self._fitted).play(rows)

    def finds(self, event: tuple[int, int, Floats], *before: tuple[int, int, Floats]) -> bool:
        return bool(self.watch(self.rows(*before, event)[: event[1]]).opened(*event[:2]))


def _whatever_came_before(draw: Draw) -> str | None:
    start = draw.onset + int(draw.random.integers(6, 12))
    large = start, start + EVENT_STEPS, HUGE * draw.jump
    if not draw.finds(large, (draw.onset, draw.onset + 2, SMALL * draw.jump)) and draw.finds(large):
        return "a large event that it finds by itself was missed a few steps after a small one in the same channels."
    second = draw.onset + 1, draw.end, draw.elsewhere
    rows = draw.rows((draw.onset, draw.end, HUGE * draw.jump), second)[: draw.end]
    if len(draw.watch(rows).opened(draw.onset, draw.end)) < 2 and draw.finds(second):
        return "an event that it finds by itself got no detection one step after a huge one in other channels."
    return None


def _each_time(draw: Draw) -> str | None:
    starts = draw.onset + 2 * EVENT_STEPS * np.arange(3) + draw.random.integers(0, 5, 3) * [0, 1, 1]
    run = draw.watch(
        draw.rows(*((start, start + EVENT_STEPS, draw.jump) for start in starts))[: starts[-1] + EVENT_STEPS]
    )
    found = sum(bool(run.opened(start, start + EVENT_STEPS)) for start in starts)
    return f"a fault came {len(starts)} times, and was reported in {found}." if found < len(starts) else None


def _one_detection(draw: Draw) -> str | None:
    first, *more = _settled(draw)
    if more:
        return f"one event of {EVENT_STEPS} steps gave {1 + len(more)} detections."
    if first.alarm_off is None:
        return None
    if first.stop is None or abs(first.stop - draw.end) > STOP_STEPS:
        return f"an event that ended at step {draw.end} after the baseline got the `stop` {first.stop}."
    # The tracker measures the size, and a monitor that follows its own changes has none.
    if first.finding.size is None and not (hasattr(draw.monitor, "absorb") or hasattr(draw.monitor, "ended")):
        return "a detection that was over had no `size`."
    return None


def _back_to_normal(draw: Draw) -> str | None:
    if any(one.alarm_off is None for one in _settled(draw)):
        return f"an alarm was still on {draw.plain.now - draw.end} quiet steps after its event had ended."
    return None


def _settled(draw: Draw) -> list[Episode]:
    """The detections of the plain event and of its end, once they are over or the readings are."""
    run = draw.plain
    found = run.opened(draw.onset, draw.end + STOP_STEPS + 1)
    while run.now < len(draw.quiet) and any(one.alarm_off is None for one in found):
        run.play(draw.quiet[run.now : run.now + 1])
    return found


def _lost_readings(draw: Draw) -> str | None:
    # A channel that rests by nature cannot be seen to freeze.
    lively = [meter for meter in draw.stream.meters if (np.abs(np.diff(draw.baseline[:, meter])) > 0).all()]
    if not lively:
        return None
    for whole, frozen in ((False, draw.number % 2), (True, 1 - draw.number % 2)):
        rows, struck = (
            draw.quiet[: draw.onset + LOSS_STEPS].copy(),
            slice(None) if whole else draw.random.choice(lively),
        )
        rows[draw.onset :, struck] = rows[draw.onset - 1, struck] if frozen else np.nan
        if not draw.watch(rows).opened(draw.onset, len(rows), lost=True):
            what = f"{'the whole feed' if whole else 'a channel'} was {'frozen' if frozen else 'empty'}"
            return f"{what} for {LOSS_STEPS} steps, and no detection said `bad_data`."
    return None


def _gaps(draw: Draw) -> str | None:
    skipped = int(draw.random.integers(20, 50))
    run = Run(draw.monitor, draw.stream, draw.baseline, STRIDE).play(draw.quiet[: draw.onset])
    run.now += skipped
    back, start = run.now, run.now + 2 * EVENT_STEPS
    run.play(draw.rows((start, start + EVENT_STEPS, draw.jump))[back : start + EVENT_STEPS])
    if run.opened(back, back + STOP_STEPS + 1):
        return f"{skipped} skipped steps raised an alarm."
    if not run.opened(start, run.now):
        return f"with steps numbered {STRIDE} apart, it missed an event that came after a gap."
    return None


def _outage_in_baseline(draw: Draw) -> str | None:
    baseline, first = draw.baseline.copy(), int(draw.random.integers(1, max(len(draw.baseline) - OUTAGE_STEPS, 2)))
    # Zero is an outage only far from all that a channel reads.
    struck = np.abs(draw.jump).argmax()
    code = 0 if abs(np.nanmean(baseline[:, struck])) > abs(draw.jump[struck]) else -9999
    baseline[first : first + min(OUTAGE_STEPS, len(baseline) // 10), struck] = code
    run = Run(draw.monitor, draw.stream, baseline).play(draw.rows((draw.onset, draw.end, draw.jump))[: draw.end])
    if not run.opened(draw.onset, draw.end):
        return f"a few rows of {code} in the baseline blinded it to an event that it finds otherwise."
    if not run.sentry.result().summary["left_out"]:
        return f"rows of {code} in the baseline were not named in the summary."
    return None


BEHAVIOURS: dict[str, Callable[[Draw], str | None]] = {
    "never deaf": _whatever_came_before,
    "reports each return": _each_time,
    "one event, one detection": _one_detection,
    "never stuck": _back_to_normal,
    "reports lost readings": _lost_readings,
    "bridges gaps": _gaps,
    "outages blind nothing": _outage_in_baseline,
}


def misbehaviours(monitor: Monitor, stream: Stream) -> Iterator[tuple[str, str]]:
    """Each behaviour that fails in most draws, and what was seen. A draw whose plain event is missed fails none."""
    fitted = Run(monitor, stream, stream.readings.to_numpy(float)[: stream.baseline_steps])
    draws = cache(lambda number: Draw(monitor, stream, fitted, number))
    for rule, behaviour in BEHAVIOURS.items():
        seen: list[str | None] = []
        while max(seen.count(None), len(seen) - seen.count(None)) <= DRAWS // 2:
            draw = draws(len(seen))
            seen.append(behaviour(draw) if draw.seen else None)
        if seen[-1]:
            yield rule, seen[-1]
