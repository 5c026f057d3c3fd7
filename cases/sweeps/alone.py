"""Whether each load step of a run would have been found alone, for the sweep's map."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from gridsentry.cases.quiet_run import QuietRun, unwatched
from gridsentry.cases.scenario.schema import Scenario
from gridsentry.results.result import Result


def found_alone(scenario: Scenario, plugins: Mapping[str, type] | None, result: Result) -> pd.DataFrame | None:
    """A row for each `monitor` and `event` that was tried again, and whether it was `found`.

    A monitor learns what it misses. So it is tried again only if it missed a load step after another missed event.
    """
    truth, steps = result.truth.sort_values("start"), scenario.max_delay
    starts, stops = truth["start"].to_numpy(), truth["stop"].fillna(scenario.steps).to_numpy(int)
    is_apart = (starts >= np.maximum.accumulate(np.append(0, stops)[:-1])) & (np.diff(starts, append=np.inf) >= steps)
    is_step = (
        (truth["kind"] == "load_step") & is_apart & (starts >= max(scenario.baseline, result.measurements.index[0]))
    )
    monitors = []
    for monitor, figures in result.summary["monitors"].items():
        missed = ~truth["event"].isin(result.hits["event"][result.hits["monitor"] == monitor])
        monitors += [monitor] * bool(not figures["error"] and (is_step & missed & (missed.cumsum() > 1)).any())
    if not monitors:
        return None
    run, rows = QuietRun(scenario, plugins, monitors, unwatched(scenario)), []
    for event, start in truth.loc[is_step, ["event", "start"]].to_numpy().tolist():
        found = run.trial(result.measurements.loc[start : start + steps - 1])
        rows += [(monitor, event, monitor in found) for monitor in monitors]
    return pd.DataFrame(rows, columns=["monitor", "event", "found"])
