"""The four cases of the first paper, published beside measured. Our steps are one less than the paper's."""

from collections.abc import Iterator

import pandas as pd

from gridsentry.cases import load_scenario, run_scenario
from gridsentry.cases.validation.checks import Check
from gridsentry.results.result import Result

FACTORS = {"bus 117": "load.97.p_mw", "bus 54": "load.45.p_mw"}
QUIET_TOLERANCE, QUIET_AUGMENTED_TOLERANCE, MSR_TOLERANCE, EDGE_TOLERANCE = 0.005, 0.01, 0.025, 2
# The paper's inner radius of the augmented ring.
AUGMENTED_INNER_RADIUS = 0.5123
# For each case, its signal areas as (start, stop, duration), and the buses whose MSR leaves the ring.
SIGNAL_AREAS = {1: [(500, 739, 0)], 2: [(300, 589, 50), (650, 939, 50)], 3: [(300, 939, 400)], 4: [(300, 939, 400)]}
CAUSES = {1: ["bus 117"], 2: ["bus 117"], 3: ["bus 54"], 4: ["bus 117", "bus 54"]}
# For each case and bus: the augmented MSR before the signal, and its lowest between two steps.
QUIET_AUGMENTED = {1: ("bus 117", 0.7812), 2: ("bus 117", 0.7858), 3: ("bus 54", 0.7803)}
LOWEST_AUGMENTED = {
    1: [("bus 117", 500, 739, 0.2998)],
    2: [("bus 117", 300, 589, 0.3538), ("bus 117", 650, 939, 0.3846)],
    3: [("bus 54", 300, 939, 0.4227)],
}


def checks(seed: int) -> Iterator[Check]:
    for case in SIGNAL_AREAS:
        yield from case_checks(case, run_scenario(load_scenario(f"rmt-case-{case}", overrides={"seed": seed})))


def case_checks(case: int, result: Result) -> Iterator[Check]:
    label, status = f"case {case}:", result.scores["ring.msr"]
    augmented = {bus: result.scores[f"ring.msr[{factor}]"] for bus, factor in FACTORS.items()}
    onset = SIGNAL_AREAS[case][0][0]
    if case == 1:
        yield _near(f"{label} quiet MSR", status.loc[: onset - 1].mean(), 0.8638, QUIET_TOLERANCE)
        yield _near(f"{label} MSR at the onset", status[onset], 0.7002, MSR_TOLERANCE)
        yield _near(
            f"{label} MSR after the signal", status.loc[SIGNAL_AREAS[case][0][1] :].mean(), 0.8662, MSR_TOLERANCE
        )
    if case in QUIET_AUGMENTED:
        bus, published = QUIET_AUGMENTED[case]
        quiet = augmented[bus].loc[: onset - 1].mean()
        yield _near(f"{label} quiet MSR with {bus}", quiet, published, QUIET_AUGMENTED_TOLERANCE)
    for bus, start, stop, published in LOWEST_AUGMENTED.get(case, ()):
        lowest = augmented[bus].loc[start:stop].min()
        yield _near(f"{label} lowest MSR with {bus}, steps {start}–{stop}", lowest, published, MSR_TOLERANCE)
    yield from _area_checks(label, result.tables["ring.signals"], SIGNAL_AREAS[case])
    under = [bus for bus, msr in augmented.items() if msr.min() < AUGMENTED_INNER_RADIUS]
    measured, causes = ", ".join(under) or "none", ", ".join(CAUSES[case])
    yield Check(f"{label} under the inner ring", measured, "the same", causes, measured == causes)


def _near(what: str, measured: float, published: float, tolerance: float) -> Check:
    return Check(
        what, f"{measured:.4f}", f"± {tolerance}", f"{published:.4f}", bool(abs(measured - published) <= tolerance)
    )


def _area_checks(label: str, signals: pd.DataFrame, published: list[tuple[int, int, int]]) -> Iterator[Check]:
    found = signals[["start", "stop", "duration"]].to_numpy(float, na_value=float("nan"))
    for what, columns, form in (("signal areas", [0, 1], "{:g}–{:g}"), ("signal durations", [2], "{:g}")):
        ours, theirs = found[:, columns], pd.DataFrame(published).to_numpy(float)[:, columns]
        passed = ours.shape == theirs.shape and bool((abs(ours - theirs) <= EDGE_TOLERANCE).all())
        measured, reference = (", ".join(form.format(*row) for row in rows) or "none" for rows in (ours, theirs))
        yield Check(f"{label} {what}", measured, f"± {EDGE_TOLERANCE} steps", reference, passed)
