"""The channels of one run, in their order, with their roles and errors."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import filter as matching

import numpy as np
from pandapower.auxiliary import pandapowerNet

from gridsentry.channels import is_status
from gridsentry.controllers.meters import Meters, find_channels
from gridsentry.controllers.statuses import has_users_controllers, operable_statuses
from gridsentry.monitors.kinds import factors_of
from gridsentry.simulation.meter_errors import ChannelErrors


@dataclass(frozen=True)
class ChannelPlan:
    """`channels` starts with `meters`, goes on with the rest of the net's `own`, and ends with outside factors."""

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
    net: pandapowerNet,
    meters: Meters,
    monitors: Iterable[object],
    outside: Sequence[str],
    power_noise_mw: float,
    seed: int,
    has_callback: bool,
) -> ChannelPlan:
    shared = find_channels(net, meters.factors)
    named = [name for monitor in monitors for name in factors_of(monitor) or ()]
    own_factors = shared + find_channels(net, [one for one in named if not (one in outside or matching(outside, one))])
    factors = frozenset([*own_factors, *outside])
    selected = meters.select(net, seed)
    metered = tuple(name for name in selected if name not in factors and not is_status(name))
    own = tuple(dict.fromkeys([*metered, *selected, *own_factors]))
    operable = operable_statuses(net) if has_callback or has_users_controllers(net) else []
    taken = {*own, *outside}
    watched = tuple(name for name in operable if name not in taken)
    own += watched
    channels = (*own, *outside)

    defaults = np.zeros(len(channels))
    defaults[: len(metered)] = meters.default_noise(net, metered, power_noise_mw)
    is_meter = np.arange(len(channels)) < len(metered)
    is_factor = np.array([name in factors for name in channels], bool)
    errors = meters.resolve(channels, meters.noise, defaults, is_meter, is_factor)
    return ChannelPlan(metered, own, channels, factors, (*shared, *outside), errors, watched)
