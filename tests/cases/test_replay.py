import contextlib
import logging

import numpy as np
import pandapower as pp
import pandas as pd
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from gridsentry import Result
from gridsentry.base.errors import InputError
from gridsentry.cases import load_grid, replay, run_scenario
from gridsentry.cases.launcher import main
from gridsentry.cases.recordings.labels import read_truth
from gridsentry.cases.recordings.recording import read_recording
from gridsentry.cases.tables import TableOptions, read_table

pytestmark = pytest.mark.usefixtures("without_pictures")
OPTIONS = TableOptions()
TIME = pd.date_range("2024-03-20 08:00", periods=200, freq="1min", name="time")
DATA = pd.DataFrame(np.random.default_rng(0).normal(10, 0.1, (200, 3)).round(3), TIME, ["A", "B", "C"])
DATA.loc[TIME[150] :, "B"] += 3
PLAIN = DATA.reset_index(drop=True)


class Distance:
    def fit(self, baseline):
        self.mean = baseline.to_numpy().mean(axis=0)

    def score(self, values):
        return float(np.abs(values - self.mean).max())


def command(*arguments):
    return CliRunner().invoke(main, [*map(str, arguments), "--no-report"], catch_exceptions=False)


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ours = logging.getLogger("gridsentry")
    monkeypatch.setattr(ours, "handlers", [])
    monkeypatch.setattr(ours, "level", ours.level)
    return tmp_path


def test_without_truth_no_detection_is_false():
    result = replay(DATA, [Distance()], baseline_steps=100)
    assert result.detections[["start", "time"]].values.tolist() == [[150, TIME[150]]]
    assert result.summary["monitors"]["Distance"]["false_alarms"] is None
    assert result.summary["step_seconds"] == 60


def test_a_late_logbook_needs_its_tolerance():
    late = pd.DataFrame({"start": [TIME[155]]})
    for tolerance, detected in ((0, 0), (4, 0), (5, 1), ("5min", 1), ("4 min", 0)):
        result = replay(DATA, [Distance()], baseline_steps=100, truth=late.assign(tolerance=tolerance))
        assert result.summary["monitors"]["Distance"]["detected"] == detected


def test_the_command_and_its_repeat(here):
    long = DATA.assign(D=1.0).melt(ignore_index=False, var_name="tag").sort_index(kind="stable")
    long[:400].to_csv("1.csv", sep=";", decimal=",")
    long[400:].to_csv("2.csv", sep=";", decimal=",")
    (here / "map.csv").write_text("Tag;Channel;Scale;Sign\nA;bus.0.vm_pu;0,1;\nb;bus.1.p_mw;;-\nC;wind;;\n")
    (here / "log.csv").write_text("Start,Element\n20.03.2024 10:30,bus.1\n")
    options = "--map map.csv --truth log.csv --resample 1min --baseline 100 --factor wind --noise vm_pu=1%"
    done = command("replay", "2.csv", "1.csv", *options.split(), "--set", "max_delay=3", "--out", "first")
    assert "200 rows, 3 channels" in done.stderr
    assert "not in the map: 'D'" in done.stderr
    first = Result.load("first")
    np.testing.assert_allclose(first.measurements, DATA * [0.1, -1, 1])
    assert (first.summary["max_delay"], first.summary["factors"]) == (3, ["wind"])
    assert first.summary["monitors"]["scan"]["located"] == 1
    assert "2024-03-20T10:30:00," in (here / "first/detections.csv").read_text().replace("\n", ",")
    assert command("replay", "first/scenario.toml", "--out", "again").exit_code == 0
    pd.testing.assert_frame_equal(Result.load("again").detections, first.detections)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--baseline 200", "leaves none"),
        ("--ignore a1", "Did you mean 'A'"),
        ("--factor a1", "Did you mean 'A'"),
        ("--monitor scn", "Did you mean 'scan'"),
        ("--resample 5", "with its unit"),
        ("--resample 1ns", "Too many rows"),
        ("--set tables.decimal=dot", "'point' or 'comma'"),
        ("--set tables.encoding=none", "encoding"),
        ("--set max_dely=3", "Did you mean 'max_delay'"),
        ("--noise A=-1", "0 or more"),
        ("--truth absent.csv", "absent.csv"),
        ("--grid case4gs", "--map"),
    ],
)
def test_mistakes_get_a_message_and_write_nothing(here, options, message):
    DATA.to_csv("data.csv")
    done = command("replay", "data.csv", *options.split())
    assert done.exit_code
    assert message in done.stderr
    assert [path.name for path in here.iterdir()] == ["data.csv"]


def test_a_run_on_an_untidy_saved_net_replays_to_its_detections(here):
    net = load_grid("simple_mv_open_ring_net")
    pp.toolbox.reindex_buses(net, {bus: 10 * bus + 3 for bus in net.bus.index})
    pp.toolbox.reindex_elements(net, "line", [7 * line + 1 for line in net.line.index])
    pp.create_load(net, pp.create_bus(net, 20, in_service=False), 1)
    net.load.loc[0, "in_service"] = False
    pp.control.DiscreteTapControl(net, 0, 1.01, 1.04)
    pp.timeseries.OutputWriter(net, output_path=str(here / "elsewhere"))
    pp.to_json(net, "net.json")
    (here / "study.toml").write_text(
        'grid = "net.json"\nsteps = 120\nlocate = true\nmeters.set = "scada"\n'
        'events = [{kind = "load_step", bus = 33, delta_p_mw = 1, start = 90, stop = 100}]'
    )
    assert command("run", "study.toml", "--out", "run").exit_code == 0
    command("replay", "run/measurements.parquet", "--truth", "run/truth.csv", "--grid", "net.json", "--out", "again")
    run, again = Result.load("run"), Result.load("again")
    assert run.summary["monitors"]["scan"]["detected"] == 1
    assert run.measurements["trafo.0.tap_pos"].iloc[-1] < 0
    pd.testing.assert_frame_equal(again.detections, run.detections)
    pd.testing.assert_frame_equal(again.truth, run.truth)
    assert not (here / "elsewhere").exists()


def test_with_a_grid_a_recording_is_diagnosed():
    fault = {"kind": "line_fault", "line": 3, "position": 0.4, "p_mw": 15, "start": 110}
    run = run_scenario({"grid": "case14", "steps": 120, "meters": {"set": "pmu"}, "events": [fault], "monitors": []})
    data = run.measurements.apply(lambda column: column % 360 if column.name.endswith("degree") else column)
    noise = {"vm_pu": 1e-4, "p_mw": 0.02, "q_mvar": 0.02, "va_degree": 0.01}
    found = replay(data, ["wls"], baseline_steps=100, grid="case14", noise=noise).detections.iloc[-1]
    assert found[["start", "diagnosis", "element"]].tolist() == [110, "line_fault", "line.3"]
    with pytest.raises(InputError, match=r"'bus\.4\.vm_pu' does not fit the grid"):
        replay(data, grid="case4gs")


@pytest.mark.parametrize(
    "parts",
    [
        [DATA[100:], DATA[:100]],
        [DATA[:120], DATA[100:]],
        [DATA[["A"]], DATA[["B", "C"]]],
        [DATA[:100], DATA[100:][["C", "A", "B"]][::-1]],
        [PLAIN[:100], PLAIN[100:]],
    ],
)
def test_files_join_into_the_whole(parts):
    pd.testing.assert_frame_equal(read_recording(parts, OPTIONS).values, PLAIN)


def test_files_that_disagree_are_refused():
    with pytest.raises(InputError, match="both give 'A' at 2024-03-20 08:00"):
        read_recording([DATA, DATA + 1], OPTIONS)
    with pytest.raises(InputError, match="no time column"):
        read_recording([DATA, PLAIN], OPTIONS)


@pytest.mark.parametrize("first", ["2024-03-20 08:00", "2024-10-27 01:30"])
@pytest.mark.parametrize("files", [1, 3])
def test_resampling_holds_the_last_reading(first, files):
    random = np.random.default_rng(1)
    time = pd.Timestamp(first, tz="Europe/Berlin") + pd.to_timedelta(np.sort(random.uniform(0, 4 * 3600, 900)), "s")
    long = pd.DataFrame({"time": time, "tag": random.choice(["A", "B"], 900), "value": random.random(900)})
    wide = long.pivot(index="time", columns="tag", values="value")
    expected = wide.resample("2min", closed="right", label="right").last().ffill()
    long["time"] = time.tz_localize(None)
    parts = [long[number * 900 // files : (number + 1) * 900 // files] for number in range(files)]
    table = read_recording(parts, OPTIONS, resample_every="2min")
    np.testing.assert_array_equal(table.values[["A", "B"]], expected)
    assert table.time.tolist() == expected.index.tz_localize(None).tolist()


def truth_of(folder, text, recording=DATA):
    (folder / "truth.csv").write_text(text)
    return read_truth(folder / "truth.csv", read_table(recording), OPTIONS)[0]


@pytest.mark.parametrize(
    "text",
    [
        "start\n150\n",
        "Logbook 2024\n\nStart;Stop;Kind\n150;;trip\n",
        "kind,step\ntrip,150\n",
        "start,stop,kind\n150\n",
        "start\n2024-03-20 10:30\n",
        "start\n2024-03-20 10:29:01\n",
        "start\n2023-01-01\n2024-03-20 10:30\n2025-01-01\n",
        "time\n10:30\n",
        "date,time\n20 Mar 2024,10:30 AM\n",
        "start\n1710930600\n",
        "start\n45371.4375\n",
    ],
)
def test_a_start_in_any_form(tmp_path, text):
    assert truth_of(tmp_path, text)["start"].tolist() == [150]


def test_truth_across_zones_and_plain_clocks(tmp_path):
    epoch = DATA.set_axis(TIME.asi8).rename_axis("time")
    seconds = DATA.set_axis(np.arange(200) / 2).rename_axis("time")
    for recording, text in [
        (DATA.tz_localize("Europe/Berlin"), "start\n2024-03-20T09:30Z"),
        (DATA.tz_localize("Europe/Berlin"), "start\n2024-03-20 10:30"),
        (epoch, "start\n2024-03-20T11:30+01:00"),
        (seconds, "start_time\n74.7"),
        (seconds, "start\n150"),
    ]:
        assert truth_of(tmp_path, text, recording)["start"].tolist() == [150]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("kind\ntrip\n", "no column 'start'"),
        ("start,kind\n,trip\n", "line 2, column 'start': an empty cell"),
        ("start\n150.5\n", "is not a step"),
        ("start\n5000\n", "outside the recording"),
        ("start,stop\n150,140\n", "before the start"),
        ("start,tolerence\n150,3\n", "Did you mean 'tolerance'"),
        ("start,tolerance\n150,soon\n", "is no tolerance"),
        ("start\n2024-03-20 10:30\n2024-03-20 10:40\n170\n", "line 4.*only times, or only steps"),
        ("start\n2024-03-20T10:30Z\n", "has a zone"),
    ],
)
def test_faults_in_the_truth_are_named(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        truth_of(tmp_path, text)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("A,x,1,1\nA,y,1,1", "line 3.*second time"),
        ("A,x,1,1\nB,x,1,1", "line 3.*second time"),
        ("A,x,0,1", "scale of 0"),
        ("A,x,kilo,1", "'kilo' is not a number"),
        ("A,x,1,2", "not a sign"),
        ("A,x,#N/A,1", "'#N/A' is not a number"),
        ("A,x,inf,1", "'inf' is not a number"),
        ("Z,x,1,1", "Unknown tag"),
    ],
)
def test_faults_in_the_map_are_named(tmp_path, rows, message):
    (tmp_path / "map.csv").write_text(f"tag,channel,scale,sign\n{rows}\n")
    with pytest.raises(InputError, match=message):
        read_recording([DATA], OPTIONS, tag_map=tmp_path / "map.csv")


@pytest.mark.parametrize("minus", ["-1", "−1", "(1)", "1-", "-", "-1.00"])
def test_a_map_with_any_minus_and_a_tag_called_total(tmp_path, minus):
    (tmp_path / "map.csv").write_text(f"tag,channel,sign\nA,x,1\nTotal,load.1.p_mw,{minus}\n")
    table = read_recording([DATA.rename(columns={"B": "Total"})], OPTIONS, tag_map=tmp_path / "map.csv")
    np.testing.assert_array_equal(table.values["load.1.p_mw"], -DATA["B"])


NAMES = ["start", "stop", "time", "date", "tolerance", "tolerance_s", "position", "tag", "channel", "scale", "sign"]
CELLS = [
    "",
    "25",
    "-1",
    "2.5",
    "1e30",
    "9" * 30,
    "A",
    "-",
    "5min",
    "999999h",
    "08:25",
    "2024-03-20 08:25",
    "2199-01-01",
]


@pytest.mark.filterwarnings("error")
@settings(max_examples=80, deadline=None, derandomize=True, database=None)
@given(
    st.lists(st.sampled_from(NAMES), max_size=3),
    st.lists(st.lists(st.sampled_from(CELLS), min_size=5, max_size=5), max_size=2),
    st.sampled_from([("truth", ["start"]), ("tag_map", ["tag", "channel"])]),
    st.sampled_from([0, 1]),
)
def test_any_truth_or_map_gives_a_result_or_a_message(tmp_path_factory, names, rows, use, timed):
    path, header = tmp_path_factory.getbasetemp() / "labels.csv", [*use[1], *names]
    path.write_text("\n".join(",".join(row[: len(header)]) for row in [header, *rows]))
    with contextlib.suppress(InputError):
        assert replay((PLAIN, DATA)[timed][:30], [Distance()], **{use[0]: path}).summary["steps"] == 30


def test_an_engineer_reads_the_users_tags_and_all_that_was_left_out(command, tmp_path):
    time = pd.date_range("2024-03-01", periods=120, freq="15min", name="time")
    data = pd.DataFrame(np.random.default_rng(1).normal(20, 0.02, (120, 3)), time, ["N/U1", "N/U2", "Spare"])
    data.iloc[10:14, 1], data.iloc[90:98, 0] = -9999, 0
    data.to_csv(tmp_path / "export.csv")
    (tmp_path / "map.csv").write_text(
        "tag,channel,scale\nN/U1,bus.0.vm_pu,0.05\nN/U2,bus.1.vm_pu,0.05\nN/U3,bus.2.vm_pu,1\n"
    )
    options = "--map", "map.csv", "--baseline", 60, "--monitor", "scan", "--monitor", "fcm", "--out", "run"
    printed = command("replay", tmp_path / "export.csv", *options).stdout
    page, summary = (tmp_path / "run" / "report.html").read_text("utf-8"), Result.load("run").summary
    for text in (printed, page):
        assert "2024-03-01 22:30, for 2 h" in text and text.count("N/U1 went from ") == 1 and " to 0.00" in text
        assert "Seen by scan and fcm" in text and "N/U2 read -499.95 for 1 h from 2024-03-01 02:30" in text
        assert "A baseline of 60 steps supports" in text
    assert summary["notes"][0].startswith("Read export.csv: 120 rows") and "supports" in summary["warnings"][0]
    for said in ("Left out, not in the map", "In the map, but not in the recording"):
        assert said in page and said in " ".join(summary["notes"])
    assert str(tmp_path) not in page
