"""The audit of a healthy recording, and the corrected meters and model that it gives."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from gridsentry.audit.hypotheses import shows_its_sign
from gridsentry.audit.inquiry import Inquiry
from gridsentry.audit.mistakes import UNCHECKED, Mends, Mistake
from gridsentry.audit.model_edits import with_impedances
from gridsentry.audit.priors import errors_left
from gridsentry.base.arrays import Floats
from gridsentry.grid.setup import Setup

COLUMNS = {"problem": "string", "element": "string", "estimate": "float64", "evidence": "float64"}
# A meter is unchecked if less than this share of its noise's variance shows in its residual. An error must then
# be some forty deviations to be seen.
LEAST_REDUNDANCY = 0.01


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

        A meter that is beyond repair gets NaN. So does one with a wrong clock, since its reading is in another row.
        """
        return self.mends.applied(np.asarray(values, float))


def audit_baseline(setup: Setup, rows: Floats, fit_lines: bool = True) -> Audit:
    """Audit the meters and the model on `rows`: one for each step, with the meters and then the statuses.

    Without `fit_lines` the impedances are judged all the same, but the model keeps its own.
    """
    inquiry = Inquiry(setup, np.asarray(rows, float))
    fit, count = inquiry.run(), len(setup.meters)
    recording, priors, mends = inquiry.recording, inquiry.priors, inquiry.mends
    gains, logs = inquiry.estimate.split(count)
    gain_error, impedance_error = errors_left(fit, priors, inquiry.estimate)
    model = inquiry.model_with()
    if fit_lines:
        model = with_impedances(model, np.exp(logs + inquiry.logs))
    kept = np.pad(1 - gains, (0, len(setup.statuses)), constant_values=1)
    mends = mends._replace(
        factors=mends.factors * kept,
        offsets=mends.offsets * kept,
        unusable=mends.unusable | (mends.lags != 0)[mends.sources],
    )
    listed = sorted((one for one in inquiry.mistakes if not one.is_small), key=lambda one: -one.evidence)
    named = {name for one in listed for name in one.names}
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
