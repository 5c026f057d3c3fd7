"""A scenario that another program steps."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gridsentry.base.arrays import Floats
from gridsentry.base.errors import InputError
from gridsentry.cases.runner import Study
from gridsentry.cases.scenario.load import ScenarioSource, input_files, load_scenario
from gridsentry.protocol import Episode
from gridsentry.results.result import Result


class Simulation:
    """Takes what `run_scenario` takes. Set points go in, and readings and detections come out, a step at a time.

    `detections` are those that the last step opened. Each is kept current, and gets its `stop` when it closes.
    """

    def __init__(self, source: ScenarioSource, plugins: Mapping[str, type] | None = None) -> None:
        self._study = study = Study(load_scenario(source), plugins, is_open=True)
        if study.plan.errors.readings_wait:
            raise InputError(
                "meters: a level in dB is known only at the baseline's end, but a simulation reads each step at once. "
                "Give it in the channel's unit, or in percent."
            )
        self.scenario, self.steps, self.step_seconds = study.scenario, study.steps, study.profile.step_seconds
        self.inputs = input_files(source, study.scenario)
        # Taps and switches are watched in case a set point moves them. The result keeps those that one did move.
        self._shown = np.flatnonzero(~pd.Index(study.plan.channels).isin(study.plan.watched))
        self._index = pd.Index(study.plan.channels)[self._shown]
        self.channels: tuple[str, ...] = tuple(self._index)
        self.detections: list[Episode] = []

    @property
    def steps_done(self) -> int:
        return self._study.steps_done

    @property
    def events(self) -> list[dict[str, Any]]:
        """The truth of the events that acted in the last step."""
        return self._study.loop.recorder.acting() if self.steps_done else []

    def step(self, set_points: Mapping[str, float] | pd.Series | None = None) -> pd.Series:
        """Take the next step, and return its readings by channel, named for the step. An unsolved step's are NaN.

        `set_points` name cells of the grid, as a profile's columns do, and are held from now on. Curves, noise and
        events act on top of them. If one is refused, none is taken, and neither is the step.
        """
        return pd.Series(self.step_values(set_points), self._index, name=self.steps_done - 1, copy=False)

    def step_values(self, set_points: Mapping[str, float] | pd.Series | None = None) -> Floats:
        """`step`, with the readings as an array in the order of `channels`."""
        loop = self._study.loop
        if self.steps_done == self.steps:
            raise InputError(f"All {self.steps:,} steps of the scenario have been taken. Raise its `steps`.")
        if set_points is not None:
            if not isinstance(set_points, Mapping | pd.Series):
                raise InputError(f'Set points go by name, as in {{"load.6.p_mw": 25.0}}, not as {set_points!r:.60}.')
            loop.hold(dict(set_points.items()))
        loop.advance(1)
        self.detections = loop.recorder.opened
        assert loop.recorder.latest is not None
        return loop.recorder.latest[self._shown]

    def check(self, names: Iterable[str]) -> None:
        """Refuse a name that can be no set point."""
        self._study.loop.check_cells(names)

    def result(self) -> Result:
        """The run as far as it has got."""
        if not self.steps_done:
            raise InputError("The simulation has taken no step yet. Call `step` first.")
        return replace(self._study.result(), inputs=self.inputs)
