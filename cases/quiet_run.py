"""Trying events one at a time, each on monitors that have seen no other.

An event that a monitor misses is learnt as normal, and makes it miss the next. So in a run full of small events far
fewer are found than would be alone.
"""

from collections.abc import Collection, Mapping, Sequence
from copy import deepcopy

import numpy as np
import pandas as pd

from gridsentry.base.arrays import Flags, Floats, Integers
from gridsentry.cases.runner import Study
from gridsentry.cases.scenario.schema import Scenario
from gridsentry.protocol import Episode
from gridsentry.results.result import Result


def without_events(scenario: Scenario, **changes: object) -> Scenario:
    return scenario.model_copy(update={"events": [], "campaign": None, "published": None, **changes})


def unwatched(scenario: Scenario, events: Sequence[Mapping[str, object]] = ()) -> Result:
    """A run with only these events, and no monitor."""
    study = Study(
        without_events(scenario, events=list(events), monitors=[], keep_steps=None, baseline_steps=scenario.baseline)
    )
    study.run()
    return study.result()


def trial_steps(scenario: Scenario) -> int:
    """How long a monitor has to find an event that is tried on it."""
    return min(scenario.max_delay, scenario.steps - scenario.baseline)


class QuietRun:
    """`only` these of the scenario's monitors, on the readings of a `quiet` run that has their channels."""

    def __init__(
        self, scenario: Scenario, plugins: Mapping[str, type] | None, only: Collection[str], quiet: Result
    ) -> None:
        # Its logs would be copied for each trial.
        study = Study(without_events(scenario, keep_steps=1), plugins, only=only)
        # pandapower's loop has its recorder only after a step.
        study.loop.advance(1)
        channels, recorder = list(study.plan.channels), study.loop.recorder
        self._sentry = recorder.new_sentry(quiet.tables["noise"]["sigma"].reindex(channels).to_numpy())
        self._baseline_steps = scenario.baseline
        self._readings = quiet.measurements.reindex(columns=channels).to_numpy(float)

    def calm_starts(self, steps: int) -> Integers:
        """Before any trial: the steps from which so many pass without a false alarm, or else all after the baseline."""
        self._advance(self._baseline_steps)
        rest, count = self._readings[self._baseline_steps :], len(self._readings)
        episodes = deepcopy(self._sentry).update_block(range(self._baseline_steps, count), rest, _are_solved(rest))
        starts = np.arange(self._baseline_steps, count - steps + 1)
        is_calm, self.false_alarms_per_1000 = np.ones(len(starts), bool), 1000 * len(episodes) / len(rest)
        for episode in episodes:
            is_calm &= (starts + steps <= episode.start) | (starts >= (episode.alarm_off or count))
        return starts[is_calm] if is_calm.any() else starts

    def trial(self, readings: pd.DataFrame, to_the_end: bool = False) -> dict[str, Episode]:
        """Each monitor's first detection, had the steps of these readings read so. They must not lie before the last.

        The trial ends once all monitors have one, unless their findings are wanted `to_the_end`.
        """
        self._advance(readings.index[0])
        sentry, found = deepcopy(self._sentry), dict[str, Episode]()
        rows = readings.reindex(columns=sentry.channels).to_numpy(float)
        for step, row in zip(readings.index.tolist(), rows, strict=True):
            for episode in sentry.update(step, row if _are_solved(row) else None):
                found.setdefault(episode.monitor, episode)
            if len(found) == len(sentry.monitors) and not to_the_end:
                break
        return found

    def _advance(self, stop: int) -> None:
        if len(steps := range(self._sentry.steps_seen, stop)):
            quiet = self._readings[steps.start : stop]
            self._sentry.update_block(steps, quiet, _are_solved(quiet))


def _are_solved(rows: Floats) -> Flags:
    return np.asarray(~np.isnan(rows).all(axis=-1))
