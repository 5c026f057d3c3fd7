"""What gridsentry offers to any co-simulation: values by name go in, and values by name come out."""

import inspect
import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pandas as pd

from gridsentry.base.arguments import as_list, real_number
from gridsentry.base.errors import InputError, unknown
from gridsentry.cases.plugins import load_plugins
from gridsentry.cases.scenario.load import ScenarioSource, input_files, load_scenario
from gridsentry.cases.scenario.monitors import build_monitors
from gridsentry.monitors.kinds import DEFAULT_KIND
from gridsentry.protocol import Episode
from gridsentry.results.records import truth_table
from gridsentry.results.result import Result
from gridsentry.results.run_folder import run_output
from gridsentry.sentry import Sentry

Files = Iterable[str | Path]
# What every member says after each step, with the types of the values.
VERDICTS = {"alarm": bool, "element": str, "diagnosis": str, "detections": str}


class Member:
    """`outputs` has the type of each value that `step` returns. With `out`, `close` saves the run in that folder."""

    outputs: Mapping[str, type]
    step_seconds: float
    # How many steps it can take, if there is a limit.
    steps: int | None = None

    def __init__(self, out: str | Path | None, overwrite: bool, report: bool, inputs: Files, scenario: bool) -> None:
        self.steps_done, self._report = 0, report
        self._alarms: list[Episode] = []
        self._claim, self._output = ExitStack(), None
        if out is not None:
            paths = list(map(Path, inputs))
            claim = run_output(Path(out), overwrite=overwrite, report=report, scenario=scenario, inputs=paths)
            self._output = self._claim.enter_context(claim)

    def check_inputs(self, names: Iterable[str]) -> None:
        """Refuse a name that `step` would refuse."""
        raise NotImplementedError

    def step(self, inputs: Mapping[str, float]) -> dict[str, Any]:
        """`inputs` need hold only what has changed."""
        outputs, opened = self._step(inputs)
        self.steps_done += 1
        self._alarms = [episode for episode in (*self._alarms, *opened) if episode.outcome == "open"]
        latest = self._alarms[-1] if self._alarms else None
        found = [
            {"monitor": one.monitor, "start": one.start, "element": one.element, "diagnosis": one.diagnosis}
            for one in opened
        ]
        return outputs | {
            "alarm": latest is not None,
            "element": (latest and latest.element) or "",
            "diagnosis": (latest and latest.diagnosis) or "",
            "detections": json.dumps(found),
        }

    def result(self) -> Result:
        raise NotImplementedError

    def close(self) -> None:
        """Save what there is, also of a run that was cut short, and let go of the folder."""
        with self._claim:
            output, self._output = self._output, None
            if output and self.steps_done:
                self.result().save_into(output, self._report)

    def _step(self, inputs: Mapping[str, float]) -> tuple[dict[str, Any], Sequence[Episode]]:
        raise NotImplementedError


class Grid(Member):
    """A scenario's grid, with its events, meters, monitors and truth. Set points go in, and each channel comes out.

    `overrides` sets dotted keys of the scenario, and `plugins` are files.
    """

    def __init__(
        self,
        scenario: ScenarioSource,
        *,
        overrides: Mapping[str, Any] | None = None,
        plugins: Files = (),
        out: str | Path | None = None,
        overwrite: bool = False,
        report: bool = True,
    ) -> None:
        # Monitors alone do without pandapower, which is slow to import.
        from gridsentry.cases.cosim.simulation import Simulation

        loaded, files = load_scenario(scenario, overrides), as_list(plugins)
        self._simulation = simulation = Simulation(loaded, load_plugins(files))
        self.steps, self.step_seconds = simulation.steps, simulation.step_seconds
        self.outputs = _with_verdicts(simulation.channels) | {"events": str}
        super().__init__(out, overwrite, report, [*input_files(scenario, loaded), *files], scenario=True)

    def check_inputs(self, names: Iterable[str]) -> None:
        self._simulation.check(names)

    def result(self) -> Result:
        return self._simulation.result()

    def _step(self, inputs: Mapping[str, float]) -> tuple[dict[str, Any], Sequence[Episode]]:
        simulation = self._simulation
        outputs = dict(zip(simulation.channels, simulation.step_values(inputs).tolist(), strict=True))
        events = [{key: event[key] for key in ("kind", "element", "start")} for event in simulation.events]
        return outputs | {"events": json.dumps(events)}, simulation.detections


class Monitors(Member):
    """Monitors alone, on another simulator's grid. Each channel goes in, and keeps its value until the next comes.

    `monitors` are tables, as in a scenario. `truth` has a row for each event, to score them by. The other `settings`
    are those of `Sentry`.
    """

    def __init__(
        self,
        channels: Sequence[str],
        step_seconds: float,
        *,
        monitors: Sequence[Mapping[str, Any]] = ({"kind": DEFAULT_KIND},),
        truth: Any = None,
        plugins: Files = (),
        out: str | Path | None = None,
        overwrite: bool = False,
        report: bool = True,
        **settings: Any,
    ) -> None:
        self.step_seconds, files = real_number("step_seconds", step_seconds, above=0), as_list(plugins)
        self._truth = None if truth is None else truth_table(pd.DataFrame(truth))
        if strange := settings.keys() - _SETTINGS:
            raise unknown("setting", min(strange), _SETTINGS)
        built = build_monitors(monitors, load_plugins(files))
        self._sentry = Sentry(built, channels, step_seconds=self.step_seconds, **settings)
        self._readings = dict.fromkeys(self._sentry.channels, float("nan"))
        self.outputs = VERDICTS
        super().__init__(out, overwrite, report, files, scenario=False)

    def check_inputs(self, names: Iterable[str]) -> None:
        if strange := [name for name in names if name not in self._readings]:
            raise unknown("channel", strange[0], self._readings)

    def result(self) -> Result:
        return self._sentry.result(self._truth)

    def _step(self, inputs: Mapping[str, float]) -> tuple[dict[str, Any], Sequence[Episode]]:
        self.check_inputs(inputs)
        self._readings.update(inputs)
        return {}, self._sentry.update(self.steps_done, self._readings)


_SETTINGS = tuple(inspect.signature(Sentry).parameters)


def _with_verdicts(channels: Sequence[str]) -> dict[str, type]:
    if taken := [name for name in channels if name in (*VERDICTS, "events")]:
        raise InputError(f"A co-simulation has an output {taken[0]!r} of its own. Rename that column of the factors.")
    return {**dict.fromkeys(channels, float), **VERDICTS}
