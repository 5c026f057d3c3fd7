"""A plan in words, for the terminal and the page alike."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from gridsentry.base.wording import counted, figure_text, percent_text
from gridsentry.cases.plans.check import PLACED, SEEN, STRONG, UNSEEN, WEAK
from gridsentry.channels import GROUP_SEPARATOR
from gridsentry.location.coverage import KINDS
from gridsentry.location.signatures import FAULT, LOAD, TRIP

KIND_NAMES = {KINDS[LOAD]: "load steps", KINDS[FAULT]: "faults", KINDS[TRIP]: "trips"}
KIND_HEADER = [
    "event",
    "places",
    "found",
    "smallest, median (MW)",
    "smallest, worst (MW)",
    "mean group",
    "largest group",
]
PLACEMENT_HEADER = [
    "",
    "element",
    "where",
    "meters",
    "blind spots",
    "unseen trips",
    "smallest, median (MW)",
    "mean group",
]
CHECK_HEADER = ["tried", "predicted", "simulated"]
_PREDICTED = {
    STRONG: "at least 80% found",
    WEAK: "at most 50% found",
    SEEN: "at least 80% found",
    UNSEEN: "under 80% found",
}


def size_text(coverage: pd.DataFrame) -> str:
    """The size that matters, which may differ between voltage levels."""
    sizes = coverage.loc[coverage["kind"] != KINDS[TRIP], "size_mw"]
    return " to ".join(dict.fromkeys(map(figure_text, (sizes.min(), sizes.max())))) + " MW"


def headline(coverage: pd.DataFrame, summary: Mapping[str, Any], added: int) -> str:
    before, after = summary["before"], summary["after"]
    places = int((coverage["kind"] != KINDS[TRIP]).sum())
    text = (
        f"With its {counted(summary['meters'], 'meter')}, {summary['monitor']} would find a resistive load step or a "
        f"fault of {size_text(coverage)} at {places - before['blind_spots']:,} of {places:,} places. It would narrow "
        f"an event down to {figure_text(before['mean_group_size'])} places, on average."
    )
    text += bool(added) * (
        f" With {counted(added, 'more element')} metered, it would find them at {places - after['blind_spots']:,}, "
        f"and narrow them down to {figure_text(after['mean_group_size'])}."
    )
    loads = coverage.loc[coverage["kind"] == KINDS[LOAD], ["smallest_mw", "smallest_with_q_mw"]]
    resistive, usual = (_megawatts(size) for size in loads.fillna(float("inf")).median())
    return (
        f"{text} The smallest load step in MW, at the median bus: {resistive} if it is resistive, and {usual} at the "
        "power factor of the loads."
    )


def kind_rows(coverage: pd.DataFrame) -> list[list[str]]:
    rows = []
    for kind, own in coverage.groupby("kind", sort=False):
        sizes = own["smallest_mw"].fillna(float("inf"))
        extremes = ["" if kind == KINDS[TRIP] else _megawatts(one) for one in (sizes.median(), sizes.max())]
        groups = figure_text(own["group_size"].mean()), figure_text(own["group_size"].max())
        rows.append([KIND_NAMES[kind], f"{len(own):,}", f"{own['found'].sum():,}", *extremes, *groups])
    return rows


def placement_rows(placement: pd.DataFrame, summary: Mapping[str, Any]) -> list[list[str]]:
    """The first is that of the meters as they are. Each later figure has its change beside it."""
    rows, last = [], summary["before"]
    first = {"element": "as it is", "where": "", **last}
    for number, row in enumerate([first, *placement.to_dict("records")]):
        count = row["channels"].count(GROUP_SEPARATOR) + 1 if number else summary["meters"]
        blind, trips, group = (
            _with_change(row[key], last[key]) for key in ("blind_spots", "unseen_trips", "mean_group_size")
        )
        cells = [row["element"], row["where"] or "", f"{'+' * bool(number)}{count:,}", blind, trips]
        rows.append([str(number or ""), *cells, _megawatts(row["median_smallest_mw"]), group])
        last = row
    return rows


def check_rows(check: pd.DataFrame) -> list[list[str]]:
    rows = []
    for trial, own in check.groupby("trial", sort=False):
        found = f"{own['found'].sum()} of {len(own)} found ({percent_text(round(own['found'].mean(), 2))})"
        if trial != PLACED:
            rows.append([trial, _PREDICTED[trial], found])
        elif len(placed := own.dropna(subset="group_size")):
            predicted, seen = (figure_text(placed[key].mean()) for key in ("predicted_group_size", "group_size"))
            held = f"{placed['in_group'].sum()} of {len(placed)}"
            rows.append(
                [trial, f"a mean group of {predicted}", f"a mean group of {seen}, which held the line in {held}"]
            )
        else:
            rows.append([trial, _PREDICTED[STRONG], found])
    return rows


def _megawatts(size: float | None) -> str:
    return "none found" if size is None or not size < float("inf") else figure_text(size)


def _with_change(figure: float, last: float) -> str:
    change = round(figure - last, 2)
    return figure_text(figure) + f" ({'+' if change > 0 else '−'}{figure_text(abs(change))})" * bool(change)
