"""A whole step of `Sentry` on 118 channels, against version 0.1.0, whose interpreter FIRST_RELEASE_PYTHON names."""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.harness import FIRST_RELEASE_PYTHON, Row
from gridsentry.cases import run_scenario
from gridsentry.cases.validation.small_steps import BASELINE_STEPS, small_step_scenario

EVENTS, REPEATS = 25, 5
STEPS_MW = {"quiet": 1e-6, "a 10 MW step every 300": 10, "a 40 MW step every 300": 40}
TARGETS = {"`scan`": ("ScanMonitor", 1.5), "a z-score monitor": ("ZScore", 1)}
# Both versions run this, each in its own process.
PROGRAM = f"""
import sys, time, numpy as np
from gridsentry import ScanMonitor, Sentry

class ZScore:
    def fit(self, baseline):
        self.mean, self.deviation = baseline.mean().to_numpy(), baseline.std().to_numpy()

    def score(self, values):
        return np.abs((values - self.mean) / self.deviation).max()

rows, times = np.ascontiguousarray(np.load("readings.npy")), []
for _ in range(2):
    names = [f"bus.{{bus}}.vm_pu" for bus in range(rows.shape[1])]
    sentry = Sentry([globals()[sys.argv[1]]()], names, baseline_steps={BASELINE_STEPS})
    for step, values in enumerate(rows):
        if step == {BASELINE_STEPS}:
            began = time.process_time()
        sentry.update(step, values)
    times.append(time.process_time() - began)
print(1e6 * min(times) / (len(rows) - {BASELINE_STEPS}))
"""


def rows() -> Iterator[Row]:
    pythons = [sys.executable, *filter(None, [FIRST_RELEASE_PYTHON])]
    with TemporaryDirectory() as folder:
        for stream, step_mw in STEPS_MW.items():
            readings = run_scenario(small_step_scenario("daily", 1e-3, step_mw, EVENTS, seed=1)).measurements
            np.save(Path(folder, "readings.npy"), readings.to_numpy())
            for name, (monitor, target) in TARGETS.items():
                times = [[_microseconds(python, monitor, folder) for python in pythons] for _ in range(REPEATS)]
                (ours, *first), work = np.min(times, axis=0), f"`Sentry` with {name}, 118 channels, {stream}"
                yield (
                    Row(work, ours, "µs", "version 0.1.0", *first, ratio_at_least=target)
                    if first
                    else Row(work, ours, "µs")
                )


def _microseconds(python: str, monitor: str, folder: str) -> float:
    return float(subprocess.check_output([python, "-c", PROGRAM, monitor], cwd=folder, text=True))
