"""What is known of the grid on which a recording was made."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

import pandas as pd

from gridsentry.base.errors import InputError, unknown
from gridsentry.base.notes import warn
from gridsentry.cases.grids import load_grid
from gridsentry.cases.grids.feeders import feeder_path, is_feeder
from gridsentry.cases.recordings.settings import ReplaySettings
from gridsentry.channels import measure_of, parse_channel
from gridsentry.protocol import Monitor
from gridsentry.settings import BASELINE_STEPS

if TYPE_CHECKING:
    from pandapower import pandapowerNet

    from gridsentry.grid.model import GridModel
    from gridsentry.location.response import Responses
    from gridsentry.simulation.engine import Engine

logger = logging.getLogger(__name__)

# No grid runs at such a voltage.
ABSURD_PU = 2.0


@dataclass(frozen=True)
class Site:
    """The model for monitors that read one, the bus of each load or unit, and the tables to draw the grid from."""

    model: GridModel | None = None
    elements: dict[str, str] = field(default_factory=dict)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    locate: Responses | bool = False
    # What a feeder's regulators and capacitors do, so that a fault is found in the very step in which they answer it.
    operations: pd.DataFrame | None = None


def site_of(
    settings: ReplaySettings, net: pandapowerNet | None, monitors: Mapping[str, Monitor], channels: Sequence[str]
) -> Site:
    if net is None and settings.grid is None:
        if settings.locate:
            raise InputError("`locate` needs the grid. Give it with --grid.")
        return Site()
    # Only now, since a recording without a grid needs no pandapower.
    from gridsentry.controllers.engines.opendss.engine import OpenDssEngine
    from gridsentry.controllers.engines.responses import EngineResponses
    from gridsentry.simulation.elements import buses_of_elements
    from gridsentry.simulation.layout import layout_tables

    needed = [name for name, monitor in monitors.items() if getattr(monitor, "reads_grid", False)]
    locate: Responses | bool = False
    operations = None
    if net is None and is_feeder(name := str(settings.grid)):
        if refused := [one for one in needed if getattr(monitors[one], "needs_grid", True)]:
            raise InputError(f"The monitor {refused[0]!r} needs a balanced model of the grid, which {name} is not.")
        locate = EngineResponses(partial(OpenDssEngine, feeder_path(name)), settings.model_error, settings.seed)
        net, needed = (engine := locate.open_engine()).grid, []
        operations = _operations(engine, channels)
    elif net is None:
        net = load_grid(name)
    check_channels(net, channels)
    elements = buses_of_elements(net)
    model = model_of(settings, net) if needed else None
    locate = settings.locate is not False and (locate or _responses_of(settings, net, model, channels))
    return Site(model, elements, layout_tables(net, elements), locate, operations)


def _operations(engine: Engine, channels: Sequence[str]) -> pd.DataFrame | None:
    from gridsentry.runs.engine_run import operations_of

    results, operated = set(engine.channels()), set(engine.operated())
    meters, statuses = ([name for name in channels if name in known] for known in (results, operated))
    if not (meters and statuses):
        return None
    engine.start(meters, len(meters))
    return operations_of(engine, meters, statuses)


def _responses_of(
    settings: ReplaySettings, net: pandapowerNet, model: GridModel | None, channels: Sequence[str]
) -> Responses | bool:
    """A net that has no model can still be drawn, so it is refused only if location was asked for by name."""
    from gridsentry.controllers.engines.responses import net_responses
    from gridsentry.location.model_response import ModelResponses

    try:
        if any(channel.phase for channel in map(parse_channel, channels) if channel):
            return net_responses(net, _options(settings), settings.model_error, settings.seed)
        return ModelResponses(model or model_of(settings, net))
    except InputError as error:
        if settings.locate:
            raise
        warn(logger, "Changes cannot be located. %s", error)
        return False


def _options(settings: ReplaySettings) -> dict[str, Any]:
    return settings.power_flow.runpp_options() if settings.power_flow else {}


def model_of(settings: ReplaySettings, net: pandapowerNet) -> GridModel:
    from gridsentry.controllers import grid_model

    return grid_model(net, settings.model_error, settings.seed, **_options(settings))


def check_voltages(readings: pd.DataFrame) -> None:
    """One meter in the wrong unit is the audit's to find. With most of them so, nothing fits the grid."""
    usual = readings[[name for name in readings if measure_of(name) == "vm_pu"]][:BASELINE_STEPS].median().dropna()
    if 2 * len(absurd := usual[usual > ABSURD_PU]) > len(usual):
        raise InputError(
            f"{absurd.index[0]} reads about {absurd.iloc[0]:.4g}, and should be near 1. If the voltages are in kV, "
            "give each a `scale` of 1 / its rated kV in the map, such as 0.05 for 20 kV."
        )


def check_channels(net: pandapowerNet, names: Sequence[str]) -> None:
    from gridsentry.simulation.phases import BRANCH_SIDES

    channels = {name: channel for name in names if (channel := parse_channel(name)) and channel.table in net}
    if not channels:
        raise InputError(
            f"With a grid, columns are named for its channels, such as bus.{net['bus'].index[0]}.vm_pu, and "
            f"{names[0]!r} is not. Rename them, or give each tag its channel with --map."
        )
    for name, channel in channels.items():
        rows = getattr(net[channel.table], "index", ())
        if channel.number not in rows and str(channel.number) not in rows:
            problem = unknown(channel.table, channel.number, list(rows))
            raise InputError(f"The column {name!r} does not fit the grid; numbers are pandapower's indices. {problem}")
        sides = BRANCH_SIDES.get(channel.table, ())
        if sides and channel.measure in ("p_mw", "q_mvar") and channel.side not in sides:
            ends = [f"{channel.element}.{channel.measure.replace('_', f'_{side}_')}" for side in sides]
            raise InputError(f"The column {name!r} names no end of its branch. Call it {' or '.join(ends)}.")
