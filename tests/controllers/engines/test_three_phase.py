"""Three-phase pandapower nets: on power-grid-model, on `runpp_3ph`, and in a user's own loop."""

from functools import partial

import numpy as np
import pandapower as pp
import pandas as pd
import pytest
from feeders import Driven, village

from gridsentry import FcmMonitor, WlsMonitor
from gridsentry.base.errors import InputError
from gridsentry.controllers import LineFault, LineTrip, LoadProfile, LoadStep, Meters, Observer, simulate
from gridsentry.controllers.engines.opendss.engine import OpenDssEngine
from gridsentry.controllers.engines.power_grid_model.engine import PowerGridModelEngine, checked_engine
from gridsentry.controllers.engines.runpp_3ph import Runpp3phEngine
from gridsentry.controllers.three_phase.attack import branch_powers
from gridsentry.controllers.three_phase.power_flow import prepare
from gridsentry.controllers.three_phase.results import powers_of, voltages_of
from gridsentry.simulation.effects import ExtraPower, LineConductance, LineResistance, Outage, SetPointShift

OPTIONS = {"numba": False}


def driven(kind, net=None):
    prepare(net := net or village(), OPTIONS)
    return Driven(kind(net, OPTIONS))


def cells_of(net):
    """Every cell of pandapower's own results, by its channel's name."""
    tables = [name for name in net if name.startswith("res_") and name.endswith("_3ph")]
    return pd.Series(
        {f"{name[4:-4]}.{row}.{column}": value for name in tables for (row, column), value in net[name].stack().items()}
    )


def assert_close(ours, theirs, atol=2e-5):
    common = ours.index.intersection(theirs.index)
    assert len(common) > 100
    scale = np.where(common.str.contains("percent|degree"), 100, 1)
    pd.testing.assert_series_equal(ours[common] / scale, theirs[common] / scale, atol=atol, rtol=0, check_names=False)


@pytest.mark.parametrize("kind", [Runpp3phEngine, PowerGridModelEngine])
def test_channels_are_the_cells_of_pandapowers_results(kind):
    net = village()
    net.load["scaling"], net.asymmetric_load["scaling"], net.trafo["tap_pos"], net.switch["closed"] = 1.2, 1.2, 2, True
    pp.runpp_3ph(net, **OPTIONS)
    values = driven(kind).step(load=[1, 1.2], cells={"trafo.0.tap_pos": 2, "switch.0.closed": True})
    theirs = cells_of(net)
    assert_close(values, theirs)
    assert theirs.index.difference(values.index).empty


def test_an_attacker_knows_the_admittances_of_every_sequence():
    (net := village()).switch["closed"] = True
    pp.runpp_3ph(net, **OPTIONS)
    for table, sides in (("line", ("from", "to")), ("trafo", ("hv", "lv"))):
        true = [powers_of(net, table, side)[0] for side in sides]
        assert np.allclose(branch_powers(net, table, voltages_of(net)), true, atol=1e-7)


EFFECTS = {
    "fault to ground": [LineConductance("line.2", 0.3, 0.5, "b")],
    "faults between phases": [LineConductance("line.4", at, 0.01, "ac", False) for at in (0, 0.6)],
    "hot line with a fault": [LineResistance("line.0", 2.0), LineConductance("line.0", 1, 1.0)],
    "load step": [ExtraPower("bus.10", 0.03 + 0.01j, "bc"), SetPointShift("ext_grid.0", "vm_pu", 0.02)],
    "demand at the slack": [ExtraPower("bus.0", 0.3 + 0.1j, "a"), LineConductance("line.0", 0.1, 0.5, "c")],
    "trips": [Outage("line.2"), Outage("asymmetric_sgen.0")],
}


@pytest.mark.parametrize("name", EFFECTS)
def test_an_effect_is_the_same_on_both_solvers(name):
    ours, reference = driven(PowerGridModelEngine), driven(Runpp3phEngine)
    before, during = ours.step(), ours.step(*EFFECTS[name])
    assert_close(during, reference.step(*EFFECTS[name]))
    assert np.array_equal(ours.solution.supplied, reference.solution.supplied)
    assert (during - before).abs().max() > 0.01
    assert ours.step().equals(before)
    assert len(reference.engine.grid.asymmetric_load) == 2


@pytest.mark.parametrize(
    "effect",
    [
        LineConductance("line.2", 0.3, 0.5, "b"),
        LineConductance("line.1", 0.8, 2.0, "ac", grounded=False),
        LineConductance("line.1", 0.5, 4000.0, "a"),
        Outage("line.2", "c"),
    ],
    ids=str,
)
def test_a_fault_or_a_broken_conductor_is_the_same_as_in_opendss(effect, tmp_path):
    net = village()
    net.line["in_service"], net.trafo["in_service"] = [True] * 3 + [False] * 3, False
    net.sgen["in_service"] = False
    wire = "r1=0.3 x1=0.35 c1=10 r0=0.9 x0=1.1 c0=5"
    load = "kv=20 vminpu=0.5 vmaxpu=2"
    (tmp_path / "same.dss").write_text(
        "set defaultbasefrequency=50\nnew circuit.c bus1=0 basekv=20 pu=1.02 r1=0 x1=1e-7 r0=0 x0=1e-7\n"
        f"new line.0 0 1 length=6 {wire}\nnew line.1 1 2 length=4 {wire}\nnew line.2 1 3 length=5 {wire}\n"
        f"new load.0 bus1=1 kw=800 kvar=200 {load}\nnew load.1 bus1=3 kw=1200 kvar=400 {load}"
    )
    theirs = Driven(OpenDssEngine(tmp_path / "same.dss")).step(effect)
    ours = driven(PowerGridModelEngine, net).step(effect)
    assert_close(ours, theirs.drop(theirs.filter(like="loading").index), atol=1e-4)


def test_a_broken_conductor_before_a_transformer_is_solved():
    values = driven(PowerGridModelEngine).step(Outage("line.1", "a"))
    assert values["line.1.p_a_from_mw"] == pytest.approx(0, abs=1e-6)
    assert values["bus.12.unbalance_percent"] > 50
    assert values["bus.11.p_mw"] == pytest.approx(values["asymmetric_load.0.p_mw"])
    assert values["bus.11.p_mw"] == pytest.approx(-values["line.4.p_to_mw"] - values["line.5.p_from_mw"], abs=1e-6)


def test_a_loose_conductor_without_load_or_capacitance_has_no_voltage():
    net = village()
    net.line[["c_nf_per_km", "c0_nf_per_km"]], net.asymmetric_load["p_b_mw"] = 0.0, 0.0
    values = driven(PowerGridModelEngine, net).step(Outage("line.5", "b"))
    assert values[["bus.12.vm_b_pu", "bus.12.vm_a_pu"]].tolist() == pytest.approx([0, 1], abs=0.05)


def test_a_block_is_split_where_a_fault_grows_and_a_diverging_step_is_a_gap():
    sizes, loads = np.array([0.1, 0.1, 0.2, 0.3]), (1, 900, 0.8, 1.1)
    feeder = driven(PowerGridModelEngine)
    whole = feeder.solve(LineConductance("line.0", 0.5, sizes, "a"), load=loads)
    for step in (0, 2, 3):
        assert_close(
            whole.iloc[step], feeder.step(LineConductance("line.0", 0.5, sizes[step], "a"), load=[loads[step]])
        )
    assert feeder.solve(load=loads).iloc[1].isna().all()
    assert feeder.solution.solved.tolist() == [True, False, True, True]


def in_delta(net):
    net.asymmetric_load.loc[0, "type"] = "delta"


def with_impedance(net):
    pp.create_impedance(net, 0, 3, 0.01, 0.02, 1, rft0_pu=0.01, xft0_pu=0.02, gf0_pu=0, bf0_pu=0)


def weakly_fed(net):
    net.ext_grid["s_sc_max_mva"] = 30


@pytest.mark.parametrize(
    ("change", "reason"), [(in_delta, "between phases"), (with_impedance, "Impedance"), (weakly_fed, "differ by")]
)
def test_runpp_3ph_stands_in_where_they_differ(change, reason, caplog):
    change(net := village())
    prepare(net, OPTIONS)
    engine = checked_engine(net, OPTIONS, needs_extra=True)
    assert type(engine) is Runpp3phEngine
    assert reason in caplog.text
    with pytest.raises(InputError, match="cannot open single conductors"):
        engine.check(Outage("line.1", "a"))


def test_what_runpp_3ph_passes_over_is_mended_or_refused(capsys):
    net = village(1000)
    net.sgen["type"], net.trafo["pfe_kw"] = "PV", 1.0
    pp.create_shunt(net, 1, q_mvar=-0.3)
    pp.create_bus(net, 20, in_service=False)
    prepare(net, OPTIONS)
    engine = checked_engine(net, OPTIONS, needs_extra=True)
    assert type(engine) is PowerGridModelEngine
    values = Driven(engine).step()
    assert values["line.2.p_to_mw"] == pytest.approx(0.3 - 1.2, abs=1e-4)
    assert values["bus.1.q_mvar"] == pytest.approx(0.2 - 0.3 * values["bus.1.vm_pu"] ** 2, abs=1e-5)
    assert not capsys.readouterr().out
    pp.create_storage(net, 1, 0.1, 1)
    with pytest.raises(InputError, match="no model of a `storage`"):
        prepare(net, OPTIONS)


def own_function(net, **options):
    pp.runpp_3ph(net, **OPTIONS)


@pytest.mark.parametrize("run", [pp.runpp_3ph, partial(pp.runpp_3ph, **OPTIONS), own_function])
def test_an_observer_reads_a_users_own_three_phase_loop(run):
    net, plain = village(), village()
    LoadProfile(net, [1.0, 0.5])
    LoadStep(net, 3, 0.3, start=1)
    observer = Observer(net, [], Meters("pmu", 0))
    simulate(net, range(2), run=run, **OPTIONS)
    plain.load["scaling"] = plain.asymmetric_load["scaling"] = 0.5
    pp.create_load(plain, 3, 0.3)
    pp.runpp_3ph(plain, **OPTIONS)
    assert_close(observer.result().measurements.iloc[1], cells_of(plain), atol=1e-9)


def test_events_strike_single_phases_in_a_users_own_loop():
    net, fault = village(), LineConductance("line.2", 0.3, 0.5, "b")
    LineFault(net, 2, 0.3, 0.5, phases="b", start=1)
    observer = Observer(net, [], Meters(["bus.*.vm_?_pu", "line.2.*_ka", "bus.3.vm_pu"], 0))
    simulate(net, range(2), run=own_function)
    result, expected = observer.result(), driven(PowerGridModelEngine).step(fault)
    assert np.allclose(result.measurements.iloc[1], expected[result.measurements.columns], atol=1e-4)
    assert result.truth["phase"].tolist() == ["b"]
    assert_close(cells_of(net), expected)
    assert len(net.asymmetric_load) == len(net.res_asymmetric_load_3ph) == 2


@pytest.mark.parametrize(
    ("add", "run", "message"),
    [
        (lambda net: Observer(net, [FcmMonitor(), WlsMonitor()]), pp.runpp_3ph, "'wls' needs a balanced model"),
        (lambda net: LineTrip(net, 1, phases="a", start=1), pp.runpp_3ph, "cannot open single conductors"),
        (lambda net: LoadStep(net, 1, 0.1, phases="a", start=1), pp.runpp, "needs a three-phase power flow"),
        (lambda net: LoadStep(net, 1, 0.1, phases="a", start=1), lambda net, **_: pp.runpp(net), "needs a three-phase"),
        (lambda net: Observer(net, [], ["bus.1.vm_a_pu"]), pp.runpp, "Did you mean 'bus.1.vm_pu'"),
    ],
)
def test_a_loop_refuses_what_its_power_flow_cannot_do(add, run, message):
    add(net := village())
    with pytest.raises(InputError, match=message):
        simulate(net, range(1), run=run)
