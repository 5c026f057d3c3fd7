"""What a control room's export holds beside plain numbers: units, positions of switches, holes and weekends."""

import re

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from gridsentry import InputError, plots
from gridsentry.cases import replay, watch
from gridsentry.cases.recordings.recording import read_recording
from gridsentry.cases.tables import TableOptions
from gridsentry.results.narrative import Narrative


def export(rows=120, period="15min"):
    """From a Monday."""
    time = pd.date_range("2024-06-03", periods=rows, freq=period, name="time")
    return pd.DataFrame(np.random.default_rng(0).normal(20, 0.01, (rows, 3)).round(3), time, ["U1", "U2", "U3"])


def switch_map(**more):
    return pd.DataFrame(
        {"tag": ["U1", "Q0"], "channel": ["bus.1.vm_pu", "switch.0.closed"], "scale": [0.05, 1], **more}
    )


@pytest.mark.parametrize(("words", "offset"), [(("AUS", "EIN"), 0), (("ouvert", "Fermé"), 0), ((1, 2), -1)])
def test_a_switchs_position_is_read_as_exports_write_it(words, offset):
    closed = np.arange(120) // 50 % 2
    table = export().assign(Q0=np.array(words)[closed])
    read = read_recording([table], TableOptions(), tag_map=switch_map(offset=[0, offset]))
    assert read.values["switch.0.closed"].tolist() == closed.tolist()


@pytest.mark.parametrize(("words", "message"), [((1, 2), "`offset` of -1"), (("KI", "BE"), "words that are not known")])
def test_a_position_that_is_not_understood_is_refused(words, message):
    with pytest.raises(InputError, match=message):
        read_recording(
            [export().assign(Q0=np.array(words)[np.arange(120) // 100])], TableOptions(), tag_map=switch_map()
        )


def test_an_unknown_position_is_a_gap_replayed_and_live_and_alerts_have_the_tags(tmp_path):
    table, alerts = export().assign(Q0=2), []
    table.iloc[[10, 70], 3], table.iloc[90:100, 0] = [0, 3], 15
    table.to_csv(path := tmp_path / "feed.csv")
    options = {"baseline_steps": "15h", "tag_map": switch_map(offset=[0, -1])}
    for result in (
        replay(path, **options),
        watch(path, tmp_path / "state", once=True, on_alert=alerts.append, **options),
    ):
        assert np.flatnonzero(result.measurements["switch.0.closed"] != 1).tolist() == [10, 70]
        assert result.measurements["switch.0.closed"].count() == 118
        assert result.summary["baseline_steps"] == 60
    assert (alerts[0]["channels"], alerts[0]["tags"]) == (["bus.1.vm_pu"], ["U1"])
    assert watch(path, tmp_path / "state", once=True).summary["baseline_steps"] == 60


def test_a_row_of_units_names_a_blackout_and_holes_and_gap_words_are_told_once(tmp_path):
    table = export().astype(object)
    table.iloc[90:100, :2], table.iloc[20] = 0, "---"
    text = table.drop(table.index[70:82]).to_csv().replace("U3\n", "U3\n,kV,kV,kV\n")
    (tmp_path / "a.csv").write_text(text)
    result = replay(tmp_path / "a.csv", baseline_steps=60)
    account = Narrative(result).accounts(1)[0]
    assert account.label == "grave" and "Without voltage: U1 and U2. U1 went from 20.0 to 0.0 kV." in account.what
    assert result.summary["notes"][-2:] == [
        "In 'U1', 'U2', 'U3', words such as '---' are gaps.",
        "No rows, so nothing was watched, for 3 h after 2024-06-03 17:15.",
    ]


@pytest.mark.parametrize(
    ("days", "given", "rows", "warns"), [(14, None, 672, False), (12, None, 500, True), (9, "7d", 672, False)]
)
def test_a_baseline_holds_a_week_if_it_can_and_else_says_what_it_lacks(days, given, rows, warns):
    summary = replay(export(96 * days), baseline_steps=given).summary
    assert summary["baseline_steps"] == rows
    assert any("has no Saturday and no Sunday" in text for text in summary["warnings"]) == warns


def test_a_watch_learns_from_a_week_too_and_keeps_it_through_a_restart(tmp_path):
    table, feed = export(96 * 9), tmp_path / "feed.csv"
    table.iloc[800:810, 0] -= 1
    for rows in (600, 700, len(table)):
        table[:rows].to_csv(feed)
        result = watch(feed, tmp_path / "state", once=True)
    assert (result.summary["baseline_steps"], result.summary["steps"]) == (672, len(table))
    assert result.detections["start"].tolist() == [800]


def test_a_baseline_that_is_no_duration_is_refused():
    with pytest.raises(InputError, match="neither a number of rows nor a duration"):
        replay(export(), baseline_steps="a fortnight")


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["bus.1.vm_pu", "bus.2.vm_pu", "bus.3.p_mw"], "in kV"),
        (["bus.1.p_mw", "bus.2.p_mw", "line.0.p_mw"], "p_from_mw"),
    ],
)
def test_the_usual_slips_in_a_map_are_named(names, message):
    with pytest.raises(InputError, match=message):
        replay(export().set_axis(names, axis=1), grid="case9")


def test_the_heat_map_shows_a_small_offset_and_not_the_daily_peak():
    table = export(96 * 9)
    table += np.where(table.index.hour == 12, 1.0, 0)[:, None]
    table.iloc[780:800, 1] += 0.3
    cells = plots.plot_heat_map(replay(table, baseline_steps="8d"), ax=Figure().subplots()).images[0].get_array()
    assert np.abs(cells[[0, 2]]).max() < 8 < 16 < cells[1].max()


def test_a_long_tables_column_of_units_is_that_of_the_sentences():
    table = export()
    table.iloc[90:100, 1] += 0.3
    long = table.rename_axis(columns="tag").stack().rename("value").reset_index().assign(unit="MW")
    what = Narrative(replay(long, baseline_steps=60)).accounts(1)[0].what
    assert re.fullmatch(r"U2 read [23]\d\d kW more than expected, going from [\d,]{6} to 20,3\d\d kW\.", what)


def test_a_watch_follows_summer_time_year_after_year(tmp_path):
    days = ("2023-10-29", "2024-03-31", "2024-10-27", "2025-03-30")
    times = np.concatenate(
        [pd.date_range(day, periods=24, freq="15min", tz="Europe/Berlin").tz_localize(None) for day in days]
    )
    table, path = export(96).set_axis(pd.Index(times, name="time")), tmp_path / "feed.csv"
    table.to_csv(path)
    result = watch(
        path, tmp_path / "state", baseline_steps=10, resample="15min", once=True, overrides={"keep_steps": 20000}
    )
    assert result.time[-24:].tolist() == table.index[-24:].tolist()
