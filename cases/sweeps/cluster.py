"""Workers of a Dask cluster."""

import logging
import time
import warnings
from concurrent.futures import CancelledError
from typing import Any

from gridsentry.base.errors import InputError
from gridsentry.base.extras import import_extra
from gridsentry.cases.sweeps.job import Job, Outcome, run_job
from gridsentry.cases.sweeps.workers import POLL_SECONDS

logger = logging.getLogger(__name__)
_DASK_LOGGER = logging.getLogger("distributed.client")

CONNECT_SECONDS = 4


class Cluster:
    """Dask gives a dead worker's jobs to another by itself, and gives up only on a job that keeps killing them."""

    def __init__(self, address: str) -> None:
        distributed = import_extra("distributed", "cluster", "--scheduler")
        self._address = address
        try:
            # A client that is given a malformed address hangs as it is freed.
            distributed.comm.get_address_host(address)
            self._client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            raise InputError(
                f"No Dask scheduler answers at {address} ({error}). Start one with `dask scheduler`, "
                "and give the address that it prints, such as tcp://HOST:8786."
            ) from None
        _DASK_LOGGER.addFilter(_has_no_traceback)
        self._threads: list[int] | None = None
        self._counted_at = -float("inf")

    def count(self) -> int:
        if time.monotonic() - self._counted_at >= POLL_SECONDS:
            if self._client.status != "running":
                raise self._lost()
            try:
                threads = list(self._client.nthreads().values())
            except OSError:
                raise self._lost() from None
            if not threads and threads != self._threads:
                logger.warning("The cluster has no workers. Waiting for one: dask worker %s", self._address)
            if max(threads, default=1) > 1 and not self._threads:
                logger.warning("A worker runs one job at a time. To use all cores: --nworkers -1 --nthreads 1")
            self._threads, self._counted_at = threads, time.monotonic()
        return len(self._threads or ())

    def submit(self, job: Job) -> Any:
        if self._client.status != "running":
            raise self._lost()
        with warnings.catch_warnings():
            # Its advice is to let workers load the data themselves, which ours cannot.
            warnings.filterwarnings("ignore", "Sending large graph")
            return self._client.submit(run_job, job, pure=False)

    def outcome(self, future: Any) -> Outcome | None:
        from distributed import KilledWorker

        try:
            return future.result()
        except KilledWorker:
            return None
        except (CancelledError, OSError):
            raise self._lost() from None
        except Exception as error:
            raise InputError(
                f"The cluster cannot run a job: {type(error).__name__}: {error}. "
                "Install the same gridsentry, Dask and Python on the scheduler and on every worker."
            ) from None
        finally:
            future.release()

    def close(self) -> None:
        self._client.close()
        _DASK_LOGGER.removeFilter(_has_no_traceback)

    def _lost(self) -> InputError:
        return InputError(f"The scheduler at {self._address} is gone. Once it is back, the same command goes on.")


def _has_no_traceback(record: logging.LogRecord) -> bool:
    """Dask logs a lost scheduler with three tracebacks, where one line of ours says it."""
    return not record.exc_info
