"""How a CSV feed is written, as its first lines show. The reader of recordings decides it, and it then stays."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from gridsentry.base.errors import InputError
from gridsentry.cases.tables.cells import Cells, is_text, text_of
from gridsentry.cases.tables.long import steps_of_long_table, tag_columns, value_columns
from gridsentry.cases.tables.options import TableOptions
from gridsentry.cases.tables.parser import split_fields
from gridsentry.cases.tables.quality import QUALITY_NAMES, bad_readings, quality_columns
from gridsentry.cases.tables.read import IGNORED, parts_of, read_cells
from gridsentry.cases.tables.readings import Part, Readings
from gridsentry.cases.tables.time_column import take_time

# So many lines among the first may be spoilt, as by a writer that was stopped in the middle of one.
MAX_SPOILT_LINES = 10
_NAMED_LINE = re.compile(r", line (\d+)[,:]")


@dataclass(frozen=True)
class TextFormat:
    separator: str
    # The columns' names, the lines that give them, and the number of lines above the data.
    names: Sequence[str]
    header: Sequence[str]
    skipped: int
    decimal_marks: Sequence[str]
    time_columns: Sequence[str]
    # Only a long table has these.
    tag_columns: Sequence[str]
    value_columns: Sequence[str]
    # For columns of values, that of their quality.
    qualities: dict[str, str]


def read_head(
    name: str, lines: Sequence[str], options: TableOptions, ignore: Collection[str], keep: Collection[str]
) -> tuple[Part, TextFormat]:
    """The readings in these lines, without those of spoilt or repeated ones, and their format."""
    if any("\ufffd" in line or "\0" in line for line in lines[:2]):
        raise InputError(
            f"{name} is not {options.encoding.removesuffix('-sig')} text. A watch reads CSV: save it as CSV UTF-8, "
            "or name its encoding, as in --set tables.encoding=cp1252 (or utf-16)."
        )
    sound, errors = [line.replace("\0", "") for line in lines], list[str]()
    with TemporaryDirectory() as folder:
        path = Path(folder) / "feed.csv"
        while len(errors) <= MAX_SPOILT_LINES:
            path.write_text("\n".join([*sound, ""]), "utf-8")
            try:
                cells = replace(read_cells(path, replace(options, encoding="utf-8")), source=name)
                part, form = _read(cells, sound, options, ignore, keep)
                # Rows that come twice would pass for a coarse clock, and halve the period.
                distinct = _without_repeats(sound, form.skipped) if form.time_columns else sound
                if distinct == sound:
                    return part, replace(form, skipped=_above_data(lines, sound, form.skipped))
                sound = distinct
                continue
            except InputError as error:
                errors.append(str(error).replace(str(path), name))
            # What is ambiguous is no flaw of one line.
            if not (found := _NAMED_LINE.search(errors[-1])) or re.search(r"tables\.(dates|decimal)", errors[-1]):
                raise InputError(errors[-1] if found else errors[0])
            sound[int(found[1]) - 1] = ""
    raise InputError(errors[0])


def _above_data(lines: Sequence[str], sound: Sequence[str], skipped: int) -> int:
    """Spoilt lines at the top of the data are data too, of which the feed's reader keeps what it can."""
    while skipped and lines[skipped - 1] and not sound[skipped - 1]:
        skipped -= 1
    return skipped


def _without_repeats(lines: list[str], skipped: int) -> list[str]:
    """Every line keeps its number."""
    firsts: dict[str, int] = {}
    return [line * (place < skipped or firsts.setdefault(line, place) == place) for place, line in enumerate(lines)]


def _is_quality(cells: Cells, name: str) -> bool:
    """Numbers are a quality only if they are OPC's codes, where 0 is bad. Elsewhere it may be good."""
    column = cells.columns[name]
    has_numbers = not is_text(column) or any(map(str.isdigit, column.drop_null().unique().to_pylist()))
    return bad_readings(cells, name) is not None and (not has_numbers or "192" in text_of(column.unique()))


def _read(
    cells: Cells, lines: Sequence[str], options: TableOptions, ignore: Collection[str], keep: Collection[str]
) -> tuple[Part, TextFormat]:
    part, *others = parts_of(replace(cells, columns=dict(cells.columns)), options, ignore=ignore, keep=keep)
    if others:
        raise InputError(
            f"{cells.source} has a time column for each tag, which cannot grow by rows. "
            "Write it as rows of time, tag and value, or take one for all with --set tables.time_column=NAME."
        )
    names, skipped = list(cells.columns), int(cells.lines[0]) - 1
    for ignored in set(names).intersection(name for name, why in part.left_out.items() if why == IGNORED):
        cells.remove(ignored)
    untimed = list(cells.columns)
    time = take_time(cells, options)
    time = steps_of_long_table(cells, options) if time is None else time
    times = [column for column in untimed if column not in cells.columns]
    tags = tag_columns(cells, time, options) if time is not None and isinstance(part, Readings) else []
    values = value_columns(cells, tags, options) if tags else []
    quality = cells.find(QUALITY_NAMES)
    named = dict.fromkeys(values if quality else (), str(quality)) if tags else quality_columns(cells)
    qualities = {owner: one for owner, one in named.items() if one not in keep and _is_quality(cells, one)}
    filled = Counter({line: sum(map(bool, split_fields(line, cells.separator))) for line in lines[:skipped]})
    header = [line for line, count in filled.items() if count > max(filled.values()) / 2]
    marks = sorted(cells.decimal_marks or ())
    return part, TextFormat(cells.separator, names, header, skipped, marks, times, tags, values, qualities)
