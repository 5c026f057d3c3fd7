"""Workers on this machine's cores: joblib's process pool."""

import os
import signal
import time
from concurrent.futures import Future
from threading import Thread

from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor

from gridsentry.cases.sweeps.job import Job, Outcome, run_job, warm_up

# Each worker has a core, so threads within it would only compete.
_ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
PARENT_CHECK_SECONDS = 0.5


class LocalWorkers:
    """The pool is used directly, because `joblib.Parallel` gives up all its jobs when one process dies."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._pool = self._start()

    def count(self) -> int:
        return self._count

    def submit(self, job: Job) -> Future[Outcome]:
        try:
            return self._pool.submit(run_job, job)
        except BrokenProcessPool:
            self.close()
            self._pool = self._start()
            return self._pool.submit(run_job, job)

    def outcome(self, future: Future[Outcome]) -> Outcome | None:
        return None if isinstance(future.exception(), BrokenProcessPool) else future.result()

    def close(self) -> None:
        self._pool.shutdown(kill_workers=True)

    def _start(self) -> ProcessPoolExecutor:
        return ProcessPoolExecutor(self._count, initializer=_prepare, initargs=(os.getpid(),), env=_ONE_THREAD)


def _prepare(coordinator: int) -> None:
    # Ctrl-C reaches every process of the terminal. The coordinator ends its workers itself.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    Thread(target=_end_with, args=(coordinator,), daemon=True).start()
    warm_up()


def _end_with(coordinator: int) -> None:
    """A coordinator that is killed cannot stop its workers, and they would wait for ever."""
    # On Windows a launcher may stand between the two, and a parent's id outlives it.
    while os.name != "posix" or os.getppid() == coordinator:
        time.sleep(PARENT_CHECK_SECONDS)
    os._exit(1)
