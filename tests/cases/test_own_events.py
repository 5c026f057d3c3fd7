"""Users' events from a plugin file."""

import numpy as np
import pytest
from toys import grid

from gridsentry import InputError
from gridsentry.cases import Simulation, load_labelled, load_plugins, run_scenario, sweep
from gridsentry.controllers import LoadStep, simulate
from gridsentry.controllers.event import Event
from gridsentry.simulation.effects import ExtraPower

PLUGIN = """
from gridsentry.controllers.event import Event
from gridsentry.controllers.meter_events import MeterEvent
from gridsentry.simulation.effects import MeterOffset, SetPointShift


class Sag(Event):
    kind = "sag"
    diagnosis = "source"
    size = ("depth_pu", "pu")

    def __init__(self, net, depth_pu: float, *, start: int, stop: int | None = None):
        self.depth_pu = depth_pu
        super().__init__(net, "bus.0", start, stop)

    def effects(self, elapsed):
        return [SetPointShift("ext_grid.0", "vm_pu", -self.depth_pu)]


class EditedSag(Sag):
    kind = "edited_sag"

    def effects(self, elapsed):
        return []

    def act(self, net, edits, elapsed):
        edits.column(net, "ext_grid", "vm_pu")[0] -= self.depth_pu
        return True


class Hum(Event):
    kind = "meter_hum"

    def __init__(self, net, channel: str, *, start: int, stop: int | None = None):
        super().__init__(net, channel, start, stop)

    def effects(self, elapsed):
        return [MeterOffset((self.element,), (-1.0) ** elapsed)]


class TamperedHum(MeterEvent):
    kind = "tampered_hum"

    def __init__(self, net, channel: str, *, start: int, stop: int | None = None):
        super().__init__(net, channel, start, stop)

    def tamper(self, net, tampering, elapsed):
        tampering.offset[tampering.meters.index(self.element)] += (-1) ** elapsed


class Broken(Sag):
    kind = "broken"

    def effects(self, elapsed):
        return [SetPointShift("gen.77", "vm_pu", 1 / self.depth_pu)]
"""
STUDY = {"grid": "case9", "steps": 24, "monitors": [], "meters": {"noise": 0}}


@pytest.fixture
def path(tmp_path):
    (tmp_path / "mine.py").write_text(PLUGIN)
    return tmp_path / "mine.py"


def campaign(sag, hum):
    templates = [{"kind": sag, "depth_pu": [0.01, 0.05], "either_sign": True}, {"kind": hum}]
    return STUDY | {"campaign": {"events": templates, "start": 2, "duration_steps": 3, "gap_steps": 2, "together": 2}}


def test_stated_effects_and_edits_of_the_net_give_one_campaign(path):
    stated, edited = (
        run_scenario(campaign(*kinds), load_plugins([path]))
        for kinds in (("sag", "meter_hum"), ("edited_sag", "tampered_hum"))
    )
    assert (stated.summary["engine"], edited.summary["engine"]) == ("block", "timeseries")
    assert stated.measurements.to_numpy() == pytest.approx(edited.measurements.to_numpy(), abs=1e-7)
    assert stated.truth.drop(columns="kind").equals(edited.truth.drop(columns="kind"))
    assert stated.truth["diagnosis"].value_counts().to_dict() == {"source": 4, "bad_data": 4}
    for _, sag in stated.truth.query("kind == 'sag'").iterrows():
        assert stated.measurements.at[sag["start"], "bus.0.vm_pu"] % 1 == pytest.approx(-sag["size"] % 1)


def test_they_travel_with_a_sweep(path, tmp_path):
    study = sweep(campaign("edited_sag", "meter_hum"), tmp_path / "out", seeds=2, jobs=1, plugin_files=[path])
    assert set(load_labelled(study).labels["kind"].dropna()) <= {"edited_sag", "meter_hum"}
    assert [len(result.truth) for _, result in study.results()] == [8, 8]


@pytest.mark.parametrize(
    ("event", "engine", "message"),
    [
        ({"kind": "edited_sag", "depth_pu": 0.1}, "block", "block engine cannot run a edited_sag"),
        ({"kind": "broken", "depth_pu": 0}, "auto", "'broken' event raised ZeroDivisionError"),
        ({"kind": "broken", "depth_pu": 1}, "auto", "'gen.77', which is no element"),
        ({"kind": "meter_hum", "channel": "bus.44.vm_pu"}, "timeseries", "Did you mean 'bus.4.vm_pu'"),
        ({"kind": "sags", "depth_pu": 1}, "auto", "Did you mean 'sag'"),
    ],
)
def test_a_mistake_is_refused_before_the_first_step(path, event, engine, message):
    table = STUDY | {"events": [{"start": 20, **event}], "power_flow": {"engine": engine}}
    with pytest.raises(InputError, match=message):
        run_scenario(table, load_plugins([path]))


def test_an_idle_event_is_never_asked():
    asked = []

    class Counted(LoadStep):
        def effects(self, elapsed):
            asked.extend(self.start + elapsed)
            return super().effects(elapsed)

    net = grid("case9")
    Counted(net, 4, 10, start=5, stop=7)
    Counted(net, 4, 10, start=99)
    simulate(net, range(12))
    # Each is asked for its first step beforehand, to be checked.
    assert set(asked) == {5, 6, 99} and len(asked) < 10


def charging(effect):
    class Charging(Event):
        kind = "charging"

        def __init__(self, net, phases: str | None = None, seed: int = 0, *, start: int, stop: int | None = None):
            self.draws = np.random.default_rng(seed).random(10)
            super().__init__(net, f"bus.{net['bus'].index[3]}", start, stop, phases)

        def effects(self, elapsed):
            return [effect(self, elapsed)]

    return {"charging": Charging}


@pytest.mark.parametrize(
    ("effect", "message"),
    [
        (lambda event, elapsed: ExtraPower(event.element, 0.1), "phases=self.phases"),
        (lambda event, elapsed: ExtraPower(event.element, 0.1 if elapsed < 5 else 0, "a"), "np.where"),
        (lambda event, elapsed: ExtraPower(event.element, 0.1 / elapsed, "a"), "not always finite"),
        (lambda event, steps: ExtraPower(event.element, event.draws[: len(steps)], "a"), "in the constructor"),
        (lambda event, elapsed: ExtraPower(4, 0.1, "a"), 'as in "bus.4"'),
    ],
)
def test_a_slip_in_effects_is_refused_before_the_run(effect, message):
    table = {"grid": "orchard", "steps": 5, "monitors": [], "events": [{"kind": "charging", "phases": "a", "start": 1}]}
    with pytest.raises(InputError, match=message):
        run_scenario(table, charging(effect))


def test_a_random_event_follows_the_seed_however_the_run_is_cut():
    plugins = charging(lambda event, elapsed: ExtraPower(event.element, 9 * event.draws[elapsed]))
    table = {"grid": "case9", "steps": 5, "monitors": [], "meters": {"noise": 0}}
    table["events"] = [{"kind": "charging", "start": 0}]
    simulation, whole = Simulation(table, plugins), run_scenario(table, plugins).measurements
    assert np.allclose([simulation.step() for _ in range(5)], whole, rtol=0, atol=1e-8)
    assert not np.allclose(run_scenario(table | {"seed": 1}, plugins).measurements, whole, rtol=0, atol=1e-5)
