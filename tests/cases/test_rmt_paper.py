from copy import copy

import pytest

from gridsentry import Result
from gridsentry.cases import load_scenario, run_scenario
from gridsentry.cases.validation.rmt_paper import case_checks
from gridsentry.results.published import compare_with_published

pytestmark = pytest.mark.usefixtures("without_pictures")


@pytest.fixture(scope="module")
def case_2():
    return run_scenario("rmt-case-2")


def test_the_peak_and_the_dip_match_the_paper(case_2):
    assert [check for check in case_checks(2, case_2) if not check.passed] == []
    assert case_2.detections["element"].tolist() == ["load.97.p_mw"] * 2
    assert case_2.summary["monitors"]["ring"]["located"] == 2


def test_the_figures_of_another_case_are_missed(case_2):
    mixed = copy(case_2)
    mixed.scenario = load_scenario("rmt-case-3").to_toml()
    assert sum(not check.passed for check in case_checks(3, mixed)) >= 5
    assert compare_with_published(mixed).headline == "Reproduced 0 of 1 published signal, and found 2 more."


@pytest.mark.parametrize(("stop", "right"), [(591, 2), (592, 1)])
def test_an_edge_that_is_off_differs(case_2, stop, right):
    moved = copy(case_2)
    moved.scenario = case_2.scenario.replace("stop = 589", f"stop = {stop}")
    assert compare_with_published(moved).headline.startswith(f"Reproduced {right} of 2 published signals, from bus 117")


def test_case_4_prints_and_reports_the_papers_three_signals(command, tmp_path):
    printed = command("run", "rmt-case-4", "--out", "out").stdout
    rows = [line.split() for line in printed.splitlines() if "as published" in line]
    assert [(row[1], row[3], row[4]) for row in rows] == [
        ("117", "300–589", "50"),
        ("117", "650–939", "50"),
        ("54", "300–939", "400"),
    ]
    assert "missed" not in printed
    headline = "Reproduced 3 of 3 published signals, from bus 117 (load.97.p_mw) and bus 54 (load.45.p_mw)."
    assert headline in printed
    assert headline in (tmp_path / "out" / "report.html").read_text("utf-8").partition("<details>")[0]
    assert compare_with_published(Result.load(tmp_path / "out")).headline == headline


def test_at_ordinary_noise_only_the_calibrated_rule_sees_the_step():
    monitors = [{"kind": "ring"}, {"kind": "ring", "name": "paper", "rule": "inner-ring"}]
    overrides = {"steps": 560, "meters.noise.vm_pu": 1e-3, "monitors": monitors}
    result = run_scenario(load_scenario("rmt-case-1", overrides=overrides))
    figures = result.summary["monitors"]
    assert compare_with_published(result) is None
    assert (figures["ring"]["detected"], figures["paper"]["detections"]) == (1, 0)
