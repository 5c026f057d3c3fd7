"""The audit, on recordings into which known mistakes are planted."""

from functools import cache
from itertools import compress

import numpy as np
import pandapower as pp
import pytest

from gridsentry import InputError
from gridsentry.audit import audit_baseline
from gridsentry.audit.model_edits import with_impedances, with_statuses
from gridsentry.cases import audit as audit_files
from gridsentry.cases import load_grid, run_scenario
from gridsentry.cases.validation.audit import PROBLEMS, plant, rows_for
from gridsentry.channels import element_of, is_status
from gridsentry.controllers import grid_model
from gridsentry.grid.model import line_constants
from gridsentry.grid.setup import Setup
from gridsentry.results.audits import mistake_rows, mistakes_in
from gridsentry.results.places import Places

BACKGROUND = {"profile": "daily", "load_noise": 0.01, "load_noise_memory": 0.95}
HEAVY = {"noise_tails": 4, "gain_error": {"*": 0.01, "vm_pu": 0.003}}


@cache
def model_of(grid):
    return grid_model(load_grid(grid))


def recorded(grid="case14", events=(), **meters):
    scenario = {"grid": grid, "steps": 240, "seed": 5, "baseline_steps": 100, "background": BACKGROUND, "monitors": []}
    readings = run_scenario(scenario | {"meters": {"set": "scada", **meters}, "events": list(events)}).measurements
    names, statuses = (tuple(name for name in readings if is_status(name) == kind) for kind in (False, True))
    setup = Setup(model_of(grid), names, statuses, np.full(len(names), np.nan), 0.3)
    return setup, readings[[*names, *statuses]].to_numpy()


@cache
def ideal():
    return recorded()


def listed(audit):
    return [tuple(row) for row in mistakes_in(audit.table)[["problem", "element"]].to_numpy()]


def test_ideal_meters_and_a_right_model_are_left_alone():
    setup, rows = ideal()
    audit = audit_baseline(setup, rows)
    assert audit.table.empty and audit.setup.model is setup.model
    assert audit.gain_error == audit.impedance_error == 0
    np.testing.assert_array_equal(audit.correct(rows), rows)
    np.testing.assert_allclose(audit.setup.noise, [1e-3 if "vm" in name else 0.2 for name in setup.meters], rtol=0.15)


def test_small_errors_are_mended_and_not_listed():
    setup, rows = recorded(quality="field")
    true = recorded(noise=0)[1]
    lines = setup.model.is_line
    factors = np.exp(np.random.default_rng(0).normal(0, 0.03, (2, len(lines))) * lines)
    wrong = setup._replace(model=with_impedances(setup.model, factors))
    audit = audit_baseline(wrong, rows)
    assert listed(audit) == []

    def reactance_error(model):
        own, right = (line_constants(one.branches.admittances[lines])[0].imag for one in (model, setup.model))
        return np.abs(own / right - 1)[:7].mean()

    assert reactance_error(audit.setup.model) < reactance_error(wrong.model) / 2
    large = np.abs(true).mean(axis=0) > 30
    before, after = (np.std(np.nanmean(one[:, large] / true[:, large], axis=0)) for one in (rows, audit.correct(rows)))
    assert after < before / 1.5
    assert 0 < audit.gain_error < audit.gain_spread and 0 < audit.impedance_error < audit.impedance_spread
    assert audit_baseline(wrong, rows, fit_lines=False).setup.model is wrong.model


def test_every_kind_of_mistake_at_once_is_found_with_its_size():
    setup, rows, planted = plant(*recorded("case_ieee30", **HEAVY), PROBLEMS, np.random.default_rng(0))
    table = audit_baseline(setup, rows).table
    assert len(table) == len(planted) and table["evidence"].is_monotonic_decreasing
    for mistake in planted:
        tolerance = 0.35 if mistake.problem == "clock" else 0.1
        assert rows_for(table, mistake)["estimate"].item() == pytest.approx(mistake.estimate, tolerance, nan_ok=True)


def test_correct_mends_one_row_or_many_and_drops_what_it_cannot():
    setup, right = ideal()
    names = ["line.0.p_from_mw", "bus.8.vm_pu", "line.2.p_to_mw", "line.2.q_to_mvar", "bus.13.p_mw", "line.1.p_to_mw"]
    sign, scale, first, second, dead, late = map(setup.meters.index, names)
    rows = right.copy()
    rows[:, [sign, scale, dead]] *= [-1, 110, 0]
    rows[:, [first, second]] = rows[:, [second, first]]
    rows[5:, late] = right[:-5, late]
    audit = audit_baseline(setup, rows)
    mended = audit.correct(rows)
    assert np.isnan(mended[:, [dead, late]]).all()
    np.testing.assert_allclose(np.delete(mended, [dead, late], 1), np.delete(right, [dead, late], 1), rtol=1e-3)
    np.testing.assert_array_equal(audit.correct(rows[7]), mended[7])


def test_a_wrong_tap_and_a_wrong_transformer_are_found():
    net = load_grid("case14")
    net.trafo.loc[0, ["tap_min", "tap_max", "tap_pos"]] = -4, 4, net.trafo.tap_pos[0] + 2
    net.trafo.loc[2, "vk_percent"] *= 2
    setup, rows = ideal()
    table = audit_baseline(setup._replace(model=grid_model(net)), rows).table.set_index("element")
    assert table["problem"].to_dict() == {"trafo.0.tap_pos": "status", "trafo.2": "impedance"}
    assert table["estimate"]["trafo.0.tap_pos"] == net.trafo.tap_pos[0] - 2
    assert table["estimate"]["trafo.2"] == pytest.approx(0.5, 0.03)


def test_a_line_that_the_model_lacks_is_found_though_one_of_its_meters_is_wrong_too():
    setup, rows = ideal()
    rows, pair = rows.copy(), [setup.meters.index(f"line.{line}.p_from_mw") for line in (0, 3)]
    rows[:, pair] = rows[:, pair[::-1]]
    audit = audit_baseline(setup._replace(model=with_statuses(setup.model, {"line.3.in_service": 0})), rows)
    assert ("status", "line.3.in_service") in listed(audit)


@pytest.mark.parametrize("lines", [[3], [0, 4]])
def test_lengths_in_metres_are_found(lines):
    net = load_grid("case14")
    net.line.loc[lines, "length_km"] *= 1000
    setup, rows = ideal()
    audit = audit_baseline(setup._replace(model=grid_model(net)), rows)
    assert sorted(listed(audit)) == [("impedance", f"line.{line}") for line in lines]
    np.testing.assert_allclose(audit.table["estimate"], 0.001, rtol=0.03)
    np.testing.assert_allclose(audit.setup.model.branches.admittances, setup.model.branches.admittances, rtol=0.03)


def feeders(path):
    """Two feeders of three buses each, and their readings."""
    net = pp.create_empty_network()
    pp.create_buses(net, 7, 20)
    pp.create_ext_grid(net, 0)
    pp.create_lines(net, [0, 1, 2, 0, 4, 5], range(1, 7), 2.5, "NA2XS2Y 1x185 RM/25 12/20 kV")
    pp.create_loads(net, range(1, 7), np.linspace(1, 2, 6), np.linspace(0.6, 0.3, 6))
    pp.to_json(net, str(path))
    scenario = {"steps": 160, "seed": 5, "background": BACKGROUND, "meters": {"set": "scada"}, "monitors": []}
    return net, run_scenario(scenario | {"grid": str(path)}).measurements


def test_a_line_at_the_wrong_bus_is_moved_with_its_switch_and_no_meter_is_blamed(tmp_path):
    net, readings = feeders(tmp_path / "grid.json")
    net.line.loc[2, "from_bus"] = 4
    pp.create_switch(net, 4, 2, "l")
    found = audit_files(readings, net)
    assert (
        mistake_rows(found.table, Places({}))[0][:3] == ["wiring", "line.2.from_bus", "is really bus 2"]
        and len(found.table) == 1
    )
    assert found.grid.line.from_bus[2] == found.grid.switch.bus[0] == 2
    assert (found.tag_map["scale"] == 1).all()


def test_a_cluster_that_no_redraft_explains_is_one_misfit_and_mends_no_meter():
    setup, rows = ideal()
    net, kept = load_grid("case14"), [not name.startswith("line.3.") for name in setup.meters]
    ends = {f"bus.{bus}" for bus in net.line.loc[3, ["from_bus", "to_bus"]]}
    net.line = net.line.drop(3)
    setup = setup._replace(model=grid_model(net), meters=tuple(compress(setup.meters, kept)), noise=setup.noise[kept])
    audit = audit_baseline(setup, rows[:, kept])
    (misfit,) = (one for one in audit.mistakes if one.problem != "unchecked")
    assert misfit.problem == "wiring" and set(misfit.names) == ends
    assert "does not fit" in mistake_rows(audit.table, Places({}))[0][2]
    mended = audit.correct(rows[0, kept])
    assert {element_of(name) for name in compress(setup.meters, np.isnan(mended))} == ends
    np.testing.assert_allclose(mended[~np.isnan(mended)], rows[0, kept][~np.isnan(mended)], rtol=0.02, atol=2)


def test_wrong_ratios_at_neighbouring_buses_stay_the_meters_own():
    setup, rows = ideal()
    names, rows = [f"bus.{bus}.{power}" for bus in (1, 2) for power in ("p_mw", "q_mvar")], rows.copy()
    rows[:, list(map(setup.meters.index, names))] *= [2, 2, 0.5, 0.5]
    assert sorted(listed(audit_baseline(setup, rows))) == [("scale", name) for name in names]


@pytest.mark.parametrize(("share", "expected"), [(0.0202, [("offset", "bus.3.vm_pu")]), (-0.0198, [])])
def test_a_voltage_is_listed_from_two_percent_of_its_true_value(share, expected):
    setup, rows = ideal()
    rows, channel = rows.copy(), setup.meters.index("bus.3.vm_pu")
    rows[:, channel] += share * rows[:, channel].mean()
    assert listed(audit_baseline(setup, rows)) == expected


def test_a_status_channel_that_reads_the_opposite_is_mended():
    setup, rows = ideal()
    setup, rows = setup._replace(statuses=("line.3.in_service",)), np.pad(rows, ((0, 0), (0, 1)))
    audit = audit_baseline(setup, rows)
    assert listed(audit) == [("status", "line.3.in_service")] and audit.correct(rows[0])[-1] == 1


def test_events_and_outages_in_the_recording_invent_nothing():
    events = [
        {"kind": "line_trip", "line": 4, "start": 40, "stop": 70},
        {"kind": "meter_bias", "channel": "line.1.p_to_mw", "offset": 4, "start": 120, "stop": 150},
    ]
    setup, rows = recorded(events=events, **HEAVY)
    rows[200:215] = 0
    assert listed(audit_baseline(setup, rows)) == []


def test_a_meter_that_no_other_checks_is_listed():
    setup, rows = ideal()
    # The two ends of a line check each other.
    names = ["line.0.p_from_mw", "line.0.p_to_mw", "bus.13.q_mvar"]
    kept = list(map(setup.meters.index, names))
    few = setup._replace(
        meters=(*(setup.meters[number] for number in kept), "ambient"), noise=setup.noise[: len(kept) + 1]
    )
    table = audit_baseline(few, rows[:, [*kept, 0]]).table
    assert set(table["problem"]) == {"unchecked"} and list(table["element"]) == ["bus.13.q_mvar", "ambient"]


def test_a_closed_tie_of_a_feeder_is_found_by_few_meters():
    meters = [f"line.{line}.{quantity}" for line in (0, 17, 24) for quantity in ("p_from_mw", "q_from_mvar")]
    meters += [f"bus.{bus}.vm_pu" for bus in (7, 17, 21, 24, 32)]
    setup, rows = recorded("case33bw", set=meters, noise={"vm_pu": 2e-4})
    assert listed(audit_baseline(setup, rows)) == []
    wrong = setup._replace(model=with_statuses(setup.model, {"line.32.in_service": 1}))
    assert listed(audit_baseline(wrong, rows)) == [("status", "line.32.in_service")]


def test_a_long_recording_is_audited_on_a_bounded_part():
    setup, rows = recorded(noise=0)
    audit = audit_baseline(setup, np.random.default_rng(0).normal(np.tile(rows, (100, 1)), 1e-3))
    assert audit.steps <= 3000 and audit.table.empty


def test_readings_in_other_units_are_refused():
    setup, rows = ideal()
    with pytest.raises(InputError, match="units"):
        audit_baseline(setup, 1000 * rows)
    with pytest.raises(InputError, match="in kW and kvar"):
        audit_baseline(setup, rows * [1 if name.endswith("_pu") else 1000 for name in setup.meters])


def test_scaled_branches_are_those_that_pandapower_builds():
    net = pp.networks.example_simple()
    model, factors = grid_model(net), np.full((3, 5), 1.3)
    factors[0, :4] = 0.8
    net.line[["r_ohm_per_km", "x_ohm_per_km", "c_nf_per_km"]] *= [0.8, 1.3, 1.3]
    net.trafo[["vk_percent", "vkr_percent"]] *= 1.3
    expected = grid_model(net).branches.admittances
    np.testing.assert_allclose(with_impedances(model, factors).branches.admittances, expected, rtol=1e-4)
