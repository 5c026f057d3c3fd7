"""The league's figures as text, for the terminal, the report and the docs alike."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd

from gridsentry.base.wording import figure_text
from gridsentry.cases.sweeps.contenders import Contender
from gridsentry.cases.sweeps.league import standings
from gridsentry.cases.sweeps.values import value_text

TITLES = {
    "events": "events",
    "detected": "detected",
    "behind_best": "points behind the best",
    "located": "located",
    "diagnosed": "diagnosed",
    "median_delay": "median delay",
    "false_alarms_per_1000": "false alarms per 1000",
    "quiet_time_in_alarm": "quiet time in alarm",
    "ms_per_step": "ms per step",
    "threshold_level": "threshold level",
}
AS_RUN_COLUMNS = tuple(name for name in TITLES if name != "threshold_level")
AT_RATE_COLUMNS = ("events", "detected", "behind_best", "false_alarms_per_1000", "threshold_level")
_SHARES = ("detected", "located", "diagnosed", "quiet_time_in_alarm")


class Figure(NamedTuple):
    """Such as "93%" and "91 to 95"."""

    text: str
    bounds: str = ""

    def __str__(self) -> str:
        return f"{self.text} ({self.bounds})" if self.bounds else self.text


def figure(figures: Mapping[str, Any], name: str) -> Figure:
    value, low, high = (figures.get(f"{name}{end}", float("nan")) for end in ("", "_low", "_high"))
    if pd.isna(value):
        return Figure(figure_text(None))
    in_points = name in (*_SHARES, "behind_best")

    def number(amount: float) -> str:
        return (_points(amount) if in_points else figure_text(amount)).replace("-", "−")

    bounds = "" if pd.isna(low) or low == high else f"{number(low)} to {number(high)}"
    return Figure(number(value) + "%" * (name in _SHARES), bounds)


def league_text(groups: Sequence[Sequence[Contender]], rate: float | None) -> tuple[list[str], list[list[Figure]]]:
    """The header and rows of a league. Its first columns are the groups' keys and the monitor."""
    ranked = [
        (one, figures, place) for rivals in groups for place, (one, figures) in enumerate(standings(rivals, rate))
    ]
    columns = {
        name: TITLES[name]
        for name in (AS_RUN_COLUMNS if rate is None else AT_RATE_COLUMNS)
        if any(pd.notna(figures[name]) for _, figures, _ in ranked)
        and (name != "diagnosed" or any(figures[name] > 0 for _, figures, _ in ranked))
        and (name != "behind_best" or len(ranked) > len(groups))
    }
    rows = [
        [
            *(Figure(value_text(value)) for value in one.group.values()),
            Figure(one.label),
            *(Figure("best") if name == "behind_best" and not place else figure(figures, name) for name in columns),
        ]
        for one, figures, place in ranked
    ]
    return [*(groups[0][0].group if groups else ()), "monitor", *columns.values()], rows


def _points(share: float) -> str:
    """Whole percentage points, unless that would round to none or all."""
    points = 100 * share
    return f"{points:z.1f}" if 0 < abs(points) < 1 or 99 < abs(points) < 100 else f"{points:z.0f}"
