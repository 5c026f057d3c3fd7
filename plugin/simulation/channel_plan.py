"""The channels of one run, in their order, with their roles and errors."""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import filter as matching

import numpy as np

from gridsentry.base.errors import InputError
from gridsentry.base.limits import MAX_CHANNELS, check_limit
from gridsentry.channels import is_status
from gridsentry.simulation.engine import Site
from gridsentry.simulation.meter_errors import ChannelErrors
from gridsentry.simulation.meters import Meters, find_channels
from gridsentry.simulation.statuses import operable_statuses


@dataclass(frozen=True)
class ChannelPlan:
    """`channels` starts with `meters`, goes on with the rest of the grid's `own`, and ends with outside factors."""

    meters: tuple[str, ...]
    own: tuple[str, ...]
    channels: tuple[str, ...]
    factors: frozenset[str]
    # The factors of the run, as against those that one monitor names for itself.
    shared_factors: tuple[str, ...]
    errors: ChannelErrors
    # Statuses that are read in case a user's code moves them. A result keeps those that it did move.
    watched: tuple[str, ...]


def plan_channels(
    site: Site,
    meters: Meters,
    named: Sequence[str],
    outside: Sequence[str],
    written: Sequence[str],
    power_noise_mw: float,
    seed: int,
    is_open: bool,
) -> ChannelPlan:
    """`named` are the monitors' own factors, and `written` the statuses that backgrounds write.

    In a run that `is_open`, a user's code may move any tap or switch.
    """
    shared = find_channels(site, meters.factors)
    own_factors = shared + find_channels(site, [one for one in named if not (one in outside or matching(outside, one))])
    factors = frozenset([*own_factors, *outside])
    selected = [*meters.select(site, seed), *written]
    metered = tuple(name for name in selected if name not in factors and not is_status(name))
    own = tuple(dict.fromkeys([*metered, *selected, *own_factors]))
    if not own and not outside:
        raise InputError("There are no meters. Name a set, or some channels.")
    operable = operable_statuses(site.grid) if is_open else []
    taken = {*own, *outside}
    watched = tuple(name for name in operable if name not in taken)
    own += watched
    channels = (*own, *outside)
    check_limit("channels", len(channels), MAX_CHANNELS, "Watch the grid by areas.")

    defaults = np.zeros(len(channels))
    defaults[: len(metered)] = meters.default_noise(site.grid, metered, power_noise_mw)
    is_meter = np.arange(len(channels)) < len(metered)
    is_factor = np.array([name in factors for name in channels], bool)
    errors = meters.resolve(channels, meters.noise, defaults, is_meter, is_factor)
    return ChannelPlan(metered, own, channels, factors, (*shared, *outside), errors, watched)
