"""The rows of an audit, in words."""

from collections.abc import Mapping

import pandas as pd

from gridsentry.base.wording import counted, figure_text
from gridsentry.channels import GROUP_SEPARATOR, TOGETHER_SEPARATOR, measure_of, unit_of
from gridsentry.results.places import Places

UNCHECKED = "unchecked"
HEADER = ["problem", "element", "finding", "evidence"]
_STATES = {"closed": ("open", "closed"), "in_service": ("out of service", "in service")}


def baseline_audit(tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame | None:
    """The audit that a monitor made of a run's baseline, if one did."""
    audits = (table for name, table in tables.items() if name.endswith(".audit"))
    return next((table for table in audits if list(table) == ["problem", "element", "estimate", "evidence"]), None)


def mistakes_in(audit: pd.DataFrame) -> pd.DataFrame:
    return audit[audit["problem"] != UNCHECKED]


def unchecked_in(audit: pd.DataFrame) -> list[str]:
    return list(audit["element"][audit["problem"] == UNCHECKED])


def audit_headline(audit: pd.DataFrame) -> str:
    found, unchecked = len(mistakes_in(audit)), len(unchecked_in(audit))
    text = f"The audit found {counted(found, 'mistake') if found else 'no mistake'} in the meters and the model."
    return text + (f" Nothing checks {counted(unchecked, 'meter')}." if unchecked else "")


def mistake_rows(audit: pd.DataFrame, places: Places) -> list[list[str]]:
    """A row of text under `HEADER` for each mistake."""
    return [
        [problem, _elements(element, places), _finding(problem, element, estimate), f"{evidence:,.0f}"]
        for problem, element, estimate, evidence in mistakes_in(audit).itertuples(index=False)
    ]


def _elements(element: str, places: Places) -> str:
    """Each with the user's own tag, or else with its stations."""

    def named(name: str) -> str:
        return places.name(name) if places.tag(name) == name else f"{name} ({places.tag(name)})"

    choices = (choice.split(TOGETHER_SEPARATOR) for choice in element.split(GROUP_SEPARATOR))
    return ", or ".join(" and ".join(map(named, names)) for names in choices)


def _finding(problem: str, element: str, estimate: float) -> str:
    first = element.split(GROUP_SEPARATOR)[0]
    match problem:
        case "sign":
            return "reads with the opposite sign"
        case "scale" if pd.isna(estimate):
            return "does not follow the grid, and no factor mends it"
        case "scale":
            return f"reads {figure_text(estimate)} times the true value"
        case "offset":
            return f"reads {figure_text(abs(estimate))} {unit_of(first)} too {'high' if estimate > 0 else 'low'}"
        case "swapped":
            return "each reads the other's value"
        case "clock":
            return f"is {counted(abs(estimate), 'step')} {'late' if estimate > 0 else 'early'}"
        case "wiring" if pd.isna(estimate):
            return "the model does not fit here; check what is connected, before you doubt the meters"
        case "wiring":
            return f"is really bus {int(estimate)}"
        case "status" if states := _STATES.get(measure_of(first)):
            return f"is really {states[int(estimate)]}"
        case "status":
            return f"is really at {estimate:g}"
    return f"is really {figure_text(estimate)} times the model's"
