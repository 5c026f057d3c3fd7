"""What each part of the ring's calibrated rule earns: the full rule ("ours") against one with that part changed."""

from collections.abc import Iterator
from unittest.mock import patch

import numpy as np
import pandas as pd

from benchmarks.field.families import wander
from benchmarks.field.stream import Stream, events, figures_of
from benchmarks.harness import Row
from gridsentry import Monitor, RingMonitor
from gridsentry.base.arrays import Floats
from gridsentry.base.seeds import random_stream
from gridsentry.monitors.ring import innovations
from gridsentry.monitors.ring.rings import Ring
from gridsentry.monitors.ring.settings import PAPER_WINDOW_STEPS

SEEDS, CHANNELS, BASELINE_STEPS = range(2015, 2020), 30, 600
EVENTS, EVENT_STEPS, PERIOD_STEPS = 20, 60, 200
# The daily swing and the event's size, in deviations of the noise, and the channels that it moves.
SETTINGS = {
    "1.2 deviations in 12 channels, flat load": (0, 1.2, 12),
    "4 deviations in 4 channels, daily curve": (20, 4, 4),
    "10 deviations in 1 channel, daily curve": (20, 10, 1),
}


class MsrLevel:
    """The plain rule: a calibrated threshold on the MSR of the readings."""

    def fit(self, baseline: pd.DataFrame) -> None:
        self._window = baseline.to_numpy()[-PAPER_WINDOW_STEPS:]

    def score(self, values: Floats) -> float:
        self._window = np.vstack([self._window[1:], values])
        return -Ring(self._window.T).spectrum.msr


def rows() -> Iterator[Row]:
    for name, setting in SETTINGS.items():
        streams = [_stream(seed, *setting) for seed in SEEDS]
        ours, peers = _found(streams, RingMonitor), {"the MSR of the readings": _found(streams, MsrLevel)}
        with patch.object(innovations, "HORIZONS", np.array([1])):
            peers["the newest step alone"] = _found(streams, RingMonitor)
        for peer, figure in peers.items():
            yield Row(f"ring ablation: {name}, found", ours, "%", peer, figure, higher_is_better=True)


def _stream(seed: int, swing: float, size: float, moved: int) -> Stream:
    random, steps = random_stream(seed, "ring ablation", moved), BASELINE_STEPS + EVENTS * PERIOD_STEPS
    load = swing * (np.sin(2 * np.pi * np.arange(steps) / 288) + 0.1 * wander(random, steps, 1, 0.95)[:, 0])
    readings = 1000 + random.normal(size=(steps, CHANNELS)) + np.outer(load, random.uniform(0.5, 1.5, CHANNELS))
    spans = [(start, start + EVENT_STEPS) for start in range(BASELINE_STEPS + PERIOD_STEPS // 2, steps, PERIOD_STEPS)]
    for start, stop in spans:
        readings[start:stop, random.permutation(CHANNELS)[:moved]] += size
    return Stream(pd.DataFrame(readings).add_prefix("m"), events(*spans), BASELINE_STEPS)


def _found(streams: list[Stream], kind: type[Monitor]) -> float:
    return 100 * float(np.mean([figures_of(stream.watch(kind()))["detected"] for stream in streams])) / EVENTS
