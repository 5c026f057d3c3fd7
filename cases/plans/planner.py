"""From a scenario to its plan: the survey, the proposals, the monitor's trials, the figures and their check."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, islice
from typing import NamedTuple

import numpy as np
import pandas as pd

from gridsentry.base.arguments import real_number, whole_number
from gridsentry.base.arrays import Complexes, Floats, Integers
from gridsentry.base.errors import InputError
from gridsentry.base.limits import MAX_ADDED_METERS, check_limit
from gridsentry.base.seeds import random_stream
from gridsentry.cases.engines import open_engine
from gridsentry.cases.plans.check import checked, failed_trials, sample_of
from gridsentry.cases.plans.offers import offers_of
from gridsentry.cases.plans.sensitivity import USUAL, Sensitivity, sensitivity_of
from gridsentry.cases.plans.survey import normal_of, with_meters
from gridsentry.cases.quiet_run import QuietRun, trial_steps, unwatched, without_events
from gridsentry.cases.runner import Study, engine_responses
from gridsentry.cases.scenario.monitors import build_monitors
from gridsentry.cases.scenario.schema import Scenario
from gridsentry.channels import measure_of
from gridsentry.conditioning.conditioner import SWITCHING
from gridsentry.location.coverage import KINDS, Detectability, Normal, usual_events
from gridsentry.location.model_response import ModelResponses
from gridsentry.location.outline import outline_in_three_phases
from gridsentry.location.placement import proposals
from gridsentry.location.response import Responses
from gridsentry.location.signatures import LOAD, TRIP
from gridsentry.normal.covariance import Covariance

# By default, the size that matters is this many times the median load of a bus at its voltage level.
USUAL_LOADS = 3
# So many steps after the baseline are simulated, if the scenario has them.
WATCHED_STEPS = 700
# The monitor's trials. A grid of more buses than this gets half as many, and half the check.
TRIALS, LARGE_GRID = 200, 1000
# More false alarms than these spoil a tenth of the trials.
NOISY_PER_1000 = 5
# A trip in a mesh is worked out at so many levels of the loads.
LOAD_LEVELS = 7


class Stage(NamedTuple):
    """What some meters see, and the smallest size of each event that the monitor finds with them."""

    detectability: Detectability
    smallest: Floats
    # That of each load step if it has the power factor of its bus's loads, where the monitor was tried.
    with_reactive: Floats | None = None


class Planner:
    """Building it refuses every mistake that it can see. `sizes` has, for each event, the size that matters."""

    def __init__(
        self,
        scenario: Scenario,
        add: int,
        candidates: Sequence[str],
        size_mw: float | None,
        plugins: Mapping[str, type] | None,
    ) -> None:
        check_limit("meters to add", whole_number("add", add, minimum=0), MAX_ADDED_METERS, "Plan in several rounds.")
        self._size_mw = None if size_mw is None else real_number("size_mw", size_mw, above=0)
        if candidates and not add:
            raise InputError("`candidates` are meters that could be added. Say how many with `add`, as in --add 5.")
        if not scenario.monitors:
            raise InputError("A plan says what the scenario's first monitor would find, and it has none. Add one.")
        self.monitor, self._plugins, self._add = next(iter(build_monitors(scenario.monitors, plugins))), plugins, add
        steps = min(scenario.steps, scenario.baseline + WATCHED_STEPS)
        self._quiet = without_events(scenario, steps=steps, baseline_steps=scenario.baseline, locate=False)
        if scenario.meters.set == [] and not add:
            raise InputError("The scenario has no meters. Say how many to propose, as in --add 5.")
        self.present = [] if scenario.meters.set == [] else list(Study(self._quiet, plugins).plan.meters)
        engine = open_engine(scenario)[1]
        # The plan knows the grid as it is. `model_error` is the monitors' handicap, and shows in the check.
        model, exact = engine.model(0.0, scenario.seed), scenario.model_copy(update={"model_error": 0.0})
        self._responses: Responses = ModelResponses(model) if model else engine_responses(exact)
        self.grid = engine.grid
        self.outline = self._responses.of([], {}).outline if model else outline_in_three_phases(engine.grid)
        if (self._size_mw or 0) > (whole := self.outline.whole_load_mw):
            raise InputError(
                f"The size that matters is in MW, and {size_mw:g} is above the grid's whole load of {whole:.3g}."
            )
        self._effort = 1 if len(self.outline.buses) <= LARGE_GRID else 1 / 2
        self.offers = offers_of(engine, self.outline, self.present, candidates) if add else {}

    def run(self) -> None:
        meters = list(dict.fromkeys([*self.present, *(name for names in self.offers.values() for name in names)]))
        self._columns, response = pd.Index(meters), self._responses.of(meters, {})
        self.events = usual_events(response, meters)
        self._is_trip = (self.events.table["kind"] == KINDS[TRIP]).to_numpy()
        lines = self.events.table[self._is_trip]
        flows = [f"{line}.{quantity}" for quantity in ("p_from_mw", "q_from_mvar") for line in lines["element"]]
        self._further = pd.Index(dict.fromkeys([*meters, *flows]))[len(self.present) :]
        self.survey = unwatched(with_meters(self._quiet, self.grid, self.present, list(self._further)))
        self._set_sizes(response.point.flows[lines["place"], 0].sum(axis=1), self.survey.measurements[flows])
        first = self._stage(self.present) if self.present else self._blind_stage()
        self.bought = self._proposals(meters, first.detectability, first.smallest)
        self.added = [name for element in self.bought for name in self.offers[element]]
        self.figures = [
            self._figures(stage, len(self.bought) == number) for number, stage in enumerate(self._stages(first))
        ]
        final = with_meters(self._quiet, self.grid, self.present, self.added)
        sample = sample_of(self.figures[-1], self._effort, random_stream(final.seed, "check"))
        self.check = checked(final, self._plugins, self.monitor, self.grid, sample)

    def doubts(self) -> Iterator[str]:
        if len(self.bought) < self._add:
            yield f"The candidates ran out after {len(self.bought)}."
        if self.false_alarms_per_1000 > NOISY_PER_1000:
            yield f"With these meters, {self.monitor} raised {self.false_alarms_per_1000:.0f} false alarms per 1000."
        readings = self.survey.measurements
        if moved := [name for name in readings if measure_of(name) in SWITCHING and readings[name].nunique() > 1]:
            yield f"{moved[0]} moves in this scenario, and the plan holds only for the switches as they are saved."
        if failed := list(failed_trials(self.check)):
            yield (
                f"The simulation does not bear the plan out for: {'; '.join(failed)}. Trust it less. "
                "A longer baseline and more steps give the monitor a steadier threshold."
            )

    def _blind_stage(self) -> Stage:
        nothing = Normal(Covariance(np.zeros(0), np.zeros((0, 0))), np.zeros(0))
        detectability = Detectability(self.events, self._places([]), nothing)
        return Stage(detectability, USUAL.smallest(detectability.strengths))

    def _set_sizes(self, nominal_mva: Complexes, flows: pd.DataFrame) -> None:
        """A trip's size is its line's mean flow, as a share of the nominal one."""
        table, outline = self.events.table, self.outline
        self.sizes = (
            USUAL_LOADS * outline.usual_load_mw[table["bus"]]
            if self._size_mw is None
            else np.full(len(table), self._size_mw)
        )
        active, reactive = np.hsplit(np.nan_to_num(flows.to_numpy()), 2)
        shares = np.clip(np.hypot(active, reactive) / np.maximum(np.abs(nominal_mva), 1e-12), 0.05, 2)
        levels = (active @ nominal_mva.real + reactive @ nominal_mva.imag) / (np.sum(np.abs(nominal_mva) ** 2) + 1e-24)
        # For each stretch in which a trip must be found: the lines' flows, and the share of its steps at each level.
        stretches = np.array_split(np.arange(len(levels)), len(levels) // trial_steps(self._quiet))
        self._levels = np.linspace(levels.min(), levels.max(), LOAD_LEVELS)
        is_nearest = np.eye(LOAD_LEVELS)[np.abs(levels[:, None] - self._levels).argmin(axis=1)]
        self._shares = np.array([np.sqrt(np.mean(shares[steps] ** 2, axis=0)) for steps in stretches])
        self._times = np.array([is_nearest[steps].mean(axis=0) for steps in stretches])
        self.sizes[self._is_trip] = shares.mean(axis=0)
        # What a size of 1 is in MW, and the most that the grid could carry.
        self._units = np.ones(len(table))
        self._units[self._is_trip] = np.abs(active).mean(axis=0) / self.sizes[self._is_trip]
        self._largest = np.where(self._is_trip, self.sizes, np.maximum(outline.load_mw.sum(), self.sizes))

    def _proposals(self, meters: list[str], detectability: Detectability, smallest: Floats) -> list[str]:
        if not self.offers:
            return []
        # Meters that see nothing tell nothing of what the monitor needs.
        known = (smallest * detectability.strengths[:, 0])[(smallest <= self._largest) & ~self._is_trip]
        needed = float(np.median(known) if len(known) else np.exp(USUAL.limit)) ** 2
        normal, offers = normal_of(self.survey, meters), list(map(self._places, self.offers.values()))
        chosen = proposals(self.events, normal, self._places(self.present), offers, self.sizes, needed)
        return [list(self.offers)[offer] for offer in islice(chosen, self._add)]

    def _stages(self, first: Stage) -> Iterator[Stage]:
        """Before the first purchase, and after each.

        The monitor is tried only on the first and the last. Between them, an event's smallest size has come as far as
        its strength, so that the scatter of further trials does not hide what each meter gains.
        """
        yield first
        if not self.bought:
            return
        last, share = self._stage(self.present + self.added), np.zeros(len(self.sizes))
        start, end = (np.log(stage.detectability.strengths[:, 0]) for stage in (first, last))
        for names in list(accumulate((self.offers[one] for one in self.bought), initial=self.present))[1:-1]:
            detectability = self._detectability(names)
            share = np.clip((np.log(detectability.strengths[:, 0]) - start) / np.maximum(end - start, 1e-9), share, 1)
            yield Stage(detectability, first.smallest ** (1 - share) * last.smallest**share)
        yield last

    def _places(self, names: Sequence[str]) -> Integers:
        return self._columns.get_indexer(names)

    def _detectability(self, names: Sequence[str]) -> Detectability:
        return Detectability(self.events, self._places(names), normal_of(self.survey, names))

    def _stage(self, names: Sequence[str]) -> Stage:
        """The monitor is tried on the quiet readings of these meters, with a signature added."""
        scenario = with_meters(self._quiet, self.grid, self.present, names[len(self.present) :])
        run, detectability = QuietRun(scenario, self._plugins, [self.monitor], self.survey), self._detectability(names)
        rows, places = np.flatnonzero(self.events.table["all"] & ~self._is_trip), self._places(names)
        steps, readings = trial_steps(scenario), self.survey.measurements
        readings = readings.drop(columns=self._further.difference(names))
        columns, starts = readings.columns.get_indexer(names), run.calm_starts(steps)
        self.false_alarms_per_1000 = run.false_alarms_per_1000

        def is_found(progress: float, row: int, size: float) -> bool:
            move, start = np.zeros(readings.shape[1]), starts[int(progress * len(starts))]
            move[columns] = size * self.events.moves[rows[row], places]
            return bool(run.trial(readings[start : start + steps] + move))

        random = random_stream(scenario.seed, "trials")
        sensitivity = sensitivity_of(
            detectability.strengths[rows], self._largest[rows], is_found, round(self._effort * TRIALS), random
        )
        smallest, with_reactive = sensitivity.smallest(detectability.strengths), np.full(len(self.sizes), np.inf)
        smallest[self._is_trip] = self._smallest_trips(detectability, places, sensitivity)
        loads = np.flatnonzero(self.events.table["kind"] == KINDS[LOAD])
        moves = self.events.moves[np.ix_(loads, places)] + self.events.reactive[:, places]
        with_reactive[loads] = sensitivity.smallest(detectability.strengths_of(moves))
        return Stage(detectability, smallest, with_reactive)

    def _smallest_trips(self, detectability: Detectability, places: Integers, sensitivity: Sensitivity) -> Floats:
        """Over the whole run. In a mesh, what a trip does to the voltages is not in step with its flow."""
        moves = self.events.moves[np.ix_(self._is_trip, places)]
        meshed = self.events.table["follows_level"].to_numpy()[self._is_trip]
        strengths = detectability.strengths[self._is_trip] * self._shares[..., None]
        along, slopes = moves[meshed], self.events.slopes[:, places]
        by_level = np.array([detectability.strengths_of(along + (level - 1) * slopes) for level in self._levels])
        strengths[:, meshed] = np.sqrt(np.tensordot(self._times, by_level**2, 1))
        # A trip after which the power flow has no solution is a collapse, which any meter shows.
        return self.sizes[self._is_trip] * sensitivity.smallest_over(strengths) * ~np.isnan(moves).any(axis=1)

    def _figures(self, stage: Stage, with_names: bool) -> pd.DataFrame:
        """A row for each event. Its group is given by the places of its rivals, the most alike first."""
        table, (detectability, smallest, with_reactive) = self.events.table, stage
        counts, groups = np.zeros(len(table), int), np.full(len(table), None)
        for rows, cosines, alike in detectability.groups(self.sizes):
            counts[rows] = alike.sum(axis=1)
            for place, row in enumerate(rows.tolist()) if with_names else ():
                groups[row] = rows[alike[place]][np.argsort(-cosines[place, alike[place]], kind="stable")]
        if with_reactive is not None:
            table = table.assign(smallest_with_q_mw=np.where(with_reactive <= self._largest, with_reactive, np.nan))
        return table.assign(
            smallest_mw=np.where(smallest <= self._largest, smallest * self._units, np.nan),
            size_mw=self.sizes * self._units,
            found=smallest <= self.sizes,
            group_size=counts,
            group=groups,
        )
