import numpy as np
import pytest
from toys import ZScore, watch

from gridsentry import FcmMonitor, RingMonitor, ScanMonitor
from gridsentry.conditioning.outages import find_outages
from gridsentry.conditioning.profile import profile_of
from gridsentry.conditioning.statuses import Statuses
from gridsentry.normal.operations import Operations

CHANNELS = [*(f"bus.{bus}.vm_pu" for bus in range(20)), "trafo.0.tap_pos"]


def outages(rows):
    return find_outages(rows, profile_of(rows, list("abcdef")), np.zeros(len(rows), bool))


def honest_rows():
    random = np.random.default_rng(0)
    steps = np.arange(300)
    return np.column_stack(
        [
            random.normal(size=300),
            200 + 0.5 * steps,
            np.where(steps < 150, 200, 300) + random.normal(size=300),
            100.0 * (random.random(300) < 0.05),  # a load that is spiky by nature
            np.where(steps == 7, 1.001, 1.0),  # a last digit that flickers once
            np.where(steps % 9 == 0, np.nan, 1.0),
        ]
    )


def test_honest_data_stays():
    assert not outages(honest_rows()).any()


@pytest.mark.parametrize("column", range(6))
def test_wild_values_go_and_nothing_else(column):
    rows = honest_rows()
    rows[[40, 299]] = 1e6
    # The flicker may go with them.
    assert set(np.flatnonzero(outages(rows)[:, column])) - {7} == {40, 299}


def tapped_stream(seed, changes):
    random = np.random.default_rng(seed)
    tap = np.zeros(1500)
    for number, step in enumerate(changes):
        tap[step:] += (1, -1, -1, 1)[number % 4]
    voltages = 1 + 1e-3 * random.normal(size=(1500, 20)) + np.outer(tap, np.linspace(0.012, 0.016, 20))
    return np.column_stack([voltages, tap])


@pytest.mark.parametrize("monitor", [ZScore, ScanMonitor, RingMonitor, FcmMonitor])
@pytest.mark.parametrize("changes", [[700, 900, 1195], range(95, 1500, 100)], ids=["new", "seen in the baseline"])
def test_a_known_operation_raises_nothing_and_hides_nothing_afterwards(monitor, changes):
    rows = tapped_stream(1, changes)
    rows[1200:1260, 3:9] -= 0.015
    starts = watch([monitor()], rows, CHANNELS).result().detections["start"]
    assert starts.between(1200, 1219).any()
    assert not [start for start in starts for step in changes if step <= start < min(step + 20, 1200)]


def test_an_event_in_the_very_step_of_a_familiar_operation_is_kept():
    rows = tapped_stream(2, range(95, 1500, 100))
    rows[1195:1260, 3:9] -= 0.03
    assert 1195 in watch([ZScore()], rows, CHANNELS).result().detections["start"].tolist()


def test_an_outage_of_a_voltage_near_two_pi_is_no_wrap():
    rows = np.random.default_rng(0).normal(6.26, 0.01, (120, 1))
    rows[110:] = 0
    assert 110 in watch([ZScore()], rows, ["U [kV]"], baseline_steps=100).result().detections["start"].tolist()


def test_the_errors_of_many_operations_do_not_add_up():
    random, operations = np.random.default_rng(0), Operations(50, 1)
    for number in range(101):
        change = np.array([(-1.0) ** number])
        operations.add(change)
        operations.shift(10 * change + random.normal(size=50))
        for _ in range(20):
            operations.leak()
    # Their sum would be off by 10, and their mean by 0.1.
    assert np.sqrt(np.mean((operations.offset - 10) ** 2)) < 0.2


@pytest.mark.parametrize("baseline_steps", [100, 400])
def test_a_schedule_that_rests_at_a_limit_is_no_operation(baseline_steps):
    steps = np.arange(900)
    set_point = np.minimum(100 + 30 * np.sin(2 * np.pi * steps / 288), 85) - 7.5 * (steps >= 790)
    rows = np.column_stack([set_point, (steps >= 600) + 1.0 * (steps >= 601)])
    statuses = Statuses(rows[:baseline_steps], ["gen.0.p_set_mw", "trafo.0.tap_pos"])
    changes = np.vstack([statuses.changes, [statuses.next(row) for row in rows[baseline_steps:]]])
    assert changes[790, 0] == pytest.approx(-7.5, abs=0.1) and np.count_nonzero(changes[:, 0]) < 25
    assert np.flatnonzero(changes[:, 1]).tolist() == [600, 601]


def test_a_unit_that_takes_over_from_one_at_its_limit_is_not_operated():
    steps = np.arange(900)
    total = 200 + 60 * np.sin(2 * np.pi * steps / 288)
    first = np.minimum(total / 2, 115)
    rows = np.column_stack([first, total - first + 7.5 * (steps >= 790)])
    statuses = Statuses(rows[:400], ["gen.0.p_set_mw", "gen.1.p_set_mw"])
    changes = np.vstack([statuses.changes, [statuses.next(row) for row in rows[400:]]])
    assert np.flatnonzero(changes.any(axis=1)).tolist() == [790]
