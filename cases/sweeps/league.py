"""The league table: each contender's figures with their intervals, and how far it is behind the best."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from gridsentry.base.arrays import Floats
from gridsentry.cases.sweeps.bootstrap import Bootstrap, Interval
from gridsentry.cases.sweeps.contenders import Contender
from gridsentry.cases.sweeps.table import key_column, setting_cells
from gridsentry.cases.sweeps.tally import Tally
from gridsentry.cases.sweeps.thresholds import LEVELS
from gridsentry.results.flaws import flaws

PER_1000 = 1000


def league_table(groups: Sequence[Sequence[Contender]], false_alarms_per_1000: float | None) -> pd.DataFrame:
    """A row per contender, the best of each group first."""
    rows = [
        setting_cells(one.group | one.own) | {"monitor": one.monitor, **figures}
        for rivals in groups
        for one, figures in standings(rivals, false_alarms_per_1000)
    ]
    table = pd.DataFrame(rows)
    keys = dict.fromkeys(key_column(key) for rivals in groups for one in rivals for key in one.group | one.own)
    return table[[*keys, *table.columns.difference(list(keys), sort=False)]]


def standings(rivals: Sequence[Contender], rate: float | None) -> list[tuple[Contender, dict[str, Any]]]:
    """As the monitors ran; or, with a `rate`, each at its best threshold within that many false alarms per 1000."""
    bootstrap = Bootstrap(len(rivals[0].tally.counts))
    measured = [
        _as_run(one.tally, bootstrap) if rate is None else _at_rate(one.tally, bootstrap, rate) for one in rivals
    ]
    flawed = [flaws_of(one.tally) for one in rivals]
    # Hits that false alarms would give win no first place. At equal rates, chance favours nobody.
    earned = [
        np.full_like(shares, np.nan) if rate is None and "chance_hits" in found else shares
        for (shares, _), found in zip(measured, flawed, strict=True)
    ]
    order = sorted(
        range(len(rivals)),
        key=lambda place: (
            -np.nan_to_num(earned[place][0]),
            -np.nan_to_num(measured[place][0][0]),
            len(flawed[place]),
            measured[place][1]["false_alarms_per_1000"],
        ),
    )
    best = earned[order[0]]
    return [
        (rivals[place], measured[place][1] | _named("behind_best", bootstrap.interval(best - earned[place])))
        for place in order
    ]


def flaws_of(tally: Tally) -> dict[str, str]:
    """The flaws of a monitor as it ran, over all its runs."""
    counts = ("detected", "located", "narrowed", "stuck_alarms", "quiet_steps")
    figures = {name: tally[name].sum() for name in counts} | {
        "chance_hits": _mean(tally, "chance_hits", "chance_events") * tally["events"].sum(),
        "detections_per_event": _mean(tally, "own_detections", "detected"),
        "quiet_time_in_alarm": _mean(tally, "steps_in_alarm", "quiet_steps"),
        "median_group_size": _median(tally.group_sizes),
        "locatable": tally.group_sizes.total(),
    }
    return flaws(figures | ({"located": None} if tally.format == 1 else {}))


def trade_off(tally: Tally, bootstrap: Bootstrap) -> tuple[Floats, Floats]:
    """The share detected and the false alarms per 1000, with a row per draw and a column per level."""
    detected = bootstrap.ratios(tally.curve[:, 0], tally["logged_events"])
    return detected, PER_1000 * bootstrap.ratios(tally.curve[:, 1], tally["logged_quiet_steps"])


def best_within(detected: Floats, false_alarms: Floats, rates: Sequence[float] | Floats) -> Floats:
    """The most that any level detects within each rate of false alarms: a row per rate, a column per draw.

    Levels under one that breaks the rate do not count. There episodes run into each other, and an alarm that
    is always on would pass as a single false one.
    """
    worst = np.maximum.accumulate(false_alarms[:, ::-1], axis=1)
    best = np.maximum.accumulate(np.column_stack([0 * detected[:, 0], detected[:, ::-1]]), axis=1)
    draws = np.arange(len(best))
    shares = np.array([best[draws, (worst <= rate * (1 + 1e-12)).sum(axis=1)] for rate in rates])
    return np.where(np.isnan(worst[:, 0]), np.nan, shares)


def least_delays(tally: Tally, bootstrap: Bootstrap, rates: Sequence[float] | Floats) -> Floats:
    """The shortest mean delay within each rate of false alarms: a row per rate, a column per draw.

    A miss counts as `max_delay`, or a monitor would look fast for finding only the easy events.
    """
    gained = tally.max_delay - bootstrap.ratios(tally.curve[:, 2], tally["logged_events"])
    return tally.max_delay - best_within(gained, trade_off(tally, bootstrap)[1], rates)


def _as_run(tally: Tally, bootstrap: Bootstrap) -> tuple[Floats, dict[str, Any]]:
    def share(count: str, total: str, scale: float = 1, repeats: int = 1) -> Interval:
        trials = math.ceil(tally[total].sum() / repeats)
        value, low, high = bootstrap.share(bootstrap.ratios(tally[count], tally[total]), trials)
        return scale * value, scale * low, scale * high

    return bootstrap.ratios(tally["detected"], tally["events"]), {
        "runs": int(tally["runs"].sum()),
        "events": int(tally["events"].sum()),
        "quiet_steps": int(tally["quiet_steps"].sum()),
        **_named("detected", share("detected", "events")),
        **_named("located", share("located", "events")),
        **_named("narrowed", share("narrowed", "events")),
        "median_group_size": _median(tally.group_sizes),
        **_named("diagnosed", share("diagnosed", "events")),
        **_named("false_alarms_per_1000", share("false_alarms", "quiet_steps", PER_1000, tally.settings)),
        "chance_hits": _mean(tally, "chance_hits", "chance_events"),
        "stuck_alarms": tally["stuck_alarms"].sum(),
        "quiet_time_in_alarm": _mean(tally, "steps_in_alarm", "quiet_steps"),
        "median_delay": _median(tally.delays),
        "detections_per_event": _mean(tally, "own_detections", "detected"),
        "median_stop_error": _median(tally.stop_errors),
        "ms_per_step": _mean(tally, "ms", "steps"),
    }


def _at_rate(tally: Tally, bootstrap: Bootstrap, rate: float) -> tuple[Floats, dict[str, Any]]:
    detected, false_alarms = trade_off(tally, bootstrap)
    # The threshold is chosen again in every resample, so the interval holds the doubt about it too.
    (best,) = best_within(detected, false_alarms, [rate])
    level = len(LEVELS) - 1 - int((detected[0, ::-1] == best[0]).argmax())
    return best, {
        "runs": int(tally["runs"].sum()),
        "events": int(tally["logged_events"].sum()),
        "quiet_steps": int(tally["logged_quiet_steps"].sum()),
        **_named("detected", bootstrap.share(best, tally["logged_events"].sum())),
        **_named("mean_delay", bootstrap.interval(least_delays(tally, bootstrap, [rate])[0])),
        "false_alarms_per_1000": false_alarms[0, level] if best[0] > 0 else np.nan,
        "threshold_level": LEVELS[level] if best[0] > 0 else np.nan,
    }


def _named(name: str, interval: Interval) -> dict[str, float]:
    return dict(zip((name, f"{name}_low", f"{name}_high"), interval, strict=True))


def _mean(tally: Tally, count: str, total: str) -> float:
    return tally[count].sum() / tally[total].sum() if tally[total].any() else np.nan


def _median(counts: Counter[int]) -> float:
    if not counts:
        return np.nan
    values, numbers = np.array(sorted(counts.items())).T
    middle = [(numbers.sum() - 1) // 2, numbers.sum() // 2]
    return float(values[np.searchsorted(np.cumsum(numbers), middle, "right")].mean())
