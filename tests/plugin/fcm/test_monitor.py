"""`FcmMonitor` behind a `Sentry`, on made-up streams of ten noisy loads seen through forty meters."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from toys import watch

from gridsentry import FcmMonitor, InputError, Sentry

STEPS, BASELINE, NOISE = np.arange(620), 300, 0.1
DAILY = 1 + 0.15 * np.sin(2 * np.pi * STEPS / 288)
REGIMES = np.array([0.7, 1.0, 1.3, 1.0, 0.7, 1.3])[STEPS // 35 % 6]
_random = np.random.default_rng(0)
SENSITIVITIES = 20 * _random.normal(size=(10, 40)) * (_random.random((10, 40)) < 0.4)
LOAD, OTHER_LOAD, METER = SENSITIVITIES[2], SENSITIVITIES[4], np.eye(40)[3]
TRIP = 30 * _random.normal(size=40) * (_random.random(40) < 0.3)


def stream(factor=DAILY, seed=4, noise=NOISE):
    random = np.random.default_rng(seed)
    wander = lfilter([0.003], [1, -0.95], random.normal(size=(len(factor), 10)), axis=0)
    return factor[:, None] * (1 + wander) @ SENSITIVITIES + noise * random.normal(size=(len(factor), 40))


def event(start, stop, pattern, course=1.0):
    return np.outer(((start <= STEPS) & (stop > STEPS)) * course, pattern)


def run(rows, monitor=None, **settings):
    # A strict budget keeps chance alarms out of tests that count detections.
    settings = {"baseline_steps": BASELINE, "alarm_budget_per_1000": 0.1} | settings
    result = watch([monitor or FcmMonitor()], rows, **settings).result()
    assert result.summary["monitors"]["fcm"]["error"] is None
    assert np.isfinite(result.scores["fcm.score"].iloc[settings["baseline_steps"] :]).all()
    return result


def starts(result):
    return result.detections["start"].tolist()


@pytest.mark.parametrize(
    ("pattern", "course", "delay"),
    [
        (1.5 * METER, 1.0, 0),
        (0.15 * LOAD, 1.0, 0),
        (TRIP, DAILY, 0),
        (2 * LOAD, np.clip((STEPS - 399) / 20, 0, 1), 0),
        (TRIP, 10.0 ** np.clip(STEPS - 402, -2, 0), 1),
        (0.15 * METER, STEPS - 399, 8),
        (0.3 * LOAD, np.sin(2 * np.pi * (STEPS - 399) / 4), 0),
        (0.3 * LOAD, np.sin(2 * np.pi * (STEPS - 399) / 12), 0),
    ],
    ids=["bias", "load", "trip", "ramp", "sag", "drift", "fast oscillation", "oscillation"],
)
def test_one_event_gives_one_detection_that_lasts_as_long(pattern, course, delay):
    (found,) = run(stream() + event(400, 470, pattern, course)).detections.itertuples()
    assert 400 <= found.start <= 400 + delay
    assert 468 <= found.stop <= 485
    assert pattern[int(found.element.split()[1])] != 0


def test_a_lasting_fault_stays_in_alarm_and_then_becomes_the_new_normal():
    result = run(stream() + event(350, 1000, TRIP, DAILY) + event(580, 590, 2 * METER), FcmMonitor(hold_steps=120))
    assert result.detections[["start", "outcome"]].to_numpy().tolist() == [[350, "new_normal"], [580, "cleared"]]
    assert result.scores["fcm.alarm"].loc[350:460].all()
    assert not result.scores["fcm.alarm"].loc[480:579].any()
    worst = f"meter {np.abs(TRIP).argmax()}"
    reading, lower, upper = (
        table.loc[350:460, worst]
        for table in (result.measurements, *map(result.tables.get, ("fcm.lower", "fcm.upper")))
    )
    assert ((reading < lower) | (reading > upper)).all()


@pytest.mark.parametrize(
    ("first", "second"),
    [(TRIP, 0.4 * OTHER_LOAD), (2 * METER, 40 * METER), (2 * METER, -40 * METER)],
)
def test_a_second_event_opens_its_own_detection(first, second):
    found = run(stream() + event(400, 500, first) + event(430, 460, second)).detections
    assert found[["start", "stop"]].to_numpy().tolist() == [[400, 500], [430, 460]]


def test_known_regimes_switch_silently_and_a_fault_among_them_does_not():
    result = run(stream(REGIMES) + event(440, 480, 2 * METER))
    assert starts(result) == [440]
    switches = result.scores.index[result.scores["fcm.switch"] == 1]
    assert switches.difference([455]).tolist() == [315, 350, 385, 420, 490, 525, 560, 595]
    assert len(result.tables["fcm.centres"]) >= 3


def test_clusters_know_a_regime_from_one_switch_and_no_other_level():
    factor = np.where(STEPS >= 595, 1.3, np.where(STEPS // 170 % 2, 1.0, 0.7))
    assert starts(run(stream(factor))) == [595]
    assert starts(run(stream(factor), FcmMonitor(clusters=1)))[0] == 340


def test_a_fault_that_became_the_new_normal_is_no_regime():
    rows = stream() + event(320, 480, TRIP) + event(580, 600, TRIP)
    assert 580 in starts(run(rows, FcmMonitor(hold_steps=30)))


def test_a_jump_that_it_is_told_of_leaves_no_echo():
    rows = stream() + event(320, 1000, 0.3 * LOAD) + event(330, 1000, 2 * METER)
    monitor = FcmMonitor().fit(pd.DataFrame(rows[:BASELINE]))
    scores = [monitor.score(values) for values in rows[BASELINE:323]]
    monitor.jumped(0.3 * LOAD, 3)
    later = [monitor.score(values) for values in rows[323:331]]
    assert max(later[:-1]) < 1 < min(scores[20], later[-1])


def test_bands_widen_with_the_noise_and_still_show_an_event():
    growing = 4 * NOISE * np.clip((STEPS - 320) / 200, 0, 1)
    rows = stream() + event(580, 590, 8 * METER)
    rows[:, 3] += growing * np.random.default_rng(1).normal(size=len(STEPS))
    assert starts(run(rows)) == [580]


def test_a_step_along_the_load_curve_is_no_switch():
    assert starts(run(stream(DAILY - 0.1 * (STEPS >= 400)))) == [400]


def test_frequent_events_do_not_widen_the_limits_but_heavy_tails_do():
    rows = stream() + sum(
        event(start, start + 5, size * METER) for start, size in zip(range(310, 610, 25), [90, 3] * 6, strict=True)
    )
    assert starts(run(rows)) == list(range(310, 610, 25))
    heavy = np.random.default_rng(0).standard_t(4, (1300, 10))
    heavy[1200:1210, 0] += 60
    calibrated, student = (
        run(heavy, FcmMonitor(rule=rule), alarm_budget_per_1000=2) for rule in ("calibrated", "student")
    )
    assert len(starts(calibrated)) <= 6 < 12 < len(starts(student))
    assert 1200 in starts(calibrated)


def test_a_stale_model_does_not_lock_itself_in_alarm():
    """One component and a growing swing: every peak is a little worse than the model has seen."""
    steps, random = np.arange(1500), np.random.default_rng(0)
    factor = 0.9 + 0.0003 * steps + 0.05 * np.sin(2 * np.pi * steps / 24)
    rows = np.outer(factor, 10 * LOAD) + np.outer(factor**2, 10 * OTHER_LOAD) + 0.02 * random.normal(size=(1500, 40))
    rows[1400:1410] += 10 * METER
    result = run(rows, FcmMonitor(contribution=0.9), noise=0.02, alarm_budget_per_1000=1)
    assert result.scores["fcm.alarm"].mean() < 0.15
    assert 1400 in starts(result)


def gaps(rows, random):
    rows[(random.random(rows.shape) < 0.1) & (STEPS != 560)[:, None]] = np.nan


def missing_steps(rows, random):
    rows[(random.random(len(rows)) < 0.15) & (STEPS != 560)] = np.nan
    rows[100:130] = rows[400:450] = np.nan


def dying_and_returning(rows, random):
    rows[:330, :4] = rows[200:, 10] = rows[350:480, 20:30] = rows[50:200, 35:] = np.nan


def constant_duplicate_and_quantised(rows, random):
    rows[:, 0], rows[:, 1], rows[:, 2] = 1, 0, rows[:, 5]
    rows[:, 10:25] = np.round(2 * rows[:, 10:25]) / 2


def deadbands(rows, random):
    for step in STEPS[1:]:
        rows[step] = np.where(np.abs(rows[step] - rows[step - 1]) > 0.2, rows[step], rows[step - 1])


def wild_baseline(rows, random):
    rows[100, 3] = 1e6
    rows[250] += 100
    rows[180:200] += TRIP


def tiny_units(rows, random):
    rows *= 1e-12


@pytest.mark.parametrize(
    "spoil",
    [gaps, missing_steps, dying_and_returning, constant_duplicate_and_quantised, deadbands, wild_baseline, tiny_units],
)
def test_untidy_streams_neither_alarm_nor_blind(spoil):
    rows = stream() + event(560, 580, 3 * METER)
    spoil(rows, np.random.default_rng(2))
    found = run(rows).detections.query("diagnosis != 'bad_data'")
    assert found[["start", "element"]].to_numpy().tolist() == [[560, "meter 3"]]


@pytest.mark.parametrize(
    ("rows", "settings"),
    [
        (stream()[:, 3:4], {}),
        (stream()[:, 2:4], {"noise": NOISE}),
        (stream(), {"baseline_steps": 50}),
        (stream(noise=0), {"noise": 0}),
        (np.zeros((len(STEPS), 3)), {}),
        (np.tile(stream(noise=0), 25) + NOISE * _random.normal(size=(len(STEPS), 1000)), {}),
    ],
    ids=["one channel", "two", "short baseline", "no noise", "constant", "wide"],
)
def test_any_shape_of_stream_works_with_no_arguments(rows, settings):
    assert starts(run(rows + event(560, 580, 5 * np.eye(rows.shape[1])[0]), **settings)) == [560]


def test_a_silent_baseline_is_made_up_for():
    rows = stream() + event(560, 580, 3 * METER)
    rows[:50] = np.nan
    assert 560 in starts(run(rows, baseline_steps=50))


def test_the_limits_are_those_of_the_alarm():
    result = run(stream() + event(500, 501, METER), alarm_budget_per_1000=20)
    lower, upper = (result.tables[f"fcm.{name}"].loc[BASELINE:] for name in ("lower", "upper"))
    readings = result.measurements.loc[BASELINE:]
    outside = ((readings < lower) | (readings > upper)).any(axis=1)
    fresh = ~result.scores["fcm.alarm"].shift(fill_value=False).loc[BASELINE:]
    assert outside[fresh].equals(result.scores["fcm.alarm"].loc[BASELINE:][fresh])
    assert outside[500]
    assert result.tables["fcm.memberships"].sum(axis=1).to_numpy() == pytest.approx(1)


def test_a_forecast_does_not_see_its_own_step():
    plain, changed = (run((stream() + event(400, 401, size * LOAD))[:401]).tables["fcm.forecast"] for size in (0, 1))
    pd.testing.assert_frame_equal(plain, changed)


def test_the_log_is_bounded_and_keeps_alarms_under_the_runs_own_steps():
    sentry = Sentry(
        [FcmMonitor(logged_readings=4000)], map(str, range(40)), baseline_steps=BASELINE, alarm_budget_per_1000=0.1
    )
    for step, values in enumerate(stream() + event(400, 410, TRIP)):
        sentry.update(7 + 10 * step, values)
    kept = (sentry.result().tables["fcm.upper"].index - 7) // 10
    assert len(kept) <= 100
    assert {*range(395, 421), *range(570, 620)} <= set(kept)
    assert run(stream(), keep_steps=30).tables["fcm.forecast"].index.tolist() == list(range(590, 620))


def test_it_works_alone_pickles_and_starts_afresh():
    rows = stream() + event(320, 330, 3 * METER)
    monitor = FcmMonitor().fit(pd.DataFrame(rows[:BASELINE]))
    copy = pickle.loads(pickle.dumps(monitor))
    scores = [monitor.score(values) for values in rows[BASELINE:321]]
    assert max(scores[:-1]) < 1.2 < 3 < scores[-1]
    for again in (copy, monitor.fit(pd.DataFrame(rows[:BASELINE]))):
        assert [again.score(values) for values in rows[BASELINE:321]] == pytest.approx(scores)


@pytest.mark.parametrize(
    "wrong",
    [
        {"contribution": 99.9},
        {"lags": 0},
        {"window_steps": 1e9},
        {"clusters": 2.5},
        {"penalty": -1},
        {"rule": "t"},
        {"hold_steps": 0},
    ],
)
def test_wrong_parameters_are_refused_by_name(wrong):
    with pytest.raises(InputError, match=next(iter(wrong))):
        FcmMonitor(**wrong)


@pytest.mark.parametrize("seed", range(2))
def test_a_huge_change_among_few_channels_hides_no_other(seed):
    rows = np.random.default_rng(seed).normal(size=(260, 4)) + 5 * np.sin(np.arange(260) / 15)[:, None]
    rows[220:, 3] += 3000
    rows[221:, 2] += 100
    assert {220, 221} <= set(watch([FcmMonitor()], rows, baseline_steps=200).result().detections["start"])


def test_the_limits_learn_the_spikes_of_the_baseline():
    rows = np.random.default_rng(0).normal(size=(400, 10))
    rows[20::25, 3] += 30
    scores = watch([FcmMonitor()], rows, baseline_steps=300).result().scores
    assert not scores["fcm.alarm"].any()
