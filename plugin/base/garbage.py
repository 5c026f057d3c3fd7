"""Python's collector of cycles. Importing pandapower makes a million lasting objects, and it goes through them all."""

import atexit
import gc
from collections.abc import Iterator
from contextlib import contextmanager

# New objects between two collections, where Python's default is 700.
NEW_OBJECTS = 50_000


def collect_seldom() -> None:
    """For a process that is our own."""
    gc.set_threshold(NEW_OBJECTS)


def skip_collection_at_exit() -> None:
    """For a command. The system frees all its memory at once, which saves a tenth of a short run."""
    atexit.register(gc.freeze)


def collect_at_exit() -> None:
    """For a process that runs a user's code, whose open files may be flushed only when they are collected."""
    atexit.unregister(gc.freeze)


@contextmanager
def collection_paused() -> Iterator[None]:
    """For work that makes many lasting objects, in any process."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
