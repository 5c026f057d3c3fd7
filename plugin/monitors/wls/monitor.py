"""`WlsMonitor`: the hooks through which `Sentry` drives the estimator and its diagnosis."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from gridsentry.base.arguments import real_number
from gridsentry.base.arrays import Floats
from gridsentry.base.errors import InputError
from gridsentry.diagnosis.baseline import Settings, learn_baseline
from gridsentry.diagnosis.scan import MARGINAL
from gridsentry.grid.estimator import LOAD_UNCERTAINTY
from gridsentry.grid.model import GridModel
from gridsentry.monitors.wls.cases import Cases
from gridsentry.monitors.wls.follower import Follower
from gridsentry.monitors.wls.residual_test import ResidualTest
from gridsentry.protocol import NEW_NORMAL, Context, Episode, Finding

# A case that waits for its episode scores at least this multiple of the alarm level.
ANNOUNCED = 1.01


class WlsMonitor:
    """Estimates the grid's state at each step, and names the change that best explains what does not fit.

    `calibrate` fits the lines' impedances to the baseline. `load_uncertainty` is the relative standard deviation
    of the nominal powers that complete a sparse set of meters; with `nominal_loads=False` the meters and the
    zero injections must do alone. `keep_residuals` logs every meter's normalised residual.
    The score is the strongest signature, in standard deviations.
    """

    kind = "wls"
    reads_grid = reads_gaps = reads_statuses = True

    def __init__(
        self,
        *,
        calibrate: bool = True,
        load_uncertainty: float = LOAD_UNCERTAINTY,
        nominal_loads: bool = True,
        keep_residuals: bool = False,
        name: str | None = None,
    ) -> None:
        self.load_uncertainty = real_number("load_uncertainty", load_uncertainty, above=0, maximum=10)
        self.calibrate, self.nominal_loads, self.keep_residuals = calibrate, nominal_loads, keep_residuals
        self.name = name
        self.alarm_rule = np.inf

    def prepare(self, context: Context) -> None:
        if context.grid is None:
            raise InputError(
                "The wls monitor needs a grid model. Give Sentry `grid=gridsentry.controllers.grid_model(net)`, "
                "or give replay `--grid`."
            )
        uncertainty = self.load_uncertainty if self.nominal_loads else None
        self._settings = Settings(context.grid, context.meters, context.statuses, context.noise, uncertainty)
        self._settings.check()
        self._budget = context.alarm_budget_per_1000
        state = [f"bus.{bus}.{quantity}" for quantity in ("vm_pu", "va_degree") for bus in context.grid.buses]
        self.series_labels = {"state": state, "normalised_residuals": list(context.meters)}

    def fit(self, baseline: pd.DataFrame) -> WlsMonitor:
        if not hasattr(self, "_settings"):
            raise InputError("The wls monitor needs `prepare(context)` before `fit`. Run it in a Sentry.")
        rows = baseline.to_numpy(float)
        # From here on, nominal loads stand in for meters that are lost, whatever was asked for at the start.
        settings = self._settings._replace(load_uncertainty=self.load_uncertainty)
        self._follower = follower = Follower(*learn_baseline(settings, rows, self.calibrate), self._budget)
        self._test, self._cases = ResidualTest(), Cases()
        logged = []
        for values in rows:
            follower.advance(values)
            follower.learn()
            logged.append(self.series())
        self._baseline_series = {name: np.array([step[name] for step in logged]) for name in logged[0]}
        follower.end_baseline()
        self.alarm_rule = follower.level
        return self

    @property
    def grid(self) -> GridModel:
        """The grid model in use, with the impedances that the baseline gave it."""
        return self._follower.grid.network.model

    def baseline_series(self) -> dict[str, Floats]:
        return self._baseline_series

    def score(self, values: Floats) -> float:
        follower, count = self._follower, len(self._settings.meters)
        values = np.asarray(values, float)
        follower.advance(values)
        if follower.stories is None or np.isnan(values[:count]).all():
            return np.nan
        first, last = (peak.score for peak in follower.peaks) if follower.peaks else (0.0, 0.0)
        self._cases.follow_changes(follower.stories, follower.accepted, is_marginal=first < MARGINAL * self.alarm_rule)
        return max(first, ANNOUNCED * self.alarm_rule) if self._cases.waiting else min(last, self.alarm_rule)

    def explain(self, episode: Episode) -> Finding | None:
        return self._cases.finding(episode)

    def absorb(self, episode: Episode) -> bool:
        """A change is part of the model from the step that finds it."""
        return True

    def ended(self, episode: Episode) -> bool | str:
        return NEW_NORMAL if episode in self._cases.settled else self._cases.finding(episode) is None

    def learn(self, values: Floats, quiet: bool) -> None:
        if quiet:
            self._follower.learn()

    def series(self) -> dict[str, Any]:
        grid, step = self._follower.grid, self._follower.step
        series = self._test.figures(grid, step.fit if step else None, self.keep_residuals)
        if step is None or step.fit.gross:
            return series | {"state": np.full(len(self.series_labels["state"]), np.nan)}
        return series | {"state": grid.network.bus_voltages(step.fit.belief.state, step.fit.belief.supplied)}
