"""Where a wrong switch, service flag or tap would show, and the other values that each could have."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

import numpy as np
from scipy import sparse

from gridsentry.audit.calibration import Calibration, block_diagonal
from gridsentry.audit.model_edits import tap_position
from gridsentry.audit.snapshot import Layout
from gridsentry.base.arrays import Flags, Floats
from gridsentry.grid.equations import Equations, Place, Quantity
from gridsentry.grid.model import GridModel


class Links:
    """Places through which a wrong status sends power that the model lacks: branches, bus couplers and shunts."""

    def __init__(self, model: GridModel) -> None:
        self._model = model
        branches = model.branches
        self._couplers = [switch for switch in model.switches if switch.points]
        self._shunts = [
            device for device in model.devices if device.role == "shunt" and device.element.startswith("shunt.")
        ]
        self._switches: dict[int, list[str]] = {}
        for switch in model.switches:
            if switch.ends:
                self._switches.setdefault(switch.ends[0][0], []).append(f"{switch.element}.closed")
        self._values = {f"{switch.element}.closed": float(switch.closed) for switch in model.switches}
        self._values |= {
            f"{name}.in_service": float(on) for name, on in zip(branches.elements, branches.in_service, strict=True)
        }
        self._values |= {f"{device.element}.in_service": float(device.in_service) for device in self._shunts}
        self._flows: tuple[object, sparse.csc_array] | None = None

    def __len__(self) -> int:
        return len(self._model.branches.elements) + len(self._couplers) + len(self._shunts)

    def given(self, channel: str, recorded: Mapping[str, float]) -> float:
        """A status as the recording or else the model has it."""
        if np.isfinite(recorded.get(channel, np.nan)):
            return recorded[channel]
        return tap_position(self._model, channel) if channel in self._model.tap_changers else self._values[channel]

    def statuses(self, link: int) -> Iterator[str]:
        """The status channels that could send power through it, the likeliest first."""
        model, count = self._model, len(self._model.branches.elements)
        if link >= count:
            others = [f"{one.element}.closed" for one in self._couplers]
            yield (others + [f"{one.element}.in_service" for one in self._shunts])[link - count]
            return
        name = model.branches.elements[link]
        yield from self._switches.get(link, ())
        # Where there is a switch, the flag is in doubt only if it is off.
        if not name.startswith("switch.") and (link not in self._switches or not model.branches.in_service[link]):
            yield f"{name}.in_service"
        yield from (channel for channel in (f"{name}.tap_pos", f"{name}.tap2_pos") if channel in model.tap_changers)
        # A closed coupler has no flow of its own in the model, and shows in the branches beside it.
        ends = set(model.branches.points[link].tolist())
        yield from (f"{one.element}.closed" for one in self._couplers if ends.intersection(one.points or ()))

    def elements_at(self, link: int) -> list[str]:
        """A branch and the buses at its ends; nothing for any other link."""
        branches, buses = self._model.branches, self._model.buses
        if link >= len(branches.elements):
            return []
        return [
            branches.elements[link],
            *(f"bus.{buses[point]}" for point in branches.points[link] if point < len(buses)),
        ]

    def crowded(self, elements: Iterable[str]) -> list[int]:
        """The branches that are named more than once."""
        counts = Counter(elements)
        return [link for link, name in enumerate(self._model.branches.elements) if counts[name] > 1]

    def flows(self, fit: Calibration) -> sparse.csc_array:
        """What a unit of flow adds to the rows: a column for each point, P or Q, and link."""
        if self._flows is None or self._flows[0] is not fit.layouts[0]:
            # Only the rows of currents depend on the state.
            made: dict[Layout, sparse.csr_array] = {}
            blocks = []
            for (layout, equations), state in zip(fit.pooled.snapshots, fit.solution().states, strict=True):
                if layout not in made or (equations.quantities == Quantity.CURRENT).any():
                    made[layout] = self._flows_at(equations, state)
                blocks.append(made[layout])
            self._flows = fit.layouts[0], block_diagonal(blocks).tocsc()
        return self._flows[1]

    def _flows_at(self, equations: Equations, state: Floats) -> sparse.csr_array:
        network, ends = equations.network, equations.end_response(state)
        through = ends[:, ::2] - ends[:, 1::2]
        pairs = np.array([one.points for one in self._couplers], int).reshape(-1, 2)
        nodes = sparse.eye_array(network.size, format="csc")[:, network.node_of_point]
        couplers = nodes[:, pairs[:, 0]] - nodes[:, pairs[:, 1]]
        shunts = nodes[:, np.array([device.point for device in self._shunts], int)]
        parts = []
        for quantity, unit in ((Quantity.ACTIVE, 1), (Quantity.REACTIVE, 1j)):
            # A bus's own meter reads what its shunt draws, whatever the model says of it.
            at_nodes, at_devices = (
                _rows_by_node(equations, (equations.quantities == quantity) & places)
                for places in (equations.places != Place.END, equations.places == Place.DEVICES)
            )
            parts += [sparse.csr_array((through * unit).real), at_nodes @ couplers, at_devices @ shunts]
        return sparse.hstack(parts, format="csr")


def _rows_by_node(equations: Equations, chosen: Flags) -> sparse.csr_array:
    rows = np.flatnonzero(chosen)
    shape = (len(chosen), equations.network.size)
    return sparse.csr_array((np.ones(len(rows)), (rows, equations.nodes[rows])), shape=shape)
