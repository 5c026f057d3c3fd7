"""Each meter error against its closed form."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from gridsentry import InputError
from gridsentry.base.seeds import random_stream
from gridsentry.simulation.instruments import Instruments
from gridsentry.simulation.meter_errors import MeterErrors
from gridsentry.simulation.tampering import Tampering

POWERS = tuple(f"bus.{bus}.p_mw" for bus in range(50))


def resolved(channels=POWERS, noise=0, factors=(), **errors):
    is_factor = np.isin(channels, factors)
    is_meter = ~is_factor & ~np.char.endswith(channels, "tap_pos")
    return MeterErrors(**errors).resolve(channels, noise, np.zeros(len(channels)), is_meter, is_factor)


def read(true, channels=POWERS, tampering=None, **errors):
    true = np.broadcast_to(np.reshape(true, (len(true), -1)), (len(true), len(channels))).astype(float)
    instruments = Instruments(channels, resolved(channels, **errors), 1)
    instruments.calibrate(true)
    return instruments.read(true, tampering)


def correlation(series, lag):
    return np.mean(series[lag:] * series[:-lag]) / np.mean(series**2)


def test_ideal_noise_is_each_channels_own_gaussian_stream():
    """Stored scenarios rest on this, to the last bit."""
    expected = [7 + 0.2 * random_stream(1, "meter", name).standard_normal(600) for name in POWERS]
    assert np.array_equal(read(np.full(600, 7), noise=0.2).T, expected)


@pytest.mark.parametrize("tails", [2.5, 4, 10])
def test_heavy_tails_are_students_t_with_the_stated_deviation(tails):
    law = stats.t(tails, scale=0.2 / stats.t(tails).std())
    errors = read(np.zeros(4000), noise=0.2, noise_tails=tails).ravel()
    assert stats.kstest(errors, law.cdf).pvalue > 0.01
    assert np.mean(np.abs(errors) > 0.6) == pytest.approx(2 * law.sf(0.6), rel=0.1)


@pytest.mark.parametrize(("memory", "tails"), [(0.6, math.inf), (0.95, math.inf), (-0.5, math.inf), (0.6, 5)])
def test_memory_is_an_ar1_process_with_the_stated_deviation(memory, tails):
    errors = read(np.zeros(6000), noise=0.2, noise_memory=memory, noise_tails=tails)
    assert errors.std() == pytest.approx(0.2, rel=0.02)
    assert [correlation(errors, lag) for lag in (1, 2, 5)] == pytest.approx(memory ** np.array([1, 2, 5]), abs=0.01)
    assert abs(correlation(errors.T, 1)) < 0.02


def test_noise_with_memory_has_its_full_deviation_from_the_first_step():
    many = [f"bus.{bus}.p_mw" for bus in range(2000)]
    assert read([0], many, noise=1, noise_memory=0.99).std() == pytest.approx(1, rel=0.05)


@pytest.mark.parametrize("level", [0.02, "2%", {"p_mw": 0.02}])
def test_gains_are_fixed_and_uniform(level):
    true = np.array([10.0, -3, 250])
    gains = read(true, [f"bus.{bus}.p_mw" for bus in range(1000)], gain_error=level) / true[:, None]
    assert np.ptp(gains, axis=0).max() < 1e-12
    assert np.abs(gains - 1).max() <= 0.02
    assert stats.kstest(gains[0], stats.uniform(0.98, 0.04).cdf).pvalue > 0.01


def test_an_angle_has_a_gain_only_where_it_is_named():
    channels = ["bus.0.va_degree", "bus.1.va_degree"]
    assert (read([150], channels, gain_error=0.01, quality="field", lost=0) == 150).all()
    assert (read([150], channels, gain_error={"bus.1.*": 0.01}) == 150).tolist() == [[True, False]]


def test_resolution_leaves_whole_steps_and_a_uniform_error():
    true = np.random.default_rng(0).uniform(-9, 9, (400, 50))
    readings = read(true, resolution=0.25)
    assert not (readings % 0.25).any()
    assert np.abs(readings - true).max() <= 0.125
    assert (readings - true).std() == pytest.approx(0.25 / math.sqrt(12), rel=0.02)


def test_resolution_can_be_a_share_of_the_reading_or_of_its_variation():
    true = np.random.default_rng(0).uniform(1, 100, 20_000) * np.resize([1, -1], 20_000)
    readings = read([*true, 0, np.nan], POWERS[:1], resolution="1%")[:, 0]
    assert (readings[:-2] / true).std() == pytest.approx(0.01 / math.sqrt(12), rel=0.03)
    assert len(set(np.abs(readings[:-2]))) <= math.log(100) / math.log(1.01) + 2
    np.testing.assert_equal(readings[-2:], [0, np.nan])
    assert np.diff(np.unique(read(true, POWERS[:1], resolution="20 dB"))) == pytest.approx(0.1 * true.std())


def test_a_deadband_repeats_the_last_value_that_was_sent():
    ramp = np.arange(100.0)
    assert read(ramp, deadband=4.5)[:, 0].tolist() == (ramp // 5 * 5).tolist()
    relative = read([100, 109, 111, 120, np.nan, 122, 123, 0], deadband="10%")[:, 0]
    np.testing.assert_equal(relative, [100, 100, 111, 111, np.nan, 111, 123, 0])


def test_a_deadband_holds_two_noisy_readings_together_as_often_as_they_lie_within_it():
    readings = read([0, 0], [f"bus.{bus}.p_mw" for bus in range(3000)], noise=1, deadband=2)
    assert np.mean(readings[0] == readings[1]) == pytest.approx(math.erf(1), abs=0.02)


def test_a_move_of_one_last_digit_passes_a_deadband_of_that_size():
    assert np.diff(read(1 + 0.001 * np.arange(99), resolution=0.001, deadband=0.001), axis=0).all()


def test_readings_are_lost_independently_and_the_others_stay_as_they_were():
    whole, readings = (read(np.zeros(4000), noise=1, deadband=1, lost=lost) for lost in (0, 0.05))
    lost = np.isnan(readings)
    assert lost.mean() == pytest.approx(0.05, rel=0.03)
    assert (lost[1:] & lost[:-1]).mean() == pytest.approx(0.05**2, rel=0.15)
    assert (lost[:, 1:] & lost[:, :-1]).mean() == pytest.approx(0.05**2, rel=0.15)
    assert np.array_equal(readings[~lost], whole[~lost])


def test_field_quality_is_its_stated_errors_and_other_keys_override_it():
    channels = ("bus.0.vm_pu", "bus.0.p_mw", "line.0.q_from_mvar")
    true, noise = np.linspace(1, 2, 900), {"*": 0.2, "vm_pu": 0.001}
    stated = {"noise_tails": 4, "noise_memory": 0.6, "lost": 0.01, "deadband": {"*": 0.4, "vm_pu": 0.002}}

    def same(first, second):
        return np.array_equal(*(read(true, channels, noise=noise, **one) for one in (first, second)), equal_nan=True)

    assert same({"quality": "field"}, stated | {"gain_error": {"*": "1%", "vm_pu": "0.3%"}})
    assert same({"quality": "field", "gain_error": {"vm_pu": 0.01}}, stated | {"gain_error": 0.01})
    assert same(dict.fromkeys([*stated, "gain_error"], 0) | {"quality": "field", "noise_tails": math.inf}, {})


def test_statuses_are_exact_and_so_are_factors_unless_a_level_names_them():
    channels, true = ("bus.0.p_mw", "trafo.0.tap_pos", "wind", "sun"), np.linspace(0.1, 1.1, 500)
    errors = {"noise": 0.1, "quality": "field", "lost": 0.5, "resolution": {"*": 0.3, "sun": 0.5, channels[1]: 2}}
    readings = read(true, channels, factors=["wind", "sun"], **errors)
    assert (readings[:, 1:3] == true[:, None]).all()
    assert set(readings[:, 3]) == {0, 0.5, 1}


def test_an_event_is_rounded_and_hidden_like_any_other_move():
    offsets = np.array([[0], [0.3], [1.2], [np.nan], [1.4], [9]])
    tampering = Tampering(POWERS[:1], offsets, np.arange(6)[:, None] == 5)
    readings = read(np.full(6, 10), POWERS[:1], tampering, resolution=0.5, deadband=0.75)
    np.testing.assert_equal(readings[:, 0], [10, 10, 11, np.nan, 11, 11])


@settings(max_examples=25)
@given(st.lists(st.integers(1, 599), unique=True, max_size=6) | st.just(list(range(1, 600))), st.integers(0, 99))
def test_any_split_into_blocks_gives_the_same_readings(cuts, seed):
    random, channels = np.random.default_rng(seed), (*POWERS[:4], "wind")
    true = 20 + random.normal(size=(600, 5)).cumsum(axis=0)
    true[random.random(600) < 0.2] = np.nan
    true[random.random((600, 5)) < 0.2] = np.nan
    struck = np.zeros((600, 4), bool)
    for start in cuts[:6]:
        struck[start : start + 30] = random.random(4) < 0.5
    offset, frozen = np.where(struck, [3, np.nan, 0, 0], 0), struck & [False, False, True, True]
    levels = {"*": 0.3, POWERS[0]: "1%", POWERS[2]: "30 dB"}
    errors = resolved(channels, levels, ["wind"], quality="field", resolution=levels if seed % 2 else None)

    def in_blocks(ends):
        instruments = Instruments(channels, errors, seed, ["wind"], 1 if seed % 3 else 7)
        instruments.calibrate(true[:100])
        for rows in np.split(np.arange(600), ends):
            tampering = Tampering(channels[:4], offset[rows], frozen[rows]) if struck[rows].any() else None
            yield from instruments.read(true[rows], tampering)

    whole = np.array(list(in_blocks([])))
    assert np.array_equal(list(in_blocks(sorted(cuts))), whole, equal_nan=True)
    assert np.isnan(whole[np.isnan(true)]).all()


def test_a_meter_errs_alike_in_every_set_that_holds_it():
    many, few = (read(np.arange(300), channels, noise=1, quality="field") for channels in (POWERS, POWERS[7:9]))
    assert np.array_equal(many[:, 7:9], few, equal_nan=True)


@pytest.mark.parametrize(
    ("errors", "message"),
    [
        ({"quality": "feild"}, "Did you mean 'field'"),
        ({"noise_tails": 2}, "must be above 2"),
        ({"noise_tails": math.nan}, "finite number"),
        ({"noise_memory": 1.2}, "at most 1"),
        ({"lost": 1}, "Write 0.01 for 1%"),
        ({"gain_error": 1}, "share of the reading, below 1"),
        ({"gain_error": "40 dB"}, "share of the reading, below 1"),
        ({"deadband": -1}, "The deadband of"),
        ({"resolution": {"vm": 0.001}}, "in the resolution 'vm'. Did you mean 'vm_pu'"),
    ],
)
def test_mistakes_are_named(errors, message):
    with pytest.raises(InputError, match=message):
        resolved(**errors)
