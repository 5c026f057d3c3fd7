"""`gridsentry watch`."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Any

import click

from gridsentry.cases.launcher.options import plugin_option, set_option
from gridsentry.cases.launcher.replay import given_keys, watching_options

if TYPE_CHECKING:
    from gridsentry.cases.live.service import Status

# As in a shell, after SIGPIPE.
PIPE_CLOSED = 141


@click.command(
    epilog="SOURCE is a CSV file that grows, - for standard input, mqtt://HOST:PORT/TOPIC (mqtts:// for TLS) or "
    "c37118://HOST:PORT/IDCODE. On a restart, the options default to those of the state."
)
@click.argument("source")
@click.option(
    "--state", type=Path, required=True, metavar="DIR", help="Where all that is learnt, and alerts, are kept."
)
@click.option("--baseline", metavar="N", help="Steps to learn from, or a time such as 14d. Default: 500, or a week.")
@watching_options
@click.option("--publish", metavar="mqtt://HOST:PORT/TOPIC", help="Also send each alert to this topic.")
@click.option("--once", is_flag=True, help="Stop at the end of the file, and do not wait for more.")
@plugin_option
@set_option
def watch(
    source: str,
    state: Path,
    publish: str | None,
    once: bool,
    plugin_files: tuple[Path, ...],
    overrides: dict[str, Any],
    **options: Any,
) -> None:
    """Watch a live feed, through restarts. Each alert is a line of JSON on standard output."""
    from gridsentry.cases.live import api
    from gridsentry.cases.plugins import load_plugins

    stop, failures = Event(), list[OSError]()

    def print_alert(alert: dict[str, Any]) -> None:
        try:
            _print(json.dumps(alert))
        except OSError as error:
            failures.append(error)
            stop.set()

    given, plugins = given_keys(**options) | overrides, load_plugins(plugin_files)
    with _status_line() as show:
        api.watch(
            source,
            state,
            overrides=given,
            on_alert=print_alert,
            on_status=show,
            publish=publish,
            once=once,
            stop=stop,
            plugins=plugins,
        )
    if failures:
        click.echo(
            f"Error: Alerts can no longer be written to standard output: {failures[0].strerror}. "
            f"The last {len(failures)} are only in {state / 'alerts.jsonl'}.",
            err=True,
        )
        sys.exit(PIPE_CLOSED if isinstance(failures[0], BrokenPipeError) else 1)


def _print(line: str) -> None:
    click.echo(line, sys.stdout)


def status_text(status: "Status") -> str:
    from gridsentry.base.wording import counted, printable
    from gridsentry.cases.live.saved import counts_text

    if status.steps < status.baseline_steps:
        parts = [f"Learning: {status.steps:,} of {status.baseline_steps:,} steps"]
    else:
        parts = [f"Watching {counted(status.channels, 'channel')}: {counted(status.steps, 'step')}"]
    parts += [f"the last at {status.time}"] * (status.time is not None)
    lines = [f"{', '.join(parts)}. {counted(status.alerts, 'alert')}, {status.open_alerts} open."]
    lines += [f"The feed is lost: {status.trouble}"] * bool(status.trouble)
    lines += ["It cannot keep up with the feed."] * status.is_behind
    lines += [f"Handled: {counts_text(status.counts)}."] * bool(status.counts)
    return "\n".join(map(printable, lines))


@contextmanager
def _status_line() -> Iterator[Callable[["Status"], None]]:
    """A terminal shows the status all the time. Anything else gets it once, at the end."""
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    latest: list[Status] = []

    def remember(status: "Status") -> None:
        latest[:] = [status]

    def text() -> Text:
        return Text("".join(map(status_text, latest[:1])), no_wrap=False, overflow="fold")

    # An alert that shares the terminal is printed above the status, and stays one line.
    console, shares = Console(stderr=True, soft_wrap=True), sys.stdout.isatty()
    live = Live(console=console, get_renderable=text, refresh_per_second=4, redirect_stdout=shares)
    try:
        with live if console.is_terminal else nullcontext():
            yield remember
    finally:
        if latest and not console.is_terminal:
            with suppress(OSError):
                click.echo(status_text(latest[0]), err=True)
