"""Requests to stop: Ctrl-C, `kill`, and a terminal that is closed. All three are treated alike."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

# Windows has no SIGHUP.
_SIGNALS = [signal.Signals[name] for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


class Interrupted(KeyboardInterrupt):
    """What `interruptible` raises for any of the three."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.signal_number = signal_number


def interruptible() -> AbstractContextManager[None]:
    """A request to stop raises at once, also inside `uninterrupted`."""

    def interrupt(number: int) -> None:
        raise Interrupted(number)

    return _handled_by(interrupt)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """A request to stop waits until the block has ended, and then has its usual effect."""
    received: list[int] = []
    try:
        with _handled_by(received.append):
            yield
    finally:
        if received:
            signal.raise_signal(received[0])


@contextmanager
def _handled_by(handler: Callable[[int], None]) -> Iterator[None]:
    with ExitStack() as restore:
        # Only the main thread is ever interrupted.
        for number in _SIGNALS if threading.current_thread() is threading.main_thread() else ():
            # What `nohup` ignores stays ignored, and a handler from outside Python could not be put back.
            if (usual := signal.getsignal(number)) not in (signal.SIG_IGN, None):
                restore.callback(signal.signal, number, usual)
                signal.signal(number, lambda received, _frame: handler(received))
        yield
