"""The parameters of the pipeline, checked."""

from dataclasses import dataclass

from gridsentry.base.arguments import real_number, whole_number

# The LS-SVM's cost grows with the cube of its window, and the search's with the cluster count.
MAX_WINDOW_STEPS, MAX_CLUSTERS = 2000, 100


@dataclass(frozen=True)
class Settings:
    """See `FcmMonitor`."""

    contribution: float
    lags: int
    window_steps: int
    penalty: float | None
    kernel_width: float | None
    clusters: int | None
    learning: bool

    def __post_init__(self) -> None:
        real_number("contribution", self.contribution, above=0, maximum=1)
        for name, value, least, most in (
            ("lags", self.lags, 1, MAX_WINDOW_STEPS),
            ("window_steps", self.window_steps, 10, MAX_WINDOW_STEPS),
            ("clusters", 1 if self.clusters is None else self.clusters, 1, MAX_CLUSTERS),
        ):
            real_number(name, whole_number(name, value), least, most)
        for name, fixed in (("penalty", self.penalty), ("kernel_width", self.kernel_width)):
            if fixed is not None:
                real_number(name, fixed, 1e-9, 1e9)
