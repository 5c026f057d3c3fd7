"""ScanMonitor on a few draws of each family of plain, large events, and under jumps that recur."""

import numpy as np
import pytest
from scipy.signal import lfilter
from toys import watch

from benchmarks.field import families
from gridsentry import FcmMonitor, ScanMonitor


@pytest.mark.parametrize("family", families.FAMILIES)
def test_plain_events_are_reported_rightly(family):
    # So low a budget leaves no false alarm to confuse a count of detections.
    runs = [(stream, stream.watch(ScanMonitor(), alarm_budget_per_1000=0.2)) for stream in families.draws(family, 7, 3)]
    assert [families.mistake(*run) for run in runs] == [None] * 3


def redispatched(seed):
    """Unit noise on 12 channels, which jump by hundreds of deviations along one direction every 25 steps."""
    random = np.random.default_rng(seed)
    direction = random.normal(0, 300, 12)
    levels = np.repeat(random.uniform(-1, 1, 40), 25)
    return 5000 + random.normal(size=(1000, 12)) + np.outer(levels, direction), direction


@pytest.mark.parametrize("seed", range(2))
def test_recurring_jumps_are_normal_and_a_bias_among_them_is_found(seed):
    rows, _ = redispatched(seed)
    rows[910:940, 4] += 100
    result = watch([ScanMonitor()], rows).result()
    found = result.detections.set_index("start")
    assert found.loc[910, "element"] == "meter 4" and len(found) <= 2
    assert result.scores["scan.threshold"].max() < 15


@pytest.mark.parametrize(("change", "normal"), [("same", True), ("turned", False), ("larger", False)])
def test_a_jump_is_normal_only_in_the_direction_and_size_that_recur(change, normal):
    rows, direction = redispatched(2)
    rows[610:] += {"same": direction / 2, "turned": np.roll(direction, 1) / 2, "larger": 30 * direction}[change]
    assert (610 not in watch([ScanMonitor()], rows[:620]).result().detections["start"].tolist()) == normal


def switched(seed, days=8):
    """A load that is on from nine to five, and a voltage that sags with it."""
    on = np.tile((np.arange(96) >= 36) & (np.arange(96) < 68), days)
    return on, np.random.default_rng(seed).normal([20, 400], size=(len(on), 2)) + np.outer(on, [80, -60])


@pytest.mark.parametrize("seed", range(3))
def test_a_switched_load_that_stays_away_for_a_day_is_found(seed):
    on, rows = switched(seed)
    rows[576:672] -= np.outer(on[576:672], [80, -60])
    (found,) = watch([ScanMonitor()], rows, alarm_budget_per_1000=0.1).result().detections.itertuples()
    assert 612 <= found.start < 644 and found.alarm_off < 700


@pytest.mark.parametrize(("channels", "size"), [(1, 200), (2, 200), (2, 120)])
def test_a_switched_load_that_jumps_as_it_never_did_is_found(channels, size):
    rows = switched(4)[1][:, :channels]
    rows[620:635, 0] += size
    (found,) = watch([ScanMonitor()], rows, alarm_budget_per_1000=0.1).result().detections.itertuples()
    assert (found.start, found.stop, found.element) == (620, 635, "meter 0")
    assert found.size == pytest.approx(size, rel=0.1)


def test_a_heater_that_runs_in_short_spells_is_normal_and_its_fault_is_found():
    random = np.random.default_rng(3)
    on = np.repeat(np.arange(100) % 2, np.tile([28, 5], 50) + random.integers(-1, 2, 100))[:1500]
    power = on * random.normal(5, 0.05, 1500)
    power[1101:1160] += random.normal(1, 0.05, 59) * 15
    found = watch([ScanMonitor()], power[:, None], baseline_steps=1000).result().detections
    assert 1101 in found["start"].tolist() and found["peak_score"].max() > 50 and len(found) <= 3


@pytest.mark.parametrize("starts", [[100], [100, 300]])
def test_outages_with_sloping_edges_in_the_baseline_do_not_make_the_next_one_normal(starts):
    flow = np.random.default_rng(6).normal(100, 0.5, 700)
    for start in (*starts, 600):
        flow[start : start + 18] -= np.r_[45, 47, [75] * 12, 60, 40, 25, 10]
    result = watch([ScanMonitor()], flow[:, None], alarm_budget_per_1000=0.1).result()
    assert result.detections["start"].tolist() == [600]
    assert sorted(one["start"] for one in result.summary["left_out"]) == starts


def test_a_change_stays_open_under_a_far_larger_one():
    random = np.random.default_rng(0)
    rows = random.normal(size=(900, 4)) + 0.3 * random.normal(size=(900, 4)).cumsum(axis=0)
    rows[600:780, 0] += 60
    rows[630:700, 0] += 900
    result = watch([ScanMonitor()], rows, alarm_budget_per_1000=0.1).result()
    assert result.detections[["start", "stop"]].values.tolist() == [[600, 780], [630, 700]]
    assert result.scores["scan.alarm"][600:780].all()


def test_an_outlier_at_the_first_step_of_a_change_is_no_second_change():
    rows = np.random.default_rng(1).standard_t(3, size=(2600, 40))
    for start in range(1100, 2600, 100):
        rows[start : start + 40, start // 100] += 200
    found = watch([ScanMonitor()], rows, baseline_steps=1000).result().detections
    assert (found["start"] % 100 == 0).sum() == 15
    assert not ((found["start"] % 100).between(1, 20) | (found["start"] % 100).between(41, 60)).any()


@pytest.mark.parametrize("code", [1e15, 1e20, -1e28])
def test_a_code_far_beyond_a_meters_range_hides_no_later_event(code):
    rows = 50 + np.random.default_rng(2).normal(size=(700, 3))
    rows[550:553, 0] = code
    rows[600:660, 0] += 20
    found = watch([ScanMonitor()], rows, alarm_budget_per_1000=0.1).result().detections
    assert found[["start", "stop"]].values.tolist() == [[552, 553], [600, 660]]
    assert found["diagnosis"][0] == "bad_data"


@pytest.mark.parametrize("seed", range(6))
def test_long_gaps_in_every_channel_of_the_baseline_blind_nothing(seed):
    random = np.random.default_rng(seed)
    rows = 100 + random.normal(size=(460, (1, 3, 12)[seed % 3]))
    for column in rows.T:
        for start in random.integers(0, 200, 2):
            column[start : start + random.integers(60, 100)] = np.nan
    rows[420:440, 0] += 50
    result = watch([ScanMonitor()], rows, baseline_steps=300).result()
    assert result.summary["monitors"]["scan"]["error"] is None
    assert 420 in result.detections["start"].tolist() and len(result.detections) <= 2


@pytest.mark.parametrize("seed", range(3))
def test_a_modest_change_that_outlasts_refits_still_ends_when_it_does(seed):
    rows = np.random.default_rng(seed).normal(size=(800, 4))
    rows[450:750, 1] += 8
    found = watch([ScanMonitor()], rows, baseline_steps=400).result().detections
    (change,) = found[found["start"].between(450, 453)].itertuples()
    assert abs(change.stop - 750) <= 3 and change.outcome == "cleared"


def test_a_change_that_becomes_normal_is_not_reported_again():
    rows = np.random.default_rng(3).normal(size=(800, 8))
    rows[650:, 3] += 30
    found = watch([ScanMonitor()], rows, baseline_steps=400, hold_steps=100).result().detections
    assert found[["start", "stop", "outcome"]].values.tolist() == [[650, 750, "new_normal"]]


def test_one_channel_with_bursts_leaves_the_others_sensitive():
    random = np.random.default_rng(5)
    rows = random.normal(size=(1500, 10))
    for start in range(30, 1500, 90):
        rows[start : start + 12, 0] += random.uniform(4, 6)
    rows[1260:1290, 5] += 2.5
    found = watch([ScanMonitor()], rows, baseline_steps=1000).result().detections
    assert found.loc[found["start"].between(1260, 1280), "element"].tolist() == ["meter 5"]
    assert len(found) <= 3


def test_a_change_that_varies_with_the_load_ends_with_one_detection():
    random = np.random.default_rng(2)
    rows = random.normal(size=(700, 30))
    rows[550:580] += np.outer(np.linspace(1, 1.12, 30), random.normal(0, 200, 30))
    (found,) = watch([ScanMonitor()], rows).result().detections.itertuples()
    assert (found.start, found.stop) == (550, 580) and found.alarm_off < 590


def test_a_collapse_in_the_direction_of_a_blip_gets_its_own_size():
    random = np.random.default_rng(0)
    rows = 20_000 + 12 * random.normal(size=(450, 1)) + 2 * random.normal(size=(450, 3))
    rows[400:403] += np.array([[140], [30], [-1200]])
    rows[403:] -= 19_980
    found = watch([ScanMonitor()], rows, baseline_steps=300).result().detections.set_index("start")
    assert 0 < found.loc[400, "size"] < 300
    assert found.loc[402:403, "size"].sum() == pytest.approx(-20_000, rel=0.1)


def test_a_spike_that_is_over_does_not_swell_into_the_next_event():
    rows = np.random.default_rng(0).normal(size=(150, 20)) + 400 * np.sin(np.arange(150) / 4)[:, None]
    rows[100, :3] += [400, -300, 200]
    rows[102, 10:13] += [400, -300, 200]
    assert {100, 102} <= set(watch([ScanMonitor()], rows, baseline_steps=90).result().detections["start"])


def test_a_spike_is_no_change_of_level():
    rows = np.random.default_rng(0).normal(size=(1050, 40))
    rows[1000, 3] += 80
    scores = watch([ScanMonitor()], rows, baseline_steps=900).result().scores
    is_quiet = scores["scan.score"] < scores["scan.threshold"]
    assert not is_quiet[1000] and is_quiet.loc[1003:1040].all()


def test_a_slow_change_may_become_normal_with_another_number_of_factors():
    random = np.random.default_rng(1)
    rows = random.normal(size=(900, 12))
    rows[500:] += 0.2 * np.sin(np.arange(400) / 9)[:, None] * np.arange(400)[:, None] * random.normal(size=12)
    result = watch([ScanMonitor()], rows, baseline_steps=400, hold_steps=100).result()
    assert result.summary["monitors"]["scan"]["error"] is None
    assert "new_normal" in set(result.detections["outcome"])


def daily(seed, channels, steps=900):
    """Unit noise with Student's tails on a cycle of 96 steps."""
    random = np.random.default_rng(seed)
    phases = 2 * np.pi * np.arange(steps)[:, None] / 96 + random.uniform(0, 1, channels)
    return 200 + 8 * np.sin(phases) + random.standard_t(4, (steps, channels))


def found_in(rows, monitor=ScanMonitor):
    return watch([monitor()], rows, baseline_steps=600, alarm_budget_per_1000=0.2).result().detections


@pytest.mark.parametrize(("value", "diagnosis"), [(-9999, "bad_data"), (400, None)])
def test_a_meter_that_sticks_out_of_range_is_one_detection_wherever_in_a_block_it_returns(value, diagnosis):
    for start in range(700, 716, 3):
        rows = daily(start, 4)
        rows[start : start + 40, 0] = value
        (found,) = found_in(rows).query("start >= @start").fillna({"diagnosis": ""}).itertuples()
        assert (found.start, found.stop, found.diagnosis) == (start, start + 40, diagnosis or "")


def test_a_code_in_one_meter_hides_no_loss_of_another():
    rows = daily(1, 4)
    rows[700:, 0], rows[750:800, 1] = -9999, np.nan
    assert found_in(rows).query("diagnosis == 'bad_data'")["element"].tolist() == ["meter 0", "meter 1"]


def test_under_heavy_tails_a_large_event_just_after_a_small_one_is_its_own():
    starts = []
    for seed in range(8):
        rows = daily(seed, 30, 760)
        rows[700:710, 0] += 12
        rows[712:740, 0] -= 80
        starts += found_in(rows)["start"].tolist()
    assert starts.count(712) >= 7


def test_a_slide_that_ends_with_a_jump_stops_there():
    for seed in range(3):
        rows = daily(seed, 4, 1100)
        rows[650:1000, 0] += np.linspace(0, 40, 350)
        assert found_in(rows).query("start < 1000")["stop"].max() == 1000


def test_a_flow_that_often_stops_may_stop_again_but_not_fall_by_a_part():
    rows = daily(0, 3)
    for start in (60, 200, 340, 480, 680):
        rows[start : start + 25, 0] = 0
    rows[800:830, 0] -= 50
    assert found_in(rows)[["start", "stop"]].values.tolist() == [[800, 830]]


def test_fcm_does_not_learn_a_clear_fault_that_heavy_tails_keep_near_its_limit():
    rows = daily(3, 30, 1100)
    for start in (starts := [700, 800, 900, 1000]):
        rows[start : start + 20, 3] += 45
    assert set(starts) <= set(found_in(rows, FcmMonitor)["start"])


def coloured(random, channels, memory):
    return lfilter([np.sqrt(1 - memory**2)], [1, -memory], random.normal(size=(2200, channels)), axis=0)[300:]


@pytest.mark.parametrize("seed", [12, 39])
def test_the_end_of_a_slide_that_began_as_a_faint_step_opens_no_alarm(seed):
    random = np.random.default_rng(seed)
    rows = 0.05 * coloured(random, 3, 0.995) @ random.normal(size=(3, 24)) + 0.01 * coloured(random, 24, 0.3)
    rows = (230 + rows).round(3)
    rows[1100:1500, 0] += np.linspace(0, 6 * rows[:, 0].std(), 400)
    found = watch([ScanMonitor()], rows[:1600], baseline_steps=1000).result().detections
    assert found["stop"].iloc[-1] == 1500 and set(found["outcome"]) == {"cleared"}
