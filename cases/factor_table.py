"""A scenario's outside factors, from a user's table."""

import logging

import numpy as np
import pandas as pd

from gridsentry.base.errors import InputError
from gridsentry.base.notes import note
from gridsentry.cases import tables
from gridsentry.cases.scenario.schema import FactorFile, Scenario
from gridsentry.channels import select_channels

logger = logging.getLogger(__name__)


def read_factors(settings: FactorFile, scenario: Scenario, run_time: pd.Series | None) -> pd.DataFrame:
    """The factors by step: by their dates if the run has dates too, and otherwise a row for `every` steps."""
    table = tables.read_table(settings.file, scenario.table_options)
    note(logger, " ".join(table.describe()))
    values = table.values[select_channels(settings.columns or ["*"], list(table.values))]
    if run_time is None or table.time is None or table.time.dtype.kind != "M":
        if len(values) * settings.every < scenario.steps:
            raise InputError(
                f"{settings.file} has {len(values):,} rows, too few for {scenario.steps:,} steps. "
                f"If a row holds for several steps, say so with `every`, such as {-(-scenario.steps // len(values))}."
            )
        return values.set_axis(settings.every * np.arange(len(values)))
    if (run_time.dt.tz is None) != (table.time.dt.tz is None):
        raise InputError(f"Of {settings.file} and the profile, only one has a time zone. Give both one, or neither.")
    time = table.time.cummax()
    if time.iloc[0] > run_time.iloc[0] or time.iloc[-1] + time.diff().max() < run_time.iloc[-1]:
        raise InputError(
            f"{settings.file} covers {time.iloc[0]} to {time.iloc[-1]}, but the run {run_time.iloc[0]} to "
            f"{run_time.iloc[-1]}. Give it the run's dates, or leave out its time column to use a row per step."
        )
    return values.ffill().iloc[time.searchsorted(run_time, side="right") - 1].reset_index(drop=True)
