"""Each event against a net that was edited by hand and solved by `runpp`."""

import logging
from copy import deepcopy
from functools import partial

import numpy as np
import pandapower as pp
import pandas as pd
import pytest
from pandapower.control import ConstControl
from pandapower.timeseries import DFData, OutputWriter
from toys import Hook, grid

from gridsentry import InputError
from gridsentry.controllers import (
    GeneratorTrip,
    LineFault,
    LineOverheating,
    LineTrip,
    LoadNoise,
    LoadOscillation,
    LoadProfile,
    LoadRamp,
    LoadStep,
    MeterBias,
    MeterDrift,
    MeterDropout,
    Meters,
    MeterStuck,
    Observer,
    fast_power_flow,
    simulate,
)

runpp = partial(pp.runpp, numba=False, tolerance_mva=1e-10)
both_solvers = pytest.mark.parametrize("run", [pp.runpp, fast_power_flow], ids=["runpp", "fast"])
INPUTS = ("load", "sgen", "gen", "line", "ward", "impedance")


def observe(net, steps, channels="pmu", run=fast_power_flow, noise=0):
    observer = Observer(net, [], Meters(channels, noise=noise))
    simulate(net, range(steps), run=run, numba=False, tolerance_mva=1e-10)
    return observer.result()


def assert_reads(readings, net, skip=()):
    runpp(net)
    for name, value in readings.items():
        table, index, column = name.split(".")
        if f"{table}.{index}" not in skip:
            assert value == pytest.approx(net[f"res_{table}"].at[int(index), column], abs=1e-7, nan_ok=True), name


def assert_same_inputs(net, expected):
    for table in INPUTS:
        pd.testing.assert_frame_equal(net[table], expected[table])


@both_solvers
@pytest.mark.parametrize("events_first", [True, False])
def test_load_events_add_to_profiles_under_scaling_and_survive_divergence(run, events_first):
    net = grid("case14")
    net.load["scaling"] = np.linspace(0.5, 1.5, len(net.load))
    plain = deepcopy(net)
    profile = pd.DataFrame(np.outer([1, 0.9, 1.1, 1, 80, 0.8, 1.05], net.load.p_mw))
    makers = [
        lambda: ConstControl(net, "load", "p_mw", net.load.index, list(profile), DFData(profile)),
        lambda: LoadStep(net, bus=3, delta_p_mw=12, delta_q_mvar=4, start=1, stop=6),
        lambda: LoadRamp(net, bus=6, delta_p_mw=9, ramp_steps=3, start=2),  # bus 6 has no load
        lambda: LoadOscillation(net, bus_name=4, amplitude_mw=5, period_steps=8, start=2),
    ]
    for make in reversed(makers) if events_first else makers:
        make()
    result = observe(net, 7, run=run)

    assert result.measurements.loc[4].isna().all()
    assert result.summary["missing_steps"] == 1
    for step in (0, 1, 2, 3, 5, 6):
        expected = deepcopy(plain)
        expected.load["p_mw"] = profile.loc[step]
        pp.create_load(expected, 3, 12 * (1 <= step < 6), 4 * (1 <= step < 6))
        pp.create_load(expected, 6, 9 * np.clip((step - 1) / 3, 0, 1))
        pp.create_load(expected, 3, 5 * np.sin(2 * np.pi * (step - 2) / 8) * (step >= 2))
        assert_reads(result.measurements.loc[step], expected)
    plain.load["p_mw"] = profile.loc[6]
    assert_same_inputs(net, plain)
    assert sorted(result.truth["last_change"]) == [5, 6, 7]


@both_solvers
@pytest.mark.parametrize("hook", ["time_step", "control_step", "finalize_control"])
@pytest.mark.parametrize(
    ("column", "edit"),
    [("p_mw", lambda now, step: 40.0 + step), ("p_mw", lambda now, step: now / 2), ("scaling", lambda now, step: 0.5)],
    ids=["sets", "halves", "scales"],
)
def test_events_and_noise_add_to_whatever_a_users_controller_writes(run, hook, column, edit):
    def write(net, step):
        net.load.loc[2, column] = edit(net.load.at[2, column], step)

    seen, loads = [], []
    for injected in (False, True):
        net = grid("case14")
        if injected:
            LoadStep(net, bus=3, delta_p_mw=10, start=1)
            LoadProfile(net, [1.1])
        Hook(net, hook, write)
        seen.append(observe(net, 3, ["bus.3.p_mw", "load.2.p_mw"], run).measurements.to_numpy())
        loads.append(net.load)
    assert seen[1] == pytest.approx(1.1 * seen[0] + [[0], [10], [10]])
    pd.testing.assert_frame_equal(*loads)


@both_solvers
def test_trips_and_overheating_overlap_and_are_undone(run):
    net, plain = grid("case14"), grid("case14")
    GeneratorTrip(net, gen=0, start=1, stop=3)
    LineTrip(net, line=4, start=2, stop=3)
    LineOverheating(net, line=0, resistance_factor=2, start=2, stop=3)
    result = observe(net, 4, run=run)
    assert_same_inputs(net, plain)
    assert_reads(result.measurements.loc[3], plain)
    plain.gen.loc[0, "in_service"] = plain.line.loc[4, "in_service"] = False
    plain.line.loc[0, "r_ohm_per_km"] *= 2
    assert_reads(result.measurements.loc[2], plain)
    assert result.truth.loc[0, ["element", "size"]].tolist() == ["gen.0", 40]


def split_line(net, line, faults):
    """Cut a line at each fault; return the pieces at its two ends."""
    whole = net.line.loc[line].copy()
    net.line.loc[line, "in_service"] = False
    buses = [whole.from_bus]
    for _, p_mw in faults:
        buses.append(pp.create_bus(net, net.bus.vn_kv[whole.from_bus]))
        pp.create_shunt(net, buses[-1], q_mvar=0, p_mw=p_mw)
    shares = np.diff([0, *(position for position, _ in faults), 1])
    parameters = whole[["r_ohm_per_km", "x_ohm_per_km", "c_nf_per_km", "max_i_ka"]].to_dict()
    pieces = [
        pp.create_line_from_parameters(net, one, other, share * whole.length_km, **parameters)
        for one, other, share in zip(buses, [*buses[1:], whole.to_bus], shares, strict=True)
    ]
    return pieces[0], pieces[-1]


@both_solvers
@pytest.mark.parametrize(
    ("name", "faults"),
    [("case14", [(0.3, 15)]), ("case14", [(0.2, 5), (0.7, 9)]), ("create_cigre_network_mv", [(0.6, 0.8)])],
)
def test_a_fault_equals_an_explicitly_split_line(run, name, faults):
    net, plain = grid(name), grid(name)
    if name == "case14":  # the user's own impedance must come through untouched
        for one in (net, plain):
            pp.create_impedance(one, 1, 3, 0.1, 0.4, 100)
    for position, p_mw in faults:
        LineFault(net, line=1, position=position, p_mw=p_mw, start=1, stop=3)
    LineOverheating(net, line=1, resistance_factor=1.5, start=1, stop=3)
    writer = OutputWriter(net, log_variables=[("res_line", "p_from_mw")])
    result = observe(net, 4, ["bus.*.v*", "bus.*.p_mw", "line.*.p_*", "line.*.q_*", "line.*.i_*_ka"], run)
    assert_same_inputs(net, plain)
    assert len(net.res_impedance) == len(plain.impedance)
    assert_reads(result.measurements.loc[3], plain)

    plain.line.loc[1, "r_ohm_per_km"] *= 1.5
    first, last = split_line(plain, 1, faults)
    faulted = result.measurements.loc[2]
    assert_reads(faulted, plain, skip=["line.1"])
    for column in ("p_from_mw", "q_from_mvar", "i_from_ka", "p_to_mw", "q_to_mvar", "i_to_ka"):
        expected = plain.res_line.at[first if "from" in column else last, column]
        assert faulted[f"line.1.{column}"] == pytest.approx(expected, abs=1e-7)
    assert writer.output["res_line.p_from_mw"].at[2, 1] == faulted["line.1.p_from_mw"]
    assert len(result.truth) == len(faults) + 1


def hot_feeder():
    net = grid("create_cigre_network_mv")
    weather = {"air_temperature_degree_celsius": 35.0, "wind_speed_m_per_s": 0.5, "wind_angle_degree": 45.0}
    weather |= {"solar_radiation_w_per_sq_m": 900.0, "solar_absorptivity": 0.5, "emissivity": 0.5}
    conductor = {"alpha": 0.004, "conductor_outer_diameter_m": 0.015, "reference_temperature_degree_celsius": 20.0}
    # Splitting a line also moves its charging a little.
    net.line = net.line.assign(
        c_nf_per_km=0.0, temperature_degree_celsius=80.0, tdpf=True, type="ol", **weather, **conductor
    )
    return net


@pytest.mark.parametrize("start", [0, 1])
@pytest.mark.parametrize("given", ["to the loop", "in the net", "by the run function"])
@pytest.mark.parametrize("options", [{}, {"consider_line_temperature": True}, {"tdpf": True}], ids=str)
def test_a_tiny_fault_leaves_a_hot_line_hot(options, given, start):
    net, plain = hot_feeder(), hot_feeder()
    LineFault(net, 0, 0.4, 1e-9, start=start)
    LineOverheating(net, 0, 1.2, start=0)
    OutputWriter(net, log_variables=[])
    if given == "in the net":
        pp.set_user_pf_options(net, **options)
    run = partial(runpp, **options) if given == "by the run function" else runpp
    simulate(net, range(start + 1), run=run, **options if given == "to the loop" else {})
    plain.line.loc[0, "r_ohm_per_km"] *= 1.2
    runpp(plain, **options)
    for table in ("res_bus", "res_line"):
        pd.testing.assert_frame_equal(net[table], plain[table], atol=1e-7, rtol=1e-7)


def test_a_fault_on_a_line_with_a_dead_end_is_refused():
    net = grid("case9")
    net.bus.loc[net.line.to_bus[2], "in_service"] = False
    with pytest.raises(InputError, match="ends at a bus that is out of service"):
        LineFault(net, 2, 0.5, 1, start=1)


@pytest.mark.parametrize(
    "company", ["none", "a user's controller", "an idle load", "an unlike load", "a busbar", "a unit"]
)
def test_a_load_step_among_voltage_dependent_loads_reads_as_the_flows_do(company):
    net = grid("case14")
    net.load = net.load.assign(const_z_p_percent=60.0, const_i_p_percent=30.0, const_z_q_percent=100.0)
    bus = 13
    if company == "a user's controller":
        Hook(net, "control_step", lambda net, step: None)
    elif company == "an idle load":
        net.load.loc[10, "scaling"] = 0.0
    elif company == "an unlike load":
        net.load.loc[10, ["p_mw", "q_mvar"]] = 0.0
        pp.create_load(net, 13, 0.0)
    elif company == "a unit":
        net.load.loc[10, "q_mvar"] = 0.0
        pp.create_gen(net, 13, 5, vm_pu=1.05)
    elif company == "a busbar":
        bus = pp.create_bus(net, net.bus.vn_kv[13])
        pp.create_switch(net, 13, bus, "b")
    LoadStep(net, bus, 30, 10, start=0)
    pp.set_user_pf_options(net, max_iteration=50)
    observe(net, 1)
    assert net.converged
    for letter, unit in (("p", "mw"), ("q", "mvar")):
        arriving = -net.res_line[f"{letter}_to_{unit}"][net.line.to_bus == 13].sum()
        assert net.res_bus[f"{letter}_{unit}"][list({13, bus})].sum() == pytest.approx(arriving, abs=1e-6)
    generated = net.res_gen.p_mw[net.gen.bus == 13].sum()
    assert net.res_load.p_mw[net.load.bus == 13].sum() - generated == pytest.approx(net.res_bus.p_mw[13])


@both_solvers
def test_a_trip_that_islands_buses_gives_missing_values_and_no_status(run):
    net = grid("case33bw")
    LineTrip(net, line=16, start=1, stop=2)
    result = observe(net, 3, ["bus.*.vm_pu", "line.16.in_service"], run)
    assert result.measurements.isna().sum().loc[lambda count: count > 0].to_dict() == {"bus.17.vm_pu": 1}
    assert result.measurements["line.16.in_service"].tolist() == [1, 1, 1]
    assert result.summary["missing_steps"] == 0


def test_meter_events_touch_only_their_channel():
    healthy = observe(grid("case9"), 8, "voltage", noise=0.01).measurements
    net = grid("case9")
    MeterBias(net, "bus.1.vm_pu", offset=0.5, start=2, stop=4)
    MeterDrift(net, "bus.2.vm_pu", per_step=0.1, start=2, stop=5)
    MeterStuck(net, "bus.3.vm_pu", start=3, stop=6)
    MeterDropout(net, "bus.4.vm_pu", start=6)
    result = observe(net, 8, "voltage", noise=0.01)
    healthy.loc[2:3, "bus.1.vm_pu"] += 0.5
    healthy.loc[2:4, "bus.2.vm_pu"] += [0.1, 0.2, 0.3]
    healthy.loc[3:5, "bus.3.vm_pu"] = healthy.at[2, "bus.3.vm_pu"]
    healthy.loc[6:, "bus.4.vm_pu"] = np.nan
    pd.testing.assert_frame_equal(result.measurements, healthy)
    assert result.truth["element"].tolist() == [f"bus.{bus}.vm_pu" for bus in (1, 2, 3, 4)]


@pytest.mark.parametrize("memory", [0, 0.9])
def test_load_noise_has_its_deviation_and_memory_at_constant_power_factor(memory):
    net, plain = grid("case14"), grid("case14")
    LoadNoise(net, sigma=0.02, memory=memory, seed=3)
    readings = observe(net, 600, ["load.*.p_mw", "load.*.q_mvar"]).measurements.to_numpy()
    errors, reactive = np.split(readings / np.append(plain.load.p_mw, plain.load.q_mvar) - 1, 2, axis=1)
    assert errors == pytest.approx(reactive)
    assert errors.std() == pytest.approx(0.02, rel=0.1)
    assert (errors[1:] * errors[:-1]).mean() / errors.var() == pytest.approx(memory, abs=0.04)
    assert_same_inputs(net, plain)


def test_curves_and_noise_move_asymmetric_elements_and_leave_the_others_draws_alone():
    seen = []
    for asymmetric in (False, True):
        net = grid("case9")
        if asymmetric:
            pp.create_asymmetric_load(net, 3, 3.0, 2.0, 1.0)
            pp.create_asymmetric_sgen(net, 5, 1.0, 2.0, 0.0)
        LoadProfile(net, [0.8, 1.1])
        LoadNoise(net, 0.02, seed=1)
        LoadNoise(net, 0.05, seed=1, element="sgen")
        seen.append(observe(net, 300, ["bus.*.p_mw"]).measurements)
    others = ["bus.4.p_mw", "bus.6.p_mw", "bus.8.p_mw"]
    pd.testing.assert_frame_equal(seen[0][others], seen[1][others])
    shares = seen[1]["bus.3.p_mw"] / np.tile([0.8 * 6, 1.1 * 6], 150), seen[1]["bus.5.p_mw"] / -3
    assert [share.mean() for share in shares] == pytest.approx([1, 1], abs=0.01)
    assert [share.std() for share in shares] == pytest.approx([0.02, 0.05], rel=0.15)


def test_events_work_without_an_observer():
    net = grid("case9")
    LoadStep(net, bus=4, delta_p_mw=10, start=1)
    writer = OutputWriter(net, log_variables=[("res_bus", "p_mw")])
    simulate(net, range(3))
    assert writer.output["res_bus.p_mw"][4].tolist() == pytest.approx([90, 100, 100])


def test_an_event_that_never_fires_is_reported_and_left_out(caplog):
    net = grid("case9")
    LoadStep(net, bus=4, delta_p_mw=10, start=50)
    GeneratorTrip(net, sgen=pp.create_sgen(net, 4, 0.0), start=1)
    with caplog.at_level(logging.WARNING):
        assert observe(net, 3).truth.empty
    assert caplog.text.count("never fired") == 2


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda net: LoadStep(net, bus=14, delta_p_mw=1, start=1), "Did you mean 13"),
        (lambda net: LoadStep(net, bus=1, start=1), "change nothing"),
        (lambda net: LoadStep(net, delta_p_mw=1, start=1), "either `bus`"),
        (lambda net: LoadStep(net, bus=1, delta_p_mw=1, start=5, stop=5), "must come after"),
        (lambda net: LoadStep(net, bus=1, delta_p_mw=np.nan, start=5), "finite"),
        (lambda net: LineFault(net, line=0, position=1.2, p_mw=1, start=1), "at most 1"),
        (lambda net: LineOverheating(net, line=0, resistance_factor=1, start=1), "change nothing"),
        (lambda net: GeneratorTrip(net, start=1), "either `gen` or `sgen`"),
    ],
)
def test_a_refused_event_names_the_cause_and_never_joins_the_net(make, message):
    net = grid("case14")
    with pytest.raises(InputError, match=message):
        make(net)
    assert net.controller.empty
