"""What a run leaves: its tables and its summary."""

from __future__ import annotations

import platform
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from gridsentry import __version__
from gridsentry.base.wording import figure_text

FORMAT = 1
# The libraries whose versions can change a result.
RECORDED_LIBRARIES = ("numpy", "scipy", "pandas", "pandapower", "simbench")
# The figures of each monitor in the summary, in the order in which tables show them.
FIGURES = (
    "detections",
    "events",
    "detected",
    "located",
    "diagnosed",
    "median_delay",
    "false_alarms",
    "excused",
    "quiet_steps",
    "false_alarms_per_1000",
    "false_alarms_per_day",
    "quiet_time_in_alarm",
    "average_precision",
    "ms_per_step",
)


@dataclass(eq=False, repr=False)
class Result:
    """The files of a run folder, in memory. `tables` holds the rest, such as each monitor's own tables."""

    detections: pd.DataFrame
    truth: pd.DataFrame
    scores: pd.DataFrame
    measurements: pd.DataFrame
    summary: dict[str, Any]
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    # The text of scenario.toml, for a run that had one.
    scenario: str | None = None

    @property
    def time(self) -> pd.Series | None:
        """Each step's label or time, where there is one."""
        return self.tables["time"]["time"] if "time" in self.tables else None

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
        """Write the run folder, whole or not at all."""
        from gridsentry.results.run_folder import save_result

        return save_result(self, Path(folder), overwrite, report)

    @staticmethod
    def load(folder: str | PathLike[str]) -> Result:
        from gridsentry.results.run_folder import load_result

        return load_result(Path(folder))

    def __repr__(self) -> str:
        return f"{self._headline()}\n{self._shown_figures().to_string()}"

    def _repr_html_(self) -> str:
        return f"<p>{self._headline()}</p>{self._shown_figures().to_html()}"

    def _headline(self) -> str:
        return f"Result of {self.summary['steps']:,} steps on {self.measurements.shape[1]:,} channels"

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
