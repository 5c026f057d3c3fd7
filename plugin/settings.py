"""The settings of a `Sentry`: their defaults, and the checks that need no readings."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from gridsentry.base.arguments import as_list, real_number, whole_number
from gridsentry.base.errors import InputError
from gridsentry.base.limits import MAX_CHANNELS, MAX_MONITORS, check_limit

BASELINE_STEPS = 500
SECONDS_PER_DAY = 86_400
BUDGET_KEYS = ("alarm_budget_per_1000", "alarm_budget_per_day")
# Fewer steps cannot be split into a head to fit on and a tail to calibrate on.
MIN_BASELINE_STEPS = 10


def default_baseline_steps(steps: int) -> int:
    """Half of a run whose length is known, and at most 500 steps."""
    return max(MIN_BASELINE_STEPS, min(steps // 2, BASELINE_STEPS))


@dataclass(frozen=True)
class Budget:
    """The false alarms that each monitor may raise: so many in 1000 steps, or so many a day. By default, 1 in 1000."""

    stated_per_1000: float | None
    per_day: float | None
    step_seconds: float | None

    def __post_init__(self) -> None:
        check_one_budget(self.stated_per_1000, self.per_day)
        if self.stated_per_1000 is not None:
            real_number("alarm_budget_per_1000", self.stated_per_1000, above=0, maximum=1000)
        if self.step_seconds is not None:
            real_number("step_seconds", self.step_seconds, above=0)
        if (
            self.per_day is not None
            and real_number("alarm_budget_per_day", self.per_day, above=0)
            and self.per_1000 > 1000
        ):
            raise InputError(
                f"`alarm_budget_per_day` = {self.per_day:g} is more than one false alarm in each step of "
                f"{self.step_seconds:g} seconds. Lower it."
            )

    @property
    def needs_clock(self) -> bool:
        return self.per_day is not None and self.step_seconds is None

    @property
    def per_1000(self) -> float:
        if self.per_day and self.step_seconds:
            return 1000 * self.per_day * self.step_seconds / SECONDS_PER_DAY
        return self.stated_per_1000 or 1


def check_one_budget(per_1000: object, per_day: object) -> None:
    if per_1000 is not None and per_day is not None:
        raise InputError("Give `alarm_budget_per_1000` or `alarm_budget_per_day`, and not both.")


def check_settings(monitors: int, baseline_steps: int, seed: int, keep_steps: int | None, hold_steps: int) -> None:
    """Refuse settings of a `Sentry` that cannot work."""
    check_limit("monitors", monitors, MAX_MONITORS, "Compare them in several runs with one seed.")
    whole_number("baseline_steps", baseline_steps, minimum=MIN_BASELINE_STEPS)
    whole_number("hold_steps", hold_steps, minimum=1)
    whole_number("seed", seed)
    if keep_steps is not None:
        whole_number("keep_steps", keep_steps, minimum=1)


def check_locate(locate: object, grid: object) -> None:
    if not (isinstance(locate, bool) or callable(getattr(type(locate), "of", None))):
        raise InputError(
            "`locate` is True or False, or else what gridsentry.cases.three_phase_responses(grid) returns."
        )
    if locate is True:
        from gridsentry.grid.model import GridModel

        if not isinstance(grid, GridModel):
            raise InputError(
                "`locate` needs the `grid` as a model. Build it with gridsentry.controllers.grid_model(net)."
            )


def checked_channels(channels: Iterable[str]) -> tuple[str, ...]:
    names = tuple(map(str, as_list(channels)))
    check_limit("channels", len(names), MAX_CHANNELS, "Watch the grid by areas.")
    if not names:
        raise InputError("There are no channels. Give `channels` a name for each value of a step.")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"The channel {repeated[0]!r} is named twice. Give each channel its own name.")
    return names
