import gc
import logging
import os

# Test workers share the cores, so BLAS threads would only fight. This must precede numpy's import.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("MPLBACKEND", "agg")
# numba comes with one of the peers. pandapower would spend seconds compiling with it, and users need not have it.
os.environ.setdefault("NUMBA_DISABLE_JIT", "1")

import pytest
from click.testing import CliRunner
from hypothesis import settings
from shortcuts import take_shortcuts

from gridsentry.base.garbage import collect_seldom

settings.register_profile("quick", derandomize=True, deadline=None, database=None)
settings.load_profile("quick")
collect_seldom()
take_shortcuts()


def pytest_collection_finish():
    """The libraries' objects live to the end, so the garbage collector need not go through them again and again."""
    gc.freeze()


@pytest.fixture(autouse=True)
def _restore_logging():
    """The launcher sets up logging for its process, which here is shared."""
    yield
    logging.getLogger("gridsentry").handlers.clear()
    logging.getLogger("gridsentry").setLevel(logging.NOTSET)


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Runs `gridsentry` with these arguments in an empty folder. A traceback fails the test."""
    from gridsentry.cases.launcher import main

    monkeypatch.chdir(tmp_path)
    return lambda *arguments: CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def without_pictures(monkeypatch):
    """For tests that look at no picture of a report. One that cannot be drawn fails no command in any case."""
    monkeypatch.setattr("gridsentry.report.gallery.picture", lambda *arguments, **options: None)
    monkeypatch.setattr("gridsentry.cases.sweeps.report.picture", lambda *arguments, **options: None)
