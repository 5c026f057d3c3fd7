"""How wide the priors of gains and impedances are: none, unless the readings show such errors."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gridsentry.audit.calibration import PROBES, Calibration, Parameters
from gridsentry.base.arrays import Flags, Floats, Integers
from gridsentry.base.seeds import random_stream
from gridsentry.grid.equations import Quantity
from gridsentry.grid.gain import Gain, limited

# A first guess and an upper limit for the relative errors of voltages' gains, other gains and lines' impedances.
VOLTAGE_WIDTHS, POWER_WIDTHS, LINE_WIDTHS = (0.002, 0.015), (0.007, 0.03), (0.03, 0.2)
# A kind of error is there if its scores exceed chance by this many standard errors, and by this factor.
SIGNIFICANT, LEAST_EXCESS = 4.0, 1.3
# A gross mistake counts as no more than this square of deviations.
LARGEST_SQUARE = 9.0
# A variance that would change by less than this factor is kept.
SETTLED = 1.4
# A width rises as if so many more degrees of freedom had agreed with it.
CAUTION = 4.0
# However well loads keep in step in the recording, they may stray by this share of their stated uncertainty.
LEAST_INFLATION = 0.05


@dataclass(eq=False)
class Component:
    """Parameters that share one prior."""

    members: Flags
    guess: float
    limit: float
    width: float = 0.0
    # A width that keeps falling is tried at zero, but only twice.
    falls: int = 0
    drops: int = 0


class Priors:
    """Maximises the evidence by MacKay's rule: a variance is scaled by its residuals' squares over those of chance."""

    def __init__(self, measures: Sequence[str], is_line: Flags) -> None:
        kinds = np.concatenate([measures, *(np.where(is_line, kind, "") for kind in ("line", "line", "charging"))])
        self.voltages = Component(kinds == "vm_pu", *VOLTAGE_WIDTHS)
        self.powers = Component(np.isin(kinds, ["p_mw", "q_mvar", "i_ka"]), *POWER_WIDTHS)
        self.lines = Component(kinds == "line", *LINE_WIDTHS)
        self._charging = Component(kinds == "charging", *LINE_WIDTHS)
        self._components = (self.voltages, self.powers, self.lines, self._charging)
        self.inflation = 1.0

    @property
    def widths(self) -> Floats:
        return np.sum([one.members * one.width for one in self._components], axis=0)

    def admit(self, fit: Calibration) -> bool:
        """Give a width to each kind of error that the score test finds, and say whether there was any."""
        absent = [one for one in self._components if not one.width]
        squares = (fit.by_parameter.T @ fit.pulls) ** 2 if absent else np.empty(0)
        found = [one for one in absent if _exceeds_chance(squares[one.members])]
        # Charging is small beside the other errors, which pass for it until they are fitted.
        for one in [one for one in found if one is not self._charging] or found:
            one.width = one.guess
        return bool(found)

    def reconsider(self) -> None:
        """A width that came back may have done so for a mistake that is now mended."""
        for one in self._components:
            one.drops = 0

    def excess(self, fit: Calibration) -> float:
        """How many times too small the variances may still be."""
        ratios = [_ratio(fit, fit.residuals, fit.prior_rows(one.members))[0] for one in self._components if one.width]
        return max([1.0, *ratios])

    def update(self, fit: Calibration, residuals: Floats) -> bool:
        """Move the widths towards what these residuals show, and say whether any moved."""
        has_moved = False
        for one in self._components:
            if not one.width:
                continue
            ratio, tolerance = _ratio(fit, residuals, fit.prior_rows(one.members))
            width = min(one.width * np.sqrt(max(ratio, 0.01)), one.limit)
            if abs(2 * np.log(width / one.width)) > tolerance:
                one.width, has_moved = width, True
            one.falls = one.falls + 1 if ratio < 1 else 0
            if one.falls >= 2 and one.width < one.guess / 2 and one.drops < 2:
                one.guess, one.width, one.drops, has_moved = one.width, 0.0, one.drops + 1, True
        ratio, tolerance = _ratio(fit, residuals, np.flatnonzero(fit.is_nominal), np.inf)
        inflation = max(self.inflation * np.sqrt(ratio), LEAST_INFLATION)
        if abs(2 * np.log(inflation / self.inflation)) > tolerance:
            self.inflation, has_moved = inflation, True
        return has_moved


def _exceeds_chance(squares: Floats) -> bool:
    totals = squares[:, 1:].sum(axis=1)
    seen = totals > 1e-20 * totals.max(initial=0)
    if not seen.any():
        return False
    squares, totals = squares[seen], totals[seen, None]
    # Each probe is measured against the others, as the readings are.
    others = np.column_stack([totals / PROBES, (totals - squares[:, 1:]) / (PROBES - 1)])
    alike = np.minimum(squares / np.maximum(others, 1e-300), LARGEST_SQUARE).mean(axis=0)
    # The plain sum rests on the few largest flows, so its tail is longer.
    return any(
        observed > max(np.mean(chance) + errors * np.std(chance), LEAST_EXCESS * np.mean(chance))
        for (observed, *chance), errors in ((alike, SIGNIFICANT), (squares.sum(axis=0), 2 * SIGNIFICANT))
    )


def _ratio(fit: Calibration, residuals: Floats, rows: Integers, largest: float = LARGEST_SQUARE) -> tuple[float, float]:
    """These rows' χ² over that of chance, and the logarithm of such a ratio that means nothing."""
    weights = fit.gain.weights[rows]
    chance = weights[:, None] * fit.chance_residuals[rows] ** 2
    expected = chance.sum() / PROBES
    if expected < 0.01:
        return 1.0, np.inf
    observed = np.minimum(weights * residuals[rows] ** 2, largest * (chance.mean(axis=1) + 1e-300)).sum()
    # Few degrees of freedom are no reason to widen a prior.
    ratio = (
        min(observed / expected, max((observed + CAUTION) / (expected + CAUTION), 1))
        if largest < np.inf
        else observed / expected
    )
    return float(ratio), max(np.log(SETTLED), chance.sum(axis=0).std() / expected)


def errors_left(fit: Calibration, priors: Priors, estimate: Parameters) -> tuple[float, float]:
    """The spreads of independent errors of gains, and of impedances, that would show as much as those that are left.

    Much of what is left, such as a gain that all meters share, shows at no operating point. So the errors are
    measured by the residuals that they cause when the flows move at random.
    """
    if not len(fit.free):
        return 0.0, 0.0
    point = int(np.isfinite(fit.pooled.readings).sum(axis=1).argmax())
    random, (layout, equations), state = random_stream(0, "flows"), fit.pooled.snapshots[point], estimate.states[point]
    rows = slice(*np.cumsum([0, *(len(one.equations.rows) for one in fit.layouts)])[point : point + 2])
    gain = Gain(equations.jacobian(state), fit.gain.weights[rows])
    flows = equations.values(state) * (equations.quantities > Quantity.MAGNITUDE)
    move = limited(gain.fit(0.05 * flows * random.standard_normal(len(flows))))
    readings = np.zeros(fit.pooled.readings.shape)
    readings[point] = layout.spread(gain.jacobian @ move)
    slopes = fit.flow_slopes([one + move if one is state else one for one in estimate.states])
    slopes -= fit.flow_slopes(estimate.states)
    effects, left = fit.effects(readings, slopes)[rows], fit.chance_errors
    independent = random.standard_normal(left.shape)

    def spread(one: Component) -> float:
        shown, unit = (
            (gain.weights @ gain.unexplained(effects @ (errors * one.members[:, None])) ** 2).sum()
            for errors in (left, independent)
        )
        return float(min(one.width, np.sqrt(shown / max(unit, 1e-300))))

    return spread(priors.powers), spread(priors.lines)
