from itertools import combinations

import pandapower as pp
import pandas as pd
import pytest
from pandapower.topology import unsupplied_buses
from toys import grid

from gridsentry import InputError
from gridsentry.cases import load_scenario, run_scenario
from gridsentry.cases.campaign import draw_campaign
from gridsentry.controllers import Observer
from gridsentry.simulation.places import Places

TRIP, STEP = {"kind": "line_trip"}, {"kind": "load_step", "delta_p_mw": [1, 2]}


def drawn(net, events, seed=0, **campaign):
    scenario = load_scenario({"grid": "case9", "steps": 4000, "seed": seed, "campaign": {"events": events, **campaign}})
    plan = Observer(net, [], "scada").plan_channels(net)
    return pd.DataFrame(table for _, table in draw_campaign(Places(net, plan, None), scenario.campaign, scenario))


def cut_off(net, lines):
    net.line["in_service"] = ~net.line.index.isin(lines)
    return unsupplied_buses(net)


def test_a_stored_campaign_keeps_its_draws():
    """These are the first release's."""
    events = [
        {"kind": "line_fault", "line": [0, 3, 4], "position": [0.1, 0.9], "p_mw": 5},
        {"kind": "meter_bias", "channel": ["line.*", "bus.*"], "offset_sigmas": [8, 30], "either_sign": True},
        {"kind": "load_step", "bus": 3, "delta_p_mw": [5, 30]},
        TRIP,
    ]
    campaign = {"events": events, "duration_steps": [1, 3], "gap_steps": [1, 4], "count": 6}
    scenario = {"grid": "case14", "steps": 70, "monitors": [], "meters": {"set": "scada"}, "campaign": campaign}
    truth = run_scenario(scenario).truth
    assert truth[["element", "start", "stop"]].to_numpy().tolist() == [
        ["line.3.q_from_mvar", 37, 38],
        ["bus.3", 39, 42],
        ["line.0", 43, 46],
        ["line.4", 50, 52],
        ["line.4", 54, 55],
        ["bus.11.q_mvar", 58, 59],
    ]
    assert truth["size"].dropna().round(4).tolist() == [4.2253, 15.5206, 5.0, 5.0, -3.9958]


def test_events_together_start_and_stop_together_and_templates_keep_equal_turns():
    events = [TRIP, STEP, {"kind": "generator_trip"}, {"kind": "meter_stuck"}]
    table = drawn(grid("case14"), events, together=3, duration_steps=[5, 9], gap_steps=20, count=61)
    rounds = table.groupby("start")
    assert rounds.size().tolist() == [3] * 20 + [1]
    assert (rounds["stop"].nunique() == 1).all()
    assert set(rounds["start"].first().shift(-1).sub(rounds["stop"].first()).dropna()) == {20}
    assert table["kind"].value_counts().between(14, 16).all()
    # The grid has one running unit.
    assert (rounds["gen"].count() <= 1).all()


def test_staggered_events_overlap_and_a_gap_follows_the_last_stop():
    table = drawn(grid("case14"), [STEP], together=[1, 3], stagger_steps=[1, 4], duration_steps=[10, 30], gap_steps=40)
    lags = table["start"].diff()
    rounds = table.groupby((lags > 4).cumsum())
    assert set(lags[lags <= 4]) == {1, 2, 3, 4}
    assert set(rounds.size()) == {1, 2, 3}
    assert (rounds["bus"].nunique() == rounds.size()).all()
    assert (rounds["start"].max() < rounds["stop"].min()).all()
    assert set(rounds["start"].min().shift(-1).sub(rounds["stop"].max()).dropna()) == {40}
    assert table["stop"].max() <= 4000


@pytest.mark.parametrize("choices", [{}, {"line": list(range(10))}])
def test_neighbouring_trips_share_a_bus_and_island_nothing(choices):
    net = grid("case14")
    pairs = drawn(net, [TRIP | choices], together=2, neighbours=True).groupby("start")["line"].agg(frozenset)
    ends = net.line[["from_bus", "to_bus"]]
    possible = {
        frozenset(pair)
        for pair in combinations(choices.get("line", net.line.index), 2)
        if ends.loc[list(pair)].stack().duplicated().any() and not cut_off(net, pair)
    }
    assert set(pairs) <= possible
    assert pairs.nunique() > len(possible) / 2


def test_an_attack_on_neighbouring_buses_covers_one_area():
    net = grid("case118")
    table = drawn(net, [{"kind": "stealth_attack", "delta_va_degree": 1}], together=3, neighbours=True)
    graph = pp.topology.create_nxgraph(net)
    for _, buses in table.groupby("start")["bus"]:
        assert sum(graph.has_edge(*pair) for pair in combinations(set(buses), 2)) >= 2


def test_on_a_feeder_no_event_lies_behind_anothers_trip():
    campaign = {"together": 3, "duration_steps": 1, "gap_steps": 1, "count": 30, "start": 0}
    campaign["events"] = [TRIP, STEP | {"delta_p_mw": 0.01}, {"kind": "line_fault", "position": 0.5, "p_mw": 0.01}]
    result = run_scenario({"grid": "case33bw", "steps": 20, "monitors": [], "campaign": campaign})
    assert result.truth.groupby("start").size().tolist() == [3] * 10


@pytest.mark.parametrize(
    ("events", "campaign", "message"),
    [
        ([{"kind": "generator_trip"}], {"together": 2}, "no places for 2 events together"),
        ([STEP | {"bus": 3}], {"together": 2}, "no places for 2 events together"),
        ([TRIP | {"line": [99]}], {"together": 2}, "campaign.events.0: Unknown line 99"),
        ([TRIP], {"neighbours": True}, "for events that come `together`"),
        ([TRIP], {"together": 10**9}, "less than or equal to 100"),
    ],
)
def test_mistakes_are_named(events, campaign, message):
    with pytest.raises(InputError, match=message):
        drawn(grid("case14"), events, **campaign)
