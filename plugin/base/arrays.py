"""Names for the array types used in signatures, and the wrapping of angles."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating]
Complexes = NDArray[np.complexfloating]
Integers = NDArray[np.integer]
Flags = NDArray[np.bool_]


def wrapped(angles: Floats, turn: Floats | float) -> Floats:
    """The same angles within half a `turn` of zero."""
    return (angles + turn / 2) % turn - turn / 2
