"""The four cases of the first paper, published beside measured. Our steps are one less than the paper's."""

from collections.abc import Iterator

from gridsentry.cases import load_scenario, run_scenario
from gridsentry.cases.validation.checks import Check
from gridsentry.results.published import EDGE_TOLERANCE, compare_with_published
from gridsentry.results.result import Result

FACTORS = {"bus 117": "load.97.p_mw", "bus 54": "load.45.p_mw"}
QUIET_TOLERANCE, QUIET_AUGMENTED_TOLERANCE, MSR_TOLERANCE = 0.005, 0.01, 0.025
# The paper's inner radius of the augmented ring.
AUGMENTED_INNER_RADIUS = 0.5123
# For each case, the buses whose MSR leaves the ring. Its signals are in its scenario file.
CAUSES = {1: ["bus 117"], 2: ["bus 117"], 3: ["bus 54"], 4: ["bus 117", "bus 54"]}
# For each case and bus: the augmented MSR before the signal, and its lowest between two steps.
QUIET_AUGMENTED = {1: ("bus 117", 0.7812), 2: ("bus 117", 0.7858), 3: ("bus 54", 0.7803)}
LOWEST_AUGMENTED = {
    1: [("bus 117", 500, 739, 0.2998)],
    2: [("bus 117", 300, 589, 0.3538), ("bus 117", 650, 939, 0.3846)],
    3: [("bus 54", 300, 939, 0.4227)],
}


def checks(seed: int) -> Iterator[Check]:
    for case in CAUSES:
        yield from case_checks(case, run_scenario(load_scenario(f"rmt-case-{case}", overrides={"seed": seed})))


def case_checks(case: int, result: Result) -> Iterator[Check]:
    label, status = f"case {case}:", result.scores["ring.msr"]
    augmented = {bus: result.scores[f"ring.msr[{factor}]"] for bus, factor in FACTORS.items()}
    comparison = compare_with_published(result)
    signals = comparison.rows if comparison else []
    onset, end, _ = next(row.published for row in signals if row.published)
    if case == 1:
        yield _near(f"{label} quiet MSR", status.loc[: onset - 1].mean(), 0.8638, QUIET_TOLERANCE)
        yield _near(f"{label} MSR at the onset", status[onset], 0.7002, MSR_TOLERANCE)
        yield _near(f"{label} MSR after the signal", status.loc[end:].mean(), 0.8662, MSR_TOLERANCE)
    if case in QUIET_AUGMENTED:
        bus, published = QUIET_AUGMENTED[case]
        quiet = augmented[bus].loc[: onset - 1].mean()
        yield _near(f"{label} quiet MSR with {bus}", quiet, published, QUIET_AUGMENTED_TOLERANCE)
    for bus, start, stop, published in LOWEST_AUGMENTED.get(case, ()):
        lowest = augmented[bus].loc[start:stop].min()
        yield _near(f"{label} lowest MSR with {bus}, steps {start}–{stop}", lowest, published, MSR_TOLERANCE)
    for row in signals:
        factor, area, duration, _, their_area, their_duration, _ = row.texts
        ours, theirs = (", ".join(filter(None, texts)) for texts in ((area, duration), (their_area, their_duration)))
        yield Check(
            f"{label} signal area and duration, {factor}", ours, f"± {EDGE_TOLERANCE} steps", theirs, row.agrees
        )
    under = [bus for bus, msr in augmented.items() if msr.min() < AUGMENTED_INNER_RADIUS]
    measured, causes = ", ".join(under) or "none", ", ".join(CAUSES[case])
    yield Check(f"{label} under the inner ring", measured, "the same", causes, measured == causes)


def _near(what: str, measured: float, published: float, tolerance: float) -> Check:
    return Check(
        what, f"{measured:.4f}", f"± {tolerance}", f"{published:.4f}", bool(abs(measured - published) <= tolerance)
    )
