"""From what the user asked for to checked jobs, and to the manifest that tells this sweep from any other."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, replace
from hashlib import sha256
from pathlib import Path
from typing import Any

from gridsentry import __version__
from gridsentry.base.arguments import whole_number
from gridsentry.base.errors import InputError
from gridsentry.base.limits import MAX_RUNS, check_limit
from gridsentry.cases.files import content_digest
from gridsentry.cases.grids.feeders import is_feeder_file
from gridsentry.cases.plugins import read_plugins, run_plugins
from gridsentry.cases.scenario.load import ScenarioSource, input_files, read_source, resolve_scenario, scenario_files
from gridsentry.cases.scenario.monitors import build_monitors
from gridsentry.cases.scenario.overrides import overridden
from gridsentry.cases.scenario.schema import Scenario
from gridsentry.cases.scenario.sections import at_key
from gridsentry.cases.sweeps.design import Design, Run
from gridsentry.cases.sweeps.job import Job
from gridsentry.cases.sweeps.values import checked_values, setting_text
from gridsentry.controllers.engines.opendss.packing import pack
from gridsentry.results.formats import FORMAT

# Up to this many settings are each built on their grid before the first run; of more, each value is built once.
DRY_RUN_SETTINGS = 64
# A random campaign may not fit under one seed. That is one failed run, and no reason to refuse the sweep.
DRY_RUN_SEEDS = 3


class Plan:
    """Reads the scenario and its files once, so that editing them does not change a sweep that is under way."""

    def __init__(
        self,
        source: ScenarioSource,
        seeds: int,
        first_seed: int | None,
        vary: Mapping[str, Iterable[Any]],
        overrides: Mapping[str, Any],
        plugin_files: Iterable[str | Path],
    ) -> None:
        self.name = Path(source).stem if isinstance(source, str | Path) else "sweep"
        table, folder = read_source(source)
        self._table, self._folder = overridden(table, overrides), folder.absolute()
        if "seed" in vary:
            raise InputError("A sweep varies the seed itself. Use --seeds and --first-seed.")
        if both := [key for key in vary if key in overrides]:
            raise InputError(f"{both[0]} is both set and varied. Choose one.")
        self.design = Design(
            whole_number("first_seed", self._table.get("seed", 0) if first_seed is None else first_seed),
            whole_number("seeds", seeds, minimum=1),
            {key: checked_values(key, values) for key, values in vary.items()},
        )
        check_limit("runs", self.design.run_count, MAX_RUNS, "Use fewer seeds or values.")
        self._plugins = read_plugins(plugin_files)
        self._kinds = run_plugins(self._plugins)
        self._files: dict[str, bytes] = {}
        # The data files of a feeder, by its master file.
        self._companions: dict[str, dict[str, bytes]] = {}
        self._digests: dict[str, str] = {}
        settings = self._check_settings()
        first = self._scenario(next(self.design.settings()), self.design.first_seed)
        self.inputs = {*input_files(source, first), *map(Path, (*self._files, *self._plugins))}
        self.manifest = {
            "format": FORMAT,
            "release": __version__,
            "name": self.name,
            **asdict(self.design),
            "files": sorted(self._digests.values()),
            "plugins": sorted(sha256(code).hexdigest() for code in self._plugins.values()),
            "settings": settings,
        }

    def job(self, run: Run) -> Job:
        scenario = self._scenario(run.setting, run.seed)
        files = {key: (path.name, self._files[str(path)]) for key, path in scenario_files(scenario).items()}
        return Job(
            run,
            scenario.model_dump(exclude_none=True),
            files,
            self._plugins,
            __version__,
            self._companions.get(scenario.grid, {}),
        )

    def monitor_names(self, run: Run) -> list[str]:
        return list(build_monitors(self._scenario(run.setting, run.seed).monitors, self._kinds))

    def dry_runs(self) -> Iterator[Job]:
        """Jobs that only look for the mistakes that show on the grid, such as a bus that it does not have."""
        for setting in self._dry_run_settings():
            job = self.job(Run("dry run", self.design.first_seed, setting))
            yield replace(job, dry_run_seeds=min(self.design.seeds, DRY_RUN_SEEDS))

    def _dry_run_settings(self) -> Iterator[dict[str, Any]]:
        vary = self.design.vary
        if self.design.setting_count <= DRY_RUN_SETTINGS:
            return self.design.settings()
        turns = range(max(map(len, vary.values())))
        return ({key: values[turn % len(values)] for key, values in vary.items()} for turn in turns)

    def _check_settings(self) -> str:
        """Check every setting as far as needs no grid, and return a digest of them all."""
        digest = sha256()
        for setting in self.design.settings():
            with in_setting(setting):
                scenario = self._scenario(setting, self.design.first_seed)
                build_monitors(scenario.monitors, self._kinds)
                # Files count by their content, so that a study's folder may be moved.
                contents = {key: self._read(key, path) for key, path in scenario_files(scenario).items()}
            table = overridden(scenario.model_dump(exclude_none=True, exclude={"description"}), contents)
            digest.update(json.dumps(table, sort_keys=True, default=str).encode())
        return digest.hexdigest()

    def _read(self, key: str, path: Path) -> str:
        if str(path) not in self._files:
            self._digests[str(path)] = content_digest(path, f"{key.removesuffix('.file')} file")
            self._files[str(path)] = path.read_bytes()
            if key == "grid" and is_feeder_file(path):
                script, data = self._files[str(path)], self._companions[str(path)] = pack(path)
                parts = b"".join(sha256(part).digest() for part in (script, *data.values()))
                self._digests[str(path)] = sha256(parts).hexdigest()
        return self._digests[str(path)]

    def _scenario(self, setting: Mapping[str, Any], seed: int) -> Scenario:
        return resolve_scenario(self._table, self._folder, {**setting, "seed": seed})


def in_setting(setting: Mapping[str, Any]) -> AbstractContextManager[None]:
    """Put the varied values in front of any complaint."""
    return at_key(f"With {setting_text(setting)}") if setting else nullcontext()
