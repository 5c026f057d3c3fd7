"""Tables on standard output, and progress on standard error."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager

from rich import box
from rich.console import Console, RenderableType
from rich.progress import MofNCompleteColumn, Progress
from rich.table import Table
from rich.text import Text

from gridsentry.base.wording import printable
from gridsentry.results.flaws import flaws_text

# A pipe or a file has no width, and a wrapped cell could not be searched for.
UNBOUNDED_WIDTH = 1000
COLUMN_GAP, INDENT = 3, 4


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]], keys: int = 0) -> None:
    """Cells are plain text, whatever users' names hold.

    With `keys`, a table that is too wide is printed in parts, each of which repeats that many first columns.
    """
    console, cells = _standard_output(), [list(map(_plain, row)) for row in rows]
    console.print(Text(f"\n{title}", "bold"))
    for number, columns in enumerate(_parts(header, cells, keys, console.width) if keys else [range(len(header))]):
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for column in columns:
            table.add_column(_plain(header[column]), overflow="fold")
        for row in cells:
            table.add_row(*(row[column] for column in columns))
        console.line(bool(number))
        console.print(table)


def _parts(header: Sequence[str], cells: Sequence[Sequence[Text]], keys: int, width: int) -> Iterator[Sequence[int]]:
    widths = [
        COLUMN_GAP + max(text.cell_len for text in column) for column in zip(map(_plain, header), *cells, strict=True)
    ]
    part = list(range(keys))
    for column in range(keys, len(header)):
        if part[keys:] and sum(widths[shown] for shown in (*part, column)) > width + COLUMN_GAP:
            yield part
            part = part[:keys]
        part.append(column)
    yield part


def print_list(title: str, items: Sequence[tuple[str, str]]) -> None:
    """Numbered paragraphs, each under its heading."""
    console = _standard_output()
    console.print(Text(f"\n{title}", "bold"))
    for number, (heading, text) in enumerate(items, 1):
        console.print(Text(f"\n{number:2}. {printable(heading)}", "bold"))
        for line in _plain(text).wrap(console, console.width - INDENT):
            console.print(" " * INDENT + line.plain.rstrip(), markup=False, highlight=False, emoji=False)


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


def working(what: str) -> AbstractContextManager[object]:
    """A spinner, for work that cannot be counted."""
    return Console(stderr=True).status(what)


def _standard_output() -> Console:
    return Console(width=None if sys.stdout.isatty() else UNBOUNDED_WIDTH)


def _plain(cell: object) -> Text:
    return Text(printable(cell))
