"""A run's signals beside those that its scenario says were published: the answer that the ring's paper asks for."""

import tomllib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import pandas as pd

from gridsentry.base.wording import counted
from gridsentry.channels import element_of
from gridsentry.results.result import Result

# The paper itself gives one edge as both 650 and 651.
EDGE_TOLERANCE = 2
HEADER = ("factor", "signal area", "duration", "lowest augmented MSR", "published area", "published duration", "result")
_METHOD = (
    "A signal area runs from its first step to the first after it. Its duration is that span, both ends counted, "
    "less the window. A factor is a cause where the MSR of the matrix augmented with it gets under the inner ring. "
    f"Edges agree to within {EDGE_TOLERANCE} steps."
)
NOT_EVENT_BY_EVENT = (
    "The paper reads the MSR's curve, and takes changes that share a window for one signal. "
    "It does not ask for a prompt alarm for each of them, as the scores event by event do."
)


class Row(NamedTuple):
    """A signal of a factor as measured and as published. Each is its start, stop and duration, or None."""

    factor: str
    measured: tuple[Any, ...] | None
    published: tuple[int, ...] | None
    lowest_augmented_msr: float
    under_inner_ring: bool

    @property
    def agrees(self) -> bool:
        if self.measured is None or self.published is None:
            return self.measured == self.published and not self.under_inner_ring
        differences = pd.Series(self.measured, dtype="Int64") - pd.Series(self.published)
        return self.under_inner_ring and bool(differences.abs().le(EDGE_TOLERANCE).fillna(False).all())

    @property
    def texts(self) -> list[str]:
        """The cells under `HEADER`."""
        side = "under the inner ring" if self.under_inner_ring else "in the ring"
        lowest = "" if pd.isna(self.lowest_augmented_msr) else f"{self.lowest_augmented_msr:.4f}, {side}"
        verdict = "as published" if self.agrees else "differs"
        return [self.factor, *_signal_texts(self.measured), lowest, *_signal_texts(self.published), verdict]


class Comparison(NamedTuple):
    """`alone`: the run has no other monitor, so this is all that it set out to show."""

    rows: list[Row]
    note: str
    alone: bool

    @property
    def headline(self) -> str:
        published = [row for row in self.rows if row.published]
        right = sum(row.agrees for row in published)
        causes = " and ".join(dict.fromkeys(row.factor for row in published if row.agrees))
        text = f"Reproduced {right} of {counted(len(published), 'published signal')}" + (causes and f", from {causes}")
        further = sum(not row.agrees for row in self.rows if not row.published)
        return f"{text}, and found {further} more." if further else f"{text}."


def compare_with_published(result: Result) -> Comparison | None:
    """For the first monitor that gives signals by factor. None without one, or if nothing was published."""
    monitors = result.summary["monitors"]
    monitor = next((name for name in monitors if "under_inner_ring" in result.tables.get(f"{name}.signals", ())), None)
    if monitor is None or not (published := tomllib.loads(result.scenario or "").get("published")):
        return None
    rows = list(_rows(result, monitor, published["signals"]))
    return Comparison(rows, f"{published.get('note', '')} {_METHOD}".strip(), len(monitors) == 1)


def _rows(result: Result, monitor: str, published: list[Mapping[str, Any]]) -> Iterator[Row]:
    signals, ranked = result.tables[f"{monitor}.signals"], result.tables[f"{monitor}.factors"].set_index("factor")
    signals = signals.assign(factor=signals["factor"].fillna(""))
    for factor in dict.fromkeys([*(one["factor"] for one in published), *ranked.index, *signals["factor"]]):
        name = _factor_name(result, factor)
        theirs = [(one["start"], one["stop"], one["duration"]) for one in published if one["factor"] == factor]
        ours = list(signals[signals["factor"] == factor].itertuples())
        if not theirs and not ours:
            yield Row(name, None, None, ranked.at[factor, "lowest_msr"], bool(ranked.at[factor, "under_inner_ring"]))
        for one in ours:
            overlapping = (other for other in theirs if one.start < other[1] and _stop(one.stop) > other[0])
            if match := next(overlapping, None):
                theirs.remove(match)
            yield Row(name, (one.start, one.stop, one.duration), match, one.lowest_augmented_msr, one.under_inner_ring)
        yield from (Row(name, None, missed, float("nan"), False) for missed in theirs)


def _stop(stop: Any) -> float:
    return float("inf") if pd.isna(stop) else stop


def _factor_name(result: Result, factor: str) -> str:
    """Papers number buses as the grid names them, where our channels go by pandapower's indices."""
    buses, attached = (result.tables[name].set_index("element") for name in ("buses", "attached"))
    name = buses["name"].get(attached["bus"].get(element_of(factor), element_of(factor)))
    return f"bus {name} ({factor})" if pd.notna(name) and name != "" else factor or "none of the factors"


def _signal_texts(signal: tuple[Any, ...] | None) -> list[str]:
    if signal is None:
        return ["no signal", ""]
    start, stop, duration = signal
    return [f"from {start}" if pd.isna(stop) else f"{start}–{stop}", "unknown" if pd.isna(duration) else str(duration)]
