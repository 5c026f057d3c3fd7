import html
import json
import os
import re
import shutil
import subprocess
import sys
from base64 import b64decode
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest
from results import ODD_NAMES, Blamer, grid_tables, mixed_result, readings, result_of

from gridsentry import FcmMonitor, Result, RingMonitor, plots
from gridsentry.report import figures, gallery, report_html
from gridsentry.results.places import Places

pytestmark = pytest.mark.filterwarnings("error")


class Broken(Blamer):
    def score(self, values):
        raise RuntimeError("out of <order>")


class Wild(Blamer):
    alarm_rule = -2.0

    def fit(self, baseline):
        super().fit(baseline)
        self.scores = iter([-np.inf, np.nan, -1e308, *[-3.0] * 7, 1e308, np.inf, *[-3.0] * 8])

    def score(self, values):
        super().score(values)
        return next(self.scores)


def page_of(result):
    page = report_html(result)
    assert "could not be drawn" not in page
    return page


def words(page):
    return " ".join(html.unescape(re.sub(r"<style>.*?</style>|<[^>]*>", " ", page, flags=re.S)).split())


def pictures(page):
    return [ElementTree.fromstring(b64decode(data)) for data in re.findall(r'svg\+xml;base64,([^"]*)', page)]


@pytest.fixture(scope="module")
def mixed_page():
    return page_of(mixed_result())


@pytest.fixture(scope="module")
def odd_page():
    rows = readings(channels=len(ODD_NAMES))
    rows[100, 1] += 1
    truth = {"kind": ODD_NAMES, "element": ODD_NAMES, "unit": ODD_NAMES, "size": 1, "start": range(100, 200, 20)}
    times = [f"$t^$ {step}" for step in range(200)]
    result = result_of(rows, {name: Blamer() for name in ODD_NAMES[:3]}, truth, ODD_NAMES, times)
    result.tables |= grid_tables(3, [(0, 1), (1, 2)])
    result.scenario = f"description = {json.dumps(ODD_NAMES[0])}"
    return page_of(result)


def test_what_happened_comes_first_and_the_setup_last(mixed_page):
    expected = [
        "3 incidents in the 1 day 16 h watched",
        "2024-03-02 21:00, for 15 min. change Probably a change of load",
        "No known event is near it.",
        "2 of 3 events found and 1 located, with 1 false alarm, and 3.08% of the quiet time in alarm.",
        "0: load_step on bus.0 60–64 2024-03-01 15:00 found after 2 steps (30 min)",
        "right diagnosis, right element",
        "1: line_trip on line.1 from bus.1 to bus.2 100–104 2024-03-02 01:00 missed",
        "alarm elsewhere, at once load_change on bus.0, 0.099 pu · wrong diagnosis, wrong element · cleared at 141",
        "False alarms monitor steps outcome peak score finding z 180–",
        "less than 5 steps after",
        "True events against alarms",
        "All channels",
        "True and blamed elements",
        "z, 2024-03-02 21:00 False alarm.",
        "Diagnoses against the truth",
        f"numpy {np.__version__}",
    ]
    places = [words(mixed_page).index(text) for text in expected]
    assert places == sorted(places)
    assert set(re.findall(r'href="#([^"]*)', mixed_page)) <= set(re.findall(r'id="([^"]*)', mixed_page))


def test_a_saved_run_gives_the_same_page_whatever_the_users_settings(tmp_path):
    folder = mixed_result().save(tmp_path / "run")
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30}):
        before = matplotlib.rcParams.copy()
        assert report_html(Result.load(folder)) == (folder / "report.html").read_text("utf-8")
        assert dict.items(matplotlib.rcParams) == dict.items(before)


def test_the_report_needs_neither_pyplot_nor_pandapower(tmp_path):
    folder = mixed_result().save(tmp_path / "run", report=False)
    program = (
        "import sys, gridsentry, gridsentry.report\n"
        "gridsentry.report.report_html(gridsentry.Result.load(sys.argv[1]))\n"
        "assert not {'matplotlib.pyplot', 'pandapower'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program, folder], check=True)


def test_names_stay_text(odd_page):
    assert "<script" not in odd_page and "</script" not in odd_page
    assert all(name.strip() in words(odd_page) for name in ODD_NAMES)
    drawn = {text for picture in pictures(odd_page) for text in picture.itertext()}
    assert {*ODD_NAMES[:3], "$t^$ 100"} <= drawn


@pytest.mark.parametrize("steps", [20, 120])
def test_each_method_gets_its_own_plots_by_its_kind(steps, monkeypatch):
    monkeypatch.setattr(gallery, "MAX_CLOSE_UPS", 0)
    monitors = {"$a^$": RingMonitor(window_steps=30, factors=[ODD_NAMES[1]]), "ring": FcmMonitor()}
    page = page_of(result_of(readings(120, 5, [90])[:steps], monitors, channels=ODD_NAMES))
    methods = words(page).partition("Inside the methods $a^$")[2]
    assert bool(re.search("Mean spectral radius.* ring .*Clusters of operating points", methods)) == (steps == 120)


def test_places_go_by_the_users_bus_names():
    tables = grid_tables(3, [(0, 1), (1, 2)])
    tables["buses"]["name"] = ["North", "1", ""]
    places = Places(tables)
    assert places.text("line.0.p_to_mw") == "from bus.0 (“North”) to bus.1"
    assert places.text("load.7") == "at bus.0 (“North”)"
    assert [places.text(name) for name in ("bus.0", "bus.2", "wind", None)] == ["named “North”", "", "", ""]
    assert places.are_neighbours("line.0", "bus.1") and places.are_neighbours("bus.2", "bus.1")
    assert not places.are_neighbours("line.0", "bus.2") and not places.are_neighbours("wind", "sun")


def test_without_truth_nothing_is_called_false():
    page = page_of(result_of(readings(spikes=[90])))
    verdict = words(page[: page.index('id="setup"')])
    assert "1 incident in the 160 steps after the baseline." in verdict and "no truth" in verdict
    assert "false alarm" not in verdict.lower()
    assert not any("false" in text for picture in pictures(page) for text in picture.itertext())


def gappy():
    rows = readings()
    rows[:, 3] = rows[80:90] = np.nan
    return result_of(rows, {})


def cut_short():
    result = result_of(readings(20), truth={"start": [100]})
    result.summary["complete"] = False
    return result


CASES = {
    "no steps": (lambda: result_of(readings(0), truth={"start": []}), ["ended in its baseline"]),
    "one step": (lambda: result_of(readings(1, 1), times=[pd.Timestamp("2024-01-01")]), ["1 step · 1 channel"]),
    "cut short": (cut_short, ["incomplete: it stopped after 20 steps", "ended in its baseline"]),
    "gaps": (gappy, ["No monitor", "10 of 200 steps had no readings", "no reading at all: bus.3.vm_pu"]),
    "nothing read": (lambda: result_of(np.full((60, 2), np.nan)), ["60 of 60 steps had no readings"]),
    "constant": (lambda: result_of(np.zeros((60, 1)), truth={"start": []}), ["No events, and no false alarms."]),
    "raised": (lambda: result_of(readings(), {"bad": Broken()}), ["Monitor bad was stopped", "out of <order>"]),
    "kept": (
        lambda: result_of(readings(spikes=[60, 170]), truth={"start": [60]}, keep_steps=30),
        ["last 30 of 200 steps", "1 of 1 event found", "Shown are 1 of 2 detections"],
    ),
    "skipping steps": (
        lambda: result_of(readings(spikes=[90]), steps=[1_700_000_000 + 7 * row**2 for row in range(200)]),
        ["z, step 1700056700"],
    ),
    "clock change": (
        lambda: result_of(readings(60, 1, [50]), times=pd.date_range("2024-10-26", periods=60, freq="h", tz="CET")),
        ["2024-10-28 01:00+01:00"],
    ),
    "few times": (
        lambda: result_of(readings(60, 1, [50]), times=[pd.Timestamp("2024-01-01")] * 2 + [None] * 58),
        ["z, step 50"],
    ),
    "extreme scores": (
        lambda: result_of(readings(60, 1) * 1e29, {"z": Wild()}, {"start": [-5, 50, 900]}),
        ["1 of 3 events found"],
    ),
    "already on": (
        lambda: result_of(readings(80, 1, range(50, 70)), truth={"start": [50, 60]}),
        ["1: event 60 on missed an alarm was already on"],
    ),
    "early": (
        lambda: result_of(readings(spikes=[90]), truth={"start": [93], "tolerance": [4]}),
        ["found 3 steps before its logged start"],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_unusual_runs_are_described(case):
    make, expected = CASES[case]
    text = words(page_of(make()))
    assert [phrase for phrase in expected if phrase not in text] == []


def test_many_events_are_all_listed_and_few_are_drawn(monkeypatch):
    monkeypatch.setattr(gallery, "MAX_CLOSE_UPS", 2)
    starts = np.arange(50, 15_050, 15)
    page = page_of(result_of(readings(15_100, 1, [*starts, 15_080]), truth={"start": starts}))
    assert "999: event" in page and "Shown are 2 of" in page and "z, step 15080" in page
    assert len(page) < 2**20


def test_pictures_stop_at_their_share_of_the_page(monkeypatch):
    monkeypatch.setattr(gallery, "MAX_PICTURE_BYTES", 1)
    page = page_of(mixed_result())
    assert len(pictures(page)) == 1 and "left out" in page


def test_a_crowded_picture_becomes_pixels():
    points = np.random.default_rng(1).random((2, 5000))
    assert len(figures.picture("dots", lambda ax: ax.scatter(*points), size=(2, 2)).source) < figures.MAX_VECTOR_BYTES


def test_a_plot_that_fails_is_named_and_costs_nothing_else(monkeypatch, caplog):
    monkeypatch.setattr(plots, "plot_heat_map", lambda result, ax: 1 / 0)
    text = words(report_html(result_of(readings())))
    assert "All channels This plot could not be drawn. ZeroDivisionError" in text and "Scores and thresholds" in text
    assert "All channels" in caplog.text


# The pages forbid scripts, so a page around them looks inside, at the widths of a phone and a laptop.
PROBE = """<meta charset="utf-8">{frames}<script>onload = () => {{
  const seen = [...document.querySelectorAll("iframe")].map(({{contentWindow: page, contentDocument: inside}}) => ({{
    decoded: [...inside.images].filter(image => image.complete && image.naturalWidth > 0).length,
    requests: page.performance.getEntriesByType("resource").map(entry => entry.name),
    addresses: [...inside.querySelectorAll("[src], [href]")]
      .map(one => one.getAttribute("src") ?? one.getAttribute("href"))
      .filter(address => !/^(data:|#)/.test(address)),
    overflows: inside.documentElement.scrollWidth > page.innerWidth,
  }}));
  document.body.textContent = JSON.stringify(seen);
}}</script>"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs `chromium` on PATH")
def test_chromium_shows_every_picture_offline(mixed_page, odd_page, tmp_path):
    shown = [(page, width) for page in (mixed_page, odd_page) for width in (360, 1200)]
    frames = "".join(f'<iframe width="{width}" srcdoc="{html.escape(page)}"></iframe>' for page, width in shown)
    (tmp_path / "probe.html").write_text(PROBE.format(frames=frames), "utf-8")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --dump-dom"
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags += " --no-sandbox"
    command = [
        "chromium",
        *flags.split(),
        f"--user-data-dir={tmp_path / 'profile'}",
        (tmp_path / "probe.html").as_uri(),
    ]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    assert json.loads(words(dom)) == [
        {"decoded": len(pictures(page)), "requests": [], "addresses": [], "overflows": False} for page, _ in shown
    ]


def test_the_page_does_not_say_where_its_author_keeps_files():
    result = mixed_result()
    result.scenario = 'grid = "/home/ann/grid.json"\nrecordings = [\n    "C:\\\\Users\\\\ann\\\\a.csv",\n]\n'
    page = words(page_of(result))
    assert "grid.json" in page and "a.csv" in page
    assert not re.search(r"\bann\b", page)


def test_lost_readings_and_a_spoilt_baseline_are_shown(tmp_path):
    rows = readings(spikes=[60])
    rows[10:14, 1], rows[100:130, 2] = -9999, np.nan
    result = result_of(rows)
    saved = Result.load(result.save(tmp_path / "run", report=False))
    pd.testing.assert_frame_equal(saved.detections, result.detections)
    assert saved.detections["peak_score"].isna().tolist() == [False, True]
    assert "NaN" not in (tmp_path / "run" / "summary.json").read_text()
    text = words(page_of(saved))
    assert "cleared at 130 – bad_data on bus.2.vm_pu, 1 channel lost" in text and " nan" not in text
    assert "as no normal operation: bus.1.vm_pu read -9999 in steps 10–13." in text
    assert len(gallery.chosen_detections(saved)) == 2
