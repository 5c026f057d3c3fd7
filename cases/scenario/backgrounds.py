"""A scenario's redispatch and random load."""

from collections.abc import Iterator

from gridsentry.base.errors import InputError
from gridsentry.cases.scenario.schema import Scenario
from gridsentry.simulation.backgrounds import Background, LoadNoise
from gridsentry.simulation.redispatch import SWAP_STEPS, Redispatch
from gridsentry.simulation.tables import Grid


def random_backgrounds(grid: Grid, scenario: Scenario) -> Iterator[Background]:
    background = scenario.background
    p_mw, every, units = background.redispatch_mw, background.redispatch_every, background.redispatch_units
    if p_mw is None and (every or (units is not None and not background.schedule_steps)):
        raise InputError("The key 'redispatch_mw' is missing: the output that two units swap.")
    if p_mw or background.schedule_steps:
        steps = background.schedule_steps or 1
        yield Redispatch(
            grid, p_mw or 0, every=every or SWAP_STEPS, units=units, schedule_steps=steps, seed=scenario.seed
        )
    if background.load_noise:
        yield LoadNoise(grid, background.load_noise, memory=background.load_noise_memory, seed=scenario.seed)
    if background.sgen_noise:
        yield LoadNoise(
            grid, background.sgen_noise, memory=background.sgen_noise_memory, seed=scenario.seed, element="sgen"
        )
