"""What an audit found, and its folder."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import AbstractContextManager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from gridsentry.results.audits import audit_headline, mistakes_in
from gridsentry.results.csv_files import csv_text
from gridsentry.results.file_names import AUDIT, REPORT
from gridsentry.results.output_folder import OutputFolder, output_folder, write_report
from gridsentry.results.places import Places
from gridsentry.results.result import run_facts

if TYPE_CHECKING:
    from pandapower import pandapowerNet

CORRECTED_MAP, CORRECTED_GRID = "corrected_map.csv", "corrected_grid.json"


def audit_output(
    folder: Path, *, overwrite: bool, report: bool, inputs: Collection[Path], fresh: bool = False
) -> AbstractContextManager[OutputFolder]:
    names = [AUDIT, CORRECTED_MAP, CORRECTED_GRID, *[REPORT] * report]
    return output_folder(folder, "audit", names, overwrite=overwrite, inputs=inputs, fresh=fresh)


@dataclass(eq=False, repr=False)
class AuditResult:
    """`table` is audit.csv. `tag_map` and `grid` are corrected, and `replay` and `audit` take as they are."""

    table: pd.DataFrame
    tag_map: pd.DataFrame
    grid: pandapowerNet
    # Each corrected meter's standard deviation.
    noise: pd.Series
    summary: dict[str, Any]
    name: str
    # The files that were read, which saving must not replace.
    inputs: tuple[Path, ...]
    # The stations' names and the user's tags.
    places: Places

    def save(self, folder: str | PathLike[str], *, overwrite: bool = False, report: bool = True) -> Path:
        """Write the data, whole or not at all, and then the report."""
        with audit_output(Path(folder), overwrite=overwrite, report=report, inputs=self.inputs) as output:
            self.save_into(output, report)
        return output.path

    def save_into(self, output: OutputFolder, report: bool) -> None:
        from pandapower import to_json

        texts = {AUDIT: csv_text(self.table), CORRECTED_MAP: csv_text(self.tag_map), CORRECTED_GRID: to_json(self.grid)}
        output.save_texts(run_facts() | self.summary, texts)
        if report:
            # matplotlib is slow to import, and an audit without a report does without it.
            from gridsentry.cases.audits.report import audit_html

            write_report(output.path, lambda: audit_html(self))

    def __repr__(self) -> str:
        found = mistakes_in(self.table)
        return audit_headline(self.table) + (f"\n{found.to_string()}" if len(found) else "")
