"""One run as an `Observer` sees it: from the net's tables to a `Recorder`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from pandapower.auxiliary import LoadflowNotConverged, pandapowerNet

from gridsentry.base.arrays import Floats
from gridsentry.base.errors import InputError
from gridsentry.channels import is_status
from gridsentry.controllers.attack import Attacker
from gridsentry.controllers.engines.responses import net_responses
from gridsentry.controllers.event import Event
from gridsentry.controllers.model import NominalGrid
from gridsentry.controllers.readout import Readout
from gridsentry.controllers.stage import Stage
from gridsentry.controllers.three_phase.attack import shift_offsets
from gridsentry.controllers.three_phase.results import ThreePhaseReadout
from gridsentry.runs.recorder import Recorder, Truths
from gridsentry.simulation.effects import GridEffect, VoltageShift
from gridsentry.simulation.statuses import StatusReadout
from gridsentry.simulation.tampering import Tampering, on_meters

if TYPE_CHECKING:
    from gridsentry.controllers.observer import Observer

_SOLVED, _UNSOLVED = np.array([[True], [False]])


class Observation:
    """`snapshot` after the step's last solve, if there was one; `record` at the end of every step."""

    def __init__(self, net: pandapowerNet, observer: Observer, stage: Stage) -> None:
        self._stage, plan = stage, observer.plan_channels(net, stage.phases)
        if stage.phases == 3:
            observer.refuse_grid_readers()
        events = sorted((one for one in stage.members if isinstance(one, Event)), key=lambda one: one.index)
        has_model = stage.phases == 1 and observer.needs_model
        self._grid = NominalGrid(net, observer.model_error, observer.seed) if has_model else None
        model = self._grid.model if self._grid else None
        locate = observer.locate
        if locate is True and stage.phases == 3:
            locate = net_responses(net, {}, observer.model_error, observer.seed)
        self.recorder = Recorder(observer, plan, net, events, stage.steps, stage.labels, model, locate)
        self._readout: Readout | ThreePhaseReadout = (
            ThreePhaseReadout(net, plan.own, len(plan.channels), stage.injection.edits)
            if stage.phases == 3
            else Readout(plan.own, len(plan.channels))
        )
        self._statuses = StatusReadout({name: place for place, name in enumerate(plan.own) if is_status(name)})
        self._state_readout = Readout(self.recorder.state_names, len(self.recorder.state_names))
        pretended = on_meters(effect for event in events for effect in event.first_effects())[1]
        if stage.phases == 1 and (shifts := [effect for effect in pretended if isinstance(effect, VoltageShift)]):
            self._attacker = Attacker(net, plan.meters)
            for shift in shifts:
                self._attacker.check(shift)
        self._snapshot: tuple[Floats, Tampering | None, Floats | None] | None = None

    def snapshot(self, net: pandapowerNet) -> None:
        options = net.get("_options", {})
        if not options.get("ac", True) or (options.get("mode") == "pf_3ph") != (self._stage.phases == 3):
            raise InputError("The meters need one AC power flow as `run`: runpp, fast_power_flow or runpp_3ph.")
        true = self._readout.results(net)
        state = self._state_readout.results(net)[None] if self.recorder.state_names else None
        self._snapshot = true, self._tampering(net, true) if self._stage.acts else None, state

    def record(self, net: pandapowerNet) -> None:
        stage, recorder = self._stage, self.recorder
        if not stage.row and self._grid and self._grid.follow(stage.injection.options):
            recorder.use_model(self._grid.model)
        solved = _UNSOLVED if self._snapshot is None else _SOLVED
        (true, tampering, state), self._snapshot = self._snapshot or (self._readout.blank(), None, None), None
        if self._statuses:
            self._statuses.read(stage.planned(net, self._statuses.has_set_points), true[None])
        recorder.record(Truths(range(stage.step, stage.step + 1), true[None], solved, tampering, stage.label, state))

    def _tampering(self, net: pandapowerNet, true: Floats) -> Tampering | None:
        step = self._stage.step
        acts: list[Any] = [
            act for act in self._stage.acts if hasattr(act.event, "tamper") or any(on_meters(act.effects))
        ]
        if not acts:
            return None
        single, pretended = on_meters(effect for act in acts for effect in act.effects)
        block = self.recorder.tamperer.tampering(1, single)
        tampering = Tampering(block.meters, block.offset[0], block.frozen, block.lags)
        if pretended:
            tampering.offset[:] += np.nan_to_num(self._signature(net, true[: len(block.meters)], pretended))
        for event in (act.event for act in acts):
            if hasattr(event, "tamper"):
                event.tamper(net, tampering, step - event.start)
            if not event.has_fired:
                event.fire(step)
        return tampering

    def _signature(self, net: pandapowerNet, true: Floats, effects: Sequence[GridEffect]) -> Floats:
        stage, change = self._stage, np.zeros(len(true))
        real = [effect for effect in effects if not isinstance(effect, VoltageShift)]
        try:
            if real:
                stage.solve_again(net, real)
                change += self._readout.results(net)[: len(true)] - true
            shifts = [effect for effect in effects if isinstance(effect, VoltageShift)]
            if shifts and isinstance(self._readout, ThreePhaseReadout):
                change += shift_offsets(self._readout, net, [shift.during(0) for shift in shifts])[: len(true)]
            elif shifts:
                self._attacker.follow(net, stage.injection.edits, stage.injection.options)
                change += self._attacker.offsets(self._attacker.state.results(net)[None], shifts)[0]
        except LoadflowNotConverged:
            change[:] = np.nan
        if real:
            stage.solve_again(net)
        return change
