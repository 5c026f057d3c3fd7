"""The audit of a healthy recording, and the corrected meters and model that it gives."""

from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from gridsentry.audit.alternatives import Alternative, AlternativeModels, alternative_model
from gridsentry.audit.calibration import Calibration
from gridsentry.audit.clusters import clusters, misfit_at, symptoms
from gridsentry.audit.hypotheses import shows_its_sign
from gridsentry.audit.identification import Identification
from gridsentry.audit.mistakes import IMPEDANCE, UNCHECKED, Mends, Mistake, furthest_from_one, mends_of
from gridsentry.audit.model_edits import with_impedances
from gridsentry.audit.priors import errors_left
from gridsentry.audit.recording import Recording
from gridsentry.base.arrays import Floats
from gridsentry.base.errors import InputError
from gridsentry.channels import measure_of
from gridsentry.conditioning.profile import column_quantiles
from gridsentry.grid.setup import Setup

COLUMNS = {"problem": "string", "element": "string", "estimate": "float64", "evidence": "float64"}
# A meter is unchecked if less than this share of its noise's variance shows in its residual. An error must then
# be some forty deviations to be seen.
LEAST_REDUNDANCY = 0.01
# From so many mistakes of fitted size on, an alternative model may explain them at once.
LEAST_SYMPTOMS = 3
MOST_ALTERNATIVES, MOST_NAMED = 3, 5
# A power of this many times the whole grid's rating is in another unit.
MOST_LOADING = 10


@dataclass(frozen=True, eq=False)
class Audit:
    """The corrected model and meters, and what was wrong with them."""

    # Its noise is each corrected channel's standard deviation of one reading about its lasting error.
    setup: Setup
    # The relative standard deviations that are left after correction, as they show at a new operating point.
    gain_error: float
    impedance_error: float
    # Those that the meters and the lines seem to have had, gross mistakes aside.
    gain_spread: float
    impedance_spread: float
    # The gravest first, and the unchecked meters last.
    mistakes: tuple[Mistake, ...]
    steps: int
    mends: Mends

    @property
    def table(self) -> pd.DataFrame:
        rows = [(one.problem, one.element, one.estimate, one.evidence) for one in self.mistakes]
        return pd.DataFrame(rows, columns=list(COLUMNS)).astype(COLUMNS)

    def correct(self, values: Floats) -> Floats:
        """A mended copy of one row or many: of the meters, or of the meters and then the statuses.

        A meter that is beyond repair gets NaN. So does one at which the model does not fit, and one with a wrong
        clock, since its reading is in another row.
        """
        return self.mends.applied(np.asarray(values, float))


class Explanation(NamedTuple):
    """An identification that has run, on the model with this `alternative`."""

    identification: Identification
    fit: Calibration
    alternative: Alternative

    @property
    def listed(self) -> list[Mistake]:
        """An alternative's impedance includes what the identification found to be left of its factor."""
        identification, elements = self.identification, self.identification.setup.model.branches.elements
        left = np.exp(identification.estimate.split(len(identification.setup.meters))[1] + identification.logs)
        found = {one[:2]: one for one in identification.listed}
        for one in self.alternative:
            if one.problem == IMPEDANCE:
                factors = np.array(one.factors) * left[:, elements.index(one.names[0])]
                one = one._replace(factors=tuple(factors.tolist()), estimate=furthest_from_one(factors))
            found[one[:2]] = one
        return list(found.values())

    @property
    def blamed(self) -> list[Mistake]:
        frozen = np.array(self.identification.setup.meters)[self.identification.recording.still]
        return symptoms(self.identification.listed, set(frozen))

    @property
    def complexity(self) -> tuple[int, int]:
        """The simpler of two explanations has fewer mistakes, or else has left less to linearisation."""
        return len(self.listed), sum(one.is_far for one in self.identification.listed)


def _explanation(setup: Setup, rows: Floats, alternative: Alternative = ()) -> Explanation:
    identification = Identification(setup._replace(model=alternative_model(setup.model, alternative)), rows)
    return Explanation(identification, identification.run(), alternative)


def _first_explanation(setup: Setup, rows: Floats) -> Explanation:
    """One impedance in another unit is enough to keep every step from fitting."""
    try:
        return _explanation(setup, rows)
    except InputError as error:
        alternatives = AlternativeModels(setup, Recording(setup, rows))
        if alternative := alternatives.best([]):
            with suppress(InputError):
                return _explanation(setup, rows, alternative)
        _check_unit_of_powers(setup, rows)
        if names := ", ".join(alternatives.overloaded[:MOST_NAMED]):
            raise InputError(f"{error} The impedance is too large for the flow at {names}.") from None
        raise


def _check_unit_of_powers(setup: Setup, rows: Floats) -> None:
    """No meter can see many times what all loads and generators are rated for."""
    powers = rows[:, np.flatnonzero([measure_of(name) == "p_mw" for name in setup.meters])]
    largest = np.nan_to_num(column_quantiles(np.abs(powers), 0.5)).max(initial=0)
    rated = setup.model.base_mva * sum(abs(device.power) for device in setup.model.devices)
    if largest > MOST_LOADING * rated > 0:
        raise InputError(
            f"A power reads {largest:,.0f} MW, on a grid whose loads and generators come to {rated:,.3g} MVA. "
            "Check the units: powers in kW and kvar need a `scale` of 0.001 in the map."
        ) from None


def _simplest_explanation(setup: Setup, rows: Floats) -> Explanation:
    found = _first_explanation(setup, rows)
    for _ in range(MOST_ALTERNATIVES):
        blamed = found.blamed
        if len(blamed) < LEAST_SYMPTOMS and not any(one.is_far for one in blamed):
            break
        alternative = AlternativeModels(found.identification.setup, found.identification.recording).best(blamed)
        if not alternative or {one.names for one in alternative} & {one.names for one in found.alternative}:
            break
        try:
            rival = _explanation(setup, rows, found.alternative + alternative)
        except InputError:
            break
        if rival.complexity >= found.complexity:
            break
        # Its evidence is no less than that of any mistake that it explains.
        left = {one[:2] for one in rival.identification.listed}
        least = max((one.evidence for one in blamed if one[:2] not in left), default=0.0)
        alternative = tuple(one._replace(evidence=max(one.evidence, least)) for one in alternative)
        found = rival._replace(alternative=found.alternative + alternative)
    return found


def audit_baseline(setup: Setup, rows: Floats, fit_lines: bool = True) -> Audit:
    """Audit the meters and the model on `rows`: one for each step, with the meters and then the statuses.

    Without `fit_lines` the impedances are judged all the same, but only those in another unit are mended.
    """
    found = _simplest_explanation(setup, np.asarray(rows, float))
    identification, fit, count = found.identification, found.fit, len(setup.meters)
    recording, priors = identification.recording, identification.priors
    errors = dict(zip(setup.meters, identification.errors(fit).tolist(), strict=True))
    misfits = clusters(identification.setup.model, found.blamed, errors)
    excused = {one[:2] for cluster in misfits for one in cluster}
    columns = {name: number for number, name in enumerate((*setup.meters, *setup.statuses))}
    mends = mends_of((one for one in identification.mistakes if one[:2] not in excused), columns)
    # Where the model does not fit, it can check no meter.
    mends.unusable[[columns[name] for _, (name,) in excused if name in columns]] = True
    gains, logs = identification.estimate.split(count)
    gain_error, impedance_error = errors_left(fit, priors, identification.estimate)
    model = identification.model_with()
    if fit_lines:
        model = with_impedances(model, np.exp(logs + identification.logs))
    kept = np.pad(1 - gains, (0, len(setup.statuses)), constant_values=1)
    mends = mends._replace(
        factors=mends.factors * kept,
        offsets=mends.offsets * kept,
        unusable=mends.unusable | (mends.lags != 0)[mends.sources],
    )
    listed = [*(one for one in found.listed if one[:2] not in excused), *map(misfit_at, misfits)]
    listed.sort(key=lambda one: -one.evidence)
    named = {name for one in found.listed for name in one.names}
    is_unchecked = (recording.redundancy() < LEAST_REDUNDANCY) & ~shows_its_sign(fit)
    unchecked = [setup.meters[channel] for channel in np.flatnonzero(is_unchecked)]
    return Audit(
        setup._replace(model=model, noise=recording.noise),
        gain_error,
        impedance_error if fit_lines else priors.lines.width,
        priors.powers.width,
        priors.lines.width,
        (*listed, *(Mistake(UNCHECKED, (name,)) for name in unchecked if name not in named)),
        sum(len(point.steps) for point in recording.points),
        mends,
    )
