"""The service: lost connections, disorder, restarts, kills, and the command."""

import json
import multiprocessing
import os
import shutil
import signal
import sys
import time
from pathlib import Path
from threading import Event

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from feeds import BASELINE, NAMES, Scripted, logged, recording, running, until
from toys import ZScore, contents

from gridsentry import InputError, Sentry
from gridsentry.cases import load_scenario, replay, run_scenario, watch
from gridsentry.cases.launcher import main
from gridsentry.cases.live import alerts, backlog, liveness, receiver, seen_values, service
from gridsentry.cases.live.c37118 import SimulatedPmu
from gridsentry.cases.live.saved import saved_result
from gridsentry.cases.live.source import Arrival, ConnectionLost
from gridsentry.state import resuming

DATA, TAGS = recording(), tuple(NAMES)
STATE_1 = Path(__file__).parents[2] / "state_1" / "watch"


def frames(data=DATA):
    return [Arrival(time.value, TAGS, row) for time, row in zip(data.index, data.to_numpy(), strict=True)]


def by_tag(arrivals, stamped=True):
    return [
        Arrival(one.time_ns if stamped else None, (tag,), one.values[place : place + 1])
        for one in arrivals
        for place, tag in enumerate(TAGS)
    ]


def gist(folder):
    return [(one["status"], one["monitor"], one["element"], one["step"]) for one in logged(folder)]


@pytest.mark.parametrize("seed", range(4))
def test_messages_that_come_twice_and_out_of_order_give_the_clean_steps(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(receiver, "PORTION_BYTES", 20_000)
    random, clean = np.random.default_rng(seed), by_tag(frames())
    places = np.append(np.arange(len(clean)), random.integers(0, len(clean), 100))
    arrivals = [clean[place] for place in places[np.argsort(places + random.uniform(0, 40, len(places)))]]
    resample = "1min" if seed % 2 else None
    result = watch(Scripted(arrivals), tmp_path, [ZScore()], baseline_steps=BASELINE, resample=resample)
    np.testing.assert_array_equal(result.measurements[NAMES], DATA)
    assert result.summary["feed"]["counts"].keys() == {"repeated readings", "readings out of order"}
    assert result.summary["feed"]["counts"]["repeated readings"] == 100


def test_readings_without_a_time_take_turns(tmp_path):
    result = watch(Scripted(by_tag(frames(), stamped=False)), tmp_path, [ZScore()], baseline_steps=BASELINE)
    np.testing.assert_array_equal(result.measurements, DATA)


@pytest.mark.parametrize("resample", [None, "1min"])
def test_a_lost_connection_is_one_alert_and_a_gap_and_is_retried_ever_more_slowly(resample, tmp_path, monkeypatch):
    monkeypatch.setattr(receiver, "FIRST_RETRY_SECONDS", 0.02)
    lost, data = ConnectionLost("The cable was cut."), frames()
    source = Scripted([*data[:230], lost], [lost], [lost], [lost], data[280:])
    result = watch(source, tmp_path, baseline_steps=BASELINE, resample=resample)
    assert [one for one in gist(tmp_path) if one[0] == "opened"] == [
        ("opened", "scan", "U2", 180),
        ("opened", "feed", None, 230),
        ("opened", "scan", "P", 250),
    ]
    opened, closed = (one for one in logged(tmp_path) if one["monitor"] == "feed")
    assert (opened["diagnosis"], opened["cause"], closed["status"]) == ("bad_data", "The cable was cut.", "closed")
    assert (np.diff(source.times) >= [0.02, 0.04, 0.08, 0.16]).all()
    assert result.summary["steps"] == 350 and "bad_data" in result.detections["diagnosis"].tolist()


def test_a_silent_feed_is_reported_and_a_clock_that_was_set_back_is_followed(tmp_path):
    data = frames(recording(260, (), "10ms"))

    def set_back():
        until(lambda: logged(tmp_path))
        began = time.monotonic()
        for number, one in enumerate(data[:80]):
            time.sleep(max(began + number / 100 - time.monotonic(), 0))
            yield one

    source = Scripted(one for part in (data[150:], set_back()) for one in part)
    result = watch(source, tmp_path, [ZScore()], baseline_steps=BASELINE, overrides={"silence_seconds": 0.3})
    assert [one[:2] for one in gist(tmp_path)] == [("opened", "feed"), ("closed", "feed")]
    assert result.summary["feed"]["counts"]["clocks set back"] == 1
    assert result.time.iloc[-1].value == data[79].time_ns


def test_no_frame_is_lost_during_a_fit_and_a_full_queue_is_reported(tmp_path, monkeypatch, caplog):
    fitting, sent = Event(), Event()
    monkeypatch.setattr(backlog.Backlog.__init__, "__defaults__", (40_000,))
    monkeypatch.setattr(liveness, "MAX_BYTES", 40_000)

    class Slow(ZScore):
        def fit(self, baseline):
            fitting.set()
            assert sent.wait(30)
            time.sleep(0.1)
            super().fit(baseline)

    data = frames()
    source = Scripted([*data[:110], lambda: fitting.wait(30), *data[110:160], sent.set, *data[160:]])
    result = watch(source, tmp_path, [Slow()], baseline_steps=BASELINE)
    np.testing.assert_array_equal(result.measurements, DATA)
    assert "cannot keep up" in caplog.text


def test_a_stream_goes_on_after_a_restart_without_a_baseline_or_a_repeat(tmp_path):
    data = frames()
    watch(Scripted(data[:60]), tmp_path, baseline_steps=BASELINE)
    watch(Scripted(data[60:190]), tmp_path)
    # A broker sends some again, and then there is a gap.
    watch(Scripted([*data[170:220], *data[280:]]), tmp_path, on_alert=lambda alert: 1 / 0)
    assert [(one["status"], one["id"], one["start"]) for one in logged(tmp_path)] == [
        ("opened", 1, 180),
        ("closed", 1, 180),
        ("opened", 2, 240),
        ("closed", 2, 240),
    ]
    others = [Arrival(one.time_ns, ("X", "Y"), one.values[:2]) for one in data]
    with pytest.raises(InputError, match=r"for the tags 'U1'.*has 'X', 'Y'"):
        watch(Scripted(others), tmp_path)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="It kills forked processes.")
@pytest.mark.filterwarnings("ignore:.*multi-threaded")
def test_twenty_kills_lose_no_alert_and_repeat_none(tmp_path, monkeypatch):
    """The state is made short, so that most restarts fit on a new baseline."""
    monkeypatch.setattr(resuming, "RECENT_STEPS", 300)
    monkeypatch.setattr(service, "SLICE_STEPS", 8)
    monkeypatch.setattr(service, "POLL_SECONDS", 0.002)
    starts = list(range(150, 1350, 60))
    data = recording(1400, [(start, start + 25, start // 60 % 4) for start in starts], "1s")
    header, *lines = data.to_csv().splitlines(keepends=True)
    path, printed, random = tmp_path / "feed.csv", tmp_path / "printed", np.random.default_rng(1)
    options = {"baseline_steps": BASELINE, "overrides": {"hold_steps": 60}}
    path.write_text(header + "".join(lines[:110]))
    watch(path, tmp_path / "state", once=True, **options)

    def work(started, once=False):
        with printed.open("ab", buffering=0) as file:
            tell, begin = lambda alert: file.write(f"{json.dumps(alert)}\n".encode()), lambda _: os.write(started, b".")
            watch(path, tmp_path / "state", on_alert=tell, on_status=begin, once=once, **options)

    for first in range(110, 1310, 60):
        reading, started = os.pipe()
        child = multiprocessing.get_context("fork").Process(target=work, args=[started])
        child.start()
        os.close(started)
        assert os.read(reading, 1)
        with path.open("a") as file:
            file.writelines(lines[first : first + 60])
        time.sleep(random.uniform(0, 0.08))
        child.kill()
        child.join()
        os.close(reading)
        assert child.exitcode == -signal.SIGKILL
    with path.open("a") as file:
        file.writelines(lines[1310:])
    with open(os.devnull, "w") as nowhere:
        work(nowhere.fileno(), once=True)

    told = logged(tmp_path / "state")
    for status in ("opened", "closed"):
        assert [(one["id"], one["start"]) for one in told if one["status"] == status] == list(enumerate(starts, 1))
    # Only a kill between the log's line and the callback's can keep an alert from the callback.
    heard = list(map(json.loads, printed.read_text().splitlines()))
    assert heard == [one for one in told if one in heard] and len(heard) >= len(told) - 2


def test_an_alert_that_was_saved_but_not_told_is_told_after_the_restart(tmp_path, monkeypatch):
    def die(log, line):
        raise SystemExit

    with monkeypatch.context() as patched, pytest.raises(SystemExit):
        patched.setattr(alerts.AlertLog, "add", die)
        watch(Scripted(frames()[:190]), tmp_path, baseline_steps=BASELINE)
    (tmp_path / "alerts.jsonl").write_text("")
    for expected in ([180], []):
        heard = []
        watch(Scripted([]), tmp_path, on_alert=heard.append)
        assert [one["start"] for one in heard] == expected


def test_the_state_folder_stays_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(resuming, "RECENT_STEPS", 300)
    monkeypatch.setattr(service, "KEPT_EPISODES", 5)
    monkeypatch.setattr(seen_values, "LATEST_TIMES", 300)
    monkeypatch.setattr(alerts, "MAX_LOG_BYTES", 2000)
    data, sizes = frames(recording(3000, [(start, start + 5, 1) for start in range(150, 3000, 50)])), []

    class Level(ZScore):
        alarm_rule = 8.0

    for first in range(0, 3000, 750):
        watch(Scripted(data[first : first + 750]), tmp_path, [Level()], baseline_steps=50, overrides={"hold_steps": 50})
        sizes.append(sum(len(data) for name, data in contents(tmp_path).items() if "alerts" not in name))
    assert max(sizes) < 1.2 * min(sizes)
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "alerts.1.jsonl",
        "alerts.jsonl",
        "arrays",
        "state.json",
    ]
    assert logged(tmp_path)[-1]["id"] == 57


@pytest.mark.parametrize(("freq", "per_1000"), [("20ms", 1 / 4320), ("15min", 1)])
def test_the_default_budget_is_one_a_day_or_one_in_1000_steps(freq, per_1000, tmp_path):
    result = watch(Scripted(frames(recording(30, (), freq))), tmp_path, [ZScore()], baseline_steps=20)
    assert result.summary["alarm_budget_per_1000"] == pytest.approx(per_1000)


def test_pmus_are_watched_over_tcp_and_reported_on_meanwhile(tmp_path, command):
    with (
        SimulatedPmu(2, 50, paced=False, frames=400, sagging=range(300, 340).__contains__) as pmu,
        running(pmu.url, tmp_path / "state", baseline_steps=200) as seen,
    ):
        until(lambda: seen.error or seen.alerts)
        for arguments in (["watch", pmu.url, "--state", "state"], ["run", "quickstart", "--out", "state"]):
            assert "is running in state" in command(*arguments).stderr
        assert command("report", "state").exit_code == 0
    assert (seen.alerts[0]["start"], seen.alerts[0]["monitor"]) == (300, "scan")
    assert seen.alerts[0]["element"].split(".")[0] in (tmp_path / "state" / "report.html").read_text("utf-8")


def test_with_a_grid_changes_are_located_as_in_a_replay_also_after_a_restart(tmp_path):
    readings = run_scenario(load_scenario("faults-14", {"steps": 640, "monitors": []})).measurements
    options = {"baseline_steps": 400, "overrides": {"alarm_budget_per_1000": 1}}
    for steps, grid in ((525, {"grid": "case14"}), (640, {})):
        readings[:steps].to_csv(tmp_path / "feed.csv", index=False)
        result = watch(tmp_path / "feed.csv", tmp_path / "state", once=True, **grid, **options)
    replayed = replay(tmp_path / "feed.csv", grid="case14", **options).detections
    pd.testing.assert_frame_equal(result.detections, replayed)
    assert replayed["place"].count() >= 2 and logged(tmp_path / "state")[-1]["place"] and "buses" in result.tables


def piped(text, *options):
    return CliRunner().invoke(main, ["watch", "-", "--state", "state", *options], text, catch_exceptions=False)


@pytest.mark.parametrize(
    "texts",
    [
        [DATA[:60].to_csv(), DATA.to_csv()],
        [DATA[:60].set_axis(list("abcd"), axis=1).to_csv(), DATA.to_csv()],
        [DATA[:150].to_csv(), DATA[149:].to_csv(header=False)[25:]],
    ],
    ids=["sent again within the baseline", "another feed within the baseline", "going on within a line"],
)
def test_standard_input_after_a_restart(texts, command):
    for text in texts:
        assert piped(text, "--baseline", "100").exit_code == 0
    np.testing.assert_array_equal(saved_result("state").measurements, DATA)


def test_the_command_reads_standard_input_and_refuses_other_settings_by_name(command):
    done = piped(DATA[:250].to_csv(), "--baseline", "100")
    assert [json.loads(line)["status"] for line in done.stdout.splitlines()] == ["opened", "closed"]
    assert "Watching 4 channels: 250 steps" in done.stderr
    Path("map.csv").write_text("tag,channel\nU1,a\n")
    for options, message in [
        (["--baseline", "99"], "`baseline_steps` was 100, and not 99"),
        (["--monitor", "ring"], "it has 'scan', and not 'ring'"),
        (["--resample", "2min"], "`resample`"),
        (["--map", "map.csv"], "`map` differs for the tag 'U1'"),
        (["--set", "alarm_budget_per_1000=5"], "alarm_budget"),
    ]:
        assert message in piped(DATA.to_csv(), *options).stderr
    with pytest.raises(InputError, match="for the CSV feed standard input"):
        watch(Scripted([]), "state")
    assert "lacks 'U3', and has 'U4' besides" in piped(DATA.rename(columns={"U3": "U4"}).to_csv()).stderr
    done = piped(DATA.to_csv(), "--baseline", "100", "--set", "alarm_budget_per_day=1")
    assert [json.loads(line)["start"] for line in done.stdout.splitlines()] == [300, 300]
    replayed = replay(DATA, baseline_steps=100, overrides={"alarm_budget_per_day": 1}).detections
    pd.testing.assert_frame_equal(Sentry.load("state").result().detections, replayed)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["http://me:secret@127.0.0.1/feed"], "starts with http://"),
        (["mqtt:/me:secret@127.0.0.1/feed"], "neither a file nor an address"),
        (["absent/feed.csv"], "no file"),
        (["feed.xlsx"], "only a CSV file"),
        (["feed.csv", "--resample", "often"], "Cannot resample"),
        (["feed.csv", "--set", "wait_second=1"], "wait_seconds"),
    ],
)
def test_a_mistake_is_refused_at_once_and_leaves_no_folder(arguments, message, command):
    done = command("watch", *arguments, "--state", "state")
    assert done.exit_code == 1 and message in done.stderr and "secret" not in done.stderr
    assert not Path("state").exists()


@pytest.mark.parametrize(
    ("error", "status"), [(BrokenPipeError(32, "Broken pipe"), 141), (OSError(28, "Disk full"), 1)]
)
def test_a_watch_that_nobody_can_hear_stops_as_a_failure(error, status, command, monkeypatch):
    def fail(line):
        raise error

    monkeypatch.setattr(sys.modules["gridsentry.cases.launcher.watch"], "_print", fail)
    DATA.to_csv("feed.csv")
    done = command("watch", "feed.csv", "--state", "state", "--baseline", 100)
    assert done.exit_code == status and error.strerror in done.stderr and logged(Path("state"))


def test_a_baseline_that_is_too_large_is_refused_at_the_first_readings(tmp_path):
    with pytest.raises(InputError, match="Too many readings in the baseline: 120,000,000"):
        watch(Scripted(frames()[:3]), tmp_path, baseline_steps=30_000_000)


def test_a_state_of_format_1_goes_on(tmp_path):
    """It was saved at step 190 of `recording()`, within an episode. Never write it again."""
    shutil.copytree(STATE_1, tmp_path / "state")
    assert [one.start for one in Sentry.load(tmp_path / "state").episodes] == [180]
    DATA.to_csv(tmp_path / "feed.csv")
    watch(tmp_path / "feed.csv", tmp_path / "state", once=True)
    assert [(one["status"], one["id"], one["start"]) for one in logged(tmp_path / "state")] == [
        ("opened", 1, 180),
        ("closed", 1, 180),
        ("opened", 2, 300),
        ("closed", 2, 300),
    ]


def test_a_run_is_not_saved_into_the_folder_of_a_watch_that_has_stopped(tmp_path):
    result = watch(Scripted(frames()), tmp_path, [ZScore()], baseline_steps=BASELINE)
    before = contents(tmp_path)
    with pytest.raises(InputError, match="holds a saved state"):
        result.save(tmp_path, overwrite=True)
    assert contents(tmp_path) == before
