"""Readings with times of their own: skewed clocks, reports by exception, silence, and a time column for each tag."""

import contextlib

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gridsentry.base.errors import InputError
from gridsentry.cases import replay
from gridsentry.cases.recordings.recording import read_recording
from gridsentry.cases.tables import TableOptions, read_table

SCANS = 400


def scans(period="15min", first="2024-06-01", seed=0, **zone):
    """What four meters read in each scan."""
    time = pd.date_range(first, periods=SCANS, freq=period, name="time", **zone)
    return pd.DataFrame(np.random.default_rng(seed).normal(10, 1, (SCANS, 4)).round(4), time, list("ABCD"))


def export(truth, skews=(0, 0, 0, 0), jitter=0):
    """A long table of the readings that are not NaN, stamped by each tag's own clock."""
    long = truth.melt(ignore_index=False, var_name="tag").dropna().reset_index()
    seconds = long["tag"].map(dict(zip(truth, skews, strict=True)))
    seconds += np.random.default_rng(1).uniform(-jitter, jitter, len(long)).round(1)
    long["time"] += pd.to_timedelta(seconds, "s")
    return long.sort_values("time", kind="stable", ignore_index=True)


def by_exception(truth, deadband):
    sent = truth.copy()
    for name, column in truth.items():
        last = np.inf
        for time, value in column.items():
            if abs(value - last) > deadband:
                last = value
            else:
                sent.loc[time, name] = np.nan
    return sent


def aligned(*sources, period="15min"):
    table = read_recording(sources, TableOptions(), resample_every=period)
    return table.values.set_axis(pd.DatetimeIndex(table.time, name="time")).sort_index(axis=1)


def assert_same(found, expected):
    pd.testing.assert_frame_equal(found, expected, check_freq=False)


@pytest.mark.parametrize(
    ("period", "skews", "jitter"),
    [
        ("15min", (0, 4, 0, 4), 0),
        ("15min", (4, 4, 4, 4), 0),
        ("15min", (-20, -3, 9, 20), 2),
        ("15min", (0, 0, 0, 0), 4),
        ("1min", (0, 0, 0, 0), 4),
        ("1min", (-15, 0, 7, 20), 0),
        ("10s", (0, 1, 2, -3), 0),
        ("1h", (0, 100, -200, 240), 10),
    ],
)
def test_a_scan_is_one_row(period, skews, jitter):
    truth = scans(period)
    long = export(truth, skews, jitter)
    assert_same(aligned(long, period=period), truth)
    np.testing.assert_array_equal(aligned(long, period=None), truth)


@pytest.mark.parametrize("skew", [0, -6])
def test_a_seldom_heard_station_joins_the_scan(skew):
    sent = scans().assign(D=np.nan)
    sent.iloc[[0, 300], 3] = [1, 0]
    assert_same(aligned(export(sent, (skew, skew, skew, 4))), sent.ffill())


@pytest.mark.parametrize("period", ["15min", None])
def test_skew_is_the_same_in_a_wide_table_and_across_files(period):
    long = export(scans(), (-5, 0, 4, 11))
    assert_same(aligned(long.pivot(index="time", columns="tag", values="value"), period=period), scans())
    files = [own.set_index("time")["value"].to_frame(tag) for tag, own in long.groupby("tag")]
    assert_same(aligned(*files, period=period), scans())


def test_a_few_scans_show_their_skew():
    assert_same(aligned(export(scans()[:4], (0, 4, -2, 9))), scans()[:4])


def test_clocks_that_drift_stay_in_their_scan():
    long = export(scans())
    long["time"] += pd.to_timedelta((long["tag"] == "B") * np.linspace(-20, 40, len(long)).round(), "s")
    assert_same(aligned(long), scans())


@pytest.mark.parametrize("offset", [85, 90, 95, 300, 450, 800])
def test_a_scan_between_two_steps_is_never_torn(offset):
    found = aligned(export(scans(), offset + np.array([-3, -1, 1, 3]), jitter=1))
    np.testing.assert_array_equal(found, scans())
    assert found.index[0] == scans().index[int(offset > 85)]


def test_a_longer_period_takes_the_scan_at_its_time():
    truth = scans("1min")[:391]
    assert_same(aligned(export(truth, (-5, 0, 4, 11)), period="15min"), truth[::15])


def test_nothing_after_a_scan_reaches_its_row():
    truth = scans()
    late = pd.DataFrame({"time": truth.index[200] + pd.to_timedelta([5, 40], "s"), "tag": ["A", "E"], "value": 99.0})
    found = aligned(pd.concat([export(truth, (0, 4, 0, 4)), late]))
    assert_same(found[list("ABCD")], truth)
    assert found["E"].first_valid_index() == truth.index[201]


@pytest.mark.parametrize("seed", range(4))
def test_later_readings_change_no_earlier_row(seed):
    random = np.random.default_rng(seed)
    sent = by_exception(scans(seed=seed), 0.7).assign(D=scans()["D"])
    sent = sent.drop(sent.index[100:130]).mask(random.random((SCANS - 30, 4)) < 0.02)
    long = export(sent, random.integers(-20, 20, 4), jitter=3)
    whole = aligned(long)
    for end in random.integers(60, SCANS, 6):
        part = aligned(long[long["time"] <= whole.index[end] + pd.Timedelta("25s")])
        assert_same(part, whole[: len(part)])


@pytest.mark.parametrize("deadband", [0.1, 0.5, 2])
def test_a_tag_that_reports_by_exception_is_held(deadband):
    sent = by_exception(scans(), deadband).assign(D=scans()["D"])
    assert_same(aligned(export(sent, (-13, 0, 9, 17))), sent.ffill())


@pytest.mark.parametrize("start", [5, 200])
@pytest.mark.parametrize("length", [1, 24])
def test_a_silent_feed_is_a_counted_gap(start, length):
    sent = scans().assign(D=[1.0] + [np.nan] * (SCANS - 1))
    expected = sent.ffill()
    expected.iloc[start : start + length] = np.nan
    long = export(sent.drop(sent.index[start : start + length]), (0, 4, -2, 9))
    assert_same(aligned(long), expected)
    said = read_recording([long], TableOptions(), resample_every="15min").describe()
    assert f"{4 * length} gaps" in said[0]
    assert f"silent in {length} steps, first at {sent.index[start]}" in said[-1]


def test_a_feed_that_is_off_every_night_has_a_gap_every_night():
    truth = scans()[32:353]
    by_day = truth.between_time("08:00", "16:00")
    assert_same(aligned(by_day), by_day.reindex(truth.index))


def test_steps_shorter_than_scans_hold_until_the_next_is_overdue():
    truth = scans("1min")
    sent = truth.drop(truth.index[200:260])
    for skews in ((0, 0, 0, 0), (0, 1, 2, 3)):
        found = aligned(export(sent, skews), period="1s")[3:]
        empty = found.index[found.isna().any(axis=1)]
        assert truth.index[200] <= empty[0] <= truth.index[200] + pd.Timedelta("20s")
        assert truth.index[260] - pd.Timedelta("1s") <= empty[-1] <= truth.index[260] + pd.Timedelta("3s")


def test_a_polled_meter_that_stops_is_a_gap_and_a_slow_one_is_held():
    sent = scans()
    sent.iloc[[*range(200, 224), 300], 1] = np.nan
    sent["C"] = sent["C"][::4]
    assert_same(aligned(export(sent, (0, 4, -2, 9))), sent.assign(C=sent["C"].ffill()))


@pytest.mark.parametrize(("good", "bad"), [("Good", "Bad: comm failure"), (192, 24)])
def test_a_bad_reading_ends_the_hold(good, bad):
    sent = scans().assign(D=np.nan)
    sent.iloc[[0, 50, 80], 3] = [1, 2, 3]
    long = export(sent)
    long["quality"] = np.where(long["value"] == 2, bad, good)
    assert_same(aligned(long), sent.assign(D=sent["D"].ffill().replace(2, np.nan)))


def test_reports_by_exception_keep_their_pass_of_the_repeated_hour():
    truth = scans(first="2024-10-26", tz="Europe/Berlin")
    sent = by_exception(truth, 1.5).assign(D=truth["D"])
    long = export(sent, (-13, 0, 9, 17))
    found = aligned(long.assign(time=long["time"].dt.tz_localize(None)))
    assert_same(found, sent.ffill().tz_localize(None))


@pytest.mark.filterwarnings("error")
@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    st.lists(
        st.tuples(st.integers(-300, 300), st.sampled_from("ABC"), st.booleans()),
        min_size=1,
        max_size=80,
        unique_by=lambda reading: reading[:2],
    ),
    st.sampled_from([1, 7, 60]),
)
def test_no_value_comes_from_far_ahead_or_from_another_tag(readings, period):
    time, tag, good = map(np.array, zip(*readings, strict=True))
    own = {"A": 0, "B": 1000, "C": 2000}
    long = pd.DataFrame({"time": time, "tag": tag, "value": np.where(good, time + [own[one] for one in tag], np.nan)})
    with contextlib.suppress(InputError):
        table = read_recording([long], TableOptions(tag_column="tag"), resample_every=f"{period}s")
        for name, values in table.values.items():
            assert values.dropna().isin(long["value"][tag == name]).all()
            assert not (values - own[name] > table.time + 0.4 * period).any()


FAST, SLOW = scans("1min")["A"], scans("1min")["B"][::2]
BOTH = pd.concat([FAST, SLOW], axis=1)
PIECES = {
    "time": lambda tag: tag.index.astype(str),
    "date": lambda tag: tag.index.date,
    "hour": lambda tag: tag.index.time,
    "epoch": lambda tag: (tag.index.asi8 // 10**9).astype(str),
    "value": lambda tag: tag.to_numpy(),
    "tag": lambda tag: [tag.name] * len(tag),
    "good": lambda tag: ["Good"] * len(tag),
    "empty": lambda tag: [""],
}


def side_by_side(folder, header, order):
    columns = [pd.Series(PIECES[piece[:-1]]({"A": FAST, "B": SLOW}[piece[-1]])) for piece in order.split()]
    (folder / "t.csv").write_text(f"{header}\n{pd.concat(columns, axis=1).to_csv(index=False, header=False)}")
    return folder / "t.csv"


@pytest.mark.parametrize(
    ("header", "order"),
    [
        ("Timestamp,A,Timestamp,B", "timeA valueA timeB valueB"),
        ("Timestamp,B,,Timestamp,A", "timeB valueB emptyB timeA valueA"),
        ("Details,Values,,\ntime,A,time,B", "timeA valueA timeB valueB"),
        ("U time,A,P time,B", "epochA valueA epochB valueB"),
        (",A,,B", "timeA valueA timeB valueB"),
        ("time,A,time.1,B", "epochA valueA epochB valueB"),
        ("A,Time,B,Time", "valueA timeA valueB timeB"),
        ("Start,A,Erfasst,B", "timeA valueA timeB valueB"),
        ("A_time,B_time,B,A", "epochA epochB valueB valueA"),
        ("Date,Time,A,Date,Time,B", "dateA hourA valueA dateB hourB valueB"),
        ("Time,A,Quality,Time,B,Quality", "timeA valueA goodA timeB valueB goodB"),
        ("Tag,Time,Value,Tag,Time,Value", "tagA timeA valueA tagB timeB valueB"),
        ("A,,B,\nTime,Value,Time,Value", "timeA valueA timeB valueB"),
    ],
)
def test_a_time_column_for_each_tag(tmp_path, header, order):
    path = side_by_side(tmp_path, header, order)
    for period, expected in ((None, BOTH), ("1min", BOTH.ffill())):
        assert_same(aligned(path, period=period).rename(columns=lambda name: name[0]), expected)


@pytest.mark.parametrize("word", ["#N/A", "No Data"])
def test_a_short_column_may_be_padded_with_words(word):
    frame = pd.concat([FAST.reset_index(), SLOW[:3].reset_index().astype(str)], axis=1).fillna(word)
    assert_same(aligned(frame, period=None), pd.concat([FAST, SLOW[:3]], axis=1))


@pytest.mark.parametrize("names", [["uptime", "up"], ["pump time", "pump"]])
def test_running_hours_are_a_meter(names):
    frame = scans().assign(C=np.arange(SCANS) / 4).set_axis(["A", "B", *names], axis=1)
    assert_same(aligned(frame, period=None), frame.sort_index(axis=1))


def test_a_day_and_its_hour_may_stand_apart():
    frame = scans().reset_index(drop=True)
    frame.insert(0, "Date", scans().index.strftime("%Y-%m-%d"))
    frame.insert(3, "Time", scans().index.strftime("%H:%M"))
    assert_same(aligned(frame, period=None), scans())


def test_a_step_is_reported_at_its_own_tags_time():
    slow = SLOW + 30 * (SLOW.index >= FAST.index[300])
    result = replay(pd.concat([FAST.reset_index(), slow.reset_index()], axis=1), baseline_steps=200)
    assert result.detections.loc[result.detections["element"] == "B", "time"].tolist() == [FAST.index[300]]


def test_clocks_that_name_no_readings_are_refused(tmp_path):
    path = side_by_side(tmp_path, "Time,Time,A,B", "timeA timeB valueA valueB")
    with pytest.raises(InputError, match=r"time columns that differ.*tables\.time_column"):
        read_table(path)
    assert len(read_table(path, TableOptions(time_column="Time")).values) == SCANS


@pytest.mark.parametrize(
    ("name", "shift"), [("received", "3s"), ("local time", "2h"), ("end", "1min"), ("time", "0s"), ("checked", None)]
)
def test_a_second_time_of_the_same_rows_is_no_clock(name, shift):
    frame = scans().reset_index()
    second = frame["time"] + pd.Timedelta(shift) if shift else pd.Timestamp("2020-01-01")
    frame.insert(3, name, second, allow_duplicates=True)
    assert_same(aligned(frame, period=None), scans())


def test_a_tags_quality_in_a_wide_table():
    frame = scans().assign(**{"B.Quality": ["Good", "Bad"] * (SCANS // 2), "status": "Error"})
    expected = scans()
    expected.iloc[1::2, 1] = np.nan
    assert_same(aligned(frame, period=None), expected)


@pytest.mark.parametrize("wide", [False, True])
@pytest.mark.parametrize("first", [100, 380])
def test_a_clock_that_goes_wrong_later_stays_in_its_scan(first, wide):
    truth = scans()
    long = pd.concat([export(truth[:first]), export(truth[first:], (0, 4, 0, 0))])
    source = long.pivot(index="time", columns="tag", values="value") if wide else long
    assert_same(aligned(source, period=None), truth)


def test_a_later_stretch_of_faster_scans_keeps_its_readings():
    slow = scans()
    fast = scans("1min", slow.index[-1] + pd.Timedelta("15min"), seed=1)
    long = export(pd.concat([slow, fast]), (0, 4, 0, 4))
    assert aligned(long, period=None).count().sum() == len(long)


def test_a_few_readings_between_scans_are_counted():
    burst = scans("1min", "2024-06-03 00:01")[:2]
    long = export(pd.concat([scans(), burst]), (0, 4, 0, 4))
    assert "8 readings came between scans" in " ".join(read_recording([long], TableOptions()).notes)


def test_a_burst_of_whole_rows_is_no_torn_scan():
    truth = pd.concat([scans(first=first) for first in pd.date_range("2024-06-01", periods=5, freq="100h")])
    truth = pd.concat([truth, scans("10s", "2024-06-09 00:00:10")[:12]]).sort_index()
    assert_same(aligned(truth, period=None), truth)


@pytest.mark.parametrize("names", [("North time UTC", "South time UTC"), ("utc_1st", "utc_2nd")])
def test_clocks_that_both_name_their_zone_each_time_their_tag(names):
    one, other = scans()["A"], scans(first="2024-06-01 05:00")["B"]
    table = pd.DataFrame({names[0]: one.index, "A": one.to_numpy(), names[1]: other.index, "B": other.to_numpy()})
    assert_same(aligned(table, period=None), pd.concat([one, other], axis=1))


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("mark", ["quality", "Bad", "Bad Input"])
def test_a_bad_reading_ends_the_hold_in_a_wide_table(tmp_path, mark, order):
    sent = scans().assign(D=np.nan)
    sent.iloc[[0, 50, 80], 3] = [1.5, 2.5, 3.5]
    if mark == "quality":
        table = sent.assign(**{"D quality": sent["D"].map({1.5: "Good", 2.5: "Bad", 3.5: "Good"})})
    else:
        table = sent.assign(D=sent["D"].map({1.5: 1.5, 2.5: mark, 3.5: 3.5}))
    table[::order].to_csv(tmp_path / "wide.csv")
    assert_same(aligned(tmp_path / "wide.csv"), sent.assign(D=sent["D"].ffill().replace(2.5, np.nan)))


@pytest.mark.parametrize("period", ["1min", "15min"])
@pytest.mark.parametrize(("day", "is_spring"), [("2024-03-31", True), ("2024-03-27", False)])
def test_the_hour_that_summer_time_skips_is_no_silence(period, day, is_spring):
    truth = scans(period, pd.Timestamp(day) - 200 * pd.Timedelta(period))
    truth = truth[(truth.index < f"{day} 02:00") | (truth.index >= f"{day} 03:00")]
    result = replay(export(truth, (-7, 0, 3, 11)), baseline_steps=150, overrides={"alarm_budget_per_1000": 0.1})
    assert result.detections["diagnosis"].tolist() == ([] if is_spring else ["bad_data"])
    assert (result.time.tolist() == truth.index.tolist()) == is_spring


def test_a_column_of_ones_and_zeros_is_no_meter_unless_it_is_asked_for():
    label = (np.arange(SCANS) // 20 == 15).astype(int)
    table = scans().assign(attack=label, idle=0, **{"switch.0.closed": 1 - label})

    def names(**options):
        return read_recording([table], TableOptions(), **options).names

    assert names() == [*"ABCD", "idle", "switch.0.closed"]
    assert "attack" in names(factors=["att*"])
    assert "attack" in names(tag_map=pd.DataFrame({"tag": ["attack"], "channel": ["attack"]}))
