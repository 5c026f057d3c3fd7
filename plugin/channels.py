"""Channel names such as `bus.116.vm_pu`, and what can be read from them."""

import re
from collections.abc import Iterable, Sequence
from fnmatch import filter as matching
from typing import NamedTuple

from gridsentry.base.arguments import as_list
from gridsentry.base.errors import unknown


class SetPoint(NamedTuple):
    """The input column that a set point stands for, and the tables that have it."""

    column: str
    tables: tuple[str, ...]


# What a unit is told to deliver or to hold, as against what its meters read.
SET_POINTS = {
    "p_set_mw": SetPoint("p_mw", ("gen", "sgen", "storage")),
    "q_set_mvar": SetPoint("q_mvar", ("sgen", "storage")),
    "vm_set_pu": SetPoint("vm_pu", ("gen", "ext_grid")),
}
# The positions of a transformer's first and second tap changer.
TAP_QUANTITIES = ("tap_pos", "tap2_pos")
# The endings of a phasor's two channels, where a PMU or a fault recorder has named it.
MAGNITUDE, ANGLE = "magnitude", "angle_deg"
# Inputs of the grid that an operator knows exactly; a change of one is a known operation.
STATUS_QUANTITIES = frozenset({*TAP_QUANTITIES, *SET_POINTS, "closed", "in_service", "step"})
# Joins the members of a group of elements that the meters cannot tell apart.
GROUP_SEPARATOR = "|"
# Joins elements that were struck together.
TOGETHER_SEPARATOR = "+"

_UNITS = {"pu": "pu", "mw": "MW", "mvar": "Mvar", "degree": "degrees", "ka": "kA", "kv": "kV", "percent": "%"}
_CHANNEL = re.compile(r"([a-z][a-z0-9_]*)\.([0-9]+)\.([a-z][a-z0-9_]*)")
# Some grids name their elements. A recording's own tags have dots too, so these must be of a known table and unit.
_NAMED_CHANNEL = re.compile(
    r"(bus|line|trafo3w|trafo|impedance|switch|ext_grid|s?gen|load|storage|shunt)\.([^.\s|+*?A-Z]+)\."
    rf"([a-z][a-z0-9_]*_(?:{'|'.join(_UNITS)})|{'|'.join(sorted(STATUS_QUANTITIES))}|scaling)"
)
_BRANCH_END = re.compile(r"_(from|to|hv|mv|lv)(?=_)")
_PHASE = re.compile(r"_([abc])(?=_)")


class Channel(NamedTuple):
    """A cell of a pandapower table: `line.0.p_from_mw` is ("line", 0, "p_from_mw"). A name may be its number."""

    table: str
    number: int | str
    quantity: str

    @property
    def element(self) -> str:
        return f"{self.table}.{self.number}"

    @property
    def measure(self) -> str:
        """The quantity without its phase and its branch end: `p_mw` for `p_a_from_mw`."""
        return _BRANCH_END.sub("", self.balanced)

    @property
    def balanced(self) -> str:
        """The quantity without its phase: `p_from_mw` for `p_a_from_mw`."""
        return _PHASE.sub("", self.quantity)

    @property
    def phase(self) -> str:
        """`a` for `p_a_from_mw`, and empty for a balanced quantity."""
        phase = _PHASE.search(self.quantity)
        return phase[1] if phase else ""

    @property
    def side(self) -> str:
        """The branch end: `from` for `p_from_mw`, and empty for a quantity that has none."""
        end = _BRANCH_END.search(self.quantity)
        return end[1] if end else ""


class NameLists:
    """Reads a finding's list of elements. A `known` name stays whole though it holds a separator, as "P+" does."""

    def __init__(self, known: Iterable[str] = ()) -> None:
        separators = GROUP_SEPARATOR + TOGETHER_SEPARATOR
        awkward = sorted({name for name in known if any(mark in name for mark in separators)}, key=len, reverse=True)
        whole = [rf"{re.escape(name)}(?=[{separators}]|\Z)" for name in awkward]
        self._name = re.compile("|".join([*whole, f"[^{separators}]+"]))

    def split(self, listed: str | None) -> list[str]:
        """The names in their order, each once."""
        return list(dict.fromkeys(self._name.findall(listed or "")))

    def joins_together(self, listed: str | None) -> bool:
        return TOGETHER_SEPARATOR in self._name.sub("", listed or "")


def parse_channel(name: str) -> Channel | None:
    """Split a channel's name; None for any other name, such as a recording's own."""
    if match := _CHANNEL.fullmatch(name):
        # Leading zeros make it a name.
        return Channel(match[1], int(match[2]) if match[2] == str(int(match[2])) else match[2], match[3])
    match = _NAMED_CHANNEL.fullmatch(name)
    return Channel(*match.groups()) if match else None


def element_of(name: str) -> str:
    """`bus.116` for `bus.116.vm_pu`; any other name stands for itself."""
    channel = parse_channel(name)
    return channel.element if channel else name


def struck_elements(element: str | None) -> list[str]:
    """The elements of an event: both of `bus.3+bus.4`. A recording's own name stays whole, whatever it holds."""
    parts = (element or "").split(TOGETHER_SEPARATOR)
    return parts if all(parse_channel(f"{part}.p_mw") for part in parts) else [element] if element else []


def measure_of(name: str) -> str:
    """`p_mw` for `line.0.p_from_mw`; empty for a name that is not a channel's."""
    channel = parse_channel(name)
    return channel.measure if channel else ""


def unit_of(channel: str) -> str:
    """Such as "MW"; empty for a recording's own name."""
    return _UNITS.get(measure_of(channel).rpartition("_")[2], "")


def is_status(name: str) -> bool:
    channel = parse_channel(name)
    return channel is not None and channel.quantity in STATUS_QUANTITIES


def is_set_point(name: str) -> bool:
    """Whether it is one of those statuses that may take any value, and move at every step."""
    channel = parse_channel(name)
    return channel is not None and channel.quantity in SET_POINTS


def select_channels(patterns: Iterable[str], channels: Sequence[str], what: str = "channel") -> list[str]:
    """Expand names and patterns such as `bus.*.vm_pu`, in order and without repeats."""
    known = set(channels)
    selected: dict[str, None] = {}
    for pattern in as_list(patterns):
        found = [pattern] if pattern in known else matching(channels, pattern)
        if not found:
            raise unknown(what, pattern, channels)
        selected.update(dict.fromkeys(found))
    return list(selected)
