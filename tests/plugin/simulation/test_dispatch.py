import logging

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gridsentry.simulation.dispatch import Dispatcher, Swaps, within_limits


def dispatcher(minimum, maximum, p_mw=20, every=10, schedule_steps=1, seed=0):
    limits = np.array(np.broadcast_arrays(minimum, maximum), float)
    return Dispatcher(*limits, Swaps.of(p_mw, every), schedule_steps, np.random.default_rng(seed))


def test_two_running_units_swap_the_stated_output_at_the_stated_times():
    planned = np.tile([100.0, 0, 300, 200], (5000, 1))
    outputs = dispatcher(0, [np.inf] * 4).set_points(0, planned)
    moves = np.diff(outputs, axis=0)
    swapped = np.flatnonzero(moves.any(axis=1))
    assert (swapped + 1).tolist() == list(range(10, 5000, 10))
    assert (np.sort(moves[swapped]) == [-20, 0, 0, 20]).all()
    assert np.abs(outputs - planned).max(axis=0).tolist() == [40, 0, 40, 40]
    assert np.abs((outputs - planned).mean(axis=0)).max() < 8


def test_sizes_and_gaps_are_uniform_in_their_ranges():
    outputs = dispatcher(0, [np.inf] * 20, [10, 20], [3, 7]).set_points(0, np.full((10_000, 20), 500.0))
    sizes = np.diff(outputs, axis=0).max(axis=1)
    assert np.quantile(sizes[sizes > 0], [0, 0.25, 0.5, 1]) == pytest.approx([10, 12.5, 15, 20], abs=0.3)
    assert np.bincount(np.diff(np.flatnonzero(sizes))) == pytest.approx([0] * 3 + [400] * 5, rel=0.15)


def test_a_lone_unit_trades_with_the_slack_and_keeps_half_of_its_schedule():
    outputs = dispatcher(0, [50, 100], 10).set_points(0, np.tile([40.0, 0], (2000, 1)))
    assert (outputs.min(axis=0).tolist(), outputs.max(axis=0).tolist()) == ([20, 0], [50, 0])
    assert set(np.abs(np.diff(outputs[::10, 0]))) == {10}


def test_the_schedule_is_held_between_its_renewals():
    ramp = 100 + np.arange(30.0)[:, None]
    assert np.array_equal(dispatcher(0, [999], 0, schedule_steps=12).set_points(0, ramp), 100 + (ramp - 100) // 12 * 12)


def test_what_a_limit_cuts_off_goes_to_the_others_or_else_to_the_slack():
    outputs = np.array([[130.0, 50, 90], [130, 95, 100], [-10, 50, 0]])
    expected = [[100, 72.5, 97.5], [100, 100, 100], [0, 40, 0]]
    assert within_limits(outputs, np.zeros(3), np.full(3, 100.0)).tolist() == expected


def test_units_without_room_are_reported_once(caplog):
    with caplog.at_level(logging.WARNING):
        assert (dispatcher(0, [50, 50]).set_points(0, np.full((40, 2), 50.0)) == 50).all()
    assert caplog.text.count("moved nothing") == 1


@settings(max_examples=30)
@given(st.integers(0, 999), st.lists(st.integers(1, 299), unique=True, max_size=9) | st.just(list(range(1, 300))))
def test_limits_and_the_total_hold_in_any_split_into_blocks(seed, cuts):
    random = np.random.default_rng(seed)
    rated = random.uniform(20, 300, 6)
    minimum, maximum = rated * random.uniform(0.2, 0.9, 6), rated * random.uniform(1, 1.4, 6)
    planned = rated * (1 + 0.2 * np.sin(np.arange(300) / 20))[:, None]
    planned[100:150, 0] = 0
    whole, split = (dispatcher(minimum, maximum, [10, 60], [1, 9], 1 + seed % 2 * 6, seed) for _ in range(2))
    outputs = whole.set_points(0, planned)
    blocks = [split.set_points(rows[0], planned[rows]) for rows in np.split(np.arange(300), sorted(cuts))]
    assert np.array_equal(np.vstack(blocks), outputs)
    running = outputs != 0
    assert not running[100:150, 0].any()
    assert ((outputs >= minimum) & (outputs <= maximum))[running].all()
    if not seed % 2:
        assert np.array_equal(running, planned != 0)
        assert outputs.sum(axis=1) == pytest.approx(np.clip(planned.sum(axis=1), running @ minimum, running @ maximum))
