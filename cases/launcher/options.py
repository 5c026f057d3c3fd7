"""The options that several commands share."""

from collections.abc import Callable
from datetime import datetime
from functools import wraps
from pathlib import Path
from typing import Any, NamedTuple

import click

RUNS = Path("runs")
# With four bytes for a character, the name still fits any file system.
MAX_STEM = 50


class Shared(NamedTuple):
    """What those options say."""

    out: Path | None
    overwrite: bool
    no_report: bool
    plugin_files: tuple[Path, ...]
    overrides: dict[str, Any]


def split_pair(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise click.BadParameter(f"{text!r} has no key and value. Write it like meters.noise.vm_pu=0.002.")
    return key.strip(), value


def key_values(_context: click.Context, _option: click.Parameter, texts: tuple[str, ...]) -> dict[str, Any]:
    """The callback of an option that is written KEY=VALUE."""
    from gridsentry.cases.scenario.overrides import parse_value

    return {key: parse_value(value) for key, value in map(split_pair, texts)}


plugin_option = click.option(
    "--plugin",
    "plugin_files",
    type=Path,
    multiple=True,
    metavar="FILE.py",
    help="Run this file, and make its monitors and events usable by kind.",
)
set_option = click.option(
    "--set",
    "overrides",
    multiple=True,
    metavar="KEY=VALUE",
    callback=key_values,
    help="Change a setting by its dotted key, such as monitors.0.kind=ring. Values are TOML.",
)


def output_options(command: Callable[..., None]) -> Callable[..., None]:
    """As `shared_options`, for a command that runs no plugins."""
    return shared_options(command, with_plugins=False)


def shared_options(command: Callable[..., None], with_plugins: bool = True) -> Callable[..., None]:
    """Add the options, and hand them to the command as its parameter `shared`."""

    @wraps(command)
    def bundled(**values: Any) -> None:
        shared = Shared(*(values.pop(name, ()) for name in Shared._fields))
        command(shared=shared, **values)

    options = [
        click.option("--out", type=Path, metavar="DIR", help="Where to write. Default: a fresh folder under runs/."),
        click.option("--overwrite", is_flag=True, help="Replace the results in that folder. Other files stay."),
        click.option(
            "--no-report", is_flag=True, help="Skip report.html. `gridsentry report` adds a run's or a sweep's."
        ),
        *([plugin_option] if with_plugins else []),
        set_option,
    ]
    for option in reversed(options):
        option(bundled)
    return bundled


def default_folder(source: str | Path) -> Path:
    """A folder under runs/, named for the case or file and the time. Claim it as a fresh one."""
    return RUNS / f"{Path(source).stem[:MAX_STEM]}-{datetime.now():%Y%m%d-%H%M%S}"
