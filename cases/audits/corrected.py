"""The user's map and grid, with the mistakes that an audit lists mended and all else as it was."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from copy import deepcopy
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from gridsentry.audit.mistakes import IMPEDANCE, ON_OR_OFF, STATUS, WIRING, Mistake, mends_of
from gridsentry.cases.recordings.tag_map import Mapped

if TYPE_CHECKING:
    from pandapower import pandapowerNet

# What a wrong impedance scales: the columns of resistance, reactance and charging. A transformer has one factor.
IMPEDANCE_COLUMNS = {
    "line": (["r_ohm_per_km"], ["x_ohm_per_km"], ["c_nf_per_km", "g_us_per_km"]),
    "trafo": (["vkr_percent", "vk_percent"],),
}


def corrected_map(tags: Mapping[str, Mapped], channels: Sequence[str], mistakes: Sequence[Mistake]) -> pd.DataFrame:
    """A row for each tag of the map, and for each of the `channels` that needed none. A useless tag gets no channel."""
    mapped = {one.channel for one in tags.values()}
    rows = {**tags, **{name: Mapped(name) for name in channels if name not in mapped}}
    tag_of = {one.channel: tag for tag, one in rows.items()}
    mends, mended = mends_of(mistakes, {name: number for number, name in enumerate(channels)}), {}
    for number, source in enumerate(mends.sources):
        old, factor = rows[tag := tag_of[channels[source]]], mends.factors[number]
        mended[tag] = Mapped(
            "" if mends.unusable[number] else channels[number],
            old.gain * factor,
            old.offset * factor + mends.offsets[number],
            old.late_steps + int(mends.lags[source]),
        )
    return pd.DataFrame(
        [
            # Adding zero turns -0.0 into 0.0.
            (tag, one.channel, abs(one.gain), int(np.sign(one.gain)), one.offset + 0.0, one.late_steps)
            for tag, one in (rows | mended).items()
        ],
        columns=["tag", "channel", "scale", "sign", "offset", "late_steps"],
    )


def corrected_grid(net: pandapowerNet, recorded: Collection[str], mistakes: Sequence[Mistake]) -> pandapowerNet:
    """A copy. A status that is `recorded` is mended in the map instead."""
    net = deepcopy(net)
    for one in mistakes:
        if one.problem == IMPEDANCE:
            table, number = one.names[0].split(".")
            for columns, factor in zip(IMPEDANCE_COLUMNS[table], one.factors, strict=False):
                net[table].loc[int(number), columns] *= factor
        elif one.problem == STATUS and one.names[0] not in recorded:
            table, number, column = one.names[0].split(".")
            net[table].loc[int(number), column] = bool(one.estimate) if column in ON_OR_OFF else one.estimate
        elif one.problem == WIRING and np.isfinite(one.estimate):
            _, number, column = one.names[0].split(".")
            switches, old = net.switch, net.line.loc[int(number), column]
            is_at_end = (switches["et"] == "l") & (switches["element"] == int(number)) & (switches["bus"] == old)
            net.line.loc[int(number), column] = switches.loc[is_at_end, "bus"] = int(one.estimate)
    return net
