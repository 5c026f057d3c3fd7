"""The real recordings. GRIDSENTRY_DATA names the folder that holds them."""

import os
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.field.stream import Runs, Setting, Stream, events, in_alarm
from gridsentry import Result
from gridsentry.cases.tables import read_table

DATA = Path(os.environ.get("GRIDSENTRY_DATA", Path(__file__).parents[3] / "shared" / "data"))
# A sag begins where a phase voltage first lies this share below its median in the baseline.
SAG_DEPTH, SAG_BASELINE_ROWS, SAG_ROWS_ALLOWED = 0.01, 50, 2
# Three weeks show the daily and the weekly cycle.
DEMAND_BASELINE_HOURS = 504
# A correction this large, as a share of the corrected value, is a gross error.
GROSS_SHARE = 0.5
# Model-labelled: two oscillations, and the rise and collapse.
BLACKOUT_ROWS = ((1895, 2035), (2340, 2470), (2770, 2810))


def _read(path: Path) -> tuple[pd.DataFrame, pd.Series | None]:
    table = read_table(path)
    return table.values.reset_index(drop=True), table.time


def _spans(flags: np.ndarray) -> list[tuple[int, int]]:
    return [tuple(span) for span in np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)]


def sags() -> list[Stream]:
    streams = []
    for path in sorted((DATA / "lbnl_pmu").glob("*.csv")):
        readings = _read(path)[0].filter(regex="^(?!Voltage-S)")
        voltages = readings.filter(like="[Vrms]")
        low = (voltages < (1 - SAG_DEPTH) * voltages[:SAG_BASELINE_ROWS].median()).any(axis=1)
        truth = events((low.idxmax(), low[::-1].idxmax() + 1), tolerance=SAG_ROWS_ALLOWED, last_change=len(low))
        streams.append(Stream(readings, truth, SAG_BASELINE_ROWS, scoring={"max_delay": SAG_ROWS_ALLOWED + 1}))
    return streams


def demand() -> list[Stream]:
    """Every run of values that the data's authors replaced is an event, and so is a gap of more than a few hours."""
    (raw, time), (cleaned, _) = (_read(DATA / "eia_demand" / f"{name}_2019_h1.csv") for name in ("raw", "cleaned"))
    error = ((raw - cleaned).abs() / cleaned).fillna(0)
    error[:DEMAND_BASELINE_HOURS] = 0
    runs = [(*span, name) for name in raw for span in _spans(error[name].to_numpy() > 0)]
    gaps = [(*span, name) for name in raw for span in _spans(raw[name].isna().to_numpy())]
    runs += [gap for gap in gaps if gap[0] >= DEMAND_BASELINE_HOURS and gap[1] - gap[0] > 3]
    truth = pd.DataFrame(sorted(runs), columns=["start", "stop", "element"])
    return [Stream(raw, truth, DEMAND_BASELINE_HOURS, {}, {"max_delay": 3, "grace_steps": 20}, time, error)]


def gross_errors(stream: Stream, result: Result) -> tuple[int, int]:
    """How many runs of grossly wrong values start in an alarm, and how many there are."""
    wrong = stream.labels > GROSS_SHARE
    onsets = np.nonzero((wrong & ~wrong.shift(1, fill_value=False)).to_numpy())[0]
    return int(in_alarm(result).to_numpy()[onsets].sum()), len(onsets)


def pump() -> list[Stream]:
    streams = []
    for path in sorted((DATA / "skab").glob("*_*.csv")):
        readings, time = _read(path)
        faulty = readings.pop("anomaly").to_numpy() > 0
        spans = [span for span in _spans(faulty) if span[0] >= 400]
        scoring = {"max_delay": 400, "grace_steps": 40}
        streams.append(Stream(readings.drop(columns="changepoint"), events(*spans), 400, {}, scoring, time, faulty))
    return streams


def row_by_row(runs: Runs) -> tuple[float, float]:
    """F1 over the rows after the baseline, and the share of the healthy ones that were flagged."""
    flagged = np.concatenate([in_alarm(result)[stream.baseline_steps :] for stream, result in runs])
    faulty = np.concatenate([stream.labels[stream.baseline_steps :] for stream, _ in runs])
    return 2 * (flagged & faulty).sum() / (flagged.sum() + faulty.sum()), flagged[~faulty].mean()


def windows() -> list[Stream]:
    streams = []
    for name, rows in pd.read_csv(DATA / "nab" / "windows.csv", parse_dates=["start", "stop"]).groupby("file"):
        readings, time = _read(DATA / "nab" / name)
        spans = np.column_stack([np.searchsorted(time, rows[edge]) for edge in ("start", "stop")])
        scoring = {"max_delay": int(np.diff(spans).max()), "grace_steps": 0}
        streams.append(Stream(readings, events(*map(tuple, spans)), 750, {}, scoring, time))
    return streams


def blackout() -> list[Stream]:
    readings, time = _read(DATA / "iberia" / "toledo.csv")
    truth = events(*BLACKOUT_ROWS[:2], (BLACKOUT_ROWS[2][0], None), last_change=[2035, 2470, len(readings)])
    return [Stream(readings, truth, 1000, {}, {"max_delay": 100}, time)]


def inverter() -> list[Stream]:
    """Its stale stretches at night are how it always rests; those in daylight are events."""
    path = DATA / "pv" / "ac_power_inv_2173_stale_data.csv"
    readings, time = _read(path)
    stale = pd.read_csv(path)["stale_data_mask"] & (readings["value_normalized"] > 0.01)
    spans = [span for span in _spans(stale.to_numpy()) if span[0] >= 700]
    return [Stream(readings, events(*spans, kind="meter_stuck", tolerance=1), 700, {}, {"max_delay": 15}, time)]


def unlabelled(path: str, baseline_steps: int) -> list[Stream]:
    readings, time = _read(DATA / path)
    return [Stream(readings, events(), baseline_steps, time=time)]


SETTINGS = (
    Setting("real: LBNL sags", sags),
    Setting("real: EIA demand", demand, lambda runs: "{} of {} gross errors".format(*gross_errors(*runs[0]))),
    Setting("real: SKAB pump", pump, lambda runs: "F1 {:.2f}, {:.0%} of healthy rows".format(*row_by_row(runs))),
    Setting("real: SKAB healthy pump", lambda: unlabelled("skab/anomaly-free.csv", 400)),
    Setting("real: NAB windows", windows),
    Setting("real: Iberian blackout", blackout, lambda runs: f"peak {runs[0][1].detections['peak_score'].max():.3g}"),
    Setting("real: Liander substations", lambda: unlabelled("liander/substations.csv", 1344)),
    Setting("real: PV inverter", inverter),
)
