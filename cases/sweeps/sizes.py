"""Detection against the size of an event, and the smallest step that is found at each bus."""

from collections import defaultdict

import numpy as np
import pandas as pd

from gridsentry.base.arrays import Integers
from gridsentry.cases.sweeps.bootstrap import exact_bounds
from gridsentry.cases.sweeps.tally import Tally

# Sizes that repeat, or a handful, were chosen and stand alone. Drawn ones go into bins of about equal counts.
FEW_SIZES, MAX_SIZES = 4, 20
MAX_BINS, EVENTS_PER_BIN = 8, 5
# A step is detectable at a bus if at least this share of such steps is found.
DETECTABLE_SHARE = 0.8
SIZE_COLUMNS = ["kind", "unit", "size", "events", "detected", "detected_low", "detected_high"]
STEP_COLUMNS = ["bus", "events", "smallest_mw", "smallest_tried_mw", "largest_tried_mw"]


def detection_by_size(tally: Tally) -> pd.DataFrame:
    """The share detected of each kind and size. A bin's size is the mean of its events'."""
    counted = pd.DataFrame(
        [(*event, number, number * found) for (event, found), number in tally.events.items()],
        columns=["kind", "unit", "size", "events", "found"],
    )
    rows = []
    for (kind, unit), alike in counted.groupby(["kind", "unit"]):
        sums = alike.groupby("size")[["events", "found"]].sum()
        sizes, events, found = sums.index.to_numpy(), sums["events"].to_numpy(), sums["found"].to_numpy()
        bins = _bins(events)
        for inside in (bins == number for number in np.unique(bins)):
            trials, hits = events[inside].sum(), found[inside].sum()
            size = float(f"{np.average(sizes[inside], weights=events[inside]):.3g}") or np.nan
            rows.append((kind, unit, size, trials, hits / trials, *exact_bounds(hits, trials)))
    return pd.DataFrame(rows, columns=SIZE_COLUMNS)


def _bins(events: Integers) -> Integers:
    """The bin of each size, given the number of events of each, smallest first."""
    if len(events) <= FEW_SIZES or (len(events) <= MAX_SIZES and events.mean() >= 2):
        return np.arange(len(events))
    return np.clip(events.sum() // EVENTS_PER_BIN, 2, MAX_BINS) * (events.cumsum() - events) // events.sum()


def smallest_steps(tally: Tally) -> pd.DataFrame:
    """A row per bus at which load steps were tried. `smallest_mw` is NaN where even the largest is not detectable."""
    from scipy.optimize import isotonic_regression

    buses: dict[str, dict[float, list[int]]] = defaultdict(lambda: defaultdict(lambda: [0, 0]))
    for (bus, size, was_found), number in tally.steps.items():
        buses[bus][size][was_found] += number
    rows = []
    for bus in sorted(buses, key=lambda name: (len(name), name)):
        sizes, missed, found = np.array([(size, *counts) for size, counts in sorted(buses[bus].items())]).T
        # A larger step is no harder to find, so one lucky hit on a small one does not decide.
        shares = isotonic_regression(found / (found + missed), weights=found + missed).x
        enough = sizes[shares >= DETECTABLE_SHARE - 1e-12]
        rows.append((bus, int((found + missed).sum()), enough[0] if len(enough) else np.nan, sizes[0], sizes[-1]))
    return pd.DataFrame(rows, columns=STEP_COLUMNS)
