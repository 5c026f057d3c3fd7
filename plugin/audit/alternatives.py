"""Faults of the model that no linearisation reaches: a line at the wrong bus, or an impedance in another unit.

Each alternative model is tried by a robust estimate of one operating point.
"""

from collections.abc import Iterator, Sequence
from itertools import islice, permutations

import numpy as np

from gridsentry.audit.clusters import points_of
from gridsentry.audit.mistakes import IMPEDANCE, WIRING, Mistake
from gridsentry.audit.model_edits import CONSTANTS, with_impedances, with_line_end
from gridsentry.audit.recording import Recording
from gridsentry.audit.snapshot import robust_states, rough_misses, snapshots_of
from gridsentry.base.arrays import Floats
from gridsentry.channels import element_of, measure_of
from gridsentry.grid.model import GridModel
from gridsentry.grid.network import connect
from gridsentry.grid.setup import Setup

# The line ends that are tried: so many over the number of buses, within these limits.
TRIAL_BUSES, LEAST_TRIALS, MOST_TRIALS = 8000, 6, 60
MOST_PLACES, MOST_BRANCHES = 4, 3
# The audit itself finds what is left of a factor.
DECADES = (0.001, 0.01, 0.1)
# Which of resistance, reactance and charging are wrong: a branch's impedance, or a line's length or one constant.
SHAPES = ((1, 1, 0), (1, 1, 1), (1, 0, 0), (0, 1, 0), (0, 0, 1))
# No branch drops this much voltage, in per unit.
IMPOSSIBLE_DROP = 0.5
# An alternative must remove this share of the robust loss.
LEAST_SHARE = 0.1
ENDS = ("from_bus", "to_bus")

Alternative = tuple[Mistake, ...]


def alternative_model(model: GridModel, alternative: Alternative) -> GridModel:
    elements = model.branches.elements
    factors = np.ones((CONSTANTS, len(elements)))
    for one in alternative:
        if one.problem == WIRING:
            line, end = one.names[0].rsplit(".", 1)
            model = with_line_end(model, elements.index(line), ENDS.index(end), int(one.estimate))
        else:
            factors[:, elements.index(one.names[0])] = one.factors
    return with_impedances(model, factors)


class AlternativeModels:
    def __init__(self, setup: Setup, recording: Recording) -> None:
        self._setup, self._recording, self._model = setup, recording, setup.model
        point = max(recording.points, key=lambda one: len(one.steps))
        self._readings, self._statuses = recording.mean_at(point), setup.named(point.statuses)
        self._network = connect(setup.model, self._statuses)
        self._drops = self._voltage_drops()

    @property
    def overloaded(self) -> list[str]:
        """The branches that could not carry what their meters read, the worst first; none if that is common."""
        drops = self._drops
        names = [name for name in drops if drops[name] > IMPOSSIBLE_DROP]
        return names if len(names) <= max(1, len(drops) / 3) else []

    def best(self, blamed: Sequence[Mistake]) -> Alternative:
        """The alternative that fits best, if any clearly helps. The `blamed` say where to look, the gravest first."""
        most = int(np.clip(TRIAL_BUSES // len(self._model.buses), LEAST_TRIALS, MOST_TRIALS))
        before = self._squares(self._model)
        best: Alternative = ()
        least = (1 - LEAST_SHARE) * np.log1p(before).sum()
        for alternative in (*self._rescaled(blamed), *islice(self._rewired(blamed), most)):
            squares = self._squares(alternative_model(self._model, alternative))
            if (loss := np.log1p(squares).sum()) < least:
                evidence = float(np.sqrt(np.maximum(before - squares, 0).sum())) if len(before) == len(squares) else 0
                best, least = tuple(one._replace(evidence=evidence) for one in alternative), loss
        return best

    def _squares(self, model: GridModel) -> Floats:
        noise = self._recording.noise
        snapshots = snapshots_of(self._setup._replace(model=model), [self._statuses], self._recording.present)
        return (
            rough_misses(snapshots[0], robust_states(snapshots, [self._readings], noise)[0], self._readings, noise) ** 2
        )

    def _voltage_drops(self) -> dict[str, float]:
        """By closed branch, the largest first: its impedance times its flow, or times an ordinary load."""
        flows: dict[str, float] = {}
        for name, value in zip(self._setup.meters, self._readings / self._model.base_mva, strict=True):
            if measure_of(name) in ("p_mw", "q_mvar") and np.isfinite(value):
                flows[element_of(name)] = max(flows.get(element_of(name), 0), abs(value))
        network = self._network
        drops = {
            name: flows.get(name, network.typical_power) / abs(across)
            for name, across in zip(self._model.branches.elements, network.admittances[:, 0, 1], strict=True)
            if across and name.startswith(("line.", "trafo."))
        }
        return dict(sorted(drops.items(), key=lambda item: -item[1]))

    def _rescaled(self, blamed: Sequence[Mistake]) -> Iterator[Alternative]:
        far = [one for one in blamed if one.is_far][:MOST_BRANCHES]
        trials: list[tuple[tuple[str, ...], float]] = [
            ((one.names[0],), factor ** -np.sign(np.log(one.estimate))) for one in far for factor in DECADES
        ]
        worst = self.overloaded[:MOST_BRANCHES] if blamed else list(self._drops)[:MOST_BRANCHES]
        groups = [(name,) for name in worst] + [tuple(self.overloaded)] * (len(self.overloaded) > 1)
        trials += [(names, factor) for names in groups for factor in DECADES]
        for names, factor in dict.fromkeys(trials):
            for shape in SHAPES if all(name.startswith("line.") for name in names) else SHAPES[:1]:
                factors = tuple(float(factor**power) for power in shape)
                yield tuple(Mistake(IMPEDANCE, (name,), factor, factors=factors) for name in names)

    def _rewired(self, blamed: Sequence[Mistake]) -> Iterator[Alternative]:
        """A line at the wrong bus leaves power over there, and lacking at the right one."""
        model, network = self._model, self._network
        at_buses_first = sorted(blamed, key=lambda one: not one.names[0].startswith("bus."))
        places = dict.fromkeys(point for one in at_buses_first for point in points_of(model, element_of(one.names[0])))
        supplied = network.supplied[network.node_of_point]
        pairs = permutations(enumerate(islice(places, MOST_PLACES)), 2)
        for (_, wrong), (_, right) in sorted(pairs, key=max):
            for line, side in np.argwhere(model.branches.points == wrong).tolist():
                is_possible = model.base_kv[wrong] == model.base_kv[right] and right not in model.branches.points[line]
                if is_possible and line in network.lines:
                    name = f"{model.branches.elements[line]}.{ENDS[side]}"
                    alternative = (Mistake(WIRING, (name,), float(model.buses[right])),)
                    moved = connect(alternative_model(model, alternative), self._statuses)
                    # Meters in the dark would drop out of the sum, and not be explained.
                    if (moved.supplied[moved.node_of_point] >= supplied).all():
                        yield alternative
