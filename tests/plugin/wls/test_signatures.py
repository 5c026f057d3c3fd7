"""Random small grids against dense algebra and networkx, and heavy tails against SciPy."""

import networkx as nx
import numpy as np
import pytest
from scipy import stats

from gridsentry import GridModel, StateEstimator
from gridsentry.diagnosis import signatures as signatures_module
from gridsentry.diagnosis.changed_grid import ChangedGrid
from gridsentry.diagnosis.changes import Change, Kind
from gridsentry.diagnosis.least_squares import Covariance
from gridsentry.diagnosis.signatures import Signatures
from gridsentry.diagnosis.subsets import patterns_of
from gridsentry.diagnosis.tails import Tails, loss
from gridsentry.grid.bridges import bridges_of
from gridsentry.grid.model import Branches, Device, pi_admittances
from gridsentry.grid.network import connect

SIZE = 9


def random_model(random):
    """A random tree, and a few more lines that may run in parallel with it."""
    pairs = [(random.integers(bus), bus) for bus in range(1, SIZE)]
    pairs += [random.choice(SIZE, 2, replace=False) for _ in range(random.integers(4))]
    count = len(pairs)
    admittances = pi_admittances(
        random.uniform(0.01, 0.03, count) + 1j * random.uniform(0.03, 0.1, count), 0.01j, 0.01j
    )
    names = tuple(f"line.{line}" for line in range(count))
    branches = Branches(
        names, (("from", "to"),) * count, np.array(pairs), admittances, np.zeros(count), np.ones(count, bool)
    )
    loads = [Device(f"load.{bus}", bus, True, "load", -0.1 - 0.03j) for bus in range(2, SIZE)]
    slack = Device("ext_grid.0", 0, True, "slack", vm_pu=1.0, va_radian=0.0)
    return GridModel(
        100.0, np.arange(SIZE), np.full(SIZE, 110.0), np.ones(SIZE, bool), branches, (), {}, (slack, *loads)
    )


@pytest.mark.parametrize("seed", range(12))
def test_bridges_and_what_lies_beyond_them(seed):
    network = connect(random_model(np.random.default_rng(seed)))
    expected = {}
    for branch, ends in enumerate(network.ends):
        graph = nx.MultiGraph(np.delete(network.ends, branch, axis=0).tolist())
        graph.add_nodes_from(range(SIZE))
        supplied = nx.node_connected_component(graph, 0)
        if len(supplied) < SIZE:
            expected[branch] = (int(ends[1] in supplied), SIZE - len(supplied))
    bridges, sides, beyond = bridges_of(network, network.closed, np.ones((1, SIZE)))
    assert dict(zip(bridges, zip(sides, beyond[0], strict=True), strict=True)) == expected


@pytest.mark.parametrize("seed", range(4))
def test_evidence_is_standard_normal_while_nothing_changes(seed):
    random = np.random.default_rng(seed)
    model = random_model(random)
    channels = [f"bus.{bus}.{quantity}" for bus in range(SIZE) for quantity in ("vm_pu", "p_mw", "q_mvar")]
    channels += [f"{line}.{quantity}" for line in model.branches.elements for quantity in ("p_from_mw", "q_to_mvar")]
    estimator = StateEstimator(model, [name for name in channels if random.random() < 0.8])
    state = estimator.estimate(np.full(len(estimator.meters.channels), np.nan)).state
    grid = ChangedGrid(estimator.equations)
    signatures, factor = Signatures(grid, state, np.zeros(0)), np.zeros((len(estimator.sigmas), 1))
    factor[grid.meters :, 0] = estimator.set_points.nominal * estimator.set_points.is_power
    covariance = Covariance(estimator.sigmas**2, factor, np.array([0.01]))
    tests = signatures_module.Tests(signatures.jacobian, covariance, grid.meters, signatures.patterns)
    # Each column is one independent source of error, at one standard deviation.
    sources = np.hstack([np.diag(estimator.sigmas), 0.1 * factor])
    variances = (tests.evidence_and_moves(sources)[0] ** 2).sum(axis=1)
    assert np.mean(variances > 0) > 0.9
    np.testing.assert_allclose(variances[variances > 0], 1, atol=1e-3)
    # A change of state leaves no evidence.
    assert np.abs(tests.evidence_and_moves(signatures.jacobian @ random.normal(0, 1e-3, len(state)))[0]).max() < 1e-3


@pytest.mark.parametrize(
    "kind", [Kind.INJECTION, Kind.METER, Kind.HEAT, Kind.FAULT, Kind.ATTACK, Kind.BRANCH, Kind.REDISPATCH]
)
def test_a_signature_is_the_slope_of_its_exact_change(kind):
    model = random_model(np.random.default_rng(kind))
    channels = [f"{line}.{name}" for line in model.branches.elements for name in ("p_from_mw", "q_to_mvar", "i_to_ka")]
    estimator = StateEstimator(model, channels)
    state = estimator.estimate(np.full(len(channels), np.nan)).state
    healthy = ChangedGrid(estimator.equations)
    first = healthy.meters + 3
    rows = {Kind.INJECTION: (first, first + SIZE), Kind.METER: (3,), Kind.REDISPATCH: (first, first + 1)}.get(kind, ())
    change, signatures = Change(kind, 3, rows), Signatures(healthy, state, np.zeros(0))
    exact = ChangedGrid(estimator.equations, [change]).columns(state, np.full(change.parameters, 1e-4))
    patterns = patterns_of([change], signatures, healthy.meters).toarray().T
    # They may differ by a change of state.
    jacobian = signatures.jacobian.toarray()
    difference = exact - patterns
    difference -= jacobian @ np.linalg.lstsq(jacobian, difference)[0]
    assert np.abs(difference).max() < 0.02 * np.abs(patterns).max()


@pytest.mark.parametrize("degrees", [3, 4, 8, np.inf])
def test_tails_are_learnt_and_their_losses_are_as_rare_as_a_normal_chi_squared(degrees):
    law = stats.t(degrees, scale=np.sqrt(1 - 2 / degrees)) if degrees < np.inf else stats.norm()
    tails = Tails()
    tails.add(law.rvs(300_000, random_state=np.random.default_rng(1)))
    tails.refit()
    assert 1 / tails.degrees == pytest.approx(1 / degrees, abs=0.05)
    errors = law.isf([1e-3, 1e-5, 1e-7])
    np.testing.assert_allclose(np.sqrt(loss(errors**2, degrees)), stats.norm.isf([1e-3, 1e-5, 1e-7]), rtol=0.08)
