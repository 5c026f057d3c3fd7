"""Naming the phases of a change."""

import numpy as np
import pytest

from gridsentry.alarms.phase import PhaseNamer
from gridsentry.protocol import Episode, Finding

VOLTAGES = np.exp(-2j * np.pi / 3 * np.arange(3))
BUS = [f"bus.x.vm_{phase}_pu" for phase in "abc"]
LINE = [f"line.l.p_{phase}_from_mw" for phase in "abc"]


def named(moves):
    """Each move is in deviations of a noise of 0.001."""
    return PhaseNamer(list(moves)).name(np.array(list(moves.values())) / 1000, np.full(len(moves), 1e-3))


@pytest.mark.parametrize("phases", ["a", "b", "c", "abc"])
@pytest.mark.parametrize(("own", "mutual"), [(0.35 + 1.02j, 0.16 + 0.46j), (0.8 + 0.44j, 0.32 + 0.03j), (0.8, 0.35)])
def test_voltages_name_the_phase_though_another_moves_further(phases, own, mutual):
    currents = VOLTAGES * [phase in phases for phase in "abc"]
    after = VOLTAGES - 0.05 * ((own - mutual) * currents + mutual * currents.sum())
    assert named(dict(zip(BUS, 1000 * (np.abs(after) - 1), strict=True))) == phases


@pytest.mark.parametrize(
    ("moves", "phases"),
    [
        (dict(zip([*BUS, *LINE], [730, -980, 730, 400, -600, 300], strict=True)), "b"),
        (dict(zip(BUS, [220, -400, 220], strict=True)), "b"),
        (dict(zip([*BUS, *LINE], [0, 13, -47, 1, -9, -10], strict=True)), "bc"),
        ({"bus.y.vm_a_pu": 9} | dict.fromkeys(BUS, 0), "a"),
        (dict(zip(LINE, [0.1, 0, 2], strict=True)), "c"),
        ({"bus.x.vm_pu": 20} | dict.fromkeys(BUS, 1), None),
    ],
    ids=["no ground, bolted", "no ground", "powers first", "one meter", "a small change", "a balanced meter"],
)
def test_the_phases_of_a_move(moves, phases):
    assert named(moves) == phases


def test_a_monitors_own_word_stands():
    namer, episode = PhaseNamer(LINE), Episode("mine", 0, 9, 1)
    for direction, phases in ([9, 0, 0], "a"), ([9, 9, 0], "ab"):
        namer.describe(episode, np.array(direction), np.ones(3))
        assert episode.finding.phase == phases
    episode.finding = Finding(phase="c")
    namer.describe(episode, np.array([9, 0, 0]), np.ones(3))
    assert episode.finding.phase == "c"
    assert not PhaseNamer(["bus.3.vm_pu", "Feeder_a_kW"])
