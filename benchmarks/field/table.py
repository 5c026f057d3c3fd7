"""The field benchmark's table: a line for each setting and monitor."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from threadpoolctl import threadpool_limits

from benchmarks import peers
from benchmarks.field import families, recordings, simulated
from benchmarks.field.stream import Runs, Setting, figures_of
from gridsentry.monitors.kinds import MONITOR_KINDS, monitor_class

MONITORS = {kind: monitor_class(kind) for kind in MONITOR_KINDS} | {
    "PCA moving mean": peers.PcaMovingMean,
    "z-score": peers.ZScore,
}
HEADER = (
    "| setting | monitor | found | kind | element | false alarms per 1000 | quiet time in alarm "
    "| detections per event | error of stop | also |\n|---|---|--:|--:|--:|--:|--:|--:|--:|---|"
)
# Of each family. The two slow monitors get only the first few.
DRAWS, SLOW_DRAWS, SLOW = 20, 5, ("ring", "fcm")


def settings(final: bool) -> Iterator[Setting]:
    trials = simulated.KEPT_BACK if final else simulated.FOR_TUNING
    yield from simulated.settings(trials)
    yield from recordings.SETTINGS if recordings.DATA.is_dir() else ()
    for family in families.FAMILIES:
        name = f"family: {family.__name__.replace('_', ' ')}"
        yield Setting(name, partial(families.draws, family, trials.seed, DRAWS), families.share_right)


def lines(final: bool, words: Sequence[str] = (), monitors: Sequence[str] = ()) -> Iterator[str]:
    """Only the settings whose names hold one of the `words`, and only these `monitors`, where any are given."""
    yield HEADER
    chosen = [one for one in settings(final) if not words or any(word in one.name for word in words)]
    work = (delayed(_lines_of)(setting, monitors or MONITORS) for setting in chosen)
    for done in Parallel(n_jobs=-1 if len(chosen) > 1 else 1, return_as="generator")(work):
        yield from done


def _lines_of(setting: Setting, monitors: Sequence[str]) -> list[str]:
    streams, done = setting.streams(), []
    for name in monitors:
        if name != "wls" or "grid" in streams[0].settings:
            chosen = streams[:SLOW_DRAWS] if name in SLOW and len(streams) == DRAWS else streams
            with threadpool_limits(1):
                runs = [(stream, stream.watch(MONITORS[name]())) for stream in chosen]
            done.append(line(setting, name, runs))
    return done


def line(setting: Setting, monitor: str, runs: Runs) -> str:
    """Counts are pooled over the runs. The error of `stop` is the median of their medians, in steps."""
    figures = pd.DataFrame([figures_of(result) for _, result in runs])
    errors = [f"raised {error}" for error in figures.pop("error").dropna()[:1]]
    figures = figures.drop(columns=["kind", "parameters"]).astype(float)
    total = figures.sum()
    in_alarm = (figures["quiet_time_in_alarm"] * figures["quiet_steps"]).sum()
    cells = [
        f"{total['detected']:.0f} of {total['events']:.0f}" if total["events"] else "",
        _ratio(total["diagnosed"] or np.nan, total["events"], ".0%"),
        _ratio(total["located"] or np.nan, total["events"], ".0%"),
        _ratio(1000 * total["false_alarms"], total["quiet_steps"], ".1f"),
        _ratio(in_alarm, total["quiet_steps"], ".0%"),
        _ratio((figures["detections_per_event"] * figures["detected"]).sum(), total["detected"], ".2f"),
        _ratio(figures["median_stop_error"].dropna().median(), 1, ".0f"),
        "; ".join(filter(None, [setting.remark(runs), *errors])),
    ]
    return f"| {setting.name} | {monitor} | {' | '.join(cells)} |"


def _ratio(part: float, whole: float, form: str) -> str:
    return format(part / whole, form) if whole and not np.isnan(part) else ""
