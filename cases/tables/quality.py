"""The column that says whether readings are good."""

import re

import numpy as np
import pyarrow.compute as pc

from gridsentry.base.arrays import Flags
from gridsentry.cases.tables.cells import Cells, Column, is_text, mask, plain

QUALITY_NAMES = ("quality", "status", "state", "flag", "qualität")
_QUALITY = re.compile(r"(.*?)[./:(\[]?(quality|qualität|status)[)\]]?(\(\d+\)|\.\d+)?")
_BAD_WORDS = r"(?i)^(bad|invalid|fail|error|ungültig)"
# OPC's codes: from 192 a reading is good, from 64 uncertain, and below that bad.
_OPC_GOOD, _OPC_UNCERTAIN = 192, 64
# In OPC UA, 0 is good, and the highest of 32 bits marks a reading as bad.
_OPC_UA_BAD = 2**31


def quality_columns(cells: Cells) -> dict[str, str]:
    """For columns of a wide table, that of their quality: one that is named for them, or follows them."""
    names, found = list(cells.columns), {}
    by_spelling = {plain(name): name for name in names}
    named = [(at, match) for at, name in enumerate(names) if (match := _QUALITY.fullmatch(plain(name)))]
    for at, match in named:
        # A plant's status is no verdict on a meter, and one quality may stand for a whole row.
        follows = at and not match[1] and (len(named) > 1 or len(names) == 2) and match[2] != "status"
        if owner := (
            names[at - 1] if follows else match[1] and by_spelling.get(match[1], by_spelling.get(f"{match[1]}value"))
        ):
            found[owner] = names[at]
    return found


def bad_readings(cells: Cells, quality: str) -> Flags | None:
    """The rows that the column marks as bad; None if it holds neither words nor OPC's codes."""
    column = cells.columns[quality]
    codes = _opc_codes(column)
    if codes is None and not is_text(column):
        return None
    bad = says_bad(column) if codes is None else codes < _OPC_UNCERTAIN
    if bad.any():
        cells.notes.append(f"{bad.sum():,} readings that {quality!r} marks as bad are gaps.")
    return bad


def marked_bad(text: Column) -> Flags:
    """For a few rows of a column that is known to hold words or OPC's codes."""
    codes = pc.if_else(pc.match_substring_regex(text, r"^\d{1,3}(\.0)?$"), text, None).cast("float64")
    return says_bad(text) | mask(pc.less(codes, _OPC_UNCERTAIN))


def says_bad(text: Column) -> Flags:
    return mask(pc.match_substring_regex(text, _BAD_WORDS))


def is_bad(quality: object) -> bool:
    return quality is False or (isinstance(quality, str) and re.match(_BAD_WORDS, quality) is not None)


class Qualities:
    """Judges a feed's readings one at a time. A low number is good in many systems, so it is bad only after 192."""

    def __init__(self) -> None:
        self._is_opc = False

    def is_bad(self, quality: object) -> bool:
        if isinstance(quality, str) and quality.isdecimal() and len(quality) <= len(str(_OPC_UA_BAD)):
            quality = int(quality)
        if isinstance(quality, bool) or not isinstance(quality, int | float):
            return is_bad(quality)
        self._is_opc |= quality == _OPC_GOOD
        return quality >= _OPC_UA_BAD or (self._is_opc and quality < _OPC_UNCERTAIN)


def _opc_codes(column: Column) -> np.ndarray | None:
    seen = {str(code).removesuffix(".0") for code in column.unique().drop_null().to_pylist()}
    if str(_OPC_GOOD) in seen and all(code.isascii() and code.isdigit() and float(code) < 256 for code in seen):
        return np.asarray(column.cast("float64"), dtype=float)
    return None
