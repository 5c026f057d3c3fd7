"""Signatures against each engine's own power flow of the same event."""

import numpy as np
import pandapower as pp
import pytest
from feeders import ORCHARD
from toys import grid

from gridsentry.controllers import grid_model
from gridsentry.controllers.engines.block import BlockEngine
from gridsentry.controllers.engines.opendss.engine import OpenDssEngine
from gridsentry.controllers.engines.responses import EngineResponses
from gridsentry.location.model_response import ModelResponses
from gridsentry.location.signatures import FAULT, LOAD, TRIP, UNIT, Signatures
from gridsentry.location.terminals import Terminals
from gridsentry.location.whitener import Whitener
from gridsentry.normal.covariance import Covariance
from gridsentry.simulation.effects import ExtraPower, LineConductance, Outage
from gridsentry.simulation.engine import Block
from gridsentry.simulation.set_points import SetPoints


def families_of(responses, engine, meters, kinds, statuses=None):
    engine.start(meters, len(meters))
    response = responses.of(meters, statuses or {})
    terminals = Terminals(response.outline, response.point, meters)
    return response, list(Signatures(response, terminals, response.outline.live).families(kinds))


def balanced(net, kinds):
    engine = BlockEngine(net, {})
    currents = [name for name in engine.channels() if name.endswith(("i_from_ka", "i_hv_ka"))]
    units = [name for name in engine.channels() if name.startswith(("gen.", "ext_grid.")) and name.endswith("_mw")]
    return engine, *families_of(
        ModelResponses(grid_model(net)), engine, engine.meter_set("pmu") + currents + units, kinds
    )


def solved(engine, effect):
    return engine.signature(Block(SetPoints(engine.grid, 1)), [effect])[0]


def assert_alike(signature, true, share, name):
    known = ~np.isnan(true)
    assert np.abs(true[known]).max() > 0, name
    assert np.linalg.norm((signature - true)[known]) <= share * np.linalg.norm(true[known]), name


@pytest.mark.parametrize("name", ["case14", "create_cigre_network_mv", "example_multivoltage"])
def test_a_small_load_or_fault_moves_the_meters_by_its_signature(name):
    engine, response, (loads, _, faults) = balanced(grid(name), [LOAD, FAULT])
    for element, bus, along, across in list(zip(loads.elements, loads.places, loads.along, loads.across, strict=False))[
        ::4
    ]:
        size = 1e-3 * response.outline.usual_load_mw[bus]
        assert_alike(
            size * (along + 0.5 * across), solved(engine, ExtraPower(element, size * (1 + 0.5j))), 0.05, element
        )
    for element, along, across in list(zip(faults.elements, faults.along, faults.across, strict=False))[::5]:
        # Cutting a line in two moves its charging a little.
        slight, true = (solved(engine, LineConductance(element, 0.2, p_mw)) for p_mw in (1e-4, 1e-3))
        if not np.isnan(true := true - slight).all():
            # The fault draws less where the voltage is low.
            signature = along - 0.3 * across
            assert_alike(signature * np.nansum(true * signature) / (signature @ signature), true, 0.1, element)


def test_outages_in_a_mesh_are_those_of_the_full_power_flow():
    engine, _, (meshed, _, generators, _) = balanced(grid("case30"), [TRIP, UNIT])
    assert (len(meshed.elements), len(generators.elements)) == (38, 5)
    for family in (meshed, generators):
        for element, along in list(zip(family.elements, family.along, strict=False))[:: 3 if family is meshed else 1]:
            assert_alike(along, solved(engine, Outage(element)), 0.01, element)


def test_a_radial_trip_darkens_just_the_buses_that_it_cuts_off():
    engine, _, (trips,) = balanced(grid("create_cigre_network_mv"), [TRIP])
    voltages = len(engine.grid.bus)
    for element, along in zip(trips.elements, trips.along, strict=True):
        true = solved(engine, Outage(element))
        assert ((along[:voltages] < -0.5) == np.isnan(true[:voltages])).all(), element


def test_signatures_follow_the_switches():
    net = grid("create_cigre_network_mv")
    closed = ModelResponses(grid_model(net)).of([], {f"switch.{row}.closed": 1.0 for row in net.switch.index}).outline
    assert len(ModelResponses(grid_model(net)).of([], {}).outline.bridges[0]) == 14
    assert not len(closed.bridges[0])


def test_events_on_single_phases_and_between_two_are_those_of_opendss():
    engine = OpenDssEngine(ORCHARD)
    responses = EngineResponses(lambda: OpenDssEngine(ORCHARD))
    _, families = families_of(responses, engine, engine.meter_set("scada"), [FAULT])
    assert [family.phases for family in families] == ["", "a", "b", "c", "ab", "bc", "ac", "ab", "bc", "ac"]
    for number, family in enumerate(families):
        fault = LineConductance(family.elements[2], 0.5, 0.05, family.phases, grounded=not 4 <= number < 7)
        assert_alike(0.05 * family.along[2], solved(engine, fault), 0.08, (family.phases, number))


def test_a_broken_conductor_is_fed_back_through_a_load_between_two_phases():
    engine = OpenDssEngine(ORCHARD)
    meters = ["bus.dairy.vm_a_pu", "line.t1.p_a_from_mw", "line.t1.p_c_from_mw"]
    _, families = families_of(EngineResponses(lambda: OpenDssEngine(ORCHARD)), engine, meters, [TRIP])
    broken = next(family for family in families if family.phases == "a")
    signature = broken.along[broken.elements.index("line.south1")]
    assert signature[0] > -0.5
    assert_alike(signature, solved(engine, Outage("line.south1", "a")), 0.01, "south1")


def test_a_grid_that_is_overloaded_at_its_ratings_has_signatures():
    net = grid("case14")
    net.load["p_mw"] *= 7
    with pytest.raises(pp.LoadflowNotConverged):
        pp.runpp(net)
    assert np.isfinite(ModelResponses(grid_model(net)).of(["bus.13.vm_pu"], {}).to_power(np.arange(14))).all()


def test_whitened_moves_have_the_products_of_the_inverse_covariance():
    random = np.random.default_rng(0)
    variances, directions, moves = random.uniform(1, 2, 6), 30 * random.normal(size=(6, 2)), random.normal(size=(3, 6))
    whiten, inverse = (
        Whitener(Covariance(variances, directions)),
        np.linalg.inv(np.diag(variances) + directions @ directions.T),
    )
    np.testing.assert_allclose(whiten(moves) @ whiten(moves).T, moves @ inverse @ moves.T)
    np.testing.assert_allclose(whiten.transposed(whiten(moves)), moves @ inverse)
    np.testing.assert_allclose(whiten.precisions, np.diag(inverse))
