"""The `gridsentry` command. Each command imports what it needs when it runs, so that help comes at once."""

import logging
import signal
import sys
from contextlib import suppress
from typing import Any

import click

from gridsentry import __version__
from gridsentry.base.errors import InputError
from gridsentry.base.garbage import collect_seldom, skip_collection_at_exit
from gridsentry.base.interrupts import Interrupted, interruptible
from gridsentry.cases.launcher.audit import audit
from gridsentry.cases.launcher.cases import list_cases, show
from gridsentry.cases.launcher.plan import plan
from gridsentry.cases.launcher.replay import replay
from gridsentry.cases.launcher.report import report
from gridsentry.cases.launcher.run import run
from gridsentry.cases.launcher.sweep import sweep
from gridsentry.cases.launcher.validate import validate
from gridsentry.cases.launcher.watch import watch

# As in a shell, the exit status after a signal is this plus the signal's number.
SIGNALLED = 128


class _Launcher(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        """Turn what is not our fault into a message and an exit status."""
        try:
            with interruptible():
                return super().invoke(ctx)
        except InputError as error:
            raise click.ClickException(str(error)) from None
        except BrokenPipeError:
            raise
        except OSError as error:
            raise click.ClickException(f"A file could not be read or written: {error}") from None
        except MemoryError:
            raise click.ClickException("Out of memory. Use fewer steps or meters, or set keep_steps.") from None
        except KeyboardInterrupt as interrupt:
            click.echo("Interrupted.", err=True)
            ctx.exit(SIGNALLED + (interrupt.signal_number if isinstance(interrupt, Interrupted) else signal.SIGINT))


class _StandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # A terminal or pipe that has been closed must not stop the work, or its saving.
        with suppress(OSError):
            # Looked up each time, because a progress bar redirects it while it shows.
            click.echo(self.format(record), sys.stderr)


@click.group(cls=_Launcher, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="gridsentry")
@click.option("-v", "--verbose", is_flag=True, help="Also log details, such as where a monitor raised.")
def main(verbose: bool) -> None:
    """Inject events into a power grid, watch its meters with online monitors, and score what they find.

    Start with: gridsentry run quickstart
    """
    collect_seldom()
    skip_collection_at_exit()
    ours = logging.getLogger("gridsentry")
    ours.handlers = [_StandardError()]
    ours.setLevel(logging.DEBUG if verbose else logging.INFO)
    # It logs each unsolved step as an error; the closing lines count them instead.
    logging.getLogger("pandapower.timeseries.run_time_series").disabled = not verbose


for _command in (list_cases, show, run, replay, watch, audit, plan, sweep, report, validate):
    main.add_command(_command)
