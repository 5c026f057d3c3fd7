"""The suite's own arithmetic, on monitors whose behaviour is known. Whether ours pass it is not tested here."""

import numpy as np
import pandas as pd
import pytest
from toys import watch

from gridsentry import Finding
from gridsentry.cases import load_scenario
from gridsentry.cases.runner import Study
from gridsentry.cases.validation import field


class Scripted:
    """Alarms while the first channel says so, and blames the lines that the others name."""

    kind = "wls"
    alarm_rule = 0.5

    def fit(self, baseline):
        pass

    def score(self, values):
        if values[0]:
            self.values = values
        return float(values[0])

    def explain(self, episode):
        return Finding(diagnosis="line_trip", element="+".join(f"line.{line:.0f}" for line in self.values[1:]))


def result_of(alarms):
    """Lines 1 and 2 trip together at steps 100 and 300."""
    rows = np.zeros((1000, 3))
    for start, stop, lines in alarms:
        rows[start:stop] = [1, *lines]
    events = [("line_trip", f"line.{line}", start, start + 30) for start in (100, 300) for line in (1, 2)]
    return watch([Scripted()], rows, baseline_steps=50).result(
        pd.DataFrame(events, columns=["kind", "element", "start", "stop"])
    )


def verdicts(result):
    checks = [
        *field.diagnosis_checks([result]),
        *field.quiet_checks("", {"": result}, "wls"),
        field.round_check("", result, "wls", 0.9),
    ]
    return [check.passed for check in checks if check.passed is not None]


def test_a_right_monitor_passes_and_one_that_is_deaf_half_right_or_latched_does_not():
    first = (100, 130, (1, 2))
    assert verdicts(result_of([first, (300, 330, (2, 1))])) == [True] * 6
    assert verdicts(result_of([])) == [False, False, False, True, True, False]
    assert verdicts(result_of([first, (300, 330, (1, 7))])) == [True, False, True, True, True, False]
    assert verdicts(result_of([first, (300, 1000, (1, 2))])) == [True, True, True, True, False, True]


@pytest.mark.parametrize("trouble", field.ALONE)
def test_each_trouble_comes_alone(trouble):
    study = Study(load_scenario("field-14", field.MOSTLY_QUIET | field.ALONE[trouble]))
    errors = study.plan.errors
    present = {
        "noise_tails": np.isfinite(errors.noise_tails),
        "noise_memory": errors.noise_memory,
        "gain_error": errors.gain_error.any(),
        "resolution": errors.resolution.nonzero.any(),
        "deadband": errors.deadband.nonzero.any(),
        "lost": errors.lost.any(),
        "redispatch": study.scenario.background.redispatch_mw,
    }
    assert [name for name, is_there in present.items() if is_there] == trouble.split()[:1]


@pytest.mark.parametrize("size", [14, 30, 118])
def test_a_field_case_has_the_events_of_its_ideal_twin(size):
    real, ideal = load_scenario(f"field-{size}"), load_scenario(f"faults-{size}")
    assert {key for key, value in real if value != getattr(ideal, key)} == {
        "description",
        "background",
        "meters",
        "model_error",
    }
