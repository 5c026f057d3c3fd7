"""The net's input tables stay the user's own: through an abort at any moment, and beside any edit of theirs."""

import pickle
import sys
from copy import deepcopy
from functools import partial
from itertools import count

import numpy as np
import pandapower as pp
import pandas as pd
import pytest
from pandapower.control import BinarySearchControl, run_control
from pandapower.timeseries import OutputWriter, run_timeseries
from toys import Hook, grid

from gridsentry import InputError
from gridsentry.controllers import (
    GeneratorTrip,
    LineFault,
    LineOverheating,
    LineTrip,
    LoadNoise,
    LoadProfile,
    LoadRamp,
    LoadStep,
    Meters,
    Observer,
    edits,
    fast_power_flow,
    simulate,
)

HOOKS = ["time_step", "control_step", "finalize_control"]
INPUTS = ("load", "sgen", "gen", "asymmetric_load", "line", "ward", "impedance")
loop = partial(run_timeseries, run=fast_power_flow, verbose=False, check_controllers=False)


def troubled(seed=0):
    """A net under every injector, and a copy without them."""
    net = grid("case14")
    pp.create_sgen(net, 9, 3.0)
    pp.create_asymmetric_load(net, 10, 1.0, 0.5, 0.2)
    pp.create_ward(net, 11, 1.0, 0.0, 0.0, 0.0)
    net.sgen["scaling"] = net.sgen["scaling"].astype("Float64")
    net.gen["scaling"] = 1
    plain = deepcopy(net)
    OutputWriter(net, log_variables=[])
    LoadProfile(net, [1.2, 0.9])
    LoadNoise(net, 0.02, seed=seed)
    LoadNoise(net, 0.02, seed=seed, element="sgen")
    LoadStep(net, 13, 30, 2, start=0)
    LoadRamp(net, 6, delta_p_mw=5, ramp_steps=3, start=0)
    GeneratorTrip(net, gen=0, start=0)
    LineTrip(net, 4, start=0)
    LineOverheating(net, 0, 2, start=0)
    LineFault(net, 2, 0.5, 5, start=0)
    return net, plain


def assert_same_inputs(net, expected):
    for table in INPUTS:
        pd.testing.assert_frame_equal(net[table], expected[table], check_exact=True)


def abort(net, step=1):
    if step == 1:
        raise KeyboardInterrupt


@pytest.mark.parametrize("where", [*HOOKS, "run", "divergence"])
def test_an_aborted_run_leaves_the_inputs_as_they_were(where):
    net, plain = troubled()
    hook = Hook(net, where, abort)
    options = {"run": {"run": lambda net, **options: abort(net)}, "divergence": {"max_iteration": 1}}.get(where, {})
    with pytest.raises((KeyboardInterrupt, pp.LoadflowNotConverged)):
        loop(net, range(3), **options)
    assert_same_inputs(net, plain)
    net.controller = net.controller.drop(hook.index)
    net.controller["initial_run"] = True
    run_control(net, numba=False)
    pp.runpp(plain, numba=False)
    pd.testing.assert_frame_equal(net.res_bus, plain.res_bus)


@pytest.mark.parametrize(
    "keep", [lambda net: net, deepcopy, lambda net: pickle.loads(pickle.dumps(net)), "json"], ids=list("sdpj")
)
def test_a_run_after_an_abort_and_an_edit_equals_one_without_the_abort(keep):
    (net, plain), (fresh, _) = troubled(), troubled()
    hook = Hook(net, "control_step", abort)
    with pytest.raises(KeyboardInterrupt):
        loop(net, range(3))
    net.controller = net.controller.drop(hook.index)
    del net["output_writer"]
    net = pp.from_json_string(pp.to_json(net)) if keep == "json" else keep(net)
    for one in (net, fresh, plain):
        one.load["p_mw"] *= 1.1
    OutputWriter(net, log_variables=[])
    for one in (net, fresh):
        loop(one, range(3))
    np.testing.assert_allclose(net.res_bus, fresh.res_bus, atol=1e-6)
    np.testing.assert_allclose(net.load[["p_mw", "scaling"]], plain.load[["p_mw", "scaling"]])
    assert net.line.in_service.all()


def test_ctrl_c_at_any_line_of_the_editing_leaves_the_inputs_as_they_were():
    net, plain = troubled()
    pp.runpp(net, numba=False)
    net.controller = net.controller.iloc[[0, 3, 4, 6]]

    def tracer(frame, event, argument):
        if frame.f_code.co_filename != edits.__file__:
            return None
        if event == "line" and next(lines) == struck:
            raise KeyboardInterrupt
        return tracer

    for struck in count():
        lines, before = count(), sys.gettrace()
        sys.settrace(tracer)
        try:
            loop(net, range(1), run=lambda net, **options: None)
            break
        except KeyboardInterrupt:
            assert all(net[table].equals(plain[table]) for table in INPUTS), struck
        finally:
            sys.settrace(before)
    assert struck > 50


def test_ctrl_c_inside_runpp_leaves_no_generators_of_a_dc_line(monkeypatch):
    net, plain = troubled()
    pp.create_dcline(net, 3, 9, 5, 1, 0, 1.02, 1.05)
    monkeypatch.setattr("pandapower.powerflow._run_pf_algorithm", lambda *arguments, **options: abort(net))
    with pytest.raises(KeyboardInterrupt):
        loop(net, range(2))
    pd.testing.assert_frame_equal(net.gen[plain.gen.columns], plain.gen, check_dtype=False)


@pytest.mark.parametrize("hook", HOOKS)
def test_a_share_taken_off_scaling_under_a_profile_lowers_the_load_by_that_share(hook):
    def shed(net, step):
        if step == 1:
            net.load["scaling"] *= 0.9

    net = grid("case9")
    LoadProfile(net, [1.2])
    Hook(net, hook, shed)
    simulate(net, range(3))
    assert net.load["scaling"].tolist() == [0.9] * 3
    np.testing.assert_allclose(net.res_load["p_mw"], 1.2 * 0.9 * net.load["p_mw"])


EDITS = [
    ("load", 10, "scaling", lambda now: 0.9 * now),
    ("load", 10, "scaling", lambda now: now - 0.1),
    # Just what the profile makes of it.
    ("gen", 1, "scaling", lambda now: 0.9),
    ("load", 10, "scaling", lambda now: 0.0),
    ("load", 10, "p_mw", lambda now: now / 2),
    ("load", 10, "q_mvar", lambda now: 1.0),
    ("load", 10, "in_service", lambda now: False),
    ("sgen", 0, "scaling", lambda now: now / 2),
    ("asymmetric_load", 0, "scaling", lambda now: now * 2),
    ("line", 0, "r_ohm_per_km", lambda now: now * 1.1),
    ("line", 2, "x_ohm_per_km", lambda now: now * 1.1),
    ("line", 4, "in_service", lambda now: False),
    ("gen", 0, "in_service", lambda now: False),
    ("ward", 0, "ps_mw", lambda now: now + 1),
]


@pytest.mark.parametrize("seed", range(6))
def test_edits_in_mid_step_count_as_if_made_before_the_run(seed):
    chosen = [EDITS[number] for number in np.random.default_rng(seed).permutation(len(EDITS))[:6]]

    def edit(net, step=1):
        for table, row, column, change in chosen if step == 1 else ():
            if column != "in_service":
                net[table][column] = net[table][column].astype(float)
            net[table].loc[row, column] = change(net[table].at[row, column])

    (net, plain), (before, _) = troubled(seed), troubled(seed)
    Hook(net, HOOKS[seed % 2], edit)
    edit(plain)
    edit(before)
    for one in (net, before):
        simulate(one, range(2))
    assert_same_inputs(net, plain)
    for table in ("res_bus", "res_load", "res_line"):
        np.testing.assert_allclose(net[table], before[table], atol=1e-5)


def test_a_relay_reads_the_current_of_the_faulted_line():
    seen = []
    net = grid("case9")
    LineFault(net, 2, 0.3, 200, start=1)
    Hook(net, "control_step", lambda net, step: seen.append(net.res_line.at[2, "i_ka"]))
    observer = Observer(net, [], Meters(["line.2.i_ka"], noise=0))
    simulate(net, range(2))
    assert seen == pytest.approx(observer.result().measurements["line.2.i_ka"].tolist())
    assert seen[1] > 1.5 * seen[0]


@pytest.mark.parametrize("init", ["auto", "results"])
def test_a_controllers_own_power_flow_hides_no_event(init):
    class Studious(Hook):
        def is_converged(self, net):
            pp.runpp(net, numba=False, init=init)
            return True

    net = grid("case9")
    LoadStep(net, 4, 10, start=1)
    Studious(net, "never", None)
    observer = Observer(net, [], Meters(["bus.4.p_mw"], noise=0))
    simulate(net, range(2))
    assert observer.result().measurements["bus.4.p_mw"].tolist() == [90, 100]


@pytest.mark.parametrize("units", [1, 3])
def test_a_station_controller_shares_its_work_among_the_units_that_a_trip_leaves(units):
    net = grid("case33bw")
    sgens = [pp.create_sgen(net, 17, 0.2) for _ in range(units)]
    BinarySearchControl(
        net,
        ctrl_in_service=True,
        output_element="sgen",
        output_variable="q_mvar",
        output_element_index=sgens,
        output_element_in_service=[True] * units,
        output_values_distribution=[1] * units,
        input_element="res_bus",
        input_variable="vm_pu",
        input_element_index=[17],
        set_point=0.95,
        control_modus="V_ctrl",
        tol=1e-6,
    )
    GeneratorTrip(net, sgen=0, start=1, stop=2)
    observer = Observer(net, [], Meters(["bus.17.vm_pu"], noise=0))
    simulate(net, range(3))
    unsupported = 0.9131
    expected = [0.95, 0.95 if units > 1 else unsupported, 0.95]
    assert observer.result().measurements["bus.17.vm_pu"].tolist() == pytest.approx(expected, abs=1e-4)
    assert net.sgen.in_service.all()


def test_a_users_event_keeps_the_hooks_that_it_defines():
    class Counting(LoadStep):
        def finalize_step(self, net, time):
            steps.append(time)

    net, steps = troubled()[0], []
    Counting(net, 3, 1.0, start=1)
    loop(net, range(3))
    assert steps == [0, 1, 2]


def test_a_loop_that_would_solve_without_the_events_is_refused():
    net, _ = troubled()
    with pytest.raises(InputError, match="ctrl_variables"):
        loop(net, range(2), run_control_fct=lambda net, **options: run_control(net, numba=False))
    with pytest.raises(InputError, match="run_timeseries"):
        net.controller["object"][0].time_step(net, 0)
