"""From a case's name, a file or a table to a `Scenario`."""

import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gridsentry.base.errors import InputError
from gridsentry.base.limits import MAX_SCENARIO_BYTES, check_limit
from gridsentry.cases.catalogue import BUNDLED, scenario_path
from gridsentry.cases.files import check_file
from gridsentry.cases.grids import is_grid_file
from gridsentry.cases.grids.feeders import feeder_path, is_feeder_file
from gridsentry.cases.scenario.overrides import overridden
from gridsentry.cases.scenario.schema import Scenario
from gridsentry.cases.scenario.sections import validated

ScenarioSource = str | Path | Mapping[str, Any] | Scenario


def load_scenario(source: ScenarioSource, overrides: Mapping[str, Any] | None = None) -> Scenario:
    """Read and check a scenario. `overrides` sets dotted keys. Relative paths start at the scenario's file."""
    return resolve_scenario(*read_source(source), overrides or {})


def read_source(source: ScenarioSource) -> tuple[dict[str, Any], Path]:
    """A scenario's table, not yet checked, and the folder at which its relative paths start."""
    if isinstance(source, Scenario):
        return source.model_dump(exclude_none=True), Path()
    if isinstance(source, Mapping):
        return dict(source), Path()
    path = scenario_path(source)
    table = read_toml(path)
    if "recordings" in table:
        raise InputError(f"{path} holds the settings of a replay. Use `gridsentry replay`.")
    return table, Path() if path.parent == BUNDLED else path.parent


def resolve_scenario(table: Mapping[str, Any], folder: Path, overrides: Mapping[str, Any]) -> Scenario:
    table = overridden(table, overrides)
    files = scenario_files(validated(Scenario, table))
    absolute = {key: str((folder / path.expanduser()).absolute()) for key, path in files.items()}
    return validated(Scenario, overridden(table, absolute))


def scenario_files(scenario: Scenario) -> dict[str, Path]:
    """The files that a scenario reads, by their dotted keys."""
    files = {}
    if is_grid_file(scenario.grid):
        files["grid"] = scenario.grid
    if Path(scenario.background.profile or "").suffix:
        files["background.profile"] = scenario.background.profile or ""
    if scenario.factors:
        files["factors.file"] = scenario.factors.file
    return {key: Path(name) for key, name in files.items()}


def input_files(source: ScenarioSource, scenario: Scenario) -> tuple[Path, ...]:
    """Every file that a run of the scenario from this source reads."""
    own = [scenario_path(source)] if isinstance(source, str | Path) else []
    files = [*own, *scenario_files(scenario).values()]
    if is_feeder_file(scenario.grid):
        from gridsentry.controllers.engines.opendss.script import read_script

        script = read_script(feeder_path(scenario.grid))
        files += [*script.files[1:], *script.data]
    return tuple(path.absolute() for path in files)


def read_toml(path: Path) -> dict[str, Any]:
    check_file(path, "scenario file")
    check_limit(f"bytes in {path}", path.stat().st_size, MAX_SCENARIO_BYTES, "Is it a scenario?")
    try:
        text = path.read_text("utf-8-sig")
        return tomllib.loads(text)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        # The line's repr shows what an editor hides, such as a no-break space.
        at = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(at[1]) - 1] if at else ""
        raise InputError(f"{path} is not valid TOML: {error}" + f", in {line[:80]!r}." * bool(line)) from None
