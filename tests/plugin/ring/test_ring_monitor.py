import pickle

import numpy as np
import pandas as pd
import pytest

from benchmarks.field import families
from gridsentry import InputError, Result, RingMonitor, Sentry
from gridsentry.monitors import ring
from gridsentry.plots import ring as plots
from gridsentry.plots.style import NothingToPlot

BASELINE, ONSET = 160, 300
# Few false alarms, so that a test can list the detections that it expects.
STRICT = 0.2


def noise(channels=16, steps=400, seed=0):
    readings = 1 + 1e-3 * np.random.default_rng(seed).normal(size=(steps, channels))
    return pd.DataFrame(readings, columns=[f"bus.{bus}.vm_pu" for bus in range(channels)])


def stepped(readings, columns=slice(4), start=ONSET, stop=None, size=0.03):
    readings = readings.copy()
    readings.iloc[start:stop, columns] += size
    return readings


def watch(readings, baseline=BASELINE, budget=STRICT, keep_steps=None, **parameters):
    monitor = RingMonitor(**parameters)
    sentry = Sentry([monitor], readings, baseline_steps=baseline, alarm_budget_per_1000=budget, keep_steps=keep_steps)
    for step, values in enumerate(readings.to_numpy()):
        sentry.update(step, values)
    result = sentry.result()
    assert result.summary["monitors"]["ring"]["error"] is None
    return result


def changes(result):
    return result.detections[~result.detections["diagnosis"].isin(["bad_data"])]


def starts(result):
    return changes(result)["start"].tolist()


def step_at(step, steps=400):
    return 1.0 * (np.arange(steps) >= step)


def test_series_start_at_the_first_full_window_and_match_the_literal_algorithm():
    readings = stepped(noise(40)).assign(wind=20 + 50 * step_at(ONSET))
    scores = watch(readings, window_steps=100, factors=["wind"], rule="inner-ring", test_function="entropy").scores
    for name in ("msr", "vsr", "les", "msr[wind]"):
        assert scores[f"ring.{name}"].dropna().index.tolist() == list(range(99, 400))
    random = np.random.default_rng(0)
    for step in (99, 200, 350):
        *status, wind = readings.iloc[step - 99 : step + 1].to_numpy().T
        status = np.array(status)
        for name, matrix in (("msr", status), ("msr[wind]", ring.augment(status, wind, random.normal(size=(20, 100))))):
            literal = ring.mean_spectral_radius(ring.ring_eigenvalues([matrix], random))
            assert scores.at[step, f"ring.{name}"] == pytest.approx(literal, abs=0.015)
        entropy = ring.linear_eigenvalue_statistic(ring.covariance_eigenvalues(status), "entropy")
        assert scores.at[step, "ring.les"] == pytest.approx(entropy, rel=1e-3)


@pytest.mark.parametrize(("baseline", "window"), [(50, 25), (239, 119), (240, 240), (1000, 240)])
def test_the_default_window_is_the_papers_where_it_fits(baseline, window):
    assert RingMonitor().recipe(baseline).window_steps == window


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"window_steps": 240}, "`window_steps` to 100 or less, or `baseline_steps` to 240"),
        ({"window_steps": 60, "products": 2}, "`window_steps` to 50 or less, or `baseline_steps` to 120"),
        ({"window_steps": 2}, "at least 8"),
        ({"rule": "inner ring"}, "Did you mean 'inner-ring'"),
        ({"factors": "wind"}, "must be a list"),
        ({"factors": ["bus.0.vm"]}, "Did you mean 'bus.0.vm_pu'"),
        ({"areas": {"north": ["bus.77.vm_pu"]}}, "Unknown channel"),
        ({"areas": {"north": []}}, "must be a list"),
        ({"test_function": "entropi"}, "Did you mean 'entropy'"),
        ({"signal_to_noise": 0}, "above 0"),
    ],
)
def test_mistakes_are_refused_before_the_first_step(parameters, message):
    with pytest.raises(InputError, match=message):
        Sentry([RingMonitor(**parameters)], noise(), baseline_steps=100)


@pytest.mark.parametrize(("channels", "baseline"), [(1, 50), (2, 100), (3, 240), (9, 50), (400, 50)])
def test_the_defaults_work_on_any_shape(channels, baseline):
    result = watch(stepped(noise(channels, baseline + 40), start=baseline + 25, size=0.1), baseline, budget=1)
    assert np.isfinite(result.scores["ring.score"].iloc[baseline:]).all()
    assert any(0 <= start - baseline - 25 < 8 for start in starts(result))


def test_a_step_is_found_at_once_and_located():
    readings = stepped(stepped(noise()), columns=2, size=0.02)
    result = watch(readings)
    assert result.detections[["start", "element"]].to_numpy().tolist() == [[ONSET, "bus.2"]]
    assert result.tables["ring.signals"][["start", "stop", "duration"]].to_numpy().tolist() == [[ONSET, ONSET + 79, 0]]


@pytest.mark.parametrize(
    "shape",
    [
        lambda age: age < 30,
        lambda age: age < 120,
        lambda age: np.minimum(age + 1, 60) / 10,
        lambda age: np.sin((age + 1) / 2) * (age < 100),
    ],
    ids=["short pulse", "pulse longer than the window", "ramp", "oscillation"],
)
def test_one_event_gives_one_detection(shape):
    readings = noise(steps=520, seed=2)
    readings.iloc[ONSET:, :4] += 0.05 * shape(np.arange(220))[:, None]
    (start,) = starts(watch(readings))
    assert ONSET <= start < ONSET + 5


@pytest.mark.parametrize("second", [{"columns": slice(10, 14)}, {"size": 0.5}], ids=["elsewhere", "much larger"])
def test_a_second_event_opens_its_own_detection(second):
    assert starts(watch(stepped(stepped(noise()), start=ONSET + 30, **second))) == [ONSET, ONSET + 30]


@pytest.mark.parametrize("gap", [9, 12, 16])
def test_an_event_just_after_a_blip_is_not_taken_for_its_end(gap):
    blip = stepped(noise(), slice(8, 16), ONSET, ONSET + 1, size=0.005)
    assert starts(watch(stepped(blip, start=ONSET + gap, size=0.1))) == [ONSET, ONSET + gap]


@pytest.mark.parametrize("seed", range(4))
def test_a_shift_under_the_noise_gives_one_detection_as_its_u_deepens(seed):
    readings = stepped(noise(40, 700, seed), slice(16), start=400, size=0.0009)
    result = watch(readings, baseline=360, window_steps=240)
    msr = result.scores["ring.msr"]
    assert msr.loc[520] < msr.loc[:399].mean() - 4 * msr.loc[:399].std()
    (start,) = starts(result)
    assert 400 <= start < 480
    assert result.detections["element"][0] in [f"bus.{bus}" for bus in range(16)]


def test_a_slow_ramp_is_found():
    readings = noise(steps=800)
    readings.iloc[500:, :8] += 1.5e-5 * np.arange(300)[:, None]
    (found,) = watch(readings, baseline=450).detections.itertuples()
    assert 500 < found.start < 600
    assert found.element in [f"bus.{bus}" for bus in range(8)]


def test_a_weak_event_is_found_after_another_has_left_the_window():
    readings = stepped(stepped(noise(steps=620)), slice(6, 16), start=540, size=0.0017)
    first, second = starts(watch(readings))
    assert first == ONSET
    assert 540 <= second < 580


def test_a_blackout_within_a_u_does_not_report_it_again():
    readings = stepped(noise(steps=480))
    readings.iloc[ONSET + 15 : ONSET + 70] = np.nan
    assert starts(watch(readings)) == [ONSET]


def test_readings_lost_only_after_the_baseline_keep_the_budget_on_tied_channels():
    alarms = 0
    for seed in range(3):
        random = np.random.default_rng(seed)
        readings = stepped(noise(24, 800, seed + 10) + 3e-3 * random.normal(size=(800, 1)), start=790)
        readings.iloc[500:] = readings.iloc[500:].mask(random.random((300, 24)) < 0.2)
        found = starts(watch(readings, baseline=500, budget=1))
        assert 790 in found
        alarms += sum(start < 790 for start in found)
    assert alarms <= 2


def test_a_daily_curve_neither_alarms_nor_hides_an_event():
    readings = noise(steps=700) + 0.01 * np.sin(2 * np.pi * np.arange(700) / 288)[:, None]
    assert starts(watch(stepped(readings, start=600, size=0.02), baseline=200)) == [600]


def spoil(values, how):
    random = np.random.default_rng(5)
    if how == "gaps":
        values[random.random(values.shape) < 0.1] = np.nan
    elif how == "missing steps":
        values[60:70] = values[200:250] = values[270] = np.nan
    elif how == "constant":
        values[:, 8:] = 1.02
    elif how == "duplicate":
        values[:, 8:] = values[:, :8]
    elif how == "quantised":
        values[:] = np.round(values / 0.005) * 0.005
    elif how == "deadbanded":
        for row, last in zip(values[1:], values, strict=False):
            np.copyto(row, last, where=abs(row - last) < 0.003)
    elif how == "dying":
        values[180:280, 8:] = values[:200, 7] = values[220:, 6] = np.nan
    elif how == "no noise":
        values[:] = np.round(values / 0.03) * 0.03
    elif how == "outliers":
        values[100], values[150, 0] = 0, 1e6


@pytest.mark.parametrize(
    "how",
    ["gaps", "missing steps", "constant", "duplicate", "quantised", "deadbanded", "dying", "no noise", "outliers"],
)
def test_an_untidy_stream_neither_alarms_nor_blinds(how):
    readings = stepped(noise())
    values = readings.to_numpy(copy=True)
    spoil(values, how)
    result = watch(pd.DataFrame(values, columns=readings.columns))
    assert np.isfinite(result.scores[["ring.score", "ring.msr", "ring.vsr"]].iloc[BASELINE:]).all(axis=None)
    assert starts(result) == [ONSET]


@pytest.mark.parametrize(("channels", "budget"), [(6, 1), (6, 5), (1, 1)])
def test_noise_keeps_the_budget(channels, budget):
    found = starts(watch(stepped(noise(channels, 2320), start=2300), 300, budget))
    assert 2300 in found
    assert len(found) - 1 <= 2 * budget * 2


def test_a_fault_that_comes_back_is_reported_each_time_with_its_end():
    spans, readings = [[200, 230], [250, 255], [280, 340]], noise()
    for start, stop in spans:
        readings = stepped(readings, 3, start, stop)
    result = watch(readings)
    assert result.detections[["start", "stop"]].to_numpy().tolist() == spans
    assert set(result.detections["element"]) == {"bus.3"}
    assert not result.scores["ring.alarm"].iloc[-40:].any()


def test_an_operation_with_a_status_is_no_event_and_draws_no_signal():
    tap = step_at(80) - step_at(130) + step_at(220)
    result = watch(stepped(noise() + 0.02 * tap[:, None]).assign(**{"trafo.0.tap_pos": tap}))
    assert starts(result) == result.tables["ring.signals"]["start"].tolist() == [ONSET]


def test_a_stream_that_never_moves_never_alarms():
    readings = stepped(0 * noise(6, 1500) + 1, start=1400, size=1e-4)
    assert starts(watch(readings, budget=5)) == [1400]


def with_factors(readings):
    decoys = {f"decoy {step}": 100 * step_at(step) for step in (250, 290, 310, 340)}
    return readings.assign(**decoys, still=3.0, cause=20 + 0.1 * step_at(ONSET)), [*decoys, "still", "cause"]


@pytest.mark.parametrize("swing", [0, 0.01])
def test_the_true_factor_is_blamed_and_ranked_first(swing):
    readings, factors = with_factors(stepped(noise()) + swing * np.sin(np.arange(400) / 40)[:, None])
    result = watch(readings, factors=factors)
    assert result.detections["element"].tolist() == ["cause"]
    assert result.factors["factor"][0] == "cause"
    assert result.factors.set_index("factor").at["still", "degree"] == 0


def test_decoys_raise_nothing_and_are_ranked_all_the_same():
    readings, factors = with_factors(stepped(noise(), start=380))
    result = watch(readings, factors=factors)
    assert starts(result) == [380] and result.detections["element"][0] not in factors
    assert sorted(result.factors["factor"]) == sorted(factors)


def test_a_factor_that_did_not_move_with_the_meters_is_not_blamed():
    result = watch(stepped(noise()).assign(wind=np.random.default_rng(1).normal(size=400)), factors=["wind"])
    assert result.detections["element"].tolist() in [[f"bus.{bus}"] for bus in range(4)]


def test_a_factor_sampled_late_is_still_blamed():
    result = watch(stepped(noise()).assign(load=step_at(ONSET + 15)), factors=["load"])
    assert result.detections["element"].tolist() == ["load"]


def test_a_factors_unit_is_no_matter():
    celsius = 15 + 5 * step_at(ONSET)
    readings = stepped(noise()).assign(c=celsius, f=1.8 * celsius + 32, k=celsius + 273.15)
    ranking = watch(readings, factors=["c", "f", "k"]).factors
    assert np.ptp(ranking[["degree", "lowest_msr"]].to_numpy(), axis=0) == pytest.approx([0, 0], abs=1e-8)


def test_the_papers_rule_alarms_while_the_msr_is_under_the_inner_radius():
    result = watch(stepped(noise(), slice(12), size=1), rule="inner-ring")
    scores = result.scores.iloc[BASELINE:]
    assert scores["ring.alarm"].equals(scores["ring.msr"] < ring.inner_radius(16 / 80))
    assert starts(result) == [ONSET]


def test_products_of_several_windows_follow_their_own_ring():
    result = watch(stepped(noise(20, 170), slice(15), 150, size=1), 120, window_steps=40, products=3, rule="inner-ring")
    msr = result.scores["ring.msr"]
    assert msr.first_valid_index() == 119
    assert msr.loc[:149].mean() == pytest.approx(ring.expected_msr(0.5, 3), abs=0.03)
    assert msr.iloc[-1] < 0.7 * msr.loc[:149].min()


def test_each_area_has_its_own_msr():
    result = watch(stepped(noise()), areas={"west": ["bus.[0-5].vm_pu"]})
    drop = result.tables["ring.area_msr"].loc[[ONSET - 1, ONSET + 30]].diff().iloc[-1]
    assert drop["west"] < -0.1
    assert abs(drop["rest"]) < 0.02
    assert starts(result) == [ONSET]


def test_more_channels_than_window_steps_are_split():
    areas = watch(noise(50, 45), 40, window_steps=20).tables["ring.area_msr"]
    assert list(areas) == [f"all-{number}" for number in range(1, 6)]


def test_memory_does_not_grow():
    readings, monitor = noise(6, 700), RingMonitor(window_steps=20)
    monitor.fit(readings[:50])
    sizes = []
    for part in np.split(readings.to_numpy(), 2):
        assert np.isfinite([monitor.score(values) for values in part]).all()
        sizes.append(len(pickle.dumps(monitor)))
    assert sizes[1] < 1.01 * sizes[0]


def test_plots_work_from_a_saved_result(tmp_path):
    from matplotlib.figure import Figure

    readings = stepped(noise()).assign(**{"$wind$": step_at(ONSET)})
    readings.iloc[310:330, 3] = np.nan
    watch(readings, keep_steps=200, factors=["$wind$"], areas={"west": ["bus.[0-1].vm_pu"]}).save(
        tmp_path / "run", report=False
    )
    result, figure = Result.load(tmp_path / "run"), Figure()
    drawn = [plot(result, "ring", ax=ax) for plot, ax in zip(plots.PANELS.values(), figure.subplots(4), strict=True)]
    figure.savefig(tmp_path / "plots.svg")
    assert np.nanmin(drawn[0].lines[0].get_ydata()) == result.scores["ring.msr"].min()
    assert drawn[3].patches[0].get_width() == result.factors["degree"][0]
    augmented = plots.plot_ring(result, step=350, factor="$wind$", ax=Figure().subplots())
    assert len(augmented.collections[0].get_offsets()) == 8 + 4
    with pytest.raises(InputError, match="from 279 to 399"):
        plots.plot_ring(result, step=5)
    with pytest.raises(NothingToPlot):
        plots.plot_factors(watch(noise(steps=BASELINE)))


@pytest.mark.parametrize("draw", [1, 8])
def test_the_alarm_goes_off_when_a_missing_peak_is_back(draw):
    stream = families.draws(families.daily_peak_missing, 1, draw + 1)[draw]
    assert families.mistake(stream, stream.watch(RingMonitor())) is None
