"""Whether a file's last line, which has no line end, was cut short while it was written or copied.

Many programs end a whole file without a line end, so that alone is no evidence. A cut shows in a line that has fewer
fields than the others, or whose last cell is only the start of what its column holds.
"""

import re
from collections.abc import Sequence

from gridsentry.cases.tables.layout import Row, is_datum

_NUMBER = re.compile(r"(?P<whole>[-+]?\d[\d.,]*?)([.,](?P<decimals>\d*))?([eE](?P<sign>[-+]?)(?P<exponent>\d+))?")
_HALF_A_NUMBER = re.compile(r"[-+]|[-+]?\d[\d.,]*([.,]|[eE][-+]?)")
# The fewer cells a column has, the less it shows how its numbers are written.
_FEW_CELLS, _MANY_CELLS = 8, 50


def is_unfinished(last: Row, earlier: Sequence[Row]) -> bool:
    """Judge the `last` row by the rows of data before it."""
    if not earlier or not any(last):
        return False
    if len(last) < min(map(len, earlier)):
        return len(last) > 1 or last[0][:1].isdigit() or any(row[0].startswith(last[0]) for row in earlier)
    column = [row[len(last) - 1] for row in earlier if len(row) >= len(last)]
    cell = last[-1]
    if not column or cell in column:
        return False
    numbers = [number for number in map(_NUMBER.fullmatch, column) if number]
    if 2 * len(numbers) <= sum(map(bool, column)):
        return _is_cut_text(cell, column)
    if _HALF_A_NUMBER.fullmatch(cell):
        return not any(map(_HALF_A_NUMBER.fullmatch, column))
    number = _NUMBER.fullmatch(cell)
    return number is not None and _is_cut_number(number, numbers)


def _is_cut_number(number: re.Match[str], column: list[re.Match[str]]) -> bool:
    """Whether a number breaks its column's format, or is an outlier only for want of its last digits."""
    if len(number["exponent"] or "") < min(len(other["exponent"] or "") for other in column):
        return True
    decimals = [other["decimals"] or "" for other in column]
    fewest, most = min(map(len, decimals)), max(map(len, decimals))
    recent = column[-_MANY_CELLS:]
    begins_another = any(other[0].startswith(number[0]) for other in recent)
    is_outlier = begins_another and 0 < _size(number) < min(map(_size, recent))
    # A reading is seldom so round as to lose its mark, unless it has fallen to 0.
    lost_its_mark = fewest > 0 and most > 1 and number[0] == number["whole"] != "0"
    if len(column) < _FEW_CELLS:
        return lost_its_mark and is_outlier
    # Whoever writes 229.470 writes every decimal.
    is_padded = fewest == most and any(digits.endswith("0") for digits in decimals)
    lost_decimals = is_padded and len(number["decimals"] or "") < fewest
    return lost_decimals or is_outlier or (lost_its_mark and (begins_another or len(column) >= _MANY_CELLS))


def _size(number: re.Match[str]) -> float:
    whole = re.sub(r"\D", "", number["whole"])
    return float(f"{whole}.{number['decimals'] or ''}e{number['sign'] or ''}{number['exponent'] or 0}")


def _is_cut_text(cell: str, column: list[str]) -> bool:
    """A time, a tag or a quality that is the start of an earlier one, or a time with fewer digits than any."""
    if not all(column):
        return False
    if is_datum(column[-1]):
        return _digit_groups(cell) < min(map(_digit_groups, column)) or len(cell) < min(map(len, column))
    return len(set(column)) < len(column) and any(other.startswith(cell) for other in column)


def _digit_groups(text: str) -> int:
    return len(re.findall(r"\d+", text))
