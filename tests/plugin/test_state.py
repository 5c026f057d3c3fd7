"""`Sentry.save` and `Sentry.load`."""

import json
import logging
from datetime import datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from toys import ZScore, contents, grid, watch

from gridsentry import InputError, RingMonitor, ScanMonitor, Sentry
from gridsentry.controllers import grid_model
from gridsentry.state import folder as state_folder
from gridsentry.state import resuming

NAMES = list("abcd")
SHORT = {"baseline_steps": 100, "hold_steps": 100, "keep_steps": 400, "alarm_budget_per_1000": 0.01}


@pytest.fixture(autouse=True)
def short_states(monkeypatch):
    monkeypatch.setattr(resuming, "RECENT_STEPS", 900)


def noise(steps, seed=1):
    return np.random.default_rng(seed).normal(50, 1, (steps, len(NAMES)))


def go_on(sentry, rows, first):
    return [one for step in range(first, len(rows)) for one in sentry.update(step, rows[step])]


@pytest.mark.parametrize("cut", [0, 40, 100, 215, 260])
def test_a_young_state_goes_on_exactly(cut, tmp_path):
    rows, times = noise(330), pd.date_range("2024-03-31", periods=330, freq="1min", tz="Europe/Berlin")
    rows[200:230, 1] += 15
    rows[290:, 2] -= 15
    rows[240:270, 0] = np.nan

    def feed(sentry, steps):
        for step in steps:
            sentry.update(2 * step, None if 150 <= step < 160 else rows[step], times[step])
        return sentry

    def fresh():
        return Sentry([ScanMonitor(), ZScore()], NAMES, baseline_steps=100, alarm_budget_per_day=0.1, noise={"a": 1})

    feed(fresh(), range(cut)).save(tmp_path)
    resumed = feed(Sentry.load(tmp_path, [ScanMonitor(), ZScore()]), range(cut, 330)).result()
    whole = feed(fresh(), range(330)).result()
    assert len(whole.detections) == 6
    for table in ("detections", "scores", "measurements"):
        pd.testing.assert_frame_equal(getattr(resumed, table), getattr(whole, table))
    assert resumed.time.equals(whole.time) and resumed.summary["missing_steps"] == 10


@pytest.mark.parametrize("monitor", [ScanMonitor, ZScore])
def test_an_old_state_keeps_its_threshold_and_its_open_episode(monitor, tmp_path):
    rows = noise(1400)
    rows[500:520, 0] += 15
    rows[1180:1240, 1] += 15
    rows[1300:1320, 3] += 15
    before = watch([monitor()], rows[:1200], NAMES, **SHORT)
    sentry = Sentry.load(before.save(tmp_path), [monitor()])
    assert sentry.last_step == 1199
    assert [one.start for one in go_on(sentry, rows, 1200)] == [1300]
    result, name = sentry.result(), monitor.kind
    assert result.detections[["start", "stop"]].to_numpy().tolist() == [[500, 520], [1180, 1240], [1300, 1320]]
    thresholds = result.scores[f"{name}.threshold"]
    assert thresholds[1200] == pytest.approx(thresholds[1199], rel=0.1)
    assert result.summary["steps"] == 1400 and len(result.measurements) == 400


def test_the_time_that_it_was_down_raises_nothing_and_an_event_soon_after_is_found(tmp_path):
    steps = np.arange(5000)
    rows = noise(5000) + 10 * np.sin(steps / 500)[:, None]
    rows[2520:2540, 2] += 15
    times, sentry = pd.date_range("2024-01-01", periods=5000, freq="1s"), Sentry(None, NAMES, **SHORT)
    for step in range(1200):
        sentry.update(step, rows[step], times[step])
    sentry = Sentry.load(sentry.save(tmp_path))
    found = [one for row in range(2500, 2545) for one in sentry.update(sentry.last_step + 1, rows[row], times[row])]
    assert [(one.start, one.element) for one in found] == [(1220, "c")]


def test_a_threshold_is_dropped_if_the_monitor_now_scores_on_another_scale(tmp_path):
    class Rewritten(ZScore):
        def score(self, values):
            return 10 * super().score(values)

    rows = noise(1300)
    watch([ZScore()], rows[:1100], NAMES, **SHORT).save(tmp_path)
    assert not go_on(Sentry.load(tmp_path, [Rewritten()]), rows, 1100)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"channels": list("abcx")}, "other channels: it lacks 'x', and it has 'd' besides"),
        ({"channels": list("dcba")}, "another order"),
        ({"monitors": [ScanMonitor()]}, "other monitors: it has 'ring', and not 'scan'"),
        ({"monitors": [RingMonitor()]}, "`ring.window_steps` was 30, and not None"),
        ({"hold_steps": 7}, "`hold_steps` was 500, and not 7"),
        ({"alarm_budget_per_day": 2}, "`alarm_budget_per_day`"),
        ({"noise": 0.5}, "`noise`"),
    ],
)
def test_a_state_for_something_else_is_refused_by_name(given, message, tmp_path):
    watch([RingMonitor(30)], noise(20), NAMES).save(tmp_path)
    assert Sentry.load(tmp_path, channels=NAMES, hold_steps=500).monitors["ring"].window_steps == 30
    with pytest.raises(InputError, match=message):
        Sentry.load(tmp_path, **given)


def test_saving_costs_no_other_state_and_no_file(tmp_path):
    watch([ZScore()], noise(20), NAMES).save(tmp_path / "state")
    (tmp_path / "state.json").write_text("mine")
    before, other = contents(tmp_path), watch(None, noise(20))
    for folder, message in ((tmp_path / "state", "other channels"), (tmp_path, "in the way")):
        with pytest.raises(InputError, match=message):
            other.save(folder)
    with pytest.raises(InputError, match="one of your own"):
        Sentry.load(tmp_path / "state")
    assert contents(tmp_path) == before
    assert Sentry.load(other.save(tmp_path / "state", overwrite=True)).channels == other.channels


def test_a_save_that_fails_at_any_file_leaves_the_last_state(tmp_path, monkeypatch):
    rows = noise(60)
    sentry = watch([ZScore()], rows[:50], NAMES, baseline_steps=20)
    sentry.save(tmp_path)
    go_on(sentry, rows, 50)
    replace = state_folder._replace

    def fail_after_one(*arguments):
        if written:
            raise OSError("The disk is full.")
        written.append(replace(*arguments))

    monkeypatch.setattr(state_folder, "_replace", fail_after_one)
    for attempt in range(20):  # noqa: B007
        written = []
        try:
            sentry.save(tmp_path)
            break
        except OSError:
            assert Sentry.load(tmp_path, [ZScore()]).steps_seen == 50
    assert attempt > 1 and Sentry.load(tmp_path, [ZScore()]).steps_seen == 60


def test_a_state_is_data_and_damage_is_named(tmp_path):
    labels = ["night", 3, None, 2.5, datetime(2024, 1, 1)]
    operations = pd.DataFrame({"$arrays": [0.5]}, ["trafo.0.tap_pos"])
    model = grid_model(grid("case14"))
    sentry = Sentry(None, ["$arrays", "trafo.0.tap_pos"], grid=model, operations=operations, elements={"$arrays": "x"})
    for step, label in enumerate(labels):
        sentry.update(step, [1, 0], label)
    loaded = Sentry.load(sentry.save(tmp_path), grid=model, operations=operations).snapshot()
    assert loaded.times.tolist() == labels and loaded.settings["elements"] == {"$arrays": "x"}
    again = Sentry.load(tmp_path).snapshot().settings["grid"]
    np.testing.assert_equal(again.devices, model.devices)
    assert np.array_equal(again.branches.admittances, model.branches.admittances)

    state = json.loads((tmp_path / "state.json").read_text(), parse_constant=pytest.fail)
    arrays = list((tmp_path / "arrays").iterdir())
    assert all(np.load(path, allow_pickle=False) is not None for path in arrays)
    arrays[0].write_bytes(arrays[0].read_bytes()[:-1])
    with pytest.raises(InputError, match=f"damaged.*{arrays[0].name}"):
        Sentry.load(tmp_path)
    (tmp_path / "state.json").write_text(json.dumps(state | {"format": 99}))
    with pytest.raises(InputError, match="Upgrade"):
        Sentry.load(tmp_path)


def test_a_callback_that_raises_costs_no_step_and_no_other_detection(caplog):
    rows, heard = noise(200), []
    rows[150:160, 1] += 20

    def fail(episode):
        heard.append(episode.monitor)
        raise RuntimeError("The pager is down.")

    with caplog.at_level(logging.ERROR):
        sentry = watch(
            [ZScore(), ScanMonitor()], rows, baseline_steps=100, on_detection=fail, alarm_budget_per_1000=0.1
        )
    assert heard == ["z", "scan"] and sentry.steps_seen == 200 and "The pager is down." in caplog.text


def test_only_episodes_from_before_the_saved_steps_are_forgotten():
    rows = noise(1400)
    for start in (150, 250, 550, 950, 1350):
        rows[start : start + 5, 1] += 20
    sentry = watch([ZScore()], rows, baseline_steps=100, alarm_budget_per_1000=0.01)
    sentry.forget_episodes(1)
    assert [one.start for one in sentry.episodes] == [550, 950, 1350]


@pytest.mark.parametrize(("period", "gap"), [(96, 40), (96, 333), (288, 1300), (288, 100_003), (1440, 5000)])
def test_a_gap_of_any_length_in_a_daily_cycle_raises_nothing_and_costs_no_sensitivity(period, gap):
    steps = np.append(np.arange(1200), 1200 + gap + np.arange(40))
    rows = noise(len(steps)) + np.outer(np.sin(2 * np.pi * steps / period), [8, 15, 22, 30])
    rows[1220:, 2] += 12
    sentry = Sentry(None, NAMES, alarm_budget_per_1000=0.1)
    found = [row for row, step in enumerate(steps) for _ in sentry.update(int(step), rows[row])]
    assert len(found) == 1 and 1220 <= found[0] <= 1222


def test_a_state_of_format_1_with_a_grid_goes_on():
    """A load step at bus 4 of case9 began at step 40, and is still on. Never write the folder again."""
    sentry = Sentry.load(Path(__file__).parents[1] / "state_1" / "sentry")
    before = sentry.result()
    assert str(before.time.iloc[-1]) == "2024-03-31 11:45:00+02:00"
    assert not sentry.update(44, before.measurements.iloc[-3], before.time.iloc[-1] + pd.Timedelta("15min"))
    found = [(one.monitor, one.start, one.element.split("|")[0], one.outcome) for one in sentry.episodes]
    assert found == [("wls", 40, "bus.4", "open"), ("scan", 40, "bus.4", "open")] and not sentry.errors


@pytest.mark.parametrize("turning", [False, True])
@pytest.mark.parametrize("gap", [300, 50_000, 3_000_000])
def test_a_gap_in_phase_angles_raises_nothing_however_often_they_have_turned(gap, turning):
    random, steps = np.random.default_rng(1), np.append(np.arange(700), 700 + gap + np.arange(40))
    common = turning * (0.1 * steps + 300 * np.sin(steps / 3000))
    rows = common[:, None] + [0, -10, 170, -120] + random.normal(0, 0.02, (len(steps), 4))
    rows[720:, 2] += 2
    sentry = Sentry(None, [f"{name}.angle_deg" for name in NAMES], alarm_budget_per_1000=0.01)
    found = [row for row, step in enumerate(steps) for _ in sentry.update(int(step), (rows[row] + 180) % 360 - 180)]
    assert found[0] == 720
