"""Columns of ones and zeros: those that are no meters, and the positions of switches."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from gridsentry.base.arrays import Flags, Floats
from gridsentry.base.errors import InputError
from gridsentry.cases.phasor_names import BIT
from gridsentry.cases.recordings.tag_map import Mapped
from gridsentry.cases.tables.read import is_match
from gridsentry.cases.tables.readings import Part
from gridsentry.cases.tables.table import Table, listed
from gridsentry.channels import is_status, measure_of, parse_channel
from gridsentry.simulation.set_points import FLAG_COLUMNS

# With fewer, a meter may have read only 0 and 1 by chance.
_TELLING_READINGS = 10
# These rows rule out nearly every meter, without a pass through its column.
_FIRST_ROWS = 32
# A double point reads 1 for open and 2 for closed, and 0 or 3 while its position is unknown (IEC 60870-5-101).
_DOUBLE_POINT_OFFSET, _DOUBLE_POINT_CLOSED = -1, 2
# Up to this share of a switch's readings may be codes for a bad one.
_CODE_SHARE = 0.05


def kept_flags(tags: Mapping[str, Mapped], factors: Collection[str]) -> list[str]:
    """A true/false column is worth keeping as a status or as a possible cause."""
    return [*factors, *(tag for tag, mapped in tags.items() if is_status(mapped.channel))]


def without_flags(table: Table, parts: Sequence[Part], factors: Collection[str]) -> Table:
    """A column of ones and zeros is a true/false column too, or even the label that a monitor is to find."""
    first = table.values[:_FIRST_ROWS].to_numpy()
    flags = [
        name
        for name in table.values.columns[(np.isin(first, (0, 1)) | np.isnan(first)).all(axis=0)]
        if not (parse_channel(name) or name.endswith(f".{BIT}") or any(is_match(name, one) for one in factors))
        if set(table.values[name].dropna().unique()) == {0, 1}
        if sum(_count_readings(part, name) for part in parts if name in part.names) >= _TELLING_READINGS
    ]
    if len(flags) in (0, len(table.names)):
        return table
    left_out = table.left_out | dict.fromkeys(flags, "only 0 and 1")
    return replace(table, values=table.values.drop(columns=flags), left_out=left_out)


def is_position(channel: str) -> bool:
    return measure_of(channel) in FLAG_COLUMNS


def are_unknown(positions: Floats) -> Flags:
    """A historian that averages gives values between open and closed, but none beyond."""
    return (positions < 0) | (positions > 1)


def with_checked_positions(table: Table, tags: Mapping[str, Mapped]) -> Table:
    """Refuse a switch's position that is written in an unknown way. A rare code in it is a gap."""
    for tag, reason in table.left_out.items():
        if reason in ("text", "no numbers") and is_status(channel := tags[tag].channel if tag in tags else tag):
            raise InputError(
                f"{table.source}: {tag!r} stands for the status {channel}, but holds words that are not known. "
                "Write 1 for closed and 0 for open, or closed and open, on and off, true and false."
            )
    mended = {}
    offsets = {mapped.channel: mapped.offset for mapped in tags.values()}
    for channel in filter(is_position, table.names):
        if not (unknown := are_unknown(positions := table.values[channel].to_numpy())).any():
            continue
        is_mistaken = _DOUBLE_POINT_CLOSED in positions or unknown.mean() > _CODE_SHARE
        if is_mistaken and offsets.get(channel) != _DOUBLE_POINT_OFFSET:
            raise InputError(
                f"{table.source}: {table.tags.get(channel, channel)!r} gives {channel} the value "
                f"{positions[unknown][0]:g}, but a status is 1 for closed and 0 for open. If the tag reads 2 for "
                f"closed and 1 for open, give it an `offset` of {_DOUBLE_POINT_OFFSET} in the map."
            )
        mended[channel] = np.where(unknown, np.nan, positions)
    if not mended:
        return table
    note = f"In {listed([table.tags.get(name, name) for name in mended])}, what is neither open nor closed is a gap."
    return replace(table, values=table.values.assign(**mended), notes=(*table.notes, note))


def _count_readings(part: Part, name: str) -> int:
    if isinstance(part, Table):
        return int(part.values[name].count())
    return int(np.count_nonzero(part.tags == part.names.index(name)))
