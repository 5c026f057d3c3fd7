"""ScanMonitor through Sentry, on a toy grid: a daily curve, slow local loads and meter noise."""

import pickle
from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import lfilter
from toys import watch

from gridsentry import ScanMonitor

STEPS, BASELINE, ONSET, CHANNELS, PLACE = 1100, 500, 700, 24, 7
AGE = np.arange(STEPS) - ONSET
ON, PULSE = AGE >= 0, (AGE >= 0) & (AGE < 150)
# So low a budget leaves no false alarm to confuse a count of detections.
STRICT = {"baseline_steps": BASELINE, "alarm_budget_per_1000": 0.1}


def background(seed=0, channels=CHANNELS, steps=STEPS, noise=1.0):
    random = np.random.default_rng(seed)
    daily = np.outer(np.sin(2 * np.pi * np.arange(steps) / 288), random.uniform(5, 15, channels))
    loads = lfilter([0.2], [1, -0.95], random.normal(size=(steps, 3)), axis=0) @ random.normal(size=(3, channels))
    return 1000 + daily + loads + noise * random.normal(size=(steps, channels))


def with_event(shape, place=PLACE, rows=None):
    rows = background() if rows is None else rows
    rows[:, place] += shape
    return rows


def detections(rows, channels=None, lost=0, **settings):
    """Those of changes. Beside them there must be so many of `lost` readings."""
    result = watch([ScanMonitor()], rows, channels, **STRICT | settings).result()
    assert result.summary["monitors"]["scan"]["error"] is None
    assert np.isfinite(result.scores["scan.score"].iloc[result.summary["baseline_steps"] :]).all()
    changes = result.detections[~result.detections["diagnosis"].isin(["bad_data"])]
    assert len(result.detections) - len(changes) == lost
    return list(zip(changes["start"], changes["element"], strict=True))


def assert_one(found, within, element=f"meter {PLACE}"):
    assert len(found) == 1, found
    assert ONSET <= found[0][0] < ONSET + within
    assert element in (None, found[0][1])


NOISE = np.random.default_rng(9).normal(size=STEPS)
SHAPES = {
    "small step": (3.5 * ON, 20),
    "huge step": (1e6 * ON, 1),
    "pulse and its end": (10 * PULSE, 2),
    "spike": (30 * (AGE == 0), 1),
    "ramp that drops back": (np.clip(AGE / 20, 0, 1) * 60 * PULSE, 8),
    "drift": (0.05 * AGE * ON, 150),
    "oscillation": (4 * np.sin(0.6 * AGE) * ON, 50),
    "huge oscillation": (200 * np.sin(0.2 * AGE) * PULSE, 3),
    "growing variance": (NOISE * ON * AGE / 50, 200),
    "noisy spell": (40 * NOISE * PULSE, 3),
}


@pytest.mark.parametrize("name", [name for name in SHAPES if name != "drift"])
def test_one_event_gives_one_detection_at_its_place(name):
    shape, within = SHAPES[name]
    assert_one(detections(with_event(shape)), within)


def test_a_drift_no_steeper_than_the_daily_curve_is_mostly_found_and_mostly_once():
    runs = [detections(with_event(SHAPES["drift"][0], rows=background(seed))) for seed in range(10)]
    assert all(start >= ONSET and element == f"meter {PLACE}" for found in runs for start, element in found)
    assert sum(map(bool, runs)) >= 9 and sum(len(found) == 1 for found in runs) >= 8


@pytest.mark.parametrize("quiet_noise", [False, True])
def test_a_shift_common_to_all_channels_is_found(quiet_noise):
    rows = np.random.default_rng(1).normal(size=(STEPS, CHANNELS)) if quiet_noise else background()
    assert_one(detections(rows + (1 if quiet_noise else 4) * ON[:, None]), 20, element=None)


def test_more_noise_in_all_channels_is_found():
    rows = np.random.default_rng(1).normal(size=(STEPS, 100)) * (1 + 0.3 * ON[:, None])
    assert ONSET <= detections(rows)[0][0] < ONSET + 60


@pytest.mark.parametrize("first", ["huge step", "huge oscillation", "noisy spell", "drift"])
def test_a_second_event_elsewhere_opens_its_own_detection(first):
    rows = with_event(60 * (AGE >= 140), 15, with_event(SHAPES[first][0]))
    assert detections(rows)[1:] == [(ONSET + 140, "meter 15")]


def test_a_much_larger_event_in_the_same_place_opens_its_own_detection():
    found = detections(with_event(8 * np.sin(0.6 * AGE) * ON + 200 * (AGE >= 60)))
    assert found[1:] == [(ONSET + 60, f"meter {PLACE}")]


def test_a_small_event_is_found_after_a_permanent_change():
    found = detections(with_event(500 * ON + 5 * (AGE >= 330)))
    assert len(found) == 2 and 0 <= found[1][0] - ONSET - 330 < 20


def test_an_opposite_step_elsewhere_is_not_taken_for_the_end():
    rows = background()
    rows[ON] += 20 + 60 * np.eye(CHANNELS)[3]
    rows[AGE >= 200] -= 20 + 60 * np.eye(CHANNELS)[20]
    assert [start for start, _ in detections(rows)] == [ONSET, ONSET + 200]


def blanked(rows, where):
    rows[where] = np.nan
    return rows


def deadbanded(rows, band):
    for step in range(1, len(rows)):
        rows[step] = np.where(np.abs(rows[step] - rows[step - 1]) > band, rows[step], rows[step - 1])
    return rows


UNTIDY = {
    "a tenth missing": lambda rows: blanked(rows, np.random.default_rng(2).random(rows.shape) < 0.1),
    "missing steps": lambda rows: blanked(rows, np.r_[100:140, 560:640, 660, 670:673]),
    "a channel dies": lambda rows: blanked(rows, np.s_[550:, 0]),
    "channels return": lambda rows: blanked(rows, np.s_[400:620, :4]),
    "a channel arrives": lambda rows: blanked(rows, np.s_[:560, 0]),
    "a channel never reads": lambda rows: blanked(rows, np.s_[:, 0]),
    "constant channels": lambda rows: np.column_stack([rows, np.zeros(STEPS), np.full(STEPS, 7.0)]),
    "copies": lambda rows: np.hstack([rows, rows]),
    "quantised": lambda rows: np.round(rows / 4) * 4,
    "deadbanded": lambda rows: deadbanded(rows, 3),
    "wild values in the baseline": lambda rows: np.where(np.isin(AGE, [-650, -250])[:, None], 0, rows),
}


@pytest.mark.parametrize("name", UNTIDY)
def test_untidy_streams_neither_alarm_nor_blind(name):
    lost = name in ("missing steps", "a channel dies")
    found = detections(UNTIDY[name](with_event(40 * PULSE)), lost=lost)
    # An exact copy is as much to blame.
    assert_one(found, 3, None)
    assert found[0][1] in (f"meter {PLACE}", f"meter {PLACE + CHANNELS}")


@pytest.mark.parametrize("still", [False, True])
def test_zero_noise(still):
    rows = np.full((STEPS, CHANNELS), 1000.0) if still else background(noise=0)
    rows += 1e-10 * np.random.default_rng(3).normal(size=rows.shape)
    assert_one(detections(with_event(0.5 * PULSE, rows=rows)), 1)


def test_a_flickering_digit_is_learnt():
    rows = np.column_stack([background(steps=3000), np.full(3000, 50.0)])
    rows[BASELINE:, -1] += np.arange(3000 - BASELINE) // 100 % 2
    rows[2950:, -1] += 20
    assert [start for start, element in detections(rows) if element == f"meter {CHANNELS}" and start >= 1800] == [2950]


@pytest.mark.parametrize(("channels", "baseline"), [(1, 50), (2, 50), (3, 500), (300, 50)])
def test_any_width_and_a_short_baseline(channels, baseline):
    rows = background(4, channels, baseline + 30)
    rows[baseline + 20 :, 0] += 100
    assert detections(rows, baseline_steps=baseline) == [(baseline + 20, "meter 0")]


@settings(max_examples=5)
@given(st.lists(st.integers(-12, 12), min_size=6, max_size=6), st.integers(0, 99))
def test_units_do_not_matter(powers, seed):
    rows = with_event(60 * PULSE, 2, background(seed, 6))[400:760]
    plain, scaled = (detections(table, baseline_steps=200) for table in (rows, rows * 10.0 ** np.array(powers)))
    assert "meter 2" in dict(plain).values()
    assert plain == scaled


def tapped(rows, first_step=40, every=45):
    tap = (np.arange(STEPS) + every - first_step) // every % 2
    names = [f"bus.{bus}.vm_pu" for bus in range(CHANNELS)] + ["trafo.0.tap_pos"]
    return np.column_stack([rows * (1 + 0.15 * tap[:, None]), tap]), names


@pytest.mark.parametrize("steps_after_tap", [0, 2, 20])
def test_taps_raise_nothing_and_hide_nothing(steps_after_tap):
    rows, names = tapped(with_event(25 * ON), (ONSET - steps_after_tap) % 45)
    assert_one(detections(rows, names), 2, f"bus.{PLACE}")


def test_channels_are_ranked_and_elements_follow_the_context():
    rows = with_event(20 * ON, 3, with_event(40 * ON))
    names = [f"load.{number}.p_mw" for number in range(CHANNELS)]
    seen = []
    watch([ScanMonitor()], rows, names, elements={"load.7": "bus.99"}, on_detection=seen.append, **STRICT)
    assert seen[0].element == "bus.99"
    assert seen[0].finding.channels[:2] == ("load.7.p_mw", "load.3.p_mw")


def test_memory_is_bounded_and_a_pickled_monitor_carries_on():
    rows, monitor, sizes = background(channels=3, steps=11_000), ScanMonitor(), []
    monitor.fit(pd.DataFrame(rows[:BASELINE]))
    for part in (rows[BASELINE:5000], rows[5000:-1]):
        for values in part:
            monitor.score(values)
            monitor.learn(values, True)
        sizes.append(len(pickle.dumps(monitor)))
    assert sizes[1] < 1.1 * sizes[0]
    twin = pickle.loads(pickle.dumps(monitor))
    assert [twin.score(rows[-1] + 50) for _ in range(3)] == [monitor.score(rows[-1] + 50) for _ in range(3)]


def test_frequent_large_events_leave_it_sensitive():
    rows, onsets = background(steps=3000), range(600, 2950, 80)
    for number, onset in enumerate(onsets):
        rows[onset : onset + 30, number % CHANNELS] += 20 * 1.3 ** (len(onsets) - 1 - number)
    assert set(onsets) <= {start for start, _ in detections(rows, alarm_budget_per_1000=1)}


def wandering(seed, steps, channels, memory):
    """Independent channels of unit deviation."""
    noise = np.random.default_rng(seed).normal(size=(steps + 30, channels))
    return lfilter([np.sqrt(1 - memory**2)], [1, -memory], noise, axis=0)[30:]


def false_alarms(rows, baseline):
    """At the default budget. A large event in the last step must be found."""
    rows[-1, 0] += 100
    *false, (start, _) = detections(rows, baseline_steps=baseline, alarm_budget_per_1000=1)
    assert start == len(rows) - 1
    return len(false)


def test_short_baselines_keep_the_budget():
    runs = list(product(range(3), (10, 20, 50), (1, 3, 20), (0, 0.8)))
    alarms = sum(
        false_alarms(wandering(seed, steps + 51, channels, memory), steps)
        for seed, (_, steps, channels, memory) in enumerate(runs)
    )
    assert alarms <= 2 * len(runs) * 50 / 1000


@pytest.mark.parametrize(("channels", "memory"), [(1, 0), (20, 0), (118, 0), (118, 0.8)])
def test_a_short_baseline_still_finds_ten_deviations(channels, memory):
    found = 0
    for seed in range(5):
        rows = wandering(seed, 65, channels, memory)
        rows[55:, 0] += 10
        found += "meter 0" in dict(detections(rows, baseline_steps=50, alarm_budget_per_1000=1)).values()
    assert found >= 4


def test_an_event_that_swells_over_a_few_steps_is_one_detection():
    assert_one(detections(with_event(np.select([AGE == 0, AGE == 1, ON], [15, 70, 2000]))), 1)


@pytest.mark.parametrize("steps_later", [1, 2, 3])
def test_a_small_alarm_does_not_swallow_a_large_event_elsewhere(steps_later):
    found = detections(with_event(2000 * (steps_later <= AGE), 15, with_event(15 * ON)))
    assert found[:2] == [(ONSET, f"meter {PLACE}"), (ONSET + steps_later, "meter 15")]


def test_channels_that_wander_by_themselves_keep_the_budget_as_the_run_grows():
    assert sum(false_alarms(wandering(seed, 701, 118, 0.8), 200) for seed in range(3)) <= 3


def test_a_move_that_began_in_the_baseline_can_end_a_change():
    steps = np.arange(5400)[:, None]
    counts = np.random.default_rng(5).poisson(30 + 15 * np.sin(2 * np.pi * steps / 48) * np.ones(3))
    result = watch([ScanMonitor()], counts[:450].astype(float), baseline_steps=400).result()
    assert result.summary["monitors"]["scan"]["error"] is None


def under_redispatch(levels, partners=None):
    """Two directions jump from the start. In the end, `levels` gives the course of a third, which `partners` join."""
    random = np.random.default_rng(3)
    units = np.repeat(random.choice([-1.0, 0, 1], (STEPS // 25, 2)), 25, axis=0)
    if partners:
        units[-69 * len(levels) :] += np.repeat(partners, 69, axis=0)
    known = units @ random.normal(0, 100, (2, CHANNELS))
    third = np.append(np.zeros(STEPS - 69 * len(levels)), np.repeat(levels, 69))
    return [start for start, _ in detections(with_event(third, rows=background() + known))]


def test_jumps_that_recur_only_after_the_baseline_become_normal():
    assert max(under_redispatch([60, 110, 70, 0, -80, 0, 90])) < 800


def test_a_unit_that_trades_with_a_second_partner_is_normal():
    assert under_redispatch([60, 20, 90, 0], [(-0.6, 0), (-0.6, 0.4), (-1, 0.4), (0, 0)]) == [STEPS - 69 * 4]


def test_a_fault_that_ends_with_a_normal_jump_is_found_again():
    assert under_redispatch([60, 0, 60], [(0, 0), (1, 0), (1, 0)]) == [STEPS - 69 * 3, STEPS - 69]


def test_a_fault_that_grows_in_stages_among_normal_jumps_is_found_again():
    assert under_redispatch([60, 120, 180, 240, 0, 60])[-1] == STEPS - 69


def test_a_fault_that_recurs_among_normal_jumps_never_does():
    assert under_redispatch([60, 0, 60, 0, 60, 0, 60]) == [617, 755, 893, 1031]


def test_a_holiday_in_the_history_does_not_excuse_the_next():
    steps = np.arange(2400)
    dips = sum(np.exp(-(((steps - middle) / 25) ** 4)) for middle in (300, 2300))
    rows = lfilter([1], [1, -0.8], np.random.default_rng(0).normal(size=2400)) - 9 * dips
    assert any(2270 < start < 2330 for start, _ in detections(rows[:, None], baseline_steps=2200))


def test_the_onset_of_a_step_in_many_channels_is_its_own_step():
    follower = watch([ScanMonitor()], background()[:600], **STRICT).monitors["scan"].forecaster
    for values in background()[600:603] + np.outer([0, 0, 1], np.linspace(-40, 40, CHANNELS)):
        follower.advance(values, values)
    assert follower.steps.likeliest_age() == 0


def test_a_baseline_that_keeps_surprising_the_first_model_is_still_learnt():
    rows = background()
    rows[220:, PLACE] += 300 * np.sin(0.1 * np.arange(STEPS - 220))
    assert_one(detections(with_event(30 * ON, 3, rows)), 2, "meter 3")
