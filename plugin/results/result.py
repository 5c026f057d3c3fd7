"""What a run leaves: its tables and its summary."""

from __future__ import annotations

import platform
from collections.abc import Iterator
from functools import cache
from html import escape
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from gridsentry import __version__
from gridsentry.base.wording import figure_text
from gridsentry.results.flaws import flaws, flaws_text
from gridsentry.results.formats import FORMAT, FORMAT_1_NOTE
from gridsentry.results.output_folder import OutputFolder, write_report
from gridsentry.results.records import FIGURES, HIT_COLUMNS, HITS, typed_rows
from gridsentry.results.run_folder import RunData, load_run, run_output, save_run
from gridsentry.results.terms import applicable_figures

# The libraries whose versions can change a result.
RECORDED_LIBRARIES = ("numpy", "scipy", "pandas", "pandapower", "simbench")


class Result(RunData):
    """A run's tables and its summary, in memory: what its folder holds."""

    @property
    def time(self) -> pd.Series | None:
        """Each step's label or time, where there is one."""
        return self.tables["time"]["time"] if "time" in self.tables else None

    @property
    def hits(self) -> pd.DataFrame:
        """A row for each event that a monitor found. `detection` is a row of `detections`, and may find several."""
        return self.tables[HITS] if HITS in self.tables else typed_rows([], HIT_COLUMNS)

    @property
    def factors(self) -> pd.DataFrame:
        """The factors, most to blame first, for each monitor that ranks them."""
        ranked = [
            self.tables[f"{name}.factors"].assign(monitor=name)
            for name in self.summary["monitors"]
            if f"{name}.factors" in self.tables
        ]
        return pd.concat(ranked, ignore_index=True) if ranked else pd.DataFrame(columns=["factor", "monitor"])

    @property
    def figures(self) -> pd.DataFrame:
        """The summary's figures, a row per monitor."""
        monitors = self.summary["monitors"]
        return pd.DataFrame(list(monitors.values()), pd.Index(list(monitors), name="monitor"), list(FIGURES))

    def save(self, folder: str | PathLike[str], *, overwrite: bool = False, report: bool = True) -> Path:
        """Write the run's data, whole or not at all, and then its report."""
        with run_output(
            Path(folder), overwrite=overwrite, report=report, scenario=self.scenario is not None, inputs=self.inputs
        ) as output:
            self.save_into(output, report)
        return output.path

    def save_into(self, output: OutputFolder, report: bool) -> None:
        """`save`, into a folder that was claimed before the run."""
        save_run(self, output)
        if report:
            # The one import from a room above: the report is drawn from a Result.
            from gridsentry.report import report_html

            write_report(output.path, lambda: report_html(self))

    @staticmethod
    def load(folder: str | PathLike[str]) -> Result:
        return Result(**vars(load_run(Path(folder))))

    def __repr__(self) -> str:
        return "\n".join([self._headline(), self._shown_figures().to_string(), *self._notes()])

    def _repr_html_(self) -> str:
        notes = "".join(f"<p><b>{escape(note)}</b></p>" for note in self._notes())
        return f"<p>{self._headline()}</p>{self._shown_figures().to_html()}{notes}"

    def _headline(self) -> str:
        return f"Result of {self.summary['steps']:,} steps on {self.measurements.shape[1]:,} channels"

    def _notes(self) -> Iterator[str]:
        if self.summary["format"] == 1 and self.summary["scored"]:
            yield FORMAT_1_NOTE
        for name in self.summary["monitors"]:
            if found := flaws(applicable_figures(self, name)):
                yield flaws_text(name, found)

    def _shown_figures(self) -> pd.DataFrame:
        return self.figures.astype(float).dropna(axis=1, how="all").T.map(figure_text)


def attach_time(result: Result, time: pd.Series | None) -> None:
    """Date a result's steps and detections, where there is a `time` for each step of the run."""
    if time is not None:
        result.tables["time"] = time.reindex(result.measurements.index).to_frame("time")
        result.detections["time"] = time.reindex(result.detections["start"]).array


def run_facts() -> dict[str, Any]:
    """What every summary starts with. `complete` turns false for a run that was cut short."""
    return {"format": FORMAT, "versions": dict(_versions()), "complete": True}


@cache
def _versions() -> dict[str, str]:
    libraries = {name: version(name) for name in RECORDED_LIBRARIES}
    return {"gridsentry": __version__, "python": platform.python_version(), **libraries}
