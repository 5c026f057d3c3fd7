"""Recordings with events in them, and ways to watch them as live feeds."""

import json
import time
from collections import Counter
from contextlib import contextmanager
from threading import Event, Thread

import numpy as np
import pandas as pd

from gridsentry.cases import watch

BASELINE = 100
NAMES = ["U1", "U2", "U3", "P"]


def recording(steps=400, events=((180, 200, 1), (300, 330, 3)), freq="1min", start="2024-03-13 22:00", seed=1):
    values = np.random.default_rng(seed).normal(230, 0.2, (steps, len(NAMES))).round(3)
    for first, stop, column in events:
        values[first:stop, column] -= 5
    return pd.DataFrame(values, pd.date_range(start, periods=steps, freq=freq, name="time"), NAMES)


def logged(folder, status=None):
    path = folder / "alerts.jsonl"
    alerts = [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []
    return [alert for alert in alerts if status in (None, alert["status"])]


def until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "It did not happen."
        time.sleep(0.005)


@contextmanager
def running(source, folder, *monitors, **options):
    """A watch in a thread. What it yields gathers `alerts`, and has the latest `status` and at last the `result`."""
    stop = Event()

    class Running:
        alerts, status, result, error = [], None, None, None

        def reach(self, steps):
            until(lambda: self.error or (self.status and self.status.steps >= steps))

    def work():
        try:
            seen.result = watch(
                source,
                folder,
                *monitors,
                on_alert=seen.alerts.append,
                on_status=lambda status: setattr(seen, "status", status),
                stop=stop,
                **options,
            )
        except Exception as error:
            seen.error = error

    seen, thread = Running(), Thread(target=work)
    thread.start()
    try:
        yield seen
    finally:
        stop.set()
        thread.join()
        if seen.error:
            raise seen.error


class Scripted:
    """A source with a list of arrivals for each connection. An exception there is raised, a function called."""

    name = "the script"

    def __init__(self, *connections):
        self.connections, self.counts, self.times = list(connections), Counter(), []

    def arrivals(self):
        self.times.append(time.monotonic())
        for item in self.connections.pop(0):
            if isinstance(item, Exception):
                raise item
            if callable(item):
                item()
            else:
                yield item

    def close(self):
        pass
