"""What pure Gaussian noise gives, against which several methods measure what they see."""

# Its deviation, in median absolute deviations.
MAD_TO_DEVIATION = 1.4826


def marchenko_pastur_edges(ratio: float, variance: float = 1.0) -> tuple[float, float]:
    """The least and the greatest eigenvalue of its covariance, where `ratio` is channels over steps."""
    return variance * (1 - ratio**0.5) ** 2, variance * (1 + ratio**0.5) ** 2
