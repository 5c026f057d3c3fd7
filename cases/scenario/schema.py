"""The keys of a scenario file. Those of an event or a monitor are the parameters of its class."""

import math
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

import tomli_w
from pydantic import BeforeValidator, Field, model_validator

from gridsentry.base.arguments import MAX_WHOLE
from gridsentry.base.errors import InputError
from gridsentry.base.limits import MAX_EVENTS, MAX_MODEL_ERROR, MAX_MONITORS, MAX_STEPS, MAX_TOGETHER, check_limit
from gridsentry.cases.scenario.sections import Section, construct
from gridsentry.cases.tables.options import TableOptions
from gridsentry.monitors.kinds import DEFAULT_KIND
from gridsentry.protocol import HOLD_STEPS
from gridsentry.results.formats import FORMAT, check_format
from gridsentry.results.scoring import GRACE_STEPS, MAX_DELAY
from gridsentry.settings import MIN_BASELINE_STEPS, check_one_budget, default_baseline_steps

Count = Annotated[int, Field(ge=1, le=MAX_WHOLE)]
Offset = Annotated[int, Field(ge=0, le=MAX_WHOLE)]
Positive = Annotated[float, Field(gt=0)]
Together = Annotated[int, Field(ge=1, le=MAX_TOGETHER)]
OrInfinite = Annotated[float, Field(allow_inf_nan=True), BeforeValidator(lambda one: math.inf if one == "inf" else one)]
Size = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]
# A number of steps, or the lowest and the highest of a random one.
Steps = Count | Annotated[list[Count], Field(min_length=2, max_length=2)]


def _dotted_keys(table: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        yield from _dotted_keys(value, f"{prefix}{key}.") if isinstance(value, dict) else [(prefix + key, value)]


# TOML reads an unquoted channel name as nested tables.
NoiseTable = Annotated[
    float | str | dict[str, float | str],
    BeforeValidator(lambda noise: dict(_dotted_keys(noise)) if isinstance(noise, dict) else noise),
]


class Background(Section):
    profile: str | None = None
    # Where a table's or SimBench's profiles begin.
    first_row: Offset = 0
    swing: float | None = None
    period_steps: Positive | None = None
    start: float | None = None
    slope: float | None = None
    levels: Annotated[list[float], Field(min_length=1)] | None = None
    dwell_steps: Count | None = None
    load_noise: Share = 0.0
    load_noise_memory: Share = 0.0
    sgen_noise: Share = 0.0
    sgen_noise_memory: Share = 0.0
    redispatch_mw: Size | Annotated[list[Size], Field(min_length=2, max_length=2)] | None = None
    redispatch_every: Steps | None = None
    redispatch_units: str | list[str] | None = None
    schedule_steps: Count | None = None


class BaseLoad(Section):
    load: int | str | None = None
    bus: int | str | None = None
    bus_name: str | int | None = None
    p_mw: float | None = None
    q_mvar: float | None = None


class TapController(Section):
    trafo: int
    vm_lower_pu: Positive
    vm_upper_pu: Positive


class PowerFlow(Section):
    """`fast` chooses between our power flow and pandapower's; the keys after it are options of `runpp`."""

    engine: Literal["auto", "timeseries", "block", "power-grid-model", "opendss"] = "auto"
    phases: Literal[1, 3] | None = None
    fast: bool = True
    algorithm: Literal["nr", "iwamoto_nr", "bfsw", "gs", "fdbx", "fdxb"] | None = None
    calculate_voltage_angles: bool | None = None
    init: Literal["auto", "flat", "dc", "results"] | None = None
    max_iteration: Annotated[int, Field(ge=1, le=100_000)] | Literal["auto"] | None = None
    tolerance_mva: Positive | None = None
    trafo_model: Literal["t", "pi"] | None = None
    trafo_loading: Literal["current", "power"] | None = None
    trafo3w_losses: Literal["hv", "mv", "lv", "star"] | None = None
    enforce_p_lims: bool | None = None
    enforce_q_lims: bool | None = None
    check_connectivity: bool | None = None
    voltage_depend_loads: bool | None = None
    consider_line_temperature: bool | None = None
    distributed_slack: bool | None = None
    neglect_open_switch_branches: bool | None = None
    switch_rx_ratio: Positive | None = None
    delta_q: float | None = None
    numba: bool | None = None
    lightsim2grid: bool | None = None

    def runpp_options(self) -> dict[str, Any]:
        return self.model_dump(exclude_none=True, exclude={"engine", "phases", "fast"})


class MeterSettings(Section):
    set: str | list[str] = "voltage"
    noise: NoiseTable | None = None
    quality: str | None = None
    noise_tails: OrInfinite | None = None
    noise_memory: float | None = None
    gain_error: NoiseTable | None = None
    resolution: NoiseTable | None = None
    deadband: NoiseTable | None = None
    lost: float | None = None
    factors: list[str] = Field(default_factory=list)
    factor_every: Count = 1
    statuses: list[str] = Field(default_factory=list)
    absent: Share = 0.0


class FactorFile(Section):
    file: str
    columns: list[str] | None = None
    # The steps for which a row holds, unless both the file and the run have dates.
    every: Count = 1


class Campaign(Section):
    count: Count | None = None
    start: Offset | None = None
    duration_steps: Steps = 30
    gap_steps: Steps = 40
    together: Together | Annotated[list[Together], Field(min_length=2, max_length=2)] | None = None
    stagger_steps: Offset | Annotated[list[Offset], Field(min_length=2, max_length=2)] | None = None
    neighbours: bool | None = None
    events: Annotated[list[dict[str, Any]], Field(min_length=1)]

    @model_validator(mode="after")
    def _check_rounds(self) -> Self:
        if self.together is None and (self.stagger_steps or self.neighbours):
            raise InputError("`stagger_steps` and `neighbours` are for events that come `together`. Set that to 2.")
        return self


class PublishedSignal(Section):
    factor: str
    start: Offset
    stop: Count
    duration: Offset


class Published(Section):
    """What a paper found in this scenario, to be set beside the ring's signals."""

    note: str | None = None
    signals: Annotated[list[PublishedSignal], Field(min_length=1, max_length=MAX_EVENTS)]


class Monitoring(Section):
    """The keys that a scenario shares with the replay of a recording."""

    format: Count = FORMAT
    seed: int = 0
    baseline_steps: Annotated[int, Field(ge=MIN_BASELINE_STEPS)] | None = None
    alarm_budget_per_1000: Annotated[float, Field(gt=0, le=1000)] | None = None
    alarm_budget_per_day: Positive | None = None
    hold_steps: Count = HOLD_STEPS
    max_delay: Count = MAX_DELAY
    grace_steps: Offset = GRACE_STEPS
    keep_steps: Count | None = None
    model_error: Annotated[float, Field(ge=0, le=MAX_MODEL_ERROR)] = 0.0
    tables: dict[str, Any] = Field(default_factory=dict)
    monitors: list[dict[str, Any]] = Field(default_factory=lambda: [{"kind": DEFAULT_KIND}])

    @model_validator(mode="before")
    @classmethod
    def _check_format(cls, table: Any) -> Any:
        """Before all else, since a later format's new keys would be refused as mistakes."""
        if isinstance(table, dict) and isinstance(table.get("format"), int):
            check_format("The file", table["format"])
        return table

    @model_validator(mode="after")
    def _check_budget(self) -> Self:
        check_one_budget(self.alarm_budget_per_1000, self.alarm_budget_per_day)
        return self

    @property
    def resolved_budget(self) -> dict[str, float]:
        """The default budget, where none is stated."""
        return {} if self.alarm_budget_per_day else {"alarm_budget_per_1000": self.alarm_budget_per_1000 or 1.0}

    @property
    def table_options(self) -> TableOptions:
        return construct(TableOptions, self.tables)


class Scenario(Monitoring):
    """A whole study as data. Paths in it are absolute once `load_scenario` has read it."""

    description: str | None = None
    grid: str
    steps: Count
    step_seconds: Positive | None = None
    locate: bool = False
    background: Background = Field(default_factory=Background)
    loads: list[BaseLoad] = Field(default_factory=list)
    tap_controllers: list[TapController] = Field(default_factory=list)
    power_flow: PowerFlow = Field(default_factory=PowerFlow)
    meters: MeterSettings = Field(default_factory=MeterSettings)
    factors: FactorFile | None = None
    campaign: Campaign | None = None
    events: list[dict[str, Any]] = Field(default_factory=list)
    published: Published | None = None

    @property
    def baseline(self) -> int:
        return self.baseline_steps or default_baseline_steps(self.steps)

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        check_limit("steps", self.steps, MAX_STEPS, "Split the study into several runs.")
        check_limit("events", len(self.events), MAX_EVENTS, "Split the study into several runs.")
        check_limit("monitors", len(self.monitors), MAX_MONITORS, "Compare them in several runs with one seed.")
        if self.baseline >= self.steps and self.monitors:
            raise InputError(
                f"The baseline ({self.baseline} steps) leaves none of the {self.steps} steps to watch. "
                f"Lower `baseline_steps`, or set `steps` to at least {self.baseline + 1}."
            )
        return self

    def to_toml(self) -> str:
        table = self.model_dump(exclude_none=True)
        first = ("format", "description", "grid", "steps")
        # An empty list of monitors is no default, so it stays.
        kept = {key: value for key, value in table.items() if value not in ([], {}) or key == "monitors"}
        return tomli_w.dumps({key: kept[key] for key in (*first, *kept) if key in kept})
