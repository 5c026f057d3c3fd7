"""A sweep's folder, opened: its table, its runs and its comparisons."""

import logging
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path

import pandas as pd

from gridsentry.base.arguments import as_list, real_number
from gridsentry.cases.sweeps import sizes
from gridsentry.cases.sweeps.contenders import Contender, default_keys, grouped
from gridsentry.cases.sweeps.design import Run
from gridsentry.cases.sweeps.folder import read_manifest, run_path, saved_summary
from gridsentry.cases.sweeps.league import league_table
from gridsentry.cases.sweeps.table import read_table, run_rows, setting_cells
from gridsentry.cases.sweeps.tally import Entry, Tally, tally_runs
from gridsentry.results.formats import FORMAT_1_NOTE
from gridsentry.results.output_folder import write_report
from gridsentry.results.result import Result

logger = logging.getLogger(__name__)


class Sweep:
    """The sweep in `folder`, finished or not. Its runs are read one at a time, and only when they are needed."""

    def __init__(self, folder: str | PathLike[str]) -> None:
        self.folder = Path(folder)
        manifest, self.design = read_manifest(self.folder)
        self.name: str = manifest["name"]
        self.format = int(manifest["format"])

    @property
    def table(self) -> pd.DataFrame:
        """`sweep.csv`: a row per run and monitor."""
        return read_table(self.folder, self.design)

    def results(self) -> Iterator[tuple[Run, Result]]:
        """Each saved run, with its `seed` and `setting`."""
        for run in self.design.runs():
            if saved_summary(self.folder, run):
                yield run, Result.load(run_path(self.folder, run))

    def failures(self) -> Iterator[tuple[Run, str]]:
        """Each run that failed, or in which a monitor raised, with the reason."""
        for run in self.design.runs():
            reasons = dict.fromkeys(
                f"Monitor {row['monitor']!r} raised {row['error']}" if "run" in row else row["error"]
                for row in run_rows(self.folder, run)
                if row["error"]
            )
            if reasons:
                yield run, "; ".join(reasons)

    def league(self, by: Sequence[str] | None = None, false_alarms_per_1000: float | None = None) -> pd.DataFrame:
        """Compare the monitors within each combination of the varied keys in `by`, with intervals over seeds.

        They are compared as they ran, or with their thresholds moved to give `false_alarms_per_1000` at most.
        """
        if false_alarms_per_1000 is not None:
            real_number("false_alarms_per_1000", false_alarms_per_1000, minimum=0)
        elif self.format == 1:
            logger.warning(FORMAT_1_NOTE)
        return league_table(self.groups(by), false_alarms_per_1000)

    def detection_by_size(self) -> pd.DataFrame:
        """The share of events detected, by monitor, kind and size."""
        return self._of_each(sizes.detection_by_size, sizes.SIZE_COLUMNS)

    def smallest_steps(self) -> pd.DataFrame:
        """The smallest load step that each monitor detects at each bus."""
        return self._of_each(sizes.smallest_steps, sizes.STEP_COLUMNS)

    def write_report(self) -> Path:
        from gridsentry.cases.sweeps.report import report_html

        return write_report(self.folder, lambda: report_html(self))

    def groups(self, by: Sequence[str] | None = None) -> list[list[Contender]]:
        """The contenders that the league compares with each other."""
        keys = default_keys(self._entries, self.design) if by is None else as_list(by)
        return grouped(self._entries, self.design, keys)

    def __repr__(self) -> str:
        return f"Sweep({str(self.folder)!r})"

    @cached_property
    def _entries(self) -> list[Entry]:
        return tally_runs(self.folder, self.design, self.format)

    def _of_each(self, tabulate: Callable[[Tally], pd.DataFrame], columns: Sequence[str]) -> pd.DataFrame:
        rows = [
            {"monitor": one.monitor} | setting_cells(one.own) | row
            for rivals in self.groups(by=())
            for one in rivals
            for row in tabulate(one.tally).to_dict("records")
        ]
        return pd.DataFrame(rows, columns=None if rows else ["monitor", *columns])
