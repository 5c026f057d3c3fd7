"""A regulator that answers an event a few steps later."""

from gridsentry.cases import load_scenario, run_scenario


def test_the_evidence_of_a_faint_step_outlasts_the_tap_move_that_it_causes():
    events = load_scenario("tap-feeder").events[:2]
    result = run_scenario(load_scenario("tap-feeder", {"steps": 1440, "events": events}))
    assert result.measurements["trafo.0.tap_pos"].diff().loc[1401:1404].any()
    assert result.hits["event"].tolist() == [0, 1]
