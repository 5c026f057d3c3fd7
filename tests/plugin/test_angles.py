import numpy as np
import pytest

from gridsentry.conditioning.angles import AngleUnwrapper

BASELINE = 100


def unwrapped(name, readings):
    unwrapper, rows = AngleUnwrapper([name]), np.asarray(readings, float)[:, None]
    return np.append(unwrapper.fit(rows[:BASELINE]), [unwrapper.next(row) for row in rows[BASELINE:]])


@pytest.mark.parametrize("name", ["PMU7:A", "L1-Ang [Deg]", "angle"])
@pytest.mark.parametrize(("turn", "low"), [(360, 0), (360, -180), (2 * np.pi, 0), (2 * np.pi, -np.pi)])
@pytest.mark.parametrize("turns_per_step", [0, 0.0005, -0.0005, 0.01, -0.2])
def test_wrapping_is_undone_whatever_the_name(name, turn, low, turns_per_step):
    if "Deg" in name and turn != 360:
        name = "L1-Ang [rad]"
    random = np.random.default_rng(1)
    # The end of the range is reached at step 250, or hovered around all the time.
    true = low + turn * (turns_per_step * (np.arange(400) - 250) + random.normal(0, 2e-4, 400))
    true[[30, 248, 249, 250, 251]] = np.nan
    added = unwrapped(name, (true - low) % turn + low) - true
    assert np.nanmax(added) - np.nanmin(added) < 1e-9


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [("P", 340, 0), ("P", 6, 0), ("Q", 3, -3), ("P", 365, 5), ("line.0.p_from_mw", 359.95, 0)],
)
def test_a_real_jump_stays(name, before, after):
    readings = np.repeat([before, after], 150) + np.random.default_rng(2).normal(0, 0.01, 300)
    np.testing.assert_array_equal(unwrapped(name, readings), readings)


@pytest.mark.parametrize("draw", ["normal", "uniform", "switch"])
def test_noise_is_never_taken_for_an_angle(draw):
    random = np.random.default_rng(3)
    readings = {
        "normal": random.normal(0, 0.9, 5000),
        "uniform": random.uniform(0, 360, 5000),
        "switch": 360.0 * (random.random(5000) < 0.1),
    }[draw]
    np.testing.assert_array_equal(unwrapped("x", readings), readings)


def test_a_wild_value_adds_no_turn():
    readings = np.full(200, 10.0)
    readings[150] = -9910
    assert unwrapped("bus.1.va_degree", readings)[-1] == 10


def test_an_angle_that_is_already_unwrapped_stays():
    readings = 1000 - np.abs(np.arange(-1000.0, 1000)) + np.random.default_rng(4).normal(0, 0.1, 2000)
    np.testing.assert_array_equal(unwrapped("angle", readings), readings)


@pytest.mark.parametrize(("name", "level"), [("solar_rad", 300), ("Oil [deg C]", 20)])
def test_a_name_alone_makes_no_angle(name, level):
    readings = np.random.default_rng(1).normal(level, 20, 140) + 200 * (np.arange(140) > 120)
    assert (unwrapped(name, readings) == readings).all()


@pytest.mark.parametrize("name", ["ANG MO KIO.frequency_hz", "RED ANGLE.V1.magnitude"])
def test_the_name_of_a_station_makes_no_angle(name):
    readings = np.append(np.linspace(300, 359, 140), 1.0)
    assert (unwrapped(name, readings) == readings).all()


@pytest.mark.parametrize("skipped", range(20, 300, 40))
def test_a_load_gains_no_turn_across_a_gap(skipped):
    load = 100 + 30 * np.sin(2 * np.pi * np.arange(BASELINE + 1) / 24)[:, None]
    unwrapper = AngleUnwrapper(["load"])
    unwrapper.fit(load[:-1])
    assert unwrapper.next(load[-1], skipped) == load[-1]
