"""The sliding-window forecast of the principal components, and its tuning by particle swarm.

An RBF model cannot extrapolate a level. So each component's model maps its last values, relative to the newest,
to its next increment. Everything here takes increments: a row per step and a column per component.
"""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gridsentry.base.arrays import Flags, Floats
from gridsentry.conditioning.profile import USUAL_DEVIATIONS, USUAL_SHARE, column_quantiles
from gridsentry.monitors.fcm.lssvm import LsSvm, fit_lssvm, squared_distances, walk_forward_errors
from gridsentry.monitors.fcm.swarm import Search, particle_swarm

# The box of the search: log10 of the penalty, and of the kernel width in standard deviations of the inputs.
LOWER, UPPER = np.array([-2.0, -0.5]), np.array([4.0, 2.0])
# Later components are much alike, mostly noise, and take the setting of the last that was tuned.
TUNED_COMPONENTS = 3
# Nothing is fitted to what lies beyond this many times the usual size: five deviations of Gaussian noise.
WILD_ERRORS = 3.0


@dataclass(frozen=True)
class Forecaster:
    models: LsSvm
    input_scale: Floats

    @property
    def lags(self) -> int:
        return self.models.inputs.shape[-1]

    def next_increment(self, increments: Floats) -> Floats:
        """Forecast from the last `lags` of these increments, which come oldest first."""
        return self.models.predict_one((increments[: -self.lags - 1 : -1].cumsum(axis=0) / self.input_scale).T)

    def errors(self, increments: Floats) -> Floats:
        """Errors for the increments that it was fitted on, each by a model that did not see that step.

        The first `lags` steps have no forecast, and give NaN.
        """
        window, lags = self.models.inputs.shape[1:]
        inputs, targets = lagged_pairs(increments, lags)
        earlier = self.models.predict(inputs[:, :-window] / self.input_scale[:, None, None])
        unknown = np.full((len(targets), lags), np.nan)
        return np.hstack([unknown, targets[:, :-window] - earlier, self.models.left_out_errors]).T


def steady_increments(increments: Floats) -> tuple[Floats, Flags]:
    """Put zero in the place of jumps, which no forecast can learn, and say where they were."""
    # Components are in units of the noise, so no usual move is less than that of noise.
    usual = np.maximum(column_quantiles(np.abs(increments), USUAL_SHARE), USUAL_DEVIATIONS)
    jumped = (np.abs(increments) > WILD_ERRORS * usual).sum(axis=1) > 0
    return np.where(jumped[:, None], 0, increments), jumped


def lagged_pairs(increments: Floats, lags: int) -> tuple[Floats, Floats]:
    """Inputs (component, case, lag) and targets (component, case)."""
    windows = sliding_window_view(increments.T, lags + 1, axis=1)
    return windows[..., -2::-1].cumsum(axis=-1), windows[..., -1]


def fit_forecaster(increments: Floats, lags: int, window_steps: int, settings: Floats) -> Forecaster:
    """Fit on the last `window_steps` pairs. `settings` has rows of log10 (penalty, width); the last repeats."""
    inputs, targets, scale = _training_window(increments, lags, window_steps)
    penalty, width = 10 ** settings[np.minimum(np.arange(len(targets)), len(settings) - 1)].T
    return Forecaster(fit_lssvm(inputs, targets, penalty, width), scale)


def tune_forecaster(
    increments: Floats,
    lags: int,
    window_steps: int,
    random: np.random.Generator,
    penalty: float | None = None,
    width: float | None = None,
) -> list[Search]:
    """Search each leading component's settings by its walk-forward error, except those that are given."""
    fixed = np.log10(np.array([penalty, width], float))
    lower, upper = np.where(np.isnan(fixed), [LOWER, UPPER], fixed)
    inputs, targets, _ = _training_window(increments[:, :TUNED_COMPONENTS], lags, window_steps)
    return [_tune(*pairs, lower, upper, random) for pairs in zip(inputs, targets, strict=True)]


def _tune(inputs: Floats, targets: Floats, lower: Floats, upper: Floats, random: np.random.Generator) -> Search:
    distances = squared_distances(inputs, inputs)
    # Early errors come from fits on a few cases, which the forecaster never has to make do with.
    judged = max(1, len(targets) // 3)

    def error(setting: Floats) -> float:
        errors = walk_forward_errors(distances, targets, *10**setting)[judged - 1 :]
        return float(errors @ errors / len(errors)) ** 0.5

    return particle_swarm(lambda settings: np.array([error(row) for row in settings]), lower, upper, random)


def _training_window(increments: Floats, lags: int, window_steps: int) -> tuple[Floats, Floats, Floats]:
    inputs, targets = lagged_pairs(increments[-(window_steps + lags) :], lags)
    # Components are in units of the noise, so a spread below 1 is no signal.
    scale = np.maximum(np.sqrt(inputs.var(axis=1).sum(axis=1)), 1.0)
    return inputs / scale[:, None, None], targets, scale
