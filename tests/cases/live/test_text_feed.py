"""A CSV feed gives the steps that a replay of the same file gives, however it is written and however it grows."""

import numpy as np
import pandas as pd
import pytest
from feeds import BASELINE, NAMES, logged, recording, running
from toys import ZScore

from gridsentry import InputError
from gridsentry.cases import replay, watch
from gridsentry.cases.live import held, text_feed
from gridsentry.cases.recordings.recording import read_recording
from gridsentry.cases.tables import TableOptions

DATA = recording()
BUDGET = {"alarm_budget_per_day": 1}


def long(frame=DATA):
    return frame.rename_axis(columns="tag").stack().rename("value").reset_index()


def torn():
    rows = long()
    return rows.assign(time=rows["time"] + pd.to_timedelta(np.tile([-7, 0, 3, 11], len(DATA)), "s"))


def by_exception():
    """P reports seldom, U3 stops for a while, and so does the whole feed."""
    rows = torn()
    step = rows.index // len(NAMES)
    lost = ((rows["tag"] == "P") & (step % 7 > 0)) | ((rows["tag"] == "U3") & (step // 20 == 12)) | (step // 10 == 35)
    return rows[~lost]


def with_quality():
    frame = DATA.astype(object).assign(**{"U1 quality": 192, "Station": "North"})
    frame.iloc[[30, 250], -2], frame.iloc[[40, 260], 1], frame.iloc[270, 2] = 0, "Bad", ""
    return frame.to_csv()


def with_index(index, name="time"):
    return DATA.set_axis(pd.Index(index, name=name))


SUMMER_ENDS = pd.date_range("2024-10-26 22:00", periods=len(DATA), freq="1min", tz="Europe/Berlin")
SUMMER_BEGINS = pd.date_range("2024-03-30 22:00", periods=len(DATA), freq="1min", tz="Europe/Berlin")
FILES = {
    "plain": (DATA.to_csv(), {}),
    "german": (
        "\ufeffMessung Nord;;;;\r\n\r\n"
        + DATA.to_csv(sep=";", decimal=",", date_format="%d.%m.%Y %H:%M", lineterminator="\r\n"),
        {},
    ),
    "units below the names": (DATA.to_csv(sep="\t").replace("P\n", "P\n\tV\tV\tV\tkW\n", 1), {}),
    "month first": (with_index(DATA.index + pd.Timedelta(days=18)).to_csv(date_format="%m/%d/%Y %I:%M %p"), {}),
    "date and time apart": (
        DATA.set_index(
            [DATA.index.strftime("%d/%m/%Y").rename("Date"), DATA.index.strftime("%H:%M").rename("Time")]
        ).to_csv(),
        {},
    ),
    "times of day": (DATA.to_csv(date_format="%H:%M:%S"), {}),
    "epoch": (with_index(DATA.index.asi8 // 10**6, "timestamp").to_csv(), {}),
    "seconds": (with_index(np.arange(len(DATA)) / 50, "t").to_csv(), {}),
    "rounded times": (with_index(DATA.index.floor("3min")).to_csv(), {}),
    "summer time ends": (with_index(SUMMER_ENDS.tz_localize(None)).to_csv(), {}),
    "summer time begins": (with_index(SUMMER_BEGINS.tz_localize(None)).to_csv(), {"resample": "1min"}),
    "a flag": (DATA.assign(flag=np.arange(len(DATA)) // 20 % 2).to_csv(), {}),
    "no time": (DATA.to_csv(index=False), {}),
    "no header, no last line end": (DATA.to_csv(index=False, header=False).rstrip(), {}),
    "quality": (with_quality(), {"ignore": ["U3"]}),
    "rows missing": (DATA.drop(DATA.index[[150, 151, 240]]).to_csv(), {}),
    "long": (long().to_csv(index=False), {}),
    "long with quality": (long().assign(quality=["good"] * 999 + ["bad"] + ["good"] * 600).to_csv(index=False), {}),
    "torn scans": (torn().to_csv(index=False), {}),
    "by exception": (by_exception().to_csv(index=False), {"resample": "1min"}),
    "resampled": (DATA.to_csv(), {"resample": "3min"}),
    "mapped": (
        long().to_csv(index=False),
        {
            "tag_map": pd.DataFrame(
                {"tag": ["u1", "U2", "P"], "channel": ["a", "b", "c"], "scale": [2, -1, 1], "late_steps": [0, 3, -2]}
            )
        },
    ),
}


@pytest.fixture
def small_portions(monkeypatch):
    monkeypatch.setattr(text_feed, "FIRST_BYTES", 8001)
    monkeypatch.setattr(text_feed, "PORTION_BYTES", 1999)


@pytest.mark.parametrize("name", FILES)
def test_live_steps_are_those_of_a_replay(name, tmp_path, small_portions):
    (text, options), path = FILES[name], tmp_path / "feed.csv"
    path.write_text(text, "utf-8", newline="")
    live = watch(path, tmp_path / "state", [ZScore()], baseline_steps=30, once=True, **options)
    options = {"resample_every" if key == "resample" else key: value for key, value in options.items()}
    table = read_recording([path], TableOptions(), **options)
    assert list(live.measurements) == table.names
    np.testing.assert_array_equal(live.measurements, table.values)
    assert live.time is None if table.time is None else live.time.tolist() == table.time.tolist()
    assert not live.summary["feed"]["counts"]


def test_a_short_window_resamples_as_the_whole_recording_does(tmp_path, small_portions, monkeypatch):
    monkeypatch.setattr(held, "WINDOW_STEPS", 100)
    rows, path = by_exception(), tmp_path / "feed.csv"
    rows[(rows["tag"] != "P") | (rows.index < 40)].to_csv(path, index=False)
    live = watch(path, tmp_path / "state", [ZScore()], baseline_steps=40, resample="1min", once=True)
    np.testing.assert_array_equal(
        live.measurements, read_recording([path], TableOptions(), resample_every="1min").values
    )


def test_a_file_that_grows_in_half_lines_gives_the_detections_of_its_replay(tmp_path):
    text, path = FILES["german"][0].encode(), tmp_path / "feed.csv"
    with running(path, tmp_path / "state", baseline_steps=BASELINE) as seen, path.open("wb", buffering=0) as file:
        for start in range(0, len(text), 3001):
            file.write(text[start : start + 3001])
            seen.reach(min(text[: start + 3001].count(b"\n") - 3, len(DATA)) * (start > 3001))
    replayed = replay(path, baseline_steps=BASELINE, overrides=BUDGET).detections
    pd.testing.assert_frame_equal(seen.result.detections, replayed)
    assert seen.alerts == logged(tmp_path / "state")
    assert [(one["status"], one["id"], one["element"], one["start"]) for one in seen.alerts] == [
        (status, number, element, start)
        for number, element, start in [(1, "U2", 180), (2, "P", 300)]
        for status in ("opened", "closed")
    ]
    assert seen.alerts[0]["time"] == "2024-03-14T01:00:00"


def watched(path, **options):
    return watch(path, path.with_name("state"), [ZScore()], baseline_steps=30, once=True, **options)


def test_spoilt_repeated_and_disordered_rows_are_mended_and_counted(tmp_path, small_portions):
    header, *lines = DATA.to_csv().splitlines()
    lines[250], lines[251] = lines[251], lines[250]
    lines[260] += f"\n{lines[260]}"
    lines[270] += f"\n{lines[270].replace('2024', '2094')}"
    lines[280] = f"{lines[280][:30]}{lines[280]}\n{lines[280]}"
    lines[20] = f"{lines[20][:30]}{lines[20]}\n{lines[20]}"
    lines[290] += f"\n{header}\n2024-03-14 02:"
    lines[390] += f"\n{lines[220]}"
    for row in (0, 395):
        lines[row] = f"{lines[row].rpartition(',')[0]},about 12"
    (tmp_path / "feed.csv").write_text("\n".join([header, *lines, ""]))
    result, expected = watched(tmp_path / "feed.csv"), DATA.to_numpy(copy=True)
    expected[[0, 395], -1] = np.nan
    np.testing.assert_array_equal(result.measurements, expected)
    assert result.summary["feed"]["counts"] == {
        "readings out of order": 4,
        "repeated readings": 8,
        "readings with a time far ahead": 4,
        "unreadable lines": 3,
        "unreadable values": 2,
    }


def restamped(first, stop, shift):
    return with_index(
        DATA.index + pd.to_timedelta((np.arange(len(DATA)) >= first) * (np.arange(len(DATA)) < stop) * shift, "min")
    )


@pytest.mark.parametrize(
    ("first", "stop", "minutes", "cuts", "kept"),
    [
        (250, 253, 10**6, [], False),
        (250, 253, 10**6, [200], False),
        (250, 252, 10**6, [200, 252], True),
        (250, 330, 10**6, [200], True),
        (250, 400, -180, [200, 253], True),
        (250, 400, -250, [200], True),
        (250, 400, -100.5, [200], True),
        (250, 400, -(10**7), [200], True),
    ],
    ids=["ahead", "ahead later", "ahead at an end", "long ahead", "back", "from the start", "off the beat", "no date"],
)
def test_a_wrong_clock_does_not_blind_the_watch(first, stop, minutes, cuts, kept, tmp_path):
    data = restamped(first, stop, minutes)
    for cut in (*cuts, len(data)):
        data[:cut].to_csv(tmp_path / "feed.csv")
        result = watched(tmp_path / "feed.csv")
    expected = data if kept else data.drop(data.index[first:stop])
    np.testing.assert_array_equal(result.measurements, expected)
    assert result.time.tolist() == expected.index.tolist()
    assert ("clocks set back" if kept else "readings with a time far ahead") in result.summary["feed"]["counts"]


def test_a_file_with_its_newest_row_first_may_be_written_anew(tmp_path, caplog):
    for cut in (150, 153, 400):
        DATA[:cut][::-1].to_csv(tmp_path / "feed.csv")
        result = watched(tmp_path / "feed.csv")
    np.testing.assert_array_equal(result.measurements, DATA)
    assert result.summary["feed"]["counts"].keys() == {"files rotated", "repeated readings"}
    assert "before its last step" not in caplog.text


def test_a_new_file_may_be_written_in_another_locale(tmp_path):
    DATA[:200].to_csv(tmp_path / "feed.csv")
    watched(tmp_path / "feed.csv")
    DATA[200:].to_csv(tmp_path / "feed.csv", sep=";", decimal=",", date_format="%d.%m.%Y %H:%M")
    np.testing.assert_array_equal(watched(tmp_path / "feed.csv").measurements, DATA)


@pytest.mark.parametrize("way", ["renamed", "copied and cut", "written anew"])
@pytest.mark.parametrize("is_running", [False, True])
def test_rotation_loses_no_row(way, is_running, tmp_path):
    path, older = tmp_path / "feed.csv", tmp_path / "feed.csv.1"

    def rotate():
        if way == "written anew":
            return DATA[100:].to_csv(path)
        if way == "renamed":
            path.rename(older)
        DATA[:200].to_csv(older)
        path.write_text("Exported,2024-03-14\n" + DATA[200:][NAMES[::-1]].to_csv())

    DATA[:150].to_csv(path)
    if is_running:
        with running(path, tmp_path / "state", [ZScore()], baseline_steps=30) as seen:
            seen.reach(150)
            rotate()
            seen.reach(len(DATA))
        result = seen.result
    else:
        watched(path)
        rotate()
        result = watched(path)
    np.testing.assert_array_equal(result.measurements, DATA)


def test_a_restart_within_the_baseline_or_a_line_loses_nothing(tmp_path):
    path, text = tmp_path / "feed.csv", torn().to_csv(index=False)
    for end in (text.index("22:05:11"), text.index("00:20:11") + 4, len(text)):
        path.write_text(text[:end])
        with running(path, tmp_path / "state", [ZScore()], baseline_steps=50, overrides={"wait_seconds": 0.05}) as seen:
            seen.reach(text[:end].count("\n") // 4 - 2)
    np.testing.assert_array_equal(watch(path, tmp_path / "state", [ZScore()], once=True).measurements, DATA)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (with_index(DATA.index - pd.Timedelta(days=8)).to_csv(date_format="%d/%m/%Y %H:%M"), "tables.dates=day-first"),
        ("Zeit;Spannung ä\n".encode("cp1252") + b"1;2\n" * 50, "tables.encoding"),
        ("Time,U,Time,P\n" + "".join(f"12:{n:02}:00,1.5,12:{n:02}:30,2.5\n" for n in range(50)), "column for each tag"),
    ],
    ids=["date", "encoding", "clocks"],
)
def test_what_cannot_be_read_is_refused_by_name(text, message, tmp_path):
    (tmp_path / "feed.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    with pytest.raises(InputError, match=message):
        watched(tmp_path / "feed.csv")
