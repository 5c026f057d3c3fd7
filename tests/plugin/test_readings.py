from collections import namedtuple

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gridsentry import InputError, Sentry

NAN = np.nan
BUSES = ["bus.2.vm_pu", "bus.0.vm_pu", "bus.1.vm_pu"]


def logged(*steps, channels=("north", "south", "west")):
    sentry = Sentry([], channels)
    for step, values in enumerate(steps):
        sentry.update(step, values)
    return sentry.result().measurements.to_numpy()


@pytest.mark.parametrize(
    "values",
    [
        np.ma.array([1, -999, 3], mask=[0, 1, 0]),
        list(np.ma.array([1.0, -999, 3], mask=[0, 1, 0])),
        [1, None, 3],
        (1, pd.NA, 3),
        ["1", "nan", 3],
        pd.array([1, None, 3], "Float64"),
        np.array([1, pd.NA, 3], object),
        {"west": 3, "north": 1},
        {"west": 3, "south": np.ma.masked, "north": 1},
        {"time": pd.Timestamp("2024"), "west": 3, "south": None, "north": 1},
        pd.Series({"west": 3, "south": None, "north": 1}, dtype="Int64"),
        namedtuple("Row", "Index west south north")(7, 3, NAN, 1),
        namedtuple("Row", "west north")(3, 1),
        namedtuple("Row", ["north", "bus.1", "west"], rename=True)(1, NAN, 3),
        namedtuple("Row", "first second third")(1, NAN, 3),
    ],
    ids=lambda values: type(values).__name__,
)
def test_each_way_to_say_that_a_reading_is_missing(values):
    np.testing.assert_array_equal(logged(values), [[1, NAN, 3]])


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"north": 1, "suoth": 2, "west": 3}, "Step 0: Unknown channel 'suoth'. Did you mean 'south'"),
        (pd.Series({"north": 1, "south": 2, "West": 3}), "Did you mean 'west'"),
        (namedtuple("Row", "west suoth north")(3, 2, 1), "Did you mean 'south'"),
        (pd.Series([1, 2, 3]), "No label .* start with '0'.*to_numpy"),
        (pd.Series([1, 2, 3], list("xyz")), "No label"),
        ({0: 1, 1: 2, 2: 3}, "No label"),
        (pd.Series([1, 2, 3, 4], ["north", "south", "west", "west"]), "'west' has 2 values"),
        (np.array([1, 2j, 3]), "complex"),
        ([1, np.complex128(2j), 3], "complex"),
        (np.arange(3).astype("datetime64[s]"), "datetime"),
        ([1, 10**400, 3], "no number"),
        ([1, [2, 2], 3], "no number"),
        ({1.0, 2.0, 3.0}, "no number"),
    ],
)
def test_values_that_could_be_misread_are_refused_and_leave_no_trace(values, message):
    sentry = Sentry([], ["north", "south", "west"])
    with pytest.raises(InputError, match=message):
        sentry.update(0, values)
    sentry.update(0, [1, 2, 3])
    assert sentry.result().summary["steps"] == 1


def test_a_name_that_came_beside_all_channels_is_no_misspelling():
    whole = {"quality": "good", "north": 1, "south": 2, "west": 3}
    np.testing.assert_array_equal(logged(whole, {"quality": "bad", "west": 3}, {})[1:], [[NAN, NAN, 3], [NAN] * 3])
    with pytest.raises(InputError, match="Step 1: Unknown channel 'wets'"):
        logged(whole, {"quality": "good", "north": 1, "south": 2, "wets": 3})


def test_integer_labels_are_labels():
    assert logged(pd.Series({2: 20, 0: 0, 1: 10}), channels=range(3)).tolist() == [[0, 10, 20]]
    assert logged(pd.Series([0, 10, 20, 30], name="vm_pu"), channels=BUSES).tolist() == [[20, 0, 10]]
    for other in (pd.Series([0, 10, 20], name="va_degree"), pd.Series([0, 10, 20], [1, 2, 3], name="vm_pu")):
        with pytest.raises(InputError, match="No label"):
            logged(other, channels=BUSES)


@given(st.dictionaries(st.sampled_from(BUSES), st.floats(-1e9, 1e9)), st.sampled_from([dict, pd.Series]))
def test_values_by_name_equal_a_reindexed_series(values, kind):
    expected = pd.Series(values, dtype=float).reindex(BUSES)
    np.testing.assert_array_equal(logged(kind(values), channels=BUSES)[0], expected)


def test_the_callers_values_stay_as_they_are():
    plain, objects = np.array([1, 1e38, 3]), np.array([1, None, 3])
    assert np.isnan(logged(plain, objects)[:, 1]).all()
    assert plain[1] == 1e38 and objects[1] is None
