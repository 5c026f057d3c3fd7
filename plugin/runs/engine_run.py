"""A run on an `Engine`, in blocks of steps."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from gridsentry.base.arrays import Flags
from gridsentry.channels import STATUS_QUANTITIES, is_status
from gridsentry.runs.observing import Observing
from gridsentry.runs.recorder import MOST_STEPS, Recorder, Truths
from gridsentry.simulation.abilities import check_event
from gridsentry.simulation.backgrounds import Background, HeldSetPoints
from gridsentry.simulation.cells import set_point_cells
from gridsentry.simulation.channel_plan import ChannelPlan
from gridsentry.simulation.effects import Effect, GridEffect, Pretence, SetPointShift
from gridsentry.simulation.elements import terminals
from gridsentry.simulation.engine import Block, Engine, Solution
from gridsentry.simulation.events.event import Event
from gridsentry.simulation.set_points import SetPoints, moves
from gridsentry.simulation.statuses import StatusReadout
from gridsentry.simulation.tables import locate
from gridsentry.simulation.tampering import Tampering, on_meters
from gridsentry.simulation.timetable import Act, Timetable, acts_of

# A block holds at most this many values of channels or loads, unless it is as short as this.
MOST_VALUES, FEWEST_STEPS = 250_000, 64


class EngineRun:
    """`add` the backgrounds, `observe`, `add` the events, `begin`; then `advance`.

    Into a run that `is_open`, another program may put set points between the steps.
    """

    def __init__(self, engine: Engine, steps: int, is_open: bool = False) -> None:
        self._engine, self.grid, self._steps, self._is_open = engine, engine.grid, steps, is_open
        self._held = HeldSetPoints(self.grid)
        self._backgrounds: list[Background] = [self._held]
        self._events: list[Event] = []
        self._effects: list[GridEffect] = []
        self._row = 0

    def add(self, part: Background | Event) -> None:
        if isinstance(part, Background):
            part.check_columns(self.grid, self._engine.abilities.set_points)
            self._backgrounds.append(part)
        else:
            self._effects += check_event(part, self._engine.abilities, self.grid, self._steps)
            self._events.append(part)

    def observe(self, observing: Observing) -> ChannelPlan:
        written = [name for background in self._backgrounds for name in background.statuses()]
        self._observing, self._plan = observing, observing.plan(self._engine, written, self._is_open)
        return self._plan

    def begin(self) -> None:
        engine, plan, observing, steps = self._engine, self._plan, self._observing, pd.RangeIndex(self._steps)
        model = engine.model(observing.model_error, observing.seed) if observing.needs_model else None
        if model is None:
            observing.refuse_grid_readers()
        self.recorder = Recorder(observing, plan, self.grid, self._events, steps, steps, model, observing.locate)
        self._operated = operated = set(engine.operated())
        told = {name: place for place, name in enumerate(plan.own) if is_status(name) and name not in operated}
        self._statuses = StatusReadout(told)
        solved = [name for name in plan.own if name not in told]
        self._places = np.array([place for place, name in enumerate(plan.own) if name not in told], int)
        # The meters come first. The state's channels follow the run's own, unless they are among them.
        asked = pd.Index(list(dict.fromkeys([*solved, *self.recorder.state_names])))
        self._state_columns = asked.get_indexer(self.recorder.state_names)
        engine.start(asked.tolist(), len(plan.meters))
        for effect in self._effects:
            engine.check(effect)
        if operated and observing.monitors:
            self.recorder.know_operations(operations_of(engine, plan.meters, engine.operated()))
        self._backgrounds.sort(key=lambda background: background.rank)
        for place, background in enumerate(self._backgrounds):
            background.begin(self.grid, self._steps, self._backgrounds[:place])
        self._timetable = Timetable(self._events)
        widest = max(len(plan.channels), len(self.grid["load"]), len(self.grid["bus"]))
        self._block_steps = min(MOST_STEPS, max(MOST_VALUES // widest, FEWEST_STEPS))

    @property
    def steps_done(self) -> int:
        return self.recorder.steps_seen

    def check_cells(self, names: Iterable[str]) -> None:
        set_point_cells(self.grid, names, self._engine.abilities.set_points)

    def hold(self, values: Mapping[str, float]) -> None:
        self._held.hold(self.grid, values, self._engine.abilities.set_points)

    def advance(self, steps: int) -> None:
        stop = self._row + steps
        while self._row < stop:
            self._take(min(self._block_steps, stop - self._row))

    def _take(self, steps: int) -> None:
        first, set_points = self._row, SetPoints(self.grid, steps)
        values = np.empty((steps, len(self._plan.channels)))
        for is_planned in (True, False):
            for background in self._backgrounds:
                if background.is_planned == is_planned:
                    background.write(first, set_points)
            if is_planned:
                self._statuses.read(set_points, values)
        for rows in self._blocks(first, set_points):
            self._solve(range(first + rows.start, first + rows.stop), set_points.during(rows), values[rows])

    def _blocks(self, first: int, set_points: SetPoints) -> Iterator[slice]:
        """Cut the steps where a status is told to move, and where an event starts or stops."""
        statuses = (values for (_, column), values in set_points.written.items() if column in STATUS_QUANTITIES)
        cuts = np.append(moves(statuses, set_points.steps), True)
        start = 0
        while start < set_points.steps:
            events = self._timetable.active(first + start)
            stop = int(min(start + 1 + int(cuts[start + 1 :].argmax()), self._timetable.next_change - first))
            # A signature is taken with the grid's controls where they stand, which may differ from step to step.
            if self._operated and any(isinstance(one, Pretence) for event in events for one in event.first_effects()):
                stop = start + 1
            yield slice(start, stop)
            start = stop

    def _solve(self, steps: range, set_points: SetPoints, values: np.ndarray) -> None:
        delivery = self._engine.abilities.delivery
        acts = acts_of(self._timetable.active(steps[0]), steps[0], set_points, delivery)
        effects = [effect for act in acts for effect in act.effects]
        block = Block(set_points, [effect for effect in effects if isinstance(effect, GridEffect)])
        solution = self._engine.solve(block)
        values[:, self._places] = solution.values[:, : len(self._places)]
        for act in acts:
            if act.changes is not None and (changed := self._changed(act, act.changes, solution)).any():
                row = int(changed.argmax())
                act.event.measure(set_points.during(slice(row, row + 1)), delivery)
                act.event.fire(steps[row])
        state = solution.values[:, self._state_columns] if len(self._state_columns) else None
        self._row = steps.stop
        self.recorder.record(Truths(steps, values, solution.solved, self._tampering(block, effects), state=state))

    def _changed(self, act: Act, changes: Flags, solution: Solution) -> Flags:
        """An event changes nothing in a part of the grid that has no supply, and no meter in an unsolved step."""
        if len(rows := self.grid["bus"].index.get_indexer(terminals(self.grid, act.event.element))):
            changes = changes & (solution.supplied[:, rows].any(axis=1) | ~solution.solved)
        return changes | (solution.solved & any(on_meters(act.effects)))

    def _tampering(self, block: Block, effects: list[Effect]) -> Tampering | None:
        single, pretended = on_meters(effects)
        if not single and not pretended:
            return None
        tampering = self.recorder.tamperer.tampering(block.steps, single)
        if pretended:
            tampering.offset[:] += np.nan_to_num(self._engine.signature(block, pretended)[:, : len(tampering.meters)])
        return tampering


def operations_of(engine: Engine, meters: Sequence[str], statuses: Iterable[str]) -> pd.DataFrame:
    """What one step of these of the grid's own controls does to an engine's first channels, as the grid was loaded."""
    jumps, as_loaded = {}, Block(SetPoints(engine.grid, 1))
    for name in statuses:
        element, _, quantity = name.rpartition(".")
        table, row = locate(engine.grid, element)
        step = -1 if engine.grid[table][quantity].iat[row] > 0 else 1
        jumps[name] = engine.signature(as_loaded, [SetPointShift(element, quantity, step)])[0, : len(meters)] / step
    return pd.DataFrame(jumps, meters).T
