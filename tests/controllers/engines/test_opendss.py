"""The `opendss` engine, against the same changes typed into OpenDSS."""

import numpy as np
import pandas as pd
import pytest
from feeders import ORCHARD, Driven, ieee

from gridsentry.base.errors import InputError
from gridsentry.cases import run_scenario
from gridsentry.controllers.engines.opendss import library
from gridsentry.controllers.engines.opendss.circuit import Circuit
from gridsentry.controllers.engines.opendss.engine import OpenDssEngine
from gridsentry.simulation.effects import (
    ExtraPower,
    LineConductance,
    LineResistance,
    Outage,
    SetPointShift,
    VoltageShift,
)

TO_GROUND_KV = 12.47 / 3**0.5


class ByHand:
    """OpenDSS reads the file itself, and is asked for each value."""

    def __init__(self, path=ORCHARD):
        self.dss = library.borrow_context(self)
        self.dss.AllowChangeDir = False
        self.type(f'redirect "{path}"; set tolerance=1e-9 maxiterations=200 maxcontroliter=200')
        self.dss.AllowChangeDir = True

    def type(self, commands):
        for command in commands.split(";"):
            self.dss.Text.Command = command
        if "bus1=mid" in commands:
            # OpenDSS lengthens its array of voltages for a new bus without clearing it, and would start from that.
            self.dss.YMatrix.SolutionInitialized = False
        self.dss.Text.Command = "solve"
        circuit, values = self.dss.ActiveCircuit, {}
        for bus in circuit.ActiveBus:
            for node, (size, angle) in zip(bus.Nodes, bus.puVmagAngle.reshape(-1, 2), strict=True):
                values[f"bus.{bus.Name}.vm_{'abc'[node - 1]}_pu"] = size
                if size > 0.1:
                    values[f"bus.{bus.Name}.va_{'abc'[node - 1]}_degree"] = angle
        kinds = {
            "Line": ("line", 1, "_from", "_to"),
            "Transformer": ("trafo", 1, "_hv", "_lv"),
            "Load": ("load", 1, ""),
            "Capacitor": ("shunt", 1, ""),
            "PVSystem": ("sgen", -1, ""),
            "Generator": ("sgen", -1, ""),
            "Vsource": ("ext_grid", -1, ""),
        }
        for element in circuit.ActiveCktElement:
            kind, name = element.Name.split(".")
            if kind in kinds and element.Enabled:
                (table, sign, *sides), count = kinds[kind], element.NumConductors
                powers, currents = sign * element.Powers.view(complex) / 1000, element.Currents.view(complex) / 1000
                for at, node in enumerate(element.NodeOrder[: count * len(sides)]):
                    if node:
                        stem, where = f"{table}.{name}.", "abc"[node - 1] + sides[at // count]
                        values |= {f"{stem}p_{where}_mw": powers[at].real, f"{stem}q_{where}_mvar": powers[at].imag}
                        values[f"{stem}i_{where}_ka"] = abs(currents[at])
        values |= {f"trafo.{one.Transformer}.tap_pos": one.TapNumber for one in circuit.RegControls}
        values |= {f"shunt.{one.Name}.step": one.States.sum() for one in circuit.Capacitors}
        return pd.Series(values)


def assert_equal(ours, theirs, cut=""):
    """`cut` is a line whose far end is, by hand, that of the line `rest`."""
    if cut:
        theirs = theirs.drop(theirs.filter(regex=rf"line\.{cut}\..*_to_").index)
        theirs = theirs.rename(lambda name: name.replace("rest", cut) if "_to_" in name else name)
    common = ours.index.intersection(theirs.index)
    assert len(common) > 200
    # OpenDSS gives a bus without supply no volts.
    pd.testing.assert_series_equal(ours[common].fillna(0), theirs[common], atol=2e-5, rtol=0, check_names=False)


def cut(line, bus, length, code, at, nodes=""):
    return (
        f"edit line.{line} bus2=mid{nodes} length={at * length};"
        f"new line.rest bus1=mid{nodes} bus2={bus}{nodes} linecode={code} length={(1 - at) * length} units=km;"
    )


EXTRA = "new load.extra phases=1 vminpu=0.5 vmaxpu=2 kv=7.2"
CHANGES = {
    "fault to ground": (
        LineConductance("line.t5", 0.25, 0.4, "b"),
        cut("t5", "packing", 2, "branch", 0.25) + f"new fault.f bus1=mid.2 r={TO_GROUND_KV**2 / 0.4}",
    ),
    "fault between phases": (
        LineConductance("line.south1", 0.5, 0.6, "ac", grounded=False),
        cut("south1", "dairy", 1.8, "pair", 0.5, ".1.3") + f"new fault.f bus1=mid.1 bus2=mid.3 r={12.47**2 / 0.6}",
    ),
    "heavy fault of all phases": (
        LineConductance("line.t4", 0.7, 30.0),
        cut("t4", "cross", 1.5, "trunk", 0.7) + f"new fault.f phases=3 bus1=mid r={12.47**2 / 30}",
    ),
    "broken conductor": (Outage("line.t5", "a"), "open line.t5 1 1; open line.t5 2 1"),
    "broken second conductor": (Outage("line.south1", "c"), "open line.south1 1 2; open line.south1 2 2"),
    "line trip": (Outage("line.t5"), "open line.t5 1; open line.t5 2"),
    "trip of a transformer": (Outage("trafo.store"), "open transformer.store 1; open transformer.store 2"),
    "trip of a unit": (Outage("sgen.solar"), "disable pvsystem.solar"),
    "trip of a load": (Outage("load.mill"), "disable load.mill"),
    "load step on one phase": (ExtraPower("bus.ridge", 0.3 + 0.1j, "c"), f"{EXTRA} bus1=ridge.3 kw=300 kvar=100"),
    "load step on a lateral": (ExtraPower("bus.pear", 0.2), f"{EXTRA} bus1=pear.1 kw=200 kvar=0"),
    "load step on all phases": (ExtraPower("bus.mill", 0.9), f"{EXTRA} phases=3 kv=12.47 bus1=mill kw=900 kvar=0"),
    "hot line": (LineResistance("line.lane1", 3.0), "edit line.lane1 rmatrix=[3.3] xmatrix=[0.88] cmatrix=[7]"),
    "false set point": (SetPointShift("sgen.solar", "p_mw", -0.2), "edit pvsystem.solar irradiance=0.25"),
    "source's voltage": (SetPointShift("ext_grid.source", "vm_pu", -0.04), "edit vsource.source pu=0.99"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_an_effect_equals_the_same_change_made_by_hand(change):
    (effect, typed), feeder = CHANGES[change], Driven(OpenDssEngine(ORCHARD))
    before, during = feeder.step(), feeder.step(effect)
    assert_equal(during, ByHand().type(typed), effect.element[5:] if "rest" in typed else "")
    assert (during - before).abs().max() > 1e-3
    # With the controls put back, nothing is left of it.
    places = {name: before[name] for name in feeder.engine.operated()}
    feeder.step(cells={name: 1 - before[name] for name in places})
    pd.testing.assert_series_equal(feeder.step(cells=places), before, atol=1e-5, rtol=0)


# What the IEEE feeders have and the orchard lacks: three wires, regulators in open delta with a jumper, a switch,
# lengths without a unit, a bus that only an open line reaches, and buses that are numbers.
THREE_WIRES = """
New Circuit.made_up basekv=115 pu=1.0 mvasc3=9000 mvasc1=9000
New Transformer.sub buses=[sourcebus 10] conns=[delta delta] kvs=[115 4.16] kvas=[3000 3000] xhl=7
New Transformer.ab phases=1 buses=[10.1.2 10r.1.2] conns=[delta delta] kvs=[4.16 4.16] kvas=[1500 1500] xhl=1
New Transformer.cb like=ab buses=[10.3.2 10r.3.2]
New RegControl.ab transformer=ab winding=2 vreg=122 band=2 ptratio=34.7 ctprim=300 r=1 x=2
New RegControl.cb like=ab transformer=cb
New Line.jumper phases=1 bus1=10.2 bus2=10r.2 r1=1e-3 r0=1e-3 x1=0 x0=0 c1=0 c0=0
New Line.first bus1=10r bus2=11 r1=0.1 x1=0.2 r0=0.3 x0=0.6 c1=60 c0=60 length=1.5
New Line.1112 bus1=11 bus2=12 switch=yes r1=1e-4 r0=1e-4 x1=0 x0=0 c1=0 c0=0
New Line.spare phases=1 bus1=12.1 bus2=13_open.1 r1=1e-3 r0=1e-3 x1=0 x0=0 c1=0 c0=0 length=0.001
New Line.second like=first bus1=11 bus2=15
New Line.third like=first bus1=15 bus2=16
New Transformer.low buses=[12 14] conns=[delta delta] kvs=[4.16 0.48] kvas=[300 300] xhl=2
New Load.ab bus1=12.1.2 phases=1 conn=delta model=4 kv=4.16 kw=420 kvar=200
New Load.ca bus1=11.3.1 phases=1 conn=delta model=2 kv=4.16 kw=650 kvar=310
New Load.all bus1=12 conn=delta kv=4.16 kw=500 kvar=240
Set VoltageBases=[115 4.16 0.48]
CalcVoltageBases
Solve
"""


@pytest.mark.parametrize("nodes", [None, 13, 37, 123])
def test_an_ieee_feeder_follows_a_curve_as_by_hand(nodes, tmp_path):
    (tmp_path / "twin.dss").write_text(THREE_WIRES)
    path = ieee(nodes) if nodes else tmp_path / "twin.dss"
    feeder, hand = Driven(OpenDssEngine(path)), ByHand(path)
    for (_, ours), load in zip(feeder.solve(load=(1, 0.6, 1.2)).iterrows(), (1, 0.6, 1.2), strict=True):
        assert_equal(ours, hand.type(f"set loadmult={load}"))


def test_regulators_and_capacitors_act_and_are_statuses():
    feeder, hand, loads = Driven(OpenDssEngine(ORCHARD)), ByHand(), (1, 0.7, 1.25)
    steps = feeder.solve(load=loads)
    for (step, ours), load in zip(steps.iterrows(), loads, strict=True):
        assert_equal(ours, hand.type(f"set loadmult={load} sec={300 * step}"))
    assert feeder.engine.operated() == [*(f"trafo.reg_{phase}.tap_pos" for phase in "abc"), "shunt.mill.step"]
    assert steps["shunt.mill.step"].tolist() == [1, 0, 1]
    assert steps["trafo.reg_a.tap_pos"].nunique() == 3


def test_any_split_into_blocks_gives_the_same_values():
    loads, sizes = np.random.default_rng(0).uniform(0.6, 1.3, 6), np.linspace(0, 1, 6)
    effects = [
        LineConductance("line.t2", 0.2, sizes, "a"),
        LineConductance("line.t2", 0.6, 0.2, "bc", grounded=False),
        LineResistance("line.t2", 1 + sizes),
        ExtraPower("bus.plum", 0.1 * sizes),
    ]
    whole, single = Driven(OpenDssEngine(ORCHARD)).solve(*effects, load=loads), Driven(OpenDssEngine(ORCHARD))
    for step, load in enumerate(loads):
        single.signature(Outage("line.t3"))
        assert single.step(*(one.during(step) for one in effects), load=[load]).equals(whole.iloc[step])


@pytest.mark.parametrize("position", [0, 1])
def test_a_fault_at_a_lines_end_is_inside_its_meters(position):
    feeder = Driven(OpenDssEngine(ORCHARD))
    values = feeder.step(LineConductance("line.lane2", position, 0.1))
    drawn = 0.1 * values[f"bus.{('apple', 'pear')[position]}.vm_a_pu"] ** 2
    assert values["line.lane2.pl_mw"] == pytest.approx(drawn, abs=3e-3)
    assert values["bus.pear.p_mw"] == pytest.approx(values["load.pear.p_mw"])


def test_balanced_names_are_the_positive_sequence_and_the_sum():
    values, hand = Driven(OpenDssEngine(ORCHARD)).step(), ByHand()
    circuit = hand.dss.ActiveCircuit
    circuit.SetActiveBus("ridge")
    _, positive, negative = circuit.ActiveBus.SeqVoltages
    assert values["bus.ridge.vm_pu"] == pytest.approx(positive / TO_GROUND_KV / 1000)
    assert values["bus.ridge.unbalance_percent"] == pytest.approx(100 * negative / positive, rel=1e-4)
    circuit.SetActiveElement("line.t1")
    line = circuit.ActiveCktElement
    assert values["line.t1.p_from_mw"] == pytest.approx(line.TotalPowers[0] / 1000)
    assert values["line.t1.pl_mw"] == pytest.approx(line.Losses[0] / 1e6, rel=1e-5)
    assert values["line.t1.i_from_ka"] == pytest.approx(line.SeqCurrents[1] / 1000)
    assert values["line.t1.i_n_from_ka"] == pytest.approx(3 * line.SeqCurrents[0] / 1000, rel=1e-5)
    assert values["line.t1.loading_percent"] == pytest.approx(line.CurrentsMagAng[::2].max() / 4)
    assert values["bus.plum.vm_pu"] == pytest.approx(values["bus.plum.vm_b_pu"])
    assert values["bus.plum.va_degree"] == pytest.approx(values["bus.plum.va_b_degree"] + 120)
    assert values["bus.mill.q_mvar"] == pytest.approx(
        values["load.mill.q_mvar"] + values["shunt.mill.q_mvar"], abs=1e-6
    )
    assert "bus.plum.vm_a_pu" not in values


def test_a_trip_leaves_buses_without_supply_until_the_tie_is_closed():
    feeder = Driven(OpenDssEngine(ORCHARD))
    values = feeder.step(Outage("line.north1"))
    assert feeder.engine.grid["bus"].index[~feeder.solution.supplied[0]].tolist() == ["school", "solar"]
    assert np.isnan(values["bus.solar.vm_a_pu"])
    assert values["sgen.solar.p_mw"] == pytest.approx(0, abs=1e-9)
    values = Driven(OpenDssEngine(ORCHARD)).step(Outage("line.north1"), cells={"line.tie.in_service": True})
    assert_equal(values, ByHand().type("open line.north1 1; open line.north1 2; close line.tie 2"))


def feeder_of(tmp_path, lines):
    path = tmp_path / "feeder.dss"
    path.write_text("new circuit.c basekv=12.47 bus1=s\nnew line.l bus1=s bus2=b length=2 units=km\n" + lines)
    return Driven(OpenDssEngine(path))


def test_what_is_cut_off_may_have_nothing_to_hold_its_voltage(tmp_path):
    feeder = feeder_of(tmp_path, "new line.s bus1=b bus2=c switch=y r1=1e-4 r0=1e-4 x1=0 x0=0 c1=0 c0=0")
    assert feeder.step(Outage("line.l"))["bus.s.vm_pu"] == pytest.approx(1)
    assert feeder.step(Outage("line.l", "b"))[["bus.c.vm_a_pu", "bus.c.vm_b_pu"]].tolist() == pytest.approx(
        [1, 0], abs=0.01
    )


def test_a_step_that_diverges_is_a_gap_and_the_next_is_solved(tmp_path):
    feeder = feeder_of(tmp_path, "new load.l bus1=b kv=12.47 kw=1000 vminpu=0 vlowpu=0")
    values = feeder.solve(load=(1, 3000, 1))
    assert feeder.solution.solved.tolist() == [True, False, True]
    assert values.iloc[1].isna().all()
    assert np.allclose(values.iloc[0], values.iloc[2], atol=1e-5)


def test_every_kind_of_unit_takes_its_set_points(tmp_path):
    feeder = feeder_of(
        tmp_path,
        "new load.l bus1=b kv=12.47 kw=1000 kvar=200\nnew generator.x bus1=b kv=12.47 kw=100 pf=1\n"
        "new pvsystem.x bus1=b kv=12.47 kva=300 pmpp=200\nset loadmult=0.5\n"
        "new storage.s bus1=b kv=12.47 kwrated=100 kva=120 kwhrated=400 %stored=50 kw=40 %idlingkw=0\n"
        "new generator.off bus1=b kv=12.47 kw=70 pf=1 enabled=no\n"
        "new capacitor.c bus1=b kv=12.47 numsteps=2 kvar=[100 100]\nnew load.far bus1=nowhere enabled=no",
    )
    names = ["load.l.p_mw", "load.l.q_mvar", "sgen.x.p_mw", "sgen.x_.p_mw", "storage.s.p_mw", "sgen.off.p_mw"]
    saved = feeder.step()
    assert saved[names].tolist() == pytest.approx([0.5, 0.1, 0.1, 0.2, -0.04, 0], abs=1e-6)
    told = dict(zip(names, [0.6, 0.2, 0.05, 0.12, 0.03, 0.07], strict=True))
    values = feeder.step(cells={**told, "load.l.scaling": 1, "sgen.off.in_service": True, "shunt.c.step": 1})
    assert values[names].tolist() == pytest.approx(list(told.values()), abs=1e-6)
    assert values["shunt.c.q_mvar"] == pytest.approx(saved["shunt.c.q_mvar"] / 2, rel=0.01)
    assert np.allclose(feeder.step(), saved, atol=1e-5)


def test_a_load_takes_any_series_of_powers(tmp_path):
    feeder = feeder_of(tmp_path, "new load.l bus1=b kv=12.47 kva=500 pf=-0.9")
    for p_mw, q_mvar, scaling in [
        (0.4, -0.1, 1),
        (0.4, -0.1, 0.5),
        (0.4, -0.1, -1),
        (0.4, -0.1, 0),
        (0.4, -0.1, 2),
        (0, 0.2, 1),
        (0, 0.2, 2),
        (0.3, 0, 1),
        (0.3, 0, 2),
    ]:
        values = feeder.step(load=[scaling], cells={"load.l.p_mw": p_mw, "load.l.q_mvar": q_mvar})
        assert values[["load.l.p_mw", "load.l.q_mvar"]].tolist() == pytest.approx(
            [scaling * p_mw, scaling * q_mvar], abs=1e-6
        )


def test_the_feeders_own_shapes_are_followed_as_in_yearly_mode(tmp_path):
    feeder_of(
        tmp_path,
        "new loadshape.day npts=3 interval=0.5 mult=[0.2 1 0.6]\n"
        "new loadshape.both npts=4 minterval=20 mult=[0.3 0.9 0.5 0.7] qmult=[0.1 0.2 0.8 0.4]\n"
        "new loadshape.kw npts=3 interval=0 hour=[0 0.4 1.1] mult=[50 300 120] useactual=yes\n"
        "new load.d bus1=b kv=12.47 kw=400 kvar=100 daily=day\nnew load.y like=d yearly=both\n"
        "new load.f like=d status=fixed\nnew load.a bus1=b kv=12.47 pf=0.9 daily=kw\n"
        "new generator.g bus1=b kv=12.47 kw=90 pf=0.95 yearly=day\n"
        "new pvsystem.p bus1=b kv=12.47 kva=300 pmpp=290 irradiance=1 %cutout=0 yearly=day\ncalcv",
    )
    meters = {"set": ["load.*.?_a_m*", "sgen.*.p_a_mw"], "noise": 0}
    table = {"grid": str(tmp_path / "feeder.dss"), "steps": 10, "step_seconds": 800, "monitors": [], "meters": meters}
    ours = run_scenario(table | {"background": {"profile": "loadshapes"}}).measurements
    hand = ByHand(tmp_path / "feeder.dss")
    hand.dss.Text.Command = "set mode=yearly number=1 stepsize=800"
    theirs = pd.DataFrame([hand.type("") for _ in range(10)])
    pd.testing.assert_frame_equal(ours, theirs[ours.columns].set_axis(ours.index), atol=1e-6, check_names=False)


def test_a_line_keeps_its_units_and_its_geometry_when_it_is_struck(tmp_path):
    feeder = feeder_of(
        tmp_path,
        "new wiredata.w gmr=0.03 gmrunits=ft diam=0.9 radunits=in rac=0.19 runits=mi\n"
        "new linegeometry.g nconds=4 nphases=3 reduce=no\n"
        + "".join(f"~ cond={n + 1} wire=w x={2 * n} h={28 - n} units=ft\n" for n in range(4))
        + "new line.g bus1=b.1.2.3.0 bus2=c.1.2.3.4 geometry=g length=9000 units=ft\n"
        "new linecode.k nphases=1 rmatrix=[1.3] xmatrix=[1.3] cmatrix=[12] units=mi basefreq=50\n"
        "new line.k bus1=c.2 bus2=d.3 linecode=k length=900 units=m\nnew line.seq bus1=c bus2=e r1=0.2 length=3\n"
        "new load.c bus1=c.1.4 phases=1 kv=7.2 kw=500\nnew load.d bus1=d.3 phases=1 kv=7.2 kw=400\n"
        "new load.e bus1=e kv=12.47 kw=300",
    )
    before = feeder.step()
    for line in ("line.g", "line.k", "line.seq"):
        assert np.allclose(feeder.step(LineResistance(line, 1.0)), before, atol=1e-5)
        assert np.allclose(feeder.step(LineConductance(line, 0.4, 0.0)), before, atol=1e-3)
        assert np.allclose(feeder.step(), before, atol=1e-5)


def test_protection_keeps_its_saved_state_and_does_not_act(tmp_path):
    feeder = feeder_of(
        tmp_path,
        "new line.m bus1=b bus2=c\nnew swtcontrol.m switchedobj=line.m state=open\n"
        "new load.l bus1=b kv=12.47 kw=100\nnew fuse.f monitoredobj=line.l ratedcurrent=10",
    )
    feeder.step(LineConductance("line.l", 0.5, 50.0))
    assert feeder.step()["load.l.p_mw"] == pytest.approx(0.1)
    assert feeder.solution.supplied[0].tolist() == [True, True, False]


def test_a_three_wire_bus_takes_a_load_only_between_phases(tmp_path):
    feeder = feeder_of(tmp_path, "new transformer.t buses=[b d] conns=[delta delta] kvs=[12.47 4.8] kvas=[900 900]")
    assert feeder.engine.grid["bus"]["vn_kv"].tolist() == pytest.approx([12.47, 12.47, 4.8])
    values = feeder.step(ExtraPower("bus.d", 0.2, "ab"))
    assert values[["bus.d.p_mw", "bus.d.p_c_mw"]].tolist() == pytest.approx([0.2, 0], abs=1e-6)
    assert values["bus.d.vm_a_pu"] > 0.97
    with pytest.raises(InputError, match="three-wire"):
        feeder.step(ExtraPower("bus.d", 0.2, "a"))


def test_a_fault_between_phases_needs_two():
    with pytest.raises(InputError, match="needs two"):
        Driven(OpenDssEngine(ORCHARD)).step(LineConductance("line.lane1", 0.5, 1.0, grounded=False))


def test_a_signature_is_the_change_with_the_controls_held():
    feeder, hand = Driven(OpenDssEngine(ORCHARD)), ByHand()
    feeder.step(load=[0.7])
    hand.type("set loadmult=0.7")
    before = hand.type("set controlmode=off loadmult=1")
    moves = hand.type(f"{EXTRA} bus1=pear.1 kw=400 kvar=0") - before
    assert_equal(feeder.signature(ExtraPower("bus.pear", 0.4)), moves.dropna())


@pytest.mark.parametrize(
    "tie",
    [
        "transformer.t phases=3 buses=[a b] kvs=[12.47 12.47] kvas=[900 900] xhl=1\nnew regcontrol.r transformer=t",
        "transformer.t buses=[a b] conns=[delta wye] kvs=[12.47 12.47] kvas=[5000 5000] xhl=0.01 %loadloss=0.001",
        "line.t a b r1=1e-3 r0=1e-3 x1=0 x0=0 c1=0 c0=0 length=0.001",
        "line.t a b switch=yes\nopen line.t 1",
    ],
    ids=["regulator", "ideal transformer", "jumper", "switch that was open"],
)
@pytest.mark.parametrize("bus", "ab")
def test_a_pretended_voltage_drives_no_flow_through_a_tie(tmp_path, tie, bus):
    (tmp_path / "tied.dss").write_text(
        "new circuit.c basekv=12.47 bus1=head\nnew line.feed head a length=9\nnew line.on b end length=9\n"
        f"new load.one bus1=end.1 phases=1 kv=7.2 kw=300\nnew {tie}\nset voltagebases=[12.47]\ncalcv"
    )
    feeder, is_line = Driven(OpenDssEngine(tmp_path / "tied.dss")), tie.startswith("line")
    block = feeder.block(cells={"line.t.in_service": True} if is_line else {})
    feeder.engine.solve(block)
    moves = pd.Series(feeder.engine.signature(block, [VoltageShift(f"bus.{bus}", 0.2, 0.005)])[0], feeder.channels)
    assert moves.filter(regex=rf"^bus\.{bus}\.vm_._pu").mean() == pytest.approx(0.005)
    assert moves[["bus.a.va_a_degree", "bus.b.va_a_degree"]].tolist() == pytest.approx([0.2, 0.2])
    assert moves.filter(regex=r"\.t\.[pq]_").abs().max() < 0.005 < abs(moves["line.feed.q_from_mvar"])


def test_a_pretended_voltage_moves_only_its_own_bus_and_the_flows_there():
    feeder = Driven(OpenDssEngine(ORCHARD))
    before, moves = feeder.step(), feeder.signature(VoltageShift("bus.pear", 0.1, 0.002))
    assert moves[["bus.pear.vm_a_pu", "bus.pear.va_a_degree"]].tolist() == pytest.approx([0.002, 0.1])
    assert {name.rpartition(".")[0] for name in moves.index[moves.abs() > 1e-4]} == {
        "bus.pear",
        "bus.apple",
        "line.lane2",
    }
    told = before + moves
    pear, apple = (
        TO_GROUND_KV * told[f"bus.{bus}.vm_a_pu"] * np.exp(1j * np.radians(told[f"bus.{bus}.va_a_degree"]))
        for bus in ("pear", "apple")
    )
    assert told["bus.pear.p_mw"] == pytest.approx((pear * np.conj((apple - pear) / (1.2 * (1.1 + 0.88j)))).real)


@pytest.mark.parametrize("last", ["", "solve"])
def test_no_solve_starts_from_the_memory_of_a_new_bus(tmp_path, monkeypatch, last):
    attempt, run, nodes = Circuit._attempt, Circuit.run, {}

    def check(circuit):
        circuit.build_admittances()
        count = circuit.dss.NumNodes
        assert count <= nodes.get(circuit, 0) or not circuit._context.YMatrix.SolutionInitialized
        nodes[circuit] = count

    monkeypatch.setattr(Circuit, "_attempt", lambda self: check(self) or attempt(self))
    monkeypatch.setattr(Circuit, "run", lambda self, text: (text == "solve" and check(self)) or run(self, text))
    feeder = feeder_of(tmp_path, f"solve\nnew line.late bus1=b bus2=c\nnew load.l bus1=c kv=12.47 kw=100\n{last}")
    assert feeder.step(LineConductance("line.late", 0.5, 1.0))["load.l.p_mw"] == pytest.approx(0.1)
    assert max(nodes.values()) == 12
