"""Random matrix theory on a sliding window: the ring law, the mean spectral radius, augmented matrices.

The paper is in `literal` (its algorithm), `laws` (what noise gives) and `signals` (reading its curves).
`closed_form` gives the same radii faster. `curves` slides them along a stream, with `window`, `areas`, `rings`,
`tidy` and `correlation`. The calibrated rule is `falls`, which `innovations` takes along a stream.
"""

from gridsentry.base.gaussian import marchenko_pastur_edges
from gridsentry.monitors.ring.laws import expected_msr, inner_radius, marchenko_pastur_density, ring_density
from gridsentry.monitors.ring.literal import (
    TEST_FUNCTIONS,
    augment,
    covariance_eigenvalues,
    kernel_density,
    linear_eigenvalue_statistic,
    mean_spectral_radius,
    ring_eigenvalues,
    singular_value_equivalent,
    standard_product,
    standardise,
    variance_of_spectral_radius,
)
from gridsentry.monitors.ring.monitor import RingMonitor
from gridsentry.monitors.ring.signals import signal_areas

__all__ = [
    "TEST_FUNCTIONS",
    "RingMonitor",
    "augment",
    "covariance_eigenvalues",
    "expected_msr",
    "inner_radius",
    "kernel_density",
    "linear_eigenvalue_statistic",
    "marchenko_pastur_density",
    "marchenko_pastur_edges",
    "mean_spectral_radius",
    "ring_density",
    "ring_eigenvalues",
    "signal_areas",
    "singular_value_equivalent",
    "standard_product",
    "standardise",
    "variance_of_spectral_radius",
]
