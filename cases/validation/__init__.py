"""Suites that measure the product against published figures and its own targets."""

from collections.abc import Iterator
from importlib import import_module

from gridsentry.base.errors import unknown
from gridsentry.cases.validation.checks import Check

# Each suite's module, and the heading of its reference column.
SUITES = {
    "rmt-paper": ("rmt_paper", "published"),
    "alarms": ("alarms", "reference"),
    "faults": ("faults", "textbook test"),
    "fcm-paper": ("fcm_paper", "paper"),
    "field": ("field", ""),
    "audit": ("audit", ""),
}


def run_suite(name: str, seed: int) -> Iterator[Check]:
    if name not in SUITES:
        raise unknown("suite", name, SUITES)
    return import_module(f"{__name__}.{SUITES[name][0]}").checks(seed)
