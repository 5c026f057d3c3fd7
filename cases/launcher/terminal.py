"""Tables on standard output, and progress on standard error."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from rich import box
from rich.console import Console, RenderableType
from rich.progress import MofNCompleteColumn, Progress
from rich.table import Table
from rich.text import Text

from gridsentry.base.wording import printable
from gridsentry.results.flaws import flaws_text

# A pipe or a file has no width, and a wrapped cell could not be searched for.
UNBOUNDED_WIDTH = 1000


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Cells are plain text, whatever users' names hold."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for name in header:
        table.add_column(_plain(name), overflow="fold")
    for row in rows:
        table.add_row(*map(_plain, row))
    _standard_output().print(Text(f"\n{title}", "bold"), table, sep="\n")


def print_flaws(monitors: Mapping[str, Mapping[str, str]]) -> None:
    """A line for each monitor that has flaws, where the eye ends."""
    if lines := [printable(f"Beware: {flaws_text(name, found)}") for name, found in monitors.items() if found]:
        _standard_output().print(Text("\n".join(["", *lines]), "bold red"))


@contextmanager
def progress_bar(what: str, total: int, done: Callable[[], int]) -> Iterator[None]:
    """The bar asks `done` a few times a second, so that the work itself pays nothing for it."""

    class Polling(Progress):
        def get_renderables(self) -> Iterable[RenderableType]:
            for task in self.task_ids:
                self.update(task, completed=done())
            return super().get_renderables()

    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Polling(*columns, console=console, refresh_per_second=4, redirect_stdout=False) as bar:
        bar.add_task(what, total=total)
        yield


def _standard_output() -> Console:
    return Console(width=None if sys.stdout.isatty() else UNBOUNDED_WIDTH)


def _plain(cell: object) -> Text:
    return Text(printable(cell))
