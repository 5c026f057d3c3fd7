"""The keys of a replay. Those that it shares with a scenario mean the same."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import tomli_w
from pydantic import Field

from gridsentry.base.errors import InputError
from gridsentry.cases.grids import is_grid_file
from gridsentry.cases.scenario.load import read_toml
from gridsentry.cases.scenario.overrides import overridden
from gridsentry.cases.scenario.schema import Monitoring, NoiseTable, Positive, PowerFlow
from gridsentry.cases.scenario.sections import Section, validated


class RecordedMeters(Section):
    noise: NoiseTable | None = None
    factors: list[str] = Field(default_factory=list)


class ReplaySettings(Monitoring):
    """Saved as the run folder's scenario.toml, from which `gridsentry replay` repeats the run."""

    recordings: list[str] = Field(default_factory=list)
    # In the place of `baseline_steps`, a duration such as "14d".
    baseline: str | None = None
    truth: str | None = None
    map: str | None = None
    resample: str | None = None
    ignore: list[str] = Field(default_factory=list)
    grid: str | None = None
    # With a grid, changes are located unless this is false.
    locate: bool | None = None
    # For the grid's model.
    power_flow: PowerFlow | None = None
    step_seconds: Positive | None = None
    meters: RecordedMeters = Field(default_factory=RecordedMeters)

    def to_toml(self) -> str:
        table = self.model_dump(exclude_none=True)
        return tomli_w.dumps({key: value for key, value in table.items() if value not in ([], {})})

    def input_files(self) -> list[Path]:
        settings = self.with_absolute_paths(Path())
        grid = settings.grid if is_grid_file(settings.grid or "") else None
        return [Path(name) for name in (*settings.recordings, settings.truth, settings.map, grid) if name]

    def with_absolute_paths(self, folder: Path) -> Self:
        def absolute(name: str) -> str:
            return str((folder / Path(name).expanduser()).absolute())

        files = {"truth": self.truth, "map": self.map, "grid": self.grid if is_grid_file(self.grid or "") else None}
        changed = {key: absolute(name) for key, name in files.items() if name}
        return self.model_copy(update={**changed, "recordings": list(map(absolute, self.recordings))})


def baseline_keys(given: int | str | None) -> dict[str, int | str]:
    """The setting for a baseline that is given in rows, or as a duration."""
    if isinstance(given, str) and not given.strip().lstrip("-").isdecimal():
        return {"baseline": given}
    return {} if given is None else {"baseline_steps": int(given) if isinstance(given, str) else given}


def replay_settings(table: Mapping[str, Any], overrides: Mapping[str, Any]) -> ReplaySettings:
    return validated(ReplaySettings, overridden(table, overrides))


def load_settings(files: Sequence[str], overrides: Mapping[str, Any]) -> ReplaySettings:
    """The settings for these recordings, or those in a TOML file, whose relative paths start at that file."""
    if len(files) > 1 or Path(files[0]).suffix.lower() != ".toml":
        return replay_settings({"recordings": list(files)}, overrides)
    path = Path(files[0])
    table = read_toml(path)
    if "recordings" not in table:
        raise InputError(f"{path} names no `recordings`. If it is a scenario, use `gridsentry run`.")
    return replay_settings(replay_settings(table, {}).with_absolute_paths(path.parent).model_dump(), overrides)
