"""The meters that could be bought, each offer under the element at which it would stand."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from fnmatch import filter as matching

import numpy as np

from gridsentry.base.errors import InputError, unknown
from gridsentry.channels import element_of, is_status, measure_of, parse_channel
from gridsentry.location.outline import Outline
from gridsentry.simulation.engine import Site
from gridsentry.simulation.meters import find_channels
from gridsentry.simulation.tables import locate


def offers_of(site: Site, outline: Outline, present: Collection[str], patterns: Sequence[str]) -> dict[str, list[str]]:
    """A pattern of channels offers those of each element together. One of buses, or none at all, offers stations."""
    named = {name.casefold(): bus for name, bus in zip(outline.names, outline.buses, strict=True) if name}
    patterns = [_spelt_out(named.get(pattern.casefold(), pattern)) for pattern in patterns]
    if strange := [pattern for pattern in patterns if not {".", "*"} & set(pattern)]:
        raise unknown("name of a bus", strange[0], [name for name in outline.names if name])
    of_buses = [pattern for pattern in patterns if pattern.startswith("bus.") and pattern.count(".") == 1]
    offers: dict[str, list[str]] = defaultdict(list)
    for name in find_channels(site, [pattern for pattern in patterns if pattern not in of_buses]):
        offers[element_of(name)] += [] if is_status(name) else [name]
    if of_buses or not patterns:
        has_angles = any(measure_of(name) == "va_degree" for name in present)
        stations, buses = _stations(outline), [outline.buses[bus] for bus in outline.live]
        if strange := [pattern for pattern in of_buses if not matching(buses, pattern)]:
            raise unknown("bus with supply", strange[0], buses)
        chosen = {stations[bus] for pattern in of_buses or ["*"] for bus in matching(buses, pattern)}
        for name in site.meter_set("pmu" if has_angles else "scada"):
            if (station := stations.get(_bus_of(site, name))) in chosen:
                offers[station].append(name)
    taken = set(present)
    left = {element: [name for name in dict.fromkeys(names) if name not in taken] for element, names in offers.items()}
    if not any(left.values()):
        raise InputError("The scenario's meters hold all the candidates already. Leave `add` out, or start from fewer.")
    return {element: names for element, names in left.items() if names}


def _spelt_out(pattern: str) -> str:
    """An element other than a bus stands for all its channels."""
    return f"{pattern}.*" if pattern.count(".") == 1 and not pattern.startswith("bus.") else pattern


def _stations(outline: Outline) -> dict[str, str]:
    """Each bus's station: the first of the buses that closed switches join it to."""
    (order, parents), first = outline.tree, np.arange(len(outline.buses))
    is_switch = [not branch or branch.startswith("switch.") for branch in outline.branches]
    joined = set(map(frozenset, outline.ends[is_switch].tolist()))
    for bus in order.tolist():
        first[bus] = first[parents[bus]] if frozenset((bus, parents[bus])) in joined else bus
    return {outline.buses[bus]: outline.buses[first[bus]] for bus in outline.live}


def _bus_of(site: Site, name: str) -> str:
    channel = parse_channel(name)
    assert channel
    if not channel.side:
        return channel.element
    table, row = locate(site.grid, channel.element)
    return f"bus.{site.grid[table][f'{channel.side}_bus'].iat[row]}"
