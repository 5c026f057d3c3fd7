"""A plan, and its folder."""

from collections.abc import Collection
from contextlib import AbstractContextManager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from gridsentry.cases.plans.wording import headline
from gridsentry.cases.scenario.schema import Scenario
from gridsentry.results.csv_files import csv_text
from gridsentry.results.file_names import REPORT, SCENARIO
from gridsentry.results.output_folder import OutputFolder, output_folder, write_report
from gridsentry.results.result import run_facts

COVERAGE, PLACEMENT, CHECK = "coverage.csv", "placement.csv", "check.csv"


def plan_output(
    folder: Path, *, overwrite: bool, report: bool, inputs: Collection[Path], fresh: bool = False
) -> AbstractContextManager[OutputFolder]:
    names = [COVERAGE, PLACEMENT, CHECK, SCENARIO, *[REPORT] * report]
    return output_folder(folder, "plan", names, overwrite=overwrite, inputs=inputs, fresh=fresh)


@dataclass(eq=False, repr=False)
class Plan:
    """`coverage` and `check` are those of the `scenario`, which has the meters of the `placement` too."""

    coverage: pd.DataFrame
    placement: pd.DataFrame
    check: pd.DataFrame
    scenario: Scenario
    summary: dict[str, Any]
    name: str
    # The meters that were there, and the tables to draw the grid from.
    meters: tuple[str, ...]
    tables: dict[str, pd.DataFrame]
    # The files that were read, which saving must not replace.
    inputs: tuple[Path, ...]

    def save(self, folder: str | PathLike[str], *, overwrite: bool = False, report: bool = True) -> Path:
        """Write the data, whole or not at all, and then the report."""
        with plan_output(Path(folder), overwrite=overwrite, report=report, inputs=self.inputs) as output:
            self.save_into(output, report)
        return output.path

    def save_into(self, output: OutputFolder, report: bool) -> None:
        tables = {COVERAGE: self.coverage, PLACEMENT: self.placement, CHECK: self.check}
        texts = {name: csv_text(table) for name, table in tables.items()} | {SCENARIO: self.scenario.to_toml()}
        output.save_texts(run_facts() | self.summary, texts)
        if report:
            # matplotlib is slow to import, and a plan without a report does without it.
            from gridsentry.cases.plans.report import plan_html

            write_report(output.path, lambda: plan_html(self))

    def __repr__(self) -> str:
        return headline(self.coverage, self.summary, len(self.placement))
