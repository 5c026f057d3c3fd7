"""The league's figures as text, for the terminal, the report and the docs alike."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd

from gridsentry.base.wording import figure_text
from gridsentry.cases.sweeps.contenders import Contender
from gridsentry.cases.sweeps.league import flaws_of, standings
from gridsentry.cases.sweeps.values import value_text

TITLES = {
    "events": "events",
    "detected": "detected",
    "behind_best": "points behind the best",
    "chance_hits": "by chance",
    "located": "located",
    "narrowed": "narrowed",
    "median_group_size": "median group size",
    "diagnosed": "diagnosed",
    "median_delay": "median delay",
    "mean_delay": "mean delay",
    "false_alarms_per_1000": "false alarms per 1000",
    "stuck_alarms": "stuck alarms",
    "quiet_time_in_alarm": "quiet time in alarm",
    "ms_per_step": "ms per step",
    "threshold_level": "threshold level",
}
AS_RUN_COLUMNS = tuple(name for name in TITLES if name not in ("mean_delay", "threshold_level"))
AT_RATE_COLUMNS = ("events", "detected", "behind_best", "mean_delay", "false_alarms_per_1000", "threshold_level")
_SHARES = ("detected", "chance_hits", "located", "narrowed", "diagnosed", "quiet_time_in_alarm")


class Figure(NamedTuple):
    """Such as "93%" and "91 to 95"."""

    text: str
    bounds: str = ""
    flawed: bool = False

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


def applicable(one: Contender, figures: Mapping[str, Any]) -> dict[str, Any]:
    """A monitor has not failed at naming elements or causes if it never did. Format 1's `located` is `narrowed`."""
    hidden: tuple[str, ...] = (
        ("located", "narrowed") if not one.tally.group_sizes else ("located",) if one.tally.format == 1 else ()
    )
    hidden += () if one.tally.with_diagnosis else ("diagnosed",)
    return {**figures, **dict.fromkeys(hidden, float("nan"))}


def league_text(groups: Sequence[Sequence[Contender]], rate: float | None) -> tuple[list[str], list[list[Figure]]]:
    """The header and rows of a league. Its first columns are the groups' keys and the monitor."""
    ranked = [
        (one, applicable(one, figures), place)
        for rivals in groups
        for place, (one, figures) in enumerate(standings(rivals, rate))
    ]
    columns = [
        name
        for name in (AS_RUN_COLUMNS if rate is None else AT_RATE_COLUMNS)
        if any(_is_telling(name, figures, place) for _, figures, place in ranked)
    ]
    rows = []
    for one, figures, place in ranked:
        flaws = flaws_of(one.tally)
        cells = [
            Figure("best")
            if name == "behind_best" and not place and pd.notna(figures[name])
            else figure(figures, name)._replace(flawed=name in flaws)
            for name in columns
        ]
        rows.append(
            [
                *(Figure(value_text(value)) for value in one.group.values()),
                Figure(one.label, flawed=bool(flaws)),
                *cells,
            ]
        )
    return [*(groups[0][0].group if groups else ()), "monitor", *(TITLES[name] for name in columns)], rows


def league_flaws(groups: Sequence[Sequence[Contender]]) -> dict[str, dict[str, str]]:
    """The flaws of each contender that has any."""
    return {one.full_label: flaws for rivals in groups for one in rivals if (flaws := flaws_of(one.tally))}


def _is_telling(name: str, figures: Mapping[str, Any], place: int) -> bool:
    """Whether a contender's figure earns its column a place in a table that is wide already."""
    value = figures[name]
    conditions = {
        "behind_best": place > 0,
        "diagnosed": value > 0,
        "narrowed": value != figures.get("located"),
        "median_group_size": value > 1,
    }
    return name == "stuck_alarms" or (pd.notna(value) and conditions.get(name, True))


def _points(share: float) -> str:
    """Whole percentage points, unless that would round to none or all."""
    points = 100 * share
    return f"{points:z.1f}" if 0 < abs(points) < 1 or 99 < abs(points) < 100 else f"{points:z.0f}"
