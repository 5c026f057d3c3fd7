"""Numbers as people write them: decimal commas, grouped thousands, and words for gaps."""

import unicodedata
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gridsentry.base.arrays import Floats
from gridsentry.cases.tables.cells import Cells, Column, is_text, mask
from gridsentry.cases.tables.options import TableOptions

# The usual words for a gap. Any other word in a column of numbers is a gap too, and is reported.
_GAPS = ["", "-", "--", "?", "NaN", "NA", "N/A", "#N/A", "#NV", "null", "none", "missing", "empty", "bad"]
GAP_WORDS = frozenset(spell(word) for word in _GAPS for spell in (str, str.lower, str.upper, str.title))

_MARKS = {"point": ".", "comma": ","}
# Semicolons separate fields where the comma is the decimal mark.
_USUAL_MARKS = {";": ",", "\t": "."}
_EXPONENT = r"([eE][-+]?\d+)?"
# For each decimal mark: every number written with it, and those that cannot be read with the other.
_NUMBERS = {
    mark: rf"[-+]?((\d+|[1-9]\d{{0,2}}([{group}]\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+){_EXPONENT}"
    for mark, group in (".,", ",.")
}
PROOFS = {
    mark: rf"[-+]?(\d*[{mark}](\d{{1,2}}|\d{{4,}})|(0|\d{{4,}}|\d+([{group}]\d{{3}})+)?[{mark}]\d+"
    rf"|\d[{mark}]\d+[eE][-+]?\d+){_EXPONENT}"
    for mark, group in (".,", ",.")
}
# Typographic minus signs, currencies, spaces and apostrophes between thousands, and (12) and 12- for -12.
_RESPELLINGS = (
    (r"[−–]", "-"),
    (r" ?[$€£] ?", ""),
    (r"(\d)[ '’](\d{3})", r"\1\2"),
    (r"(\d)[ '’](\d{3})", r"\1\2"),
    (r"^\(([\d.,]+)\)$|^([\d.,]+)-$", r"-\1\2"),
    (r'^"(.*)"$', r"\1"),
)
_WITH_UNIT = r"^(?P<number>[-+]?[\d.,]*\d) ?(?P<unit>[\p{L}%°][\p{L}/.]*)$"
# With the positions of a switch in German, French, Spanish, Italian and Dutch.
_TRUE = ("true", "yes", "on", "closed", "close", "wahr", "ein", "geschlossen", "fermé", "cerrado", "chiuso", "dicht")
_FALSE = ("false", "no", "off", "open", "opened", "falsch", "aus", "offen", "ouvert", "abierto", "aperto")


def matches(text: Column, pattern: str) -> Column:
    return pc.match_substring_regex(text, f"^(?:{pattern})$")


def to_flags(column: Column) -> Floats | None:
    """1 and 0 for a column of true and false; None for any other column."""
    if pa.types.is_boolean(column.type):
        return _floats(column)
    if not is_text(column):
        return None
    known = {*_TRUE, *_FALSE, "0", "1", *GAP_WORDS}
    for part in (column[:100], column):
        words = {word.lower() for word in part.unique().drop_null().to_pylist()}
        if not words <= known:
            return None
    if words <= {"0", "1", *GAP_WORDS}:
        return None
    return flag_values(column, digits=True)


def flag_values(text: Column, *, digits: bool = False) -> Floats:
    """1 and 0 for the words for true and false, and for those `digits` if asked; NaN for anything else."""
    lower = pc.utf8_lower(text)
    true = mask(pc.is_in(lower, pa.array(_TRUE + ("1",) * digits)))
    false = mask(pc.is_in(lower, pa.array(_FALSE + ("0",) * digits)))
    return np.where(true | false, true, np.nan)


def to_numbers(cells: Cells, name: str, options: TableOptions, *, required: bool = False) -> Floats | None:
    """A column's numbers, with NaN for gaps. None for a column of text, unless numbers are `required`."""
    column = cells.columns[name]
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        return _floats(column)
    if not is_text(column):
        return None
    text = pc.if_else(pc.is_in(column, pa.array(GAP_WORDS)), None, column)
    marks = _proved_marks(cells) or ({"."} if cells.separator == "," else set())
    with suppress(pa.ArrowInvalid):
        if marks == {"."}:
            return _floats(text)
        if marks == {","} and not pc.any(pc.match_substring(text, ".")).as_py():
            return _floats(pc.replace_substring(text, ",", "."))

    # Tags and other text repeat, so each spelling is looked at once.
    encoded = text.combine_chunks().dictionary_encode()
    spellings = _respelled(encoded.dictionary)
    codes = pc.fill_null(encoded.indices, len(spellings)).to_numpy()
    counts = np.bincount(codes, minlength=len(spellings) + 1)[:-1]
    fits = {mark: mask(matches(spellings, pattern)) for mark, pattern in _NUMBERS.items()}
    numeric = fits["."] | fits[","]
    mostly_words = counts[~numeric].sum() > counts[numeric].sum() and (~numeric).sum() >= numeric.sum()
    if mostly_words and not required:
        return None

    def first_row(among: np.ndarray) -> int:
        return int(np.argmax(codes == np.argmax(among)))

    mark = max(".,", key=lambda mark: counts[fits[mark]].sum())
    doubtful = numeric & mask(pc.match_substring_regex(spellings, "[.,]"))
    if doubtful.any() and (fits["."] == fits[","]).all():
        written = "," if mask(pc.match_substring(spellings, ","))[numeric].any() else "."
        mark = _settle_mark(cells, name, first_row(doubtful), written, (doubtful == numeric).all(), options)
    wrong = ~fits[mark] & (required | mask(pc.match_substring_regex(spellings, r"^[^#]*\d")))
    if wrong.any():
        remedy = "Correct it." if required else "Correct it, empty the cell, or leave the column out."
        raise cells.error(first_row(wrong), name, f"is not a number like the others. {remedy}")
    if not numeric.all():
        cells.note_gap_word(name, spellings[int(np.argmin(numeric))].as_py())
    digits = pc.replace_substring(pc.if_else(numeric, spellings, None), "," if mark == "." else ".", "")
    return np.append(_floats(pc.replace_substring(digits, ",", ".")), np.nan)[codes]


def required_numbers(cells: Cells, name: str, options: TableOptions) -> Floats:
    """A column that must hold numbers, or be empty."""
    numbers = to_numbers(cells, name, options, required=True)
    if numbers is None:
        raise cells.error(0, name, "is not a number. Correct it.")
    return numbers


def _floats(column: Column) -> Floats:
    values = np.asarray(pc.cast(column, pa.float64(), safe=False), dtype=float)
    infinite = np.isinf(values)
    return np.where(infinite, np.nan, values) if infinite.any() else values


def _respelled(spellings: pa.Array) -> pa.Array:
    if mask(matches(spellings, r"-?[\d.,]+|[A-Za-z #/!]+")).all():
        return spellings
    if not pc.all(pc.string_is_ascii(spellings)).as_py():
        spellings = pa.array([unicodedata.normalize("NFKC", text) for text in spellings.to_pylist()])
    for pattern, replacement in _RESPELLINGS:
        spellings = pc.replace_substring_regex(spellings, pattern, replacement)
    # A unit is dropped only where every number has the same one.
    parts = pc.extract_regex(spellings, _WITH_UNIT)
    units = pc.struct_field(parts, "unit").drop_null()
    if len(units.unique()) == 1 and len(units) == mask(pc.match_substring_regex(spellings, r"\d")).sum():
        return pc.coalesce(pc.struct_field(parts, "number"), spellings)
    return spellings


def _settle_mark(cells: Cells, name: str, row: int, written: str, always: bool, options: TableOptions) -> str:
    """The decimal mark of a column whose numbers all read both ways, as 1.234 does; `always` if each has a mark."""
    marks = _proved_marks(cells) | ({"."} if cells.separator == "," and written == "." else set())
    if len(marks) == 1:
        return marks.pop()
    if options.decimal:
        return _MARKS[options.decimal]
    if always and not marks and written == _USUAL_MARKS.get(cells.separator):
        note = f"Every number has three digits after {written!r}, read as decimals; tables.decimal can say otherwise."
        cells.notes += [note] * (note not in cells.notes)
        return written
    raise cells.error(
        row,
        name,
        "could be a fraction or thousands. Name the decimal mark with --set tables.decimal=point or "
        "--set tables.decimal=comma.",
    )


def _proved_marks(cells: Cells) -> set[str]:
    """The decimal marks that some cell of the file proves, as 0,5 proves the comma."""
    if cells.decimal_marks is None:
        texts = list(filter(is_text, cells.columns.values()))
        cells.decimal_marks = {
            mark for mark, proof in PROOFS.items() if any(pc.any(matches(text, proof)).as_py() for text in texts)
        }
    return cells.decimal_marks
