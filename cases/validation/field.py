"""The monitors under real meters' errors, a wrong model, redispatch, and events that come together."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from gridsentry.base.seeds import random_stream
from gridsentry.cases.runner import run_scenario
from gridsentry.cases.scenario.load import load_scenario
from gridsentry.cases.validation.checks import Check
from gridsentry.cases.validation.faults import macro_f1, outcomes, right_elements
from gridsentry.cases.validation.tally import Tally
from gridsentry.results.result import Result

CAMPAIGNS = ("field-14", "field-30", "field-118")
# A baseline, and two events of each of the campaign's eight templates.
CAMPAIGN_STEPS = 200 + 16 * 70 + 40
LEAST_RIGHT, MOST_EXTRA_DETECTIONS = 0.9, 0.2
MEAN_RATE, WORST_RATE = 1.5, 3.0
# The largest share of quiet time that each monitor may spend in alarm.
TIME_IN_ALARM = {"scan": 0.08, "ring": 0.08, "fcm": 0.08, "wls": 0.03}

_NO_ERRORS = {"noise_tails": math.inf, "noise_memory": 0, "gain_error": 0, "deadband": 0, "lost": 0}
_NO_REDISPATCH = {"background.redispatch_mw": 0}
_IDEAL = {"meters.quality": "ideal"}
# Overrides that leave one trouble of `field-14`.
ALONE: dict[str, dict[str, Any]] = {
    **{
        kept: _NO_REDISPATCH | {f"meters.{key}": none for key, none in _NO_ERRORS.items() if key != kept}
        for kept in _NO_ERRORS
    },
    # Five deviations of the noise.
    "resolution": _NO_REDISPATCH | _IDEAL | {"meters.resolution": {"*": 1, "vm_pu": 0.005}},
    "redispatch": _IDEAL,
    "redispatch with set points": _IDEAL | {"meters.statuses": ["gen.*.p_set_mw"]},
}
# Quiet but for one large step at the end, so that a deaf monitor cannot pass.
MOSTLY_QUIET = {
    "steps": 1930,
    "baseline_steps": 400,
    "model_error": 0,
    "max_delay": 20,
    "campaign": {"start": 1900, "events": [{"kind": "load_step", "bus": [8, 9, 10, 12, 13], "delta_p_mw": 30}]},
    "monitors": [{"kind": kind} for kind in TIME_IN_ALARM],
}

# Each one's template, how many of it come together, and the least share of rounds in which all must be right.
TOGETHER = {
    "two neighbouring lines out": ({"kind": "line_trip"}, 2, 0.9),
    "an attack on three neighbouring buses": ({"kind": "stealth_attack", "delta_va_degree": 1.0}, 3, 0.8),
}
ROUNDS = 10


def checks(seed: int) -> Iterator[Check]:
    def run(case: str, purpose: str, overrides: Mapping[str, Any]) -> Result:
        own_seed = int(random_stream(seed, "field", case, purpose).integers(2**31))
        return run_scenario(load_scenario(case, {"seed": own_seed, **overrides}))

    campaigns = {case: run(case, "campaign", {"steps": CAMPAIGN_STEPS}) for case in CAMPAIGNS}
    yield from diagnosis_checks(list(campaigns.values()))
    yield from quiet_checks("field campaigns", campaigns, "wls")
    alone = {name: run("field-14", name, MOSTLY_QUIET | overrides) for name, overrides in ALONE.items()}
    for monitor in TIME_IN_ALARM:
        yield from quiet_checks("each trouble alone", alone, monitor)
        yield _planted(alone, monitor)
    for what, (template, size, least) in TOGETHER.items():
        campaign = {"events": [template], "together": size, "neighbours": True}
        result = run("faults-30", what, {"campaign": campaign, "steps": 200 + ROUNDS * 70 + 40})
        yield round_check(what, result, "wls", least)


def diagnosis_checks(results: Sequence[Result], monitor: str = "wls") -> Iterator[Check]:
    table, what = outcomes(results, monitor), f"field campaigns, {monitor}"
    figures = {f"macro-F1 of {table['right'].count()} events": macro_f1(table), "located": right_elements(table)}
    for name, share in figures.items():
        yield Check(f"{what}: {name}", f"{share:.2f}", f"≥ {LEAST_RIGHT}", passed=share >= LEAST_RIGHT)
    summaries = [result.summary["monitors"][monitor] for result in results]
    found = sum(one["detected"] for one in summaries)
    extra = sum(one["detected"] * (one["detections_per_event"] - 1) for one in summaries if one["detected"])
    measured, passed = f"{extra / max(found, 1):.2f}", found > 0 and extra <= MOST_EXTRA_DETECTIONS * found
    yield Check(f"{what}: extra detections per event", measured, f"≤ {MOST_EXTRA_DETECTIONS}", passed=passed)


def quiet_checks(setting: str, results: Mapping[str, Result], monitor: str) -> Iterator[Check]:
    what = f"{setting}, {monitor}"
    summaries = {name: result.summary["monitors"][monitor] for name, result in results.items()}

    def worst(figure: str) -> tuple[float, str]:
        value, name = max((summary[figure], name) for name, summary in summaries.items())
        return value, f" ({name})" if value else ""

    mean, (rate, where) = Tally.of(results.values(), monitor).false_alarms_per_1000, worst("false_alarms_per_1000")
    yield Check(
        f"{what}: false alarms per 1000, mean / worst",
        f"{mean:.1f} / {rate:.1f}{where}",
        f"≤ {MEAN_RATE:g} / {WORST_RATE:g}",
        passed=mean <= MEAN_RATE and rate <= WORST_RATE,
    )
    (share, where), most = worst("quiet_time_in_alarm"), TIME_IN_ALARM[monitor]
    yield Check(f"{what}: most quiet time in alarm", f"{share:.1%}{where}", f"≤ {most:.0%}", passed=share <= most)
    yield Check(f"{what}: stuck alarms", str(sum(summary["stuck_alarms"] for summary in summaries.values())))


def round_check(what: str, result: Result, monitor: str, least: float) -> Check:
    """A round is right if each of its events has its kind and its element named."""
    right = result.hits.query("monitor == @monitor and located and diagnosed")["event"]
    rounds = result.truth["event"].isin(right).groupby(result.truth["start"]).all()
    measured = f"{rounds.sum()} of {len(rounds)}"
    return Check(f"{what}, {monitor}: all named", measured, f"≥ {least:.0%}", passed=bool(rounds.mean() >= least))


def _planted(results: Mapping[str, Result], monitor: str) -> Check:
    missed = [name for name, result in results.items() if not Tally.of([result], monitor).detected]
    measured = f"{len(results) - len(missed)} of {len(results)}" + (f" (not: {', '.join(missed)})" if missed else "")
    return Check(f"each trouble alone, {monitor}: a large step found", measured, "all", passed=not missed)
