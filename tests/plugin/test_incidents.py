"""What happened, as an engineer reads it. The detections are stated here, so that no monitor's tuning matters."""

import logging
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from results import grid_tables, readings, result_of

from gridsentry.base.notes import MAX_NOTES, Notes, note, warn
from gridsentry.results.incidents import incidents
from gridsentry.results.narrative import Narrative
from gridsentry.results.records import DETECTION_COLUMNS, typed_rows
from gridsentry.results.wording import duration_text

TIMES = pd.date_range("2024-03-01", periods=200, freq="15min")
THRESHOLD = 8


def alarm(monitor, start, stop, bus=0, strength=3, **more):
    outcome, channel = "open" if stop is None else "cleared", f"bus.{bus}.vm_pu"
    stated = {"monitor": monitor, "start": start, "stop": stop, "alarm_off": stop, "outcome": outcome}
    stated |= {"peak_score": strength * THRESHOLD, "element": f"bus.{bus}", "channels": channel}
    return dict.fromkeys(DETECTION_COLUMNS) | stated | {"size": -0.02, "unit": "pu"} | more


def loss(monitor, start, stop, bus):
    stated = {"diagnosis": "bad_data", "element": f"bus.{bus}.vm_pu", "size": 1, "unit": "channels"}
    return alarm(monitor, start, stop, bus, peak_score=None, **stated)


def result_with(*alarms, rows=None, times=TIMES, channels=None):
    result = result_of(readings(channels=6) if rows is None else rows, {}, channels=channels, times=times)
    result.summary["monitors"] = {name: {} for name in "abc"}
    result.scores = result.scores.assign(**{f"{name}.threshold": float(THRESHOLD) for name in "abc"})
    result.detections = typed_rows(alarms, DETECTION_COLUMNS)
    result.tables |= grid_tables(6, [(bus, bus + 1) for bus in range(5)])
    result.tables["buses"]["name"] = ["Mill Road", "Church Lane", "", "", "", "Quarry"]
    result.tables["tags"] = pd.DataFrame({"channel": ["bus.0.vm_pu", "switch.1.closed"], "tag": ["MILL/U12", "Q1"]})
    return result


def sentences(result):
    return [f"{one.when}. {one.what} {one.support}" for one in Narrative(result).accounts(10)]


def test_a_sentence_has_time_duration_station_tag_and_size():
    rows = readings(channels=6)
    rows[:, 0] = np.where((np.arange(200) >= 100) & (np.arange(200) < 107), 0.98, 1)
    assert sentences(result_with(alarm("a", 100, 107), rows=rows)) == [
        "2024-03-02 01:00, for 1 h 45 min. MILL/U12 at “Mill Road” read 0.02 pu less than expected, going from 1.0000 "
        "to 0.9800 pu. Seen by a alone, at 3 times the threshold."
    ]


FAULT = {"diagnosis": "line_fault", "element": "line.0|line.1|line.2", "size": 0.3, "unit": "MW", "probability": 0.9}


@pytest.mark.parametrize(
    ("finding", "words"),
    [
        (
            FAULT | {"phase": "b", "position": 0.4},
            "Probably a line fault of 300 kW on phase b (90% sure): line.0 between “Mill Road” and “Church Lane”, "
            "40% of the way along, or else one of 2 other places. It shows most in MILL/U12 at “Mill Road”.",
        ),
        (FAULT | {"place": "feeder 3, past the mill"}, "sure): feeder 3, past the mill (most likely line.0)."),
        (FAULT | {"place": ""}, "sure): line.0 between"),
        (
            {"diagnosis": "load_change", "size": -12, "unit": "MW", "probability": 0.2},
            "Perhaps 12 MW less load or more generation (20% sure): “Mill Road” (bus.0).",
        ),
        ({"diagnosis": "bad_data", "element": "bus.0.vm_pu"}, "a meter reading 0.02 pu too low: MILL/U12 at “Mill"),
        ({"diagnosis": "ice_on_wire", "element": "line.2+line.3", "size": None}, "Probably ice on wire: line.2 betw"),
        ({"element": "bus.0|bus.5", "size": 2, "unit": "MW"}, "Place: “Mill Road” (bus.0), or else “Quarry” (bus.5)."),
        ({"element": None, "channels": None, "size": None}, "The monitor names no place."),
        ({"outcome": "new_normal"}, "01:00, and taken as the new normal after 1 h 45 min."),
        ({"stop": None, "alarm_off": None, "outcome": "open"}, "01:00, and still on 1 day 1 h later."),
    ],
)
def test_each_kind_of_finding_is_put_in_words(finding, words):
    assert words in sentences(result_with(alarm("a", 100, 107) | finding))[0]


def test_a_duration_counts_the_rows_that_are_missing():
    times = TIMES.where(np.arange(200) < 103, TIMES + pd.Timedelta(days=2))
    assert "for 2 days 2 h." in sentences(result_with(alarm("a", 100, 108), times=times))[0]
    assert sentences(result_with(alarm("a", 100, 108), times=None))[0].startswith("Step 100, for 8 steps.")
    texts = ["8.33 ms", "2.5 s", "1 min", "5 min 20 s", "1 h", "1 day", "45 days 6 h"]
    assert list(map(duration_text, [1 / 120, 2.5, 59.9, 320, 3599.9, 86_399, 3_909_600])) == texts


def test_a_dead_station_and_a_known_operation_are_named():
    rows = readings(channels=3)
    rows[100:, 0], rows[:, 2] = 0, np.arange(200) < 99
    result = result_with(
        alarm("a", 100, None, 1), rows=rows, channels=["bus.0.vm_pu", "bus.1.vm_pu", "switch.1.closed"]
    )
    (text,) = sentences(result)
    assert (
        "A loss of supply, or else a failed voltage meter. MILL/U12 at “Mill Road” went from 1.00 to 0.00 pu." in text
    )
    assert "At about that time, Q1 went from 1 to 0." in text
    assert Narrative(result).headline() == "1 incident in the 1 day 16 h watched: 1 grave event."


JOINED = {
    "at once, anywhere": ([alarm("a", 100, 110), alarm("b", 101, 110, 5)], [[0, 1]]),
    "late, next door": ([alarm("a", 100, 110, strength=2), alarm("b", 104, 110, 1)], [[0, 1]]),
    "late, elsewhere": ([alarm("a", 100, 110), alarm("b", 104, 110, 5)], [[0], [1]]),
    "afterwards": ([alarm("a", 100, 105), alarm("b", 107, 110)], [[0], [1]]),
    "its end": ([alarm("a", 100, 130), alarm("b", 131, 140, size=0.021)], [[0, 1]]),
    "a collapse at its end": ([alarm("a", 100, 130), alarm("b", 131, 140, size=0.9)], [[0], [1]]),
    "two by one monitor": ([alarm("a", 100, 110), alarm("a", 101, 110, 5)], [[0], [1]]),
    "two by both": (
        [alarm(name, 100, 110, bus) for name, bus in zip("aabb", (0, 5, 0, 5), strict=True)],
        [[0, 2], [1, 3]],
    ),
    "flickering": ([alarm("a", 100, 150, strength=9), alarm("b", 101, 105), alarm("b", 130, 135)], [[0, 1, 2]]),
    "worse, later": ([alarm("a", 100, 150), alarm("b", 130, 135, strength=90)], [[0], [1]]),
    "one loss": ([loss("a", 100, 110, 0), loss("b", 100, 110, 0)], [[0, 1]]),
    "a loss elsewhere": ([loss("a", 100, 110, 0), alarm("b", 100, 110, 5)], [[0], [1]]),
}


@pytest.mark.parametrize("case", JOINED)
def test_one_event_is_one_incident_and_two_are_two(case):
    alarms, expected = JOINED[case]
    found = incidents(result_with(*alarms))
    assert sorted([one.row for one in (*incident.alarms, *incident.returns)] for incident in found) == expected


def test_a_change_at_the_very_end_of_another_says_so():
    first, second = sentences(result_with(alarm("a", 100, 130, strength=9), alarm("a", 130, 140, 5)))
    assert "It began as the incident of 2024-03-02 01:00 ended" in second and "It began" not in first


@pytest.mark.parametrize(("strength", "label"), [(1.1, "faint"), (3, "grave")])
def test_a_clear_fault_is_grave_though_its_place_is_in_doubt(strength, label):
    result = result_with(alarm("a", 100, 105, strength=strength) | FAULT | {"probability": 0.2})
    assert Narrative(result).accounts(1)[0].label == label


def test_the_gravest_come_first():
    result = result_with(
        alarm("a", 50, 52, strength=1.1),
        loss("a", 60, 62, 1),
        loss("a", 70, 80, 1),
        alarm("a", 90, 120, strength=1.1),
        alarm("a", 130, 132, strength=50),
        alarm("a", 150, 152, strength=1.6) | FAULT,
    )
    accounts = Narrative(result).accounts(10)
    assert [one.incident.start for one in accounts] == [150, 130, 90, 70, 60, 50]
    assert [one.label for one in accounts] == ["grave", "change", "change", "meter", "meter", "faint"]


@settings(max_examples=20)
@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(40, 70), st.integers(1, 30), st.integers(0, 5))))
def test_each_detection_is_in_exactly_one_incident(drawn):
    result = result_with(*(alarm(name, start, start + length, bus) for name, start, length, bus in drawn))
    rows = [one.row for incident in incidents(result) for one in (*incident.alarms, *incident.returns)]
    assert sorted(rows) == list(range(len(drawn)))


def test_notes_are_kept_whatever_the_log_shows_and_only_from_their_own_thread():
    logger, notes, summary = logging.Logger("silent", logging.CRITICAL), Notes(), {"warnings": ["earlier"]}
    with notes.collecting():
        note(logger, "Read %s.\n100%% of it.", Path.home() / "plant" / "a.csv")
        other = threading.Thread(target=warn, args=(logger, "another run"))
        other.start()
        other.join()
        for number in range(3 * MAX_NOTES):
            warn(logger, "step %d", number // 2)
    warn(logger, "too late")
    notes.add_to(summary, [Path.home() / "plant" / "a.csv"])
    assert summary["notes"] == ["Read a.csv.", "100% of it."]
    assert summary["warnings"] == [*(f"step {number}" for number in range(MAX_NOTES)), "earlier"]


NAMES = st.sampled_from([None, "", "|", "+", "bus.0", "bus.1.vm_pu", "line.0+line.9", "wind|bus.2.vm_pu|load.7"])
ANY_FINDING = {
    "element": NAMES,
    "channels": NAMES,
    "diagnosis": st.sampled_from([None, "", "unknown", "bad_data", "load_change", "line_fault"]),
    "unit": st.sampled_from([None, "pu", "MW", "channels"]),
    **dict.fromkeys(["size", "peak_score", "probability", "position"], st.sampled_from([0, -1, 1e308, np.inf, None])),
}


@settings(max_examples=30)
@given(st.lists(st.fixed_dictionaries(ANY_FINDING), min_size=1, max_size=3), st.sampled_from([40, 199]), st.booleans())
def test_whatever_a_users_monitor_finds_can_be_told(findings, start, is_dropped):
    result = result_with(*(alarm(name, start, None) | one for name, one in zip("abc", findings, strict=False)))
    if is_dropped:
        result.scores, result.measurements = result.scores[-5:], result.measurements[-5:]
    texts = sentences(result)
    assert texts and not any(word in text for text in texts for word in ("None", " nan", " ."))


@pytest.mark.parametrize("diagnosis", ["stealth_attack", "bad_data"])
def test_a_short_alarm_just_over_the_threshold_is_faint_whatever_it_is_taken_for(diagnosis):
    result = result_with(alarm("a", 100, 104, strength=1.06, diagnosis=diagnosis, probability=0.8, alarm_off=140))
    (account,) = Narrative(result).accounts(1)
    assert account.label == "faint" and account.what.startswith("Perhaps") and "sure" not in account.what


def test_a_short_faint_alarm_stays_faint_though_a_jump_back_came_much_later():
    (account,) = Narrative(result_with(alarm("a", 100, 180, strength=1.06, alarm_off=111))).accounts(1)
    assert account.label == "faint"


@pytest.mark.parametrize("is_frozen", [False, True])
def test_a_loss_counts_from_the_first_reading_that_was_lost(is_frozen):
    rows = readings(channels=6)
    rows[100:120, 1] = rows[99, 1] if is_frozen else np.nan
    assert sentences(result_with(loss("a", 113, 120, 1), rows=rows))[0].startswith("2024-03-02 01:00, for 5 h.")


def test_readings_are_told_in_the_unit_and_the_sign_of_the_users_file():
    rows = readings(channels=6)
    rows[:, 0] = np.where(np.arange(200) >= 100, 0.98, 1)
    result = result_with(alarm("a", 100, 107), rows=rows)
    result.tables["tags"] = result.tables["tags"].assign(unit=["kV", ""], gain=-0.05, offset=0.0)
    assert "read 0.4 kV more than expected, going from -20.000 to -19.600 kV." in sentences(result)[0]


def test_every_dark_station_and_a_lines_own_name_are_told():
    rows = readings(channels=6)
    rows[100:, :2] = 0
    result = result_with(alarm("a", 100, None) | FAULT, rows=rows)
    result.tables["names"] = pd.DataFrame({"element": ["line.0"], "name": ["Mill cable"]})
    (text,) = sentences(result)
    assert "line.0 “Mill cable” between" in text and "Without voltage: “Mill Road” and “Church Lane”." in text
