"""`WlsMonitor`: the hooks through which `Sentry` drives the estimator and its diagnosis."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gridsentry.audit import audit_baseline
from gridsentry.base.arguments import real_number
from gridsentry.base.arrays import Floats
from gridsentry.base.errors import InputError
from gridsentry.channels import GROUP_SEPARATOR
from gridsentry.diagnosis.baseline import learn_baseline
from gridsentry.diagnosis.layout import Layout
from gridsentry.grid.estimator import LOAD_UNCERTAINTY
from gridsentry.grid.model import GridModel
from gridsentry.grid.setup import Setup, layout_of
from gridsentry.monitors.wls.active import ActiveAnomalies
from gridsentry.monitors.wls.detector import Detector
from gridsentry.monitors.wls.residual_test import ResidualTest
from gridsentry.monitors.wls.switching import carry_over, detector_for
from gridsentry.protocol import Context, Episode, Finding, skipped_steps

# The layouts whose detectors are kept, beside the baseline's.
REMEMBERED_LAYOUTS = 3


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
        self._setup = Setup(context.grid, context.meters, context.statuses, context.noise, uncertainty)
        self._setup.check()
        self._budget, self._hold_steps = context.alarm_budget_per_1000, context.hold_steps
        state = [f"bus.{bus}.{quantity}" for quantity in ("vm_pu", "va_degree") for bus in context.grid.buses]
        self.series_labels = {"state": state, "normalised_residuals": list(context.meters)}

    def fit(self, baseline: pd.DataFrame) -> WlsMonitor:
        if not hasattr(self, "_setup"):
            raise InputError("The wls monitor needs `prepare(context)` before `fit`. Run it in a Sentry.")
        rows, skipped = baseline.to_numpy(float), skipped_steps(baseline)
        # From here on, nominal loads stand in for meters that are lost, whatever was asked for at the start.
        self._audit = audit_baseline(self._setup._replace(load_uncertainty=self.load_uncertainty), rows, self.calibrate)
        rows = self._audit.correct(rows)
        screen, self._layout = learn_baseline(self._audit, rows, skipped, self._budget)
        self._active, self._test, self._lag = ActiveAnomalies(self._hold_steps), ResidualTest(), 0
        self._detector = Detector(screen, self._active)
        self._detectors, self._is_started = {self._layout: self._detector}, False
        logged = []
        for values, steps in zip(rows, skipped, strict=True):
            self.skip_steps(steps)
            self._advance(values)
            logged.append(self.series())
        self._baseline_series = {name: np.array([step[name] for step in logged]) for name in logged[0]}
        self._detector.end_baseline()
        self.alarm_rule = screen.level
        return self

    @property
    def grid(self) -> GridModel:
        """The grid model in use, as the audit of the baseline has corrected it."""
        return self._audit.setup.model

    def baseline_series(self) -> dict[str, Floats]:
        return self._baseline_series

    def skip_steps(self, steps: int) -> None:
        self._lag += steps

    def score(self, values: Floats) -> float:
        if not self._advance(self._audit.correct(values)):
            return np.nan
        # The score passes the level when an exact fit has confirmed a change, and not for a signature alone.
        score, level = self._detector.score, self.alarm_rule
        return max(score, np.nextafter(level, np.inf)) if self._active.is_waiting else min(score, level)

    def explain(self, episode: Episode) -> Finding | None:
        return self._active.finding(episode)

    def explain_loss(self, finding: Finding) -> Finding:
        """A voltage that fell silent may also be a line that has cut its bus off."""
        rival = self._detector.outage
        if not (finding.element and rival and set(rival.channels).issubset(finding.channels)):
            return finding
        element = f"{finding.element}{GROUP_SEPARATOR}{rival.element}"
        return replace(finding, element=element, probability=1 - (rival.probability or 0))

    def absorb(self, episode: Episode) -> bool:
        """A change is part of the model from the step that finds it."""
        return True

    def ended(self, episode: Episode) -> bool | str:
        return self._active.outcome(episode)

    def learn(self, values: Floats, quiet: bool) -> None:
        if quiet and self._detector.is_quiet:
            self._detector.screen.learn()

    def series(self) -> dict[str, Any]:
        tracker = self._detector.tracker
        fit = None if self._lag else tracker.fit
        series = self._test.figures(tracker.layout, fit, self.keep_residuals)
        if fit is None:
            return series | {"state": np.full(len(self.series_labels["state"]), np.nan)}
        return series | {"state": tracker.layout.network.bus_voltages(fit.state, fit.grid.supplied)}

    def tables(self, scores: pd.DataFrame) -> dict[str, pd.DataFrame]:
        return {"audit": self._audit.table}

    def _advance(self, values: Floats) -> bool:
        """Take a step, and say whether it held any reading."""
        self._lag += 1
        if np.isnan(values[: len(self._setup.meters)]).all():
            return False
        old, statuses = self._detector, self._setup.named(values)
        if (layout := layout_of(statuses)) != self._layout:
            if layout not in self._detectors:
                self._detectors[layout] = detector_for(Layout(self._audit, statuses), old, self._budget)
                if len(self._detectors) > 1 + REMEMBERED_LAYOUTS:
                    del self._detectors[list(self._detectors)[1]]
            self._detector, self._layout, self._is_started = self._detectors[layout], layout, False
        frame = self._detector.normal.layout.frame(values)
        if not self._is_started:
            carry_over(old, self._detector, frame, self._lag)
        else:
            self._detector.advance(frame, self._lag)
        self._lag, self._is_started = 0, True
        return True
