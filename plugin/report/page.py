"""The shell that all reports share: templates, style and tables.

A report is a template that fills the shell, rendered by `render_page(path, title="…", scores=Table(…), …)`:

    {% extends "page.html.jinja" %}
    {% from "macros.html.jinja" import figure, figures, table %}
    {% block body %}<h2>Scores</h2>{{ table(scores) }}{{ figure(curve) }}{% endblock %}

`table` takes a `Table`, `figure` a `Picture` from `gridsentry.report.figures`, and `figures` a list of them.
Every value is escaped, so users' text needs no care.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Literal

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from gridsentry import __version__

TEMPLATES = Path(__file__).parent / "templates"
# About a screen. Further rows are folded away.
ROWS_UNFOLDED = 20
Tone = Literal["", "good", "weak", "bad"]


@dataclass(frozen=True)
class Cell:
    """A cell with more than text: a smaller second line, a link within the page, or a tone, which adds ✓, ~ or ✗."""

    text: str
    note: str = ""
    tone: Tone = ""
    anchor: str = ""


@dataclass(frozen=True)
class Table:
    """Rows of text or `Cell`s. Columns from `numbers_from` on are aligned right; `note` stands below."""

    header: Sequence[str]
    rows: Sequence[Sequence[str | Cell]]
    note: str = ""
    numbers_from: int | None = None
    unfolded: int = ROWS_UNFOLDED

    @cached_property
    def is_filled(self) -> list[bool]:
        """Whether each column holds anything. The others are not shown."""
        return [not self.rows or any(row[column] != "" for row in self.rows) for column in range(len(self.header))]


def render_page(template: Path, title: str, subtitle: str = "", **values: object) -> str:
    """Render a template file, which may extend and import the shared ones."""
    page = _environment(template.parent).get_template(template.name)
    return page.render(title=title, subtitle=subtitle, version=__version__, **values)


@cache
def _environment(folder: Path) -> Environment:
    """It keeps the templates that it has compiled."""
    return Environment(
        loader=FileSystemLoader([folder, TEMPLATES]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
