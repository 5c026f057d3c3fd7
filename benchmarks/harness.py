"""What a benchmark module needs: the `Row` that its `rows()` yields, and ways to measure."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

HEADER = "| work | ours | peer | peer's figure | ratio | target | verdict |\n|---|--:|---|--:|--:|---|---|"
# getrusage counts bytes on macOS and KiB elsewhere.
RSS_PER_MIB = 2**20 if sys.platform == "darwin" else 2**10
# The interpreter of an environment that has gridsentry 0.1.0, for the rows that compare with it.
FIRST_RELEASE_PYTHON = os.environ.get("FIRST_RELEASE_PYTHON")


@dataclass(frozen=True)
class Row:
    """One line of the table. The ratio says how many times better we are than the peer.

    Row("one step, IEEE 118", 0.4, "ms", peer="stock", peer_figure=16.0, ratio_at_least=20)
    Row("peak memory of a year", 610, "MiB", at_most=1024)
    Row("small steps found", 93, "%", peer="PCA", peer_figure=40, higher_is_better=True, at_least=90)
    """

    work: str
    ours: float
    unit: str
    peer: str = ""
    peer_figure: float | None = None
    higher_is_better: bool = False
    ratio_at_least: float | None = None
    at_least: float | None = None
    at_most: float | None = None
    peak_mib: float | None = None
    peer_peak_mib: float | None = None

    @property
    def ratio(self) -> float | None:
        if self.peer_figure is None:
            return None
        better, worse = (self.ours, self.peer_figure) if self.higher_is_better else (self.peer_figure, self.ours)
        if worse == 0:
            return float("inf") if better else 1.0
        return better / worse

    def targets(self) -> dict[str, bool]:
        """Each target in words, and whether it is met."""
        targets = {}
        if self.ratio_at_least is not None:
            targets[f"≥ {self.ratio_at_least:g}x"] = (self.ratio or 0) >= self.ratio_at_least
        if self.at_least is not None:
            targets[f"≥ {self._figure(self.at_least)}"] = self.ours >= self.at_least
        if self.at_most is not None:
            targets[f"≤ {self._figure(self.at_most)}"] = self.ours <= self.at_most
        return targets

    def markdown(self) -> str:
        targets = self.targets()
        cells = [
            self.work,
            self._figure(self.ours, self.peak_mib),
            self.peer,
            "" if self.peer_figure is None else self._figure(self.peer_figure, self.peer_peak_mib),
            "" if self.ratio is None else f"{_rounded(self.ratio)}x",
            ", ".join(targets),
            ("met" if all(targets.values()) else "**missed**") if targets else "",
        ]
        return f"| {' | '.join(cells)} |"

    def _figure(self, value: float, peak_mib: float | None = None) -> str:
        return f"{_rounded(value)} {self.unit}".strip() + (f", {peak_mib:,.0f} MiB" if peak_mib else "")


@dataclass(frozen=True)
class Usage:
    wall_seconds: float
    cpu_seconds: float
    peak_mib: float


def cpu_seconds(work: Callable[[], object], repeats: int = 3) -> float:
    """The least CPU time of `repeats` calls, since other programs can only add to it."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def run_process(command: Sequence[str | Path], cwd: Path | None = None, refusal: str = "") -> Usage:
    """Run a command to its end, without its output, and measure it. It must succeed, or fail with the words `refusal`.

    The system counts this process's own peak in the child's, so a small go-between starts the command.
    """
    report = subprocess.run(
        [sys.executable, "-I", "-S", __file__, *command], cwd=cwd, capture_output=True, text=True, check=False
    )
    if bool(report.returncode) != bool(refusal) or refusal not in report.stderr:
        raise RuntimeError(f"{command} ended with status {report.returncode}:\n{report.stderr}")
    return Usage(*map(float, report.stdout.split()))


def _rounded(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _measure_child(command: Sequence[str]) -> int:
    start = time.perf_counter()
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    print(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / RSS_PER_MIB)
    return os.waitstatus_to_exitcode(status)


if __name__ == "__main__":
    sys.exit(_measure_child(sys.argv[1:]))
