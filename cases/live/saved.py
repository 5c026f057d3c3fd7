"""The result that a state folder holds. It needs no monitor and no claim, so it can be read while the watch runs."""

import math
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from io import BytesIO
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gridsentry.base.errors import InputError
from gridsentry.base.notes import Notes
from gridsentry.protocol import CLEARED, Episode, Finding
from gridsentry.results.caveats import attach_notes
from gridsentry.results.output_folder import write_report
from gridsentry.results.result import Result
from gridsentry.state.folder import read_state
from gridsentry.state.snapshot import Snapshot
from gridsentry.state.stored import SENTRY, restored

# The part of a state that holds what the service adds to its `Sentry`.
WATCH = "watch"
NAMED_LOSSES = 10


def stored_tables(tables: Mapping[str, pd.DataFrame]) -> dict[str, Any]:
    return {name: np.frombuffer(table.to_parquet(), np.uint8) for name, table in tables.items()}


def saved_result(folder: str | PathLike[str]) -> Result:
    """The detections of a watch or a saved `Sentry`, with its latest readings and scores."""
    state = read_state(Path(folder))
    if not state.get(SENTRY):
        raise InputError(f"The watch in {folder} has had no readings yet, so there is nothing to report.")
    snapshot, watch = restored(state, Path(folder)), state.get(WATCH)
    return _with_watch(_with_losses(snapshot, watch).result(), watch) if watch else snapshot.result()


def write_state_report(folder: Path) -> Path:
    from gridsentry.report import report_html

    return write_report(folder, lambda: report_html(saved_result(folder)))


def _with_watch(result: Result, watch: Mapping[str, Any]) -> Result:
    """Add what the service knows: how the feed was read, what was dropped, and when it was lost."""
    notes = Notes(list(watch["notes"]["notes"]), list(watch["notes"]["warnings"]))
    if counts := watch["counts"]:
        notes.warnings.append(f"Handled in the feed: {counts_text(counts)}.")
    for loss in watch["losses"][-NAMED_LOSSES:]:
        when = datetime.fromtimestamp(loss["at"], UTC)
        notes.warnings.append(f"The feed was lost before step {loss['start']:,}, at {when:%F %T} UTC: {loss['cause']}")
    result.tables |= {name: pd.read_parquet(BytesIO(data.tobytes())) for name, data in watch["tables"].items()}
    result.summary["feed"] = {"source": watch["source"], "alerts": watch["alerts"]["count"], "counts": dict(counts)}
    attach_notes(result, notes, [Path(watch["source"])] if "://" not in watch["source"] else [])
    return result


def counts_text(counts: Mapping[str, int]) -> str:
    return "; ".join(f"{cause}: {count:,}" for cause, count in counts.items())


def _with_losses(snapshot: Snapshot, watch: Mapping[str, Any]) -> Snapshot:
    """Every monitor reports lost readings, so each gets the losses of the feed."""
    episodes, times = dict(snapshot.episodes), dict(zip(snapshot.index, snapshot.times, strict=True))
    for loss in watch["losses"]:
        start = min(loss["start"], snapshot.steps.last)
        for name in snapshot.monitors if start >= snapshot.settings["baseline_steps"] else ():
            finding = Finding(None, "bad_data", size=len(snapshot.channels), unit="channels")
            episode = Episode(name, start, math.nan, math.nan, finding=finding)
            if loss["stop"] is not None:
                episode.close(start + 1, start + 1, CLEARED)
            episodes[episode] = times.get(start)
    return replace(snapshot, episodes=episodes)
