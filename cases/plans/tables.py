"""A plan's tables: `coverage.csv` and `placement.csv`."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from gridsentry.channels import GROUP_SEPARATOR
from gridsentry.location.coverage import KINDS
from gridsentry.location.places import PlaceNames
from gridsentry.location.signatures import TRIP

# A larger group is listed only so far.
LISTED_NAMES = 500


def by_element(figures: pd.DataFrame) -> pd.DataFrame:
    """From a row for each event. The size is that of one on all phases, and the group the largest of one on few."""
    keys = ["kind", "element"]
    narrow = figures[figures["fewest"]]
    widest = narrow.loc[narrow.groupby(keys)["group_size"].idxmax(), [*keys, "group_size", "group"]]
    hardest = narrow.fillna({"smallest_mw": np.inf}).groupby(keys)["smallest_mw"].max().replace(np.inf, np.nan)
    whole = figures[figures["all"]].drop(columns=["group_size", "group"])
    table = whole.merge(widest, on=keys).join(hardest.rename("smallest_one_phase_mw"), on=keys)
    order = table["kind"].map(list(KINDS.values()).index)
    return table.assign(order=order).sort_values(["order", "place"], ignore_index=True)


def coverage_table(figures: pd.DataFrame, place_names: PlaceNames, is_balanced: bool) -> pd.DataFrame:
    table, elements = by_element(figures), figures["element"].to_numpy()
    columns = [
        "kind",
        "element",
        "smallest_mw",
        "group_size",
        "group",
        "found",
        "size_mw",
        "where",
        "smallest_with_q_mw",
    ]
    table["group"] = [GROUP_SEPARATOR.join(elements[group[:LISTED_NAMES]]) for group in table["group"]]
    table["where"] = _places(table["element"], place_names)
    table.loc[table["kind"] == KINDS[TRIP], "smallest_one_phase_mw"] = np.nan
    return _rounded(table[columns + ["smallest_one_phase_mw"] * (not is_balanced)])


def summary_of(figures: pd.DataFrame) -> dict[str, Any]:
    table = by_element(figures)
    is_trip = table["kind"] == KINDS[TRIP]
    smallest = table.loc[~is_trip, "smallest_mw"].fillna(np.inf).median()
    return {
        "blind_spots": int((~is_trip & ~table["found"]).sum()),
        "unseen_trips": int((is_trip & ~table["found"]).sum()),
        "median_smallest_mw": float(f"{smallest:.3g}") if np.isfinite(smallest) else None,
        "mean_group_size": round(float(table["group_size"].mean()), 2),
    }


def placement_table(
    bought: Sequence[str],
    offers: Mapping[str, Sequence[str]],
    stages: Sequence[dict[str, Any]],
    place_names: PlaceNames,
) -> pd.DataFrame:
    """`stages` has the figures before the first purchase, and after each."""
    figures = pd.DataFrame(stages).astype({"median_smallest_mw": float})
    gains = -figures[["blind_spots", "mean_group_size"]].diff()[1:].round(2) + 0
    table = figures[1:].assign(
        blind_spots_removed=gains["blind_spots"].astype(int), group_size_gain=gains["mean_group_size"]
    )
    table.insert(0, "element", list(bought))
    table.insert(1, "channels", [GROUP_SEPARATOR.join(offers[element]) for element in bought])
    return table.assign(where=_places(bought, place_names)).reset_index(drop=True)


def _places(elements: Iterable[str], place_names: PlaceNames) -> list[str | None]:
    """None where words would only repeat the element."""
    return [place if (place := place_names.describe([one])) != f"at {one}" else None for one in elements]


def _rounded(table: pd.DataFrame) -> pd.DataFrame:
    """A prediction has no more than three digits."""
    sizes = table.filter(like="_mw").map(lambda size: float(f"{size:.3g}"))
    return table.assign(**dict(sizes.items()))
