"""The service on a stream of 100 PMUs over TCP: its speed against real time, and its memory over a million frames."""

import logging
import multiprocessing
import resource
import time
from collections.abc import Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event

from benchmarks.harness import RSS_PER_MIB, Row
from gridsentry.cases import watch
from gridsentry.cases.live.c37118 import SimulatedPmu
from gridsentry.cases.live.service import Status

PMUS, FRAMES_PER_SECOND, FRAMES = 100, 50, 1_000_000
# By this share of the frames, every buffer has been full.
SETTLED_SHARE = 0.1


def rows(frames: int = FRAMES) -> Iterator[Row]:
    """The stream and the watch each get a process, forked from a small one, so that the figures are its own."""
    processes = multiprocessing.get_context("forkserver")
    (ours, theirs), (figures, reported) = processes.Pipe(), processes.Pipe()
    server = processes.Process(target=serve, args=[theirs, frames], daemon=True)
    server.start()
    watcher = processes.Process(target=measure, args=[ours.recv(), frames, reported], daemon=True)
    watcher.start()
    reported.close()
    seconds, steps, alerts, (early_memory, early_folder), (memory, folder) = figures.recv()
    ours.send(None)
    work = f"`watch`, {PMUS} PMUs at {FRAMES_PER_SECOND} frames a second through `scan`"
    per_frame, real_time = 1e3 * seconds / steps, 1e3 / FRAMES_PER_SECOND
    yield Row(
        f"{work}: a frame, from the socket to the saved state",
        per_frame,
        "ms",
        "real time",
        real_time,
        ratio_at_least=10,
    )
    early = f"after {SETTLED_SHARE * frames:,.0f}"
    yield Row(f"the same: peak memory after {steps:,} frames", memory, "MiB", early, early_memory, ratio_at_least=0.9)
    yield Row("the same: the state folder", folder, "MiB", early, early_folder, ratio_at_least=0.9)
    yield Row(f"the same: alerts in {steps / FRAMES_PER_SECOND / 3600:.1f} quiet hours", alerts, "")


def serve(pipe: Connection, frames: int) -> None:
    with SimulatedPmu(PMUS, FRAMES_PER_SECOND, paced=False, frames=frames + 1000) as pmu:
        pipe.send(pmu.url)
        pipe.recv()


def measure(url: str, frames: int, pipe: Connection) -> None:
    logging.disable(logging.WARNING)
    stop, sizes, latest = Event(), [], []
    with TemporaryDirectory() as folder:

        def look(status: Status) -> None:
            if not stop.is_set() and status.steps >= (frames if sizes else SETTLED_SHARE * frames):
                files = sum(path.stat().st_size for path in Path(folder).rglob("*"))
                sizes.append((resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / RSS_PER_MIB, files / 2**20))
                latest[:] = time.process_time() - began, status.steps, status.alerts
                if len(sizes) == 2:
                    stop.set()

        began = time.process_time()
        watch(url, folder, on_status=look, stop=stop)
    pipe.send((*latest, *sizes))
