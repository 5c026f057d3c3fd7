"""The forecast, limits and memberships of each step, within a bound on their size."""

from collections import deque
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
import pandas as pd

from gridsentry.base.arrays import Floats
from gridsentry.monitors.fcm.identification import Verdict
from gridsentry.monitors.fcm.model import Model

# Steps kept on each side of an alarm's start, after they have left the latest ones.
AROUND_ALARM = 20


class Entry(NamedTuple):
    step: int
    forecast: Floats
    # The second band's centre relative to the forecast, and the half-widths of both.
    centres: Floats
    widths: Floats
    memberships: Floats


class BandLog:
    """Keeps the latest steps, and as many again from around the latest alarms."""

    def __init__(self, channels: int, logged_readings: int) -> None:
        steps = max(2 * AROUND_ALARM + 1, logged_readings // channels // 2)
        self._latest: deque[Entry] = deque(maxlen=steps)
        self._around_alarms: deque[Entry] = deque(maxlen=steps)
        self._keep_until = -1

    def add(self, step: int, verdict: Verdict, limit: float, changes: Floats | float = 0.0) -> None:
        """The entry describes the grid without the `changes` that are in alarm."""
        centres = verdict.errors[0] - verdict.errors[1]
        widths = limit * np.sqrt(verdict.variances + np.where(verdict.missing, 0, verdict.doubt))
        self._latest.append(Entry(step, verdict.forecast - changes, centres, widths, verdict.memberships))
        if step <= self._keep_until:
            self._around_alarms.append(self._latest[-1])

    def mark_alarm(self) -> None:
        before = list(islice(reversed(self._latest), AROUND_ALARM + 1))[::-1]
        self._around_alarms.extend(entry for entry in before if entry.step > self._keep_until)
        self._keep_until = before[-1].step + AROUND_ALARM

    def tables(self, steps: pd.Index, first_step: int, channels: Sequence[str]) -> dict[str, pd.DataFrame]:
        """`steps` are the run's own numbers for our steps from `first_step` on."""
        kept = {entry.step: entry for entry in (*self._around_alarms, *self._latest) if entry.step >= first_step}
        if not kept:
            return {}
        own_steps, forecasts, centres, widths, shares = zip(*(kept[step] for step in sorted(kept)), strict=True)
        index, forecast = steps[np.array(own_steps) - first_step], np.array(forecasts)
        lower, upper = forecast + overlap(np.array(centres), *np.stack(widths, axis=1))
        values = {"forecast": forecast, "lower": lower, "upper": upper}
        tables = {name: pd.DataFrame(rows, index, list(channels)) for name, rows in values.items()}
        return tables | {"memberships": pd.DataFrame(shares, index).rename(columns=str)}


def overlap(centres: Floats, first: Floats, second: Floats) -> Floats:
    """The lower and upper limits of two bands with these half-widths, around zero and around `centres`."""
    lower, upper = np.maximum(-first, centres - second), np.minimum(first, centres + second)
    # A large fault can pull the two apart. The band around the forecast then says what was expected.
    return np.where(lower > upper, [-first, first], [lower, upper])


def model_tables(model: Model, steps: pd.Index, first_step: int) -> dict[str, pd.DataFrame]:
    """The latest fit: its operating points and centres in the leading components, and its two searches."""
    leading = [f"component {number + 1}" for number in range(min(3, model.scores.shape[1]))]
    shown = model.steps >= first_step
    points = pd.DataFrame(model.scores[shown, : len(leading)], steps[model.steps[shown] - first_step], leading)
    clustering = model.tuning.clustering
    swarms = {name: swarm.costs for name, swarm in zip(leading, model.tuning.swarms, strict=False)}
    grasshoppers = {str(count): search.costs for count, search in clustering.searches.items()}
    return {
        "points": points.assign(cluster=model.labels[shown]),
        "centres": pd.DataFrame(model.region.centres[:, : len(leading)], columns=leading).rename_axis("cluster"),
        "contributions": pd.DataFrame({"share": model.components.shares})
        .rename(lambda row: row + 1)
        .rename_axis("component"),
        "objectives": pd.Series(clustering.objectives).to_frame("objective").rename_axis("clusters"),
        "swarm": pd.DataFrame(swarms).rename_axis("round"),
        "grasshopper": pd.DataFrame(grasshoppers).rename_axis("round"),
    }
