"""What is metered in a run, who watches it, and how that is scored."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

import pandas as pd

from gridsentry.base.arguments import real_number, whole_number
from gridsentry.base.errors import InputError
from gridsentry.base.limits import MAX_MODEL_ERROR
from gridsentry.monitors.kinds import factors_of, named_monitors
from gridsentry.protocol import HOLD_STEPS, Episode, Monitor
from gridsentry.results.scoring import GRACE_STEPS, MAX_DELAY
from gridsentry.settings import BASELINE_STEPS, Budget, check_settings
from gridsentry.simulation.channel_plan import ChannelPlan, plan_channels
from gridsentry.simulation.engine import Site
from gridsentry.simulation.factors import OutsideFactors
from gridsentry.simulation.meters import Meters, power_noise_mw
from gridsentry.simulation.tables import Grid

if TYPE_CHECKING:
    from gridsentry.location.response import Responses


class Observing:
    """The settings of an `Observer`, apart from pandapower's loop."""

    # Observers saved in format 1 lack these.
    alarm_budget_per_day: float | None = None
    hold_steps = HOLD_STEPS
    locate: bool | Responses = False

    def __init__(
        self,
        net: Grid,
        monitors: Iterable[Monitor] | Mapping[str, Monitor] | None = None,
        meters: Meters | str | Sequence[str] = "voltage",
        *,
        baseline_steps: int | None = None,
        alarm_budget_per_1000: float | None = None,
        alarm_budget_per_day: float | None = None,
        hold_steps: int = HOLD_STEPS,
        seed: int = 0,
        factors: pd.DataFrame | None = None,
        on_detection: Callable[[Episode], object] | None = None,
        keep_steps: int | None = None,
        max_delay: int = MAX_DELAY,
        grace_steps: int = GRACE_STEPS,
        step_seconds: float | None = None,
        model_error: float = 0.0,
        locate: bool | Responses = False,
    ) -> None:
        self.monitors = named_monitors(monitors)
        stated_baseline = BASELINE_STEPS if baseline_steps is None else baseline_steps
        check_settings(len(self.monitors), stated_baseline, seed, keep_steps, hold_steps)
        Budget(alarm_budget_per_1000, alarm_budget_per_day, step_seconds)
        self.alarm_budget_per_day, self.hold_steps = alarm_budget_per_day, hold_steps
        self.meters = meters if isinstance(meters, Meters) else Meters(meters)
        # Fixed now, because a profile leaves other loads behind for the next run.
        self.power_noise_mw = power_noise_mw(net)
        self.baseline_steps, self.alarm_budget_per_1000, self.seed = baseline_steps, alarm_budget_per_1000, seed
        self.factors = None if factors is None else OutsideFactors(factors)
        self.on_detection, self.keep_steps = on_detection, keep_steps
        self.max_delay = whole_number("max_delay", max_delay, minimum=1)
        self.grace_steps = whole_number("grace_steps", grace_steps, minimum=0)
        self.step_seconds = None if step_seconds is None else real_number("step_seconds", step_seconds, above=0)
        self.model_error = real_number("model_error", model_error, minimum=0, maximum=MAX_MODEL_ERROR)
        self.locate = locate
        self._join(net)

    def _join(self, net: Grid) -> None:
        """Called last, when the settings have been accepted."""

    def plan(self, site: Site, written: Sequence[str] = (), is_open: bool = False) -> ChannelPlan:
        """The channels of a run, with their errors."""
        named, outside = self.monitors_factors(), self.factors.names if self.factors else []
        is_open = is_open or self.on_detection is not None
        return plan_channels(site, self.meters, named, outside, written, self.power_noise_mw, self.seed, is_open)

    def monitors_factors(self) -> list[str]:
        return [name for monitor in self.monitors.values() for name in factors_of(monitor) or ()]

    def refuse_grid_readers(self) -> None:
        """For a run that has no balanced model of its grid."""
        if readers := [name for name in self.grid_readers() if getattr(self.monitors[name], "needs_grid", True)]:
            raise InputError(
                f"The monitor {readers[0]!r} needs a balanced model of the grid, so it cannot watch three phases. "
                "Choose `scan`, `ring` or `fcm`; or, on a pandapower grid, set `power_flow.phases` to 1."
            )

    @property
    def needs_model(self) -> bool:
        """Whether a balanced grid's model would be of use."""
        return bool(self.grid_readers() or (self.locate is True and self.monitors))

    def grid_readers(self) -> list[str]:
        """The monitors that need a model of the grid."""
        return [name for name, monitor in self.monitors.items() if getattr(monitor, "reads_grid", False)]
