"""A monitor that latches, and one that names every element, look bad wherever their figures stand."""

import re
from pathlib import Path

import pytest

from gridsentry import Result
from gridsentry.cases import Sweep
from gridsentry.cases.launcher import terminal
from gridsentry.results.flaws import flaws
from gridsentry.results.records import FIGURES

PLUGIN = """
import numpy as np
from gridsentry import Finding


class Honest:
    kind, alarm_rule = "honest", 8.0

    def prepare(self, context):
        self.elements = context.elements

    def fit(self, baseline):
        self.mean, self.deviation = baseline.mean().to_numpy(), baseline.std().to_numpy()

    def score(self, values):
        self.distances = np.abs(values - self.mean) / self.deviation
        return self.distances.max()

    def explain(self, episode):
        if not episode.age:
            return Finding(self.blame(), size=0.05, unit="pu", phase="b", probability=0.9)

    def blame(self):
        return self.elements[self.distances.argmax()]


class Latching(Honest):
    kind = "latching"

    def ended(self, episode):
        return False


class Vague(Honest):
    kind = "vague"

    def blame(self):
        return "|".join(self.elements)


class Astray(Honest):
    kind = "astray"

    def blame(self):
        return "bus.2"


class Clock:
    kind, alarm_rule = "clock", 8.0

    def fit(self, baseline):
        self.steps = 0

    def score(self, values):
        self.steps += 1
        return 10.0 * (self.steps % 4 == 0)

    def ended(self, episode):
        return True
"""
SCENARIO = """
grid = "case9"
steps = 120
baseline_steps = 40
grace_steps = 10
events = [{ kind = "meter_bias", channel = "bus.7.vm_pu", offset = 0.05, start = 50, stop = 60 }]
monitors = [{ kind = "latching" }, { kind = "vague" }, { kind = "astray" }, { kind = "honest" }]
"""


@pytest.fixture
def launch(command, without_pictures):
    Path("monitors.py").write_text(PLUGIN)
    Path("study.toml").write_text(SCENARIO)

    def launched(*arguments):
        done = command(*arguments, "study.toml", "--plugin", "monitors.py", "--out", "out")
        assert done.exit_code == 0, done.stderr
        return re.sub(" +", " ", done.stdout), Path("out/report.html").read_text("utf-8")

    return launched


def marked(page, tone):
    return re.findall(rf'class="{tone}"[^>]*>([^<]*)', page)


def test_in_the_closing_table_and_the_report(launch):
    printed, page = launch("run")
    for line in (
        "latching found, then stuck 0 open",
        "vague one of 9 named 0 cleared at",
        "astray alarm elsewhere 0",
        "bus.7, phase b, 0.05 pu, 90% sure",
        "stuck alarms 1 0 0 0",
        "quiet time in alarm 83.3% 0% 0% 0%",
        "Beware: Monitor latching left 1 alarm stuck on; was in alarm for 83.3% of the quiet time.",
        "Beware: Monitor vague named 9 elements at a time",
        "Beware: Monitor astray located 0 of the 1 event",
    ):
        assert line in printed
    assert "Monitor honest" not in printed
    assert "1 stuck alarm in all, and up to 83.3% of the quiet time in alarm." in page
    assert page.count("tile flawed") == 3 and "1 of 1 found,\n0 located" in page
    assert marked(page, "good") == ["found at once"]
    assert {"found at once, then stuck", "alarm elsewhere, at once"} < set(marked(page, "bad"))
    result = Result.load("out")
    assert "Monitor latching left 1 alarm stuck on" in repr(result) and "named 9 elements" in result._repr_html_()
    detections = result.detections.set_index("monitor")
    assert detections["outcome"].to_dict() == dict.fromkeys(detections.index, "cleared") | {"latching": "open"}
    assert detections.loc["honest", ["size", "unit", "phase", "probability"]].tolist() == [0.05, "pu", "b", 0.9]


@pytest.mark.parametrize(("located", "is_flawed"), [(3, False), (2, True), (None, True)])
def test_a_long_list_is_a_flaw_unless_its_first_names_are_right(located, is_flawed):
    figures = dict.fromkeys([*FIGURES, "locatable"]) | {"median_group_size": 5, "narrowed": 3, "located": located}
    assert ("median_group_size" in flaws(figures)) == is_flawed


def test_in_the_league(launch):
    printed, page = launch("sweep", "--seeds", "2")
    assert re.findall(r"Beware: Monitor (\w+)", printed) == ["latching", "vague", "astray"]
    assert {"latching", "vague", "astray", "83%", "9"} < set(marked(page, "bad")) and "honest" not in marked(
        page, "bad"
    )
    league = Sweep("out").league().set_index("monitor")
    assert league.index[0] == "honest" and (league["detected"] == 1).all()
    assert league.loc["latching", ["stuck_alarms", "quiet_time_in_alarm", "median_stop_error"]].tolist() == [
        2,
        50 / 60,
        60,
    ]
    assert league.loc["vague", ["located", "narrowed", "median_group_size"]].tolist() == [0, 1, 9]


CLOCK_AND_HONEST = ("--set", 'monitors=[{kind="clock"}, {kind="honest"}]')


def biases(*events):
    tables = (
        f'{{kind="meter_bias", channel="bus.{bus}.vm_pu", offset={offset}, start={start}, stop={start + 10}}}'
        for bus, offset, start in events
    )
    return "--set", f"events=[{', '.join(tables)}]"


@pytest.mark.parametrize("arguments", [("run",), ("sweep", "--seeds", "2")])
def test_blind_alarms_show_without_a_quiet_step(launch, arguments):
    printed, _ = launch(*arguments, *CLOCK_AND_HONEST, *biases((7, 0.05, 40)), "--set", "grace_steps=70")
    assert re.search("Monitor clock raised .* alarms for each event that it found; had no quiet step", printed)
    assert "Monitor honest had no quiet step" in printed
    if "sweep" in arguments:
        assert Sweep("out").league()["chance_hits"].isna().all()


def test_runs_without_quiet_steps_do_not_dilute_the_share_by_chance(launch):
    launch("sweep", "--seeds", "1", *CLOCK_AND_HONEST, *biases((7, 0.05, 40)), "--vary", "events.0.stop=50,115")
    assert Sweep("out").league().set_index("monitor")["chance_hits"].to_dict() == {"honest": 0, "clock": 1}


def test_chance_wins_no_league(launch):
    launch("sweep", "--seeds", "2", *CLOCK_AND_HONEST, *biases((7, 0.05, 50), (6, 1e-6, 90)))
    league = Sweep("out").league()
    assert league[["monitor", "detected", "behind_best"]].fillna(-1).to_numpy().tolist() == [
        ["honest", 0.5, 0],
        ["clock", 1, -1],
    ]


@pytest.mark.parametrize(("lone", "sizes"), [([], []), ([(5, 0.04, 90)], [0.04])])
@pytest.mark.parametrize("stagger", [0, 3])
def test_a_small_event_gets_no_credit_for_its_company(launch, stagger, lone, sizes):
    events = biases((6, 1e-6, 50), (7, 0.05, 50 + stagger), *lone)
    _, page = launch("sweep", "--seeds", "1", "--set", 'monitors=[{kind="honest"}]', *events)
    assert Sweep("out").detection_by_size()["size"].tolist() == sizes
    assert "only the events that came alone" in page


def test_a_league_too_wide_for_the_page_is_shown_in_parts(launch):
    _, page = launch("sweep", "--seeds", "1")
    headers = [re.findall("<th[ >][^<]*", head) for head in re.findall("<thead>.*?</thead>", page, re.DOTALL)]
    assert max(map(len, headers)) <= 11
    assert "located" in str(headers[0]) and "quiet time in alarm" in str(headers[1])


def test_a_league_too_wide_for_the_terminal_is_printed_in_parts(monkeypatch, capsys):
    monkeypatch.setattr(terminal, "UNBOUNDED_WIDTH", 30)
    terminal.print_table("League", ["monitor", "detected", "located", "stuck alarms"], [["a", 1, 2, 3]], keys=1)
    lines = [line.split() for line in capsys.readouterr().out.splitlines() if line.strip(" ─")]
    assert lines[1:] == [
        ["monitor", "detected", "located"],
        ["a", "1", "2"],
        ["monitor", "stuck", "alarms"],
        ["a", "3"],
    ]
