"""What can be wrong with a meter or a model, and how each mistake is mended."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from gridsentry.base.arrays import Flags, Floats, Integers
from gridsentry.channels import GROUP_SEPARATOR, TOGETHER_SEPARATOR, measure_of

SIGN, SCALE, OFFSET, SWAPPED, CLOCK = "sign", "scale", "offset", "swapped", "clock"
STATUS, IMPEDANCE, WIRING, UNCHECKED = "status", "impedance", "wiring", "unchecked"
ON_OR_OFF = ("closed", "in_service")
# An impedance that is wrong by a factor of this logarithm may be in another unit.
FAR = 3.0


class Mistake(NamedTuple):
    """One row of an audit. `names` holds a channel or a branch; for swapped tags, two channels.

    For wiring it holds a line's end, whose `estimate` is its true bus; or else the elements that do not fit.
    """

    problem: str
    names: tuple[str, ...]
    # The reading over the truth, or less the truth; the steps by which it is late; the status's true value; or
    # the true impedance over the model's. NaN for a scale means that no factor mends the meter.
    estimate: float = np.nan
    # The root of the χ² that mending it removes.
    evidence: float = 0.0
    # For an impedance, the factors of resistance, reactance and charging. For a status, the value that was given.
    factors: tuple[float, ...] = ()
    given: float = np.nan
    # Other places where the same problem would explain the readings as well.
    rivals: tuple[str, ...] = ()
    # A small one is allowed for, and not listed.
    is_small: bool = False

    @property
    def element(self) -> str:
        return GROUP_SEPARATOR.join([TOGETHER_SEPARATOR.join(self.names), *self.rivals])

    @property
    def is_far(self) -> bool:
        return self.problem == IMPEDANCE and bool(abs(np.log(self.estimate)) > FAR)

    @property
    def is_beyond_repair(self) -> bool:
        return self.problem == SCALE and bool(np.isnan(self.estimate))


def furthest_from_one(factors: Floats) -> float:
    return float(factors[np.abs(np.log(factors)).argmax()])


class Mends(NamedTuple):
    """Each channel's right value is `factors` times what its `source` reads `lags` steps later, plus `offsets`."""

    sources: Integers
    factors: Floats
    offsets: Floats
    lags: Integers
    unusable: Flags

    def applied(self, values: Floats) -> Floats:
        """Mend the leading channels of one row or many, in all but their clocks."""
        own = slice(values.shape[-1])
        return values[..., self.sources[own]] * np.where(self.unusable, np.nan, self.factors)[own] + self.offsets[own]


def mends_of(mistakes: Iterable[Mistake], columns: Mapping[str, int]) -> Mends:
    """`columns` numbers the meters and the recorded statuses. Any other mistake is the model's."""
    count = len(columns)
    mends = Mends(np.arange(count), np.ones(count), np.zeros(count), np.zeros(count, int), np.zeros(count, bool))
    for mistake in mistakes:
        if mistake.names[0] not in columns:
            continue
        own = [columns[name] for name in mistake.names]
        if mistake.is_beyond_repair:
            mends.unusable[own] = not mistake.is_small
        elif mistake.problem in (SIGN, SCALE):
            mends.factors[own] = 1 / mistake.estimate
        elif mistake.problem == OFFSET:
            mends.offsets[own] = -mistake.estimate
        elif mistake.problem == SWAPPED:
            mends.sources[own] = own[::-1]
        elif mistake.problem == CLOCK:
            mends.lags[own] = mistake.estimate
        elif mistake.problem == STATUS and measure_of(mistake.names[0]) in ON_OR_OFF:
            mends.factors[own], mends.offsets[own] = -1, 1
        elif mistake.problem == STATUS:
            mends.offsets[own] = mistake.estimate - mistake.given
    return mends
