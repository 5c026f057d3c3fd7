"""What a monitor called each kind of event."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from gridsentry.plots import style
from gridsentry.plots.room import Room
from gridsentry.results.result import Result

UNDIAGNOSED, MISSED = "(no diagnosis)", "(missed)"
# A user's labels may all differ; the rarer ones are then counted together.
MAX_KINDS = 12


def confusion_table(result: Result, monitor: str) -> pd.DataFrame:
    """Counts of events, by their right diagnosis (rows) and the monitor's (columns)."""
    own = result.detections[result.detections["monitor"] == monitor]
    truth = result.truth.dropna(subset="diagnosis")
    if truth.empty or own["diagnosis"].isna().all():
        raise style.NothingToPlot(f"There are no events of a known kind, or monitor {monitor!r} diagnosed nothing.")
    found = result.hits[result.hits["monitor"] == monitor].join(own["diagnosis"], on="detection", how="inner")
    called = {event: name or UNDIAGNOSED for event, name in zip(found["event"], found["diagnosis"], strict=True)}
    right = truth["diagnosis"]
    given = truth["event"].map(lambda event: called.get(event, MISSED))
    counts = pd.crosstab(_commonest(right), _commonest(given))
    others = sorted(set(counts) - set(counts.index), key=lambda name: (name == MISSED, name == UNDIAGNOSED, name))
    return counts.reindex(columns=[*counts.index, *others], fill_value=0)


def plot_confusion(result: Result, monitor: str | None = None, ax: Axes | None = None) -> Axes:
    """The confusion matrix of a monitor's diagnoses (default: the first that gave one). The diagonal is right."""
    diagnosing = result.detections.dropna(subset="diagnosis")["monitor"]
    counts = confusion_table(result, style.monitor_of(result, monitor or next(iter(diagnosing), None)))
    shares = counts.div(counts.sum(axis=1), axis=0).to_numpy()
    ax = style.axes(ax)
    ax.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto", interpolation="none")
    for row, column in np.argwhere(shares):
        colour = "white" if shares[row, column] > 0.55 else "black"
        ax.text(
            column, row, counts.iat[row, column], ha="center", va="center", color=colour, fontsize=Room.of(ax).font_size
        )
    rows, columns = ([style.plain(name, 20) for name in names] for names in counts.axes)
    ax.set_yticks(range(len(rows)), rows)
    ax.set_xticks(range(len(columns)), columns, rotation=35, ha="right", rotation_mode="anchor")
    ax.set(xlabel="the monitor's diagnosis", ylabel="right diagnosis")
    return ax


def _commonest(names: pd.Series) -> pd.Series:
    return names.where(names.isin([*names.value_counts().index[:MAX_KINDS], MISSED]), "(others)")
