"""Missing readings: what the other channels say they would have been, and channels that come back."""

import numpy as np

from gridsentry.base.arrays import Flags, Floats
from gridsentry.monitors.scan.model import Model

# After a gap this long, a channel may have wandered from its forecast in good faith.
LONG_GAP_STEPS = 12
# It is taken at its word if it returns within this many deviations.
RETURN_DEVIATIONS = 2.5
# Otherwise it stays out while this many readings tell its new level.
TRIAL_READINGS = 32
# One that has never read needs more, to tell its noise and which channel it resembles.
FIRST_READINGS = 64


def impute(values: Floats, missing: Flags, forecast: Floats, model: Model) -> Floats:
    """The missing readings' forecasts, corrected by how the factors have surprised in the other channels."""
    weight = np.where(missing, 0, 1 / model.deviation[: len(values)])
    weighted = model.loadings * weight[:, None]
    surprise = np.where(missing, 0, values - forecast) / model.noise * weight
    precision = weighted.T @ weighted + np.diag(model.deviation[model.factors] ** -2)
    factors = np.linalg.solve(precision, surprise @ weighted)
    return np.where(missing, forecast + model.loadings @ factors * model.noise, values)


class Gaps:
    """Fills a step's gaps, and keeps a returning channel out until its level is known."""

    def __init__(self, unseen: Flags) -> None:
        self.unseen = unseen.copy()
        self._gap = np.where(unseen, LONG_GAP_STEPS, 0)
        self._trials: dict[int, list[tuple[int, float, float]]] = {}
        # Whether even a step without gaps must pass through `fill`.
        self.watchful = bool(unseen.any())

    def fill(self, step: int, values: Floats, forecast: Floats, model: Model) -> tuple[Floats, Flags]:
        """The step without gaps, and which of its readings are made up."""
        absent = np.isnan(values)
        returned = ~absent & (self._gap >= LONG_GAP_STEPS)
        missing = absent | returned
        missing[list(self._trials)] = True
        filled = impute(values, missing, forecast, model)
        if returned.any():
            allowed = RETURN_DEVIATIONS * model.deviation[: len(values)] * model.noise
            trusted = returned & ~self.unseen & (np.abs(values - filled) < allowed)
            trusted[list(self._trials)] = False
            filled[trusted], missing[trusted] = values[trusted], False
            for channel in np.flatnonzero(returned & ~trusted).tolist():
                self._trials.setdefault(channel, [])
        for channel, pairs in self._trials.items():
            if not absent[channel]:
                pairs.append((step, values[channel], filled[channel]))
        self._gap = (self._gap + 1) * absent
        self.watchful = bool(self._trials) or bool(absent.any())
        return filled, missing

    def finished_trials(self) -> dict[int, Floats]:
        """For each channel that may now come back: steps, its readings and what stood in for them, as rows."""
        done = [
            channel
            for channel, pairs in self._trials.items()
            if len(pairs) >= (FIRST_READINGS if self.unseen[channel] else TRIAL_READINGS)
        ]
        return {channel: np.transpose(self._trials.pop(channel)) for channel in done}
