"""A step of a mosaik world in which one simulator sets a load on IEEE 14, and reads every bus's voltage."""

import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import mosaik
import mosaik_api_v3
from loguru import logger

from benchmarks.engines import least
from benchmarks.harness import Row

# Steps are timed from the third, so that neither side is charged for set-up or for numba's compilation.
WARM_UP = 2
SIMULATORS = {
    "ours": {"python": "gridsentry.cases.cosim.mosaik:Simulator"},
    "peer": {"python": "mosaik_components.pandapower:Simulator"},
    "house": {"python": f"{__name__}:House"},
}
TIMES: list[float] = []


class House(mosaik_api_v3.Simulator):
    def __init__(self) -> None:
        model = {"public": True, "params": [], "attrs": ["p_mw"], "any_inputs": True}
        super().__init__({"type": "time-based", "models": {"House": model}})

    def create(self, num: int, model: str) -> list[dict[str, str]]:
        return [{"eid": "house", "type": model}]

    def step(self, now: int, inputs: Any, max_advance: int) -> int:
        TIMES.append(time.process_time())
        return now + 1

    def get_data(self, outputs: Any) -> dict[str, dict[str, float]]:
        return {"house": {"p_mw": 10 + len(TIMES) % 5}}


def connect_ours(world: mosaik.World, house: Any, steps: int) -> None:
    scenario = {"grid": "case14", "steps": steps, "step_seconds": 1, "monitors": []}
    grid = world.start("ours", scenario=scenario).Grid()
    world.connect(house, grid, ("p_mw", "load.10.p_mw"), time_shifted=True, initial_data={"p_mw": 10})
    world.connect(grid, house, *(f"bus.{bus}.vm_pu" for bus in range(14)))


def connect_peer(world: mosaik.World, house: Any, steps: int) -> None:
    grid = world.start("peer", step_size=1).Grid(network_function="case14")
    buses = [child for child in grid.children if child.type == "Bus"]
    world.connect(house, buses[-1], ("p_mw", "P_load[MW]"), time_shifted=True, initial_data={"p_mw": 10})
    for bus in buses:
        world.connect(bus, house, "Vm[pu]")


def step_ms(connect: Callable[[mosaik.World, Any, int], None], steps: int) -> Callable[[], float]:
    def measure() -> float:
        TIMES.clear()
        with mosaik.World(SIMULATORS, skip_greetings=True, configure_logging=False) as world:
            connect(world, world.start("house").House(), steps + WARM_UP + 1)
            world.run(until=steps + WARM_UP + 1, print_progress=False)
        return 1e3 * (TIMES[-1] - TIMES[WARM_UP]) / steps

    return measure


def rows() -> Iterator[Row]:
    warnings.filterwarnings("ignore", module="pandapower")
    logger.disable("mosaik")
    ms = least(ours=step_ms(connect_ours, 500), peer=step_ms(connect_peer, 30))
    yield Row("a mosaik step on IEEE 14", ms["ours"], "ms", "mosaik-pandapower-2", ms["peer"], ratio_at_least=20)
