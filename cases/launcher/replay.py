"""`gridsentry replay`."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gridsentry.cases.launcher.options import Shared, key_values, shared_options

if TYPE_CHECKING:
    from gridsentry.cases.recordings.settings import ReplaySettings


def watching_options(command: Callable[..., None]) -> Callable[..., None]:
    """The options that `watch` has too."""
    options = [
        click.option("--monitor", "kinds", multiple=True, metavar="KIND", help="scan (the default), ring, wls or fcm."),
        click.option(
            "--ignore", multiple=True, metavar="COLUMN", help="Leave out this column, or a pattern such as 'Flag*'."
        ),
        click.option(
            "--factor", "factors", multiple=True, metavar="COLUMN", help="A possible cause, for ring to rank."
        ),
        click.option(
            "--grid", metavar="GRID", help="The grid, by name or file, to locate and diagnose each change on."
        ),
        click.option(
            "--noise",
            multiple=True,
            metavar="QUANTITY=SIGMA",
            callback=key_values,
            help="The meters' noise, such as vm_pu=0.001 or p_mw=1%. Default: estimated from the baseline.",
        ),
        click.option(
            "--map", "tag_map", metavar="FILE", help="A table of tag, channel, and optionally scale and sign."
        ),
        click.option("--resample", metavar="PERIOD", help="Put the readings on a regular clock, such as 10s or 15min."),
    ]
    for option in reversed(options):
        option(command)
    return command


@click.command(epilog="Where a file is ambiguous, the message names the --set tables.KEY=VALUE that settles it.")
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@click.option(
    "--baseline", metavar="N", help="Rows to learn from, or a time such as 14d. Default: 500, or a week that fits."
)
@watching_options
@click.option("--truth", metavar="FILE", help="Score against these events: a start each, by step or by time.")
@shared_options
def replay(files: tuple[str, ...], shared: Shared, **options: Any) -> None:
    """Watch a recording: CSV, TSV, Parquet or Excel files. The scenario.toml of a replay repeats it."""
    from gridsentry.cases.launcher.closing import run_to_folder
    from gridsentry.cases.plugins import load_plugins
    from gridsentry.cases.recordings.playback import Playback

    settings = settings_of(files, shared, **options)
    inputs = [*map(Path, files), *settings.input_files()]
    run_to_folder(lambda: Playback(settings, load_plugins(shared.plugin_files)), files[0], inputs, shared)


def settings_of(files: tuple[str, ...], shared: Shared, **options: Any) -> "ReplaySettings":
    from gridsentry.cases.recordings.settings import load_settings

    return load_settings(files, given_keys(**options) | shared.overrides)


def given_keys(
    *,
    baseline: str | None,
    ignore: tuple[str, ...],
    grid: str | None,
    noise: dict[str, Any],
    tag_map: str | None,
    resample: str | None,
    kinds: tuple[str, ...] = (),
    factors: tuple[str, ...] = (),
    truth: str | None = None,
) -> dict[str, Any]:
    """The options that were given, by the dotted keys of their settings."""
    from gridsentry.cases.recordings.settings import baseline_keys

    given = {
        **baseline_keys(baseline),
        "monitors": [{"kind": kind} for kind in kinds],
        "ignore": list(ignore),
        "meters.factors": list(factors),
        "truth": truth,
        "grid": grid,
        "map": tag_map,
        "resample": resample,
    } | {f"meters.noise.{key}": level for key, level in noise.items()}
    return {key: value for key, value in given.items() if value not in (None, [])}
