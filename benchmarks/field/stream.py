"""A stream of readings with its truth, and watching it with one monitor."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from gridsentry import Monitor, Result, Sentry


@dataclass(eq=False)
class Stream:
    """`readings` has a row per step. `settings` go to `Sentry`, and `scoring` to its `result`."""

    readings: pd.DataFrame
    truth: pd.DataFrame
    baseline_steps: int
    settings: dict[str, Any] = field(default_factory=dict)
    scoring: dict[str, int] = field(default_factory=dict)
    time: pd.Series | None = None
    # What a row's own measure needs, beyond the truth.
    labels: Any = None

    def watch(self, monitor: Monitor, **settings: Any) -> Result:
        sentry = Sentry([monitor], self.readings, baseline_steps=self.baseline_steps, **self.settings | settings)
        times = [None] * len(self.readings) if self.time is None else self.time
        # Short baselines and their outages are meant, so the warnings about them are no news.
        logging.disable(logging.WARNING)
        try:
            for step, values, time in zip(self.readings.index.tolist(), self.readings.to_numpy(), times, strict=True):
                sentry.update(step, values, time)
        finally:
            logging.disable(logging.NOTSET)
        return sentry.result(self.truth, **self.scoring)


Runs = list[tuple[Stream, Result]]


@dataclass(frozen=True)
class Setting:
    """A row of the table: its streams, and what else is measured on their results."""

    name: str
    streams: Callable[[], list[Stream]]
    remark: Callable[[Runs], str] = lambda runs: ""


def figures_of(result: Result) -> dict[str, Any]:
    (figures,) = result.summary["monitors"].values()
    return figures


def in_alarm(result: Result) -> pd.Series:
    (name,) = result.summary["monitors"]
    return result.scores[f"{name}.alarm"]


def events(*spans: tuple[int, int | None], **columns: Any) -> pd.DataFrame:
    return pd.DataFrame(list(spans), columns=["start", "stop"], dtype="Int64").assign(**columns)
