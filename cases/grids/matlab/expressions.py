"""Work out a MATLAB expression while reading it, by recursive descent."""

import re
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from gridsentry.cases.grids.matlab import matrices
from gridsentry.cases.grids.matlab.matrices import FUNCTIONS, OPERATORS, Matrix, Subscript, UnreadableError, matrix
from gridsentry.cases.grids.matlab.statements import CONTINUED

NAME = re.compile(r"[A-Za-z]\w*(?:\.[A-Za-z]\w*)*", re.ASCII)
_SPACE = re.compile(rf"[ \t{CONTINUED}]*")
# In `1./x` the point belongs to the operator.
_NUMBER = re.compile(r"(\d+(\.(?![*/^'])\d*)?|\.\d+)([eEdD][-+]?\d+)?(?![\w.]\w|\w)", re.ASCII)
_PLAIN_ROW = re.compile(rf"[-+\d.eE, \t{CONTINUED}]*+(?=[;\n\]])")
_PLAIN_MATRIX = re.compile(r"\s*+([-+\d.][-+\d.eE,;\s]*+)\]")
_PLAIN_SEPARATORS = str.maketrans({",": " ", CONTINUED: " ", ";": "\n"})
_OPERATOR = re.compile(r"\|\||&&|[=~!<>]=|\.[*/^']|[-+*/^<>&|:']")
# From the loosest to the tightest. Signs and powers bind tighter still.
_LEVELS = (("||",), ("&&",), ("|",), ("&",), ("==", "~=", "!=", "<", "<=", ">", ">="), (":",), ("+", "-"))
_PRODUCTS = ("*", "/", ".*", "./")
_LONE_COLON = re.compile(r":\s*(?=[,)])")


class Expression:
    """`variable` gives a name's value, or None if it has none. `spend` is told the size of each result."""

    def __init__(self, text: str, variable: Callable[[str], Matrix | None], spend: Callable[[int], None]) -> None:
        self._text, self._variable, self._spend = text, variable, spend
        self.position = 0
        # Directly inside square brackets, a space can separate two elements.
        self._in_row = False
        self._end: int | None = None

    def value(self) -> Matrix:
        value = self._binary()
        self._finish()
        return value

    def subscripts(self, of: Matrix) -> list[Subscript]:
        """Read a text such as `(:, 3)`."""
        self._expect("(")
        subscripts = self._arguments(of)
        self._finish()
        return subscripts

    def _binary(self, level: int = 0) -> Matrix:
        if level > len(_LEVELS):
            return self._signed(self._power)
        signs = _LEVELS[level] if level < len(_LEVELS) else _PRODUCTS
        value = self._binary(level + 1)
        while sign := self._operator(signs):
            right = self._binary(level + 1)
            if sign == ":":
                step, last = (right, self._binary(level + 1)) if self._operator(signs) else (matrix(1), right)
                value = self._spent(matrices.span(*map(matrices.scalar, (value, step, last))))
            else:
                value = self._spent(OPERATORS[sign](value, right))
        return value

    def _signed(self, operand: Callable[[], Matrix]) -> Matrix:
        for sign, function in (("-", np.negative), ("+", np.positive), ("~", np.logical_not), ("!", np.logical_not)):
            if self._take(sign):
                return self._spent(matrices.elementwise(function, self._signed(operand)))
        return operand()

    def _power(self) -> Matrix:
        value = self._operand()
        while sign := self._operator(("^", ".^", "'", ".'")):
            value = value.T if "'" in sign else self._spent(OPERATORS[sign](value, self._signed(self._operand)))
        return value

    def _operand(self) -> Matrix:
        if self._take("["):
            return self._spent(self._rows())
        if self._take("("):
            in_row, self._in_row = self._in_row, False
            value = self._binary()
            self._expect(")")
            self._in_row = in_row
            return value
        if number := self._match(_NUMBER):
            return matrix(float(number.lower().replace("d", "e")))
        if name := self._match(NAME):
            return self._spent(self._named(name))
        raise self._unexpected()

    def _named(self, name: str) -> Matrix:
        if name == "end" and self._end is not None:
            return matrix(self._end)
        value = self._variable(name)
        if value is None and name not in FUNCTIONS:
            raise UnreadableError(f"`{name}` is neither a number that the file gives nor plain arithmetic")
        has_arguments = (not self._in_row or self._text.startswith("(", self.position)) and self._take("(")
        if value is not None:
            return matrices.pick(value, self._arguments(value)) if has_arguments else value
        try:
            return FUNCTIONS[name](*self._arguments(None) if has_arguments else ())
        except TypeError:
            raise UnreadableError(f"`{name}` is not known with these arguments") from None

    def _arguments(self, indexed: Matrix | None) -> list[Subscript]:
        """Read up to the closing bracket. Only an index may be a lone colon, and gives `end` a meaning."""
        outer, self._in_row = (self._in_row, self._end), False
        arguments: list[Subscript] = []
        while not self._take(")"):
            if arguments:
                self._expect(",")
            if indexed is not None:
                self._end = indexed.shape[1] if arguments else len(indexed) if self._comma_follows() else indexed.size
            is_colon = indexed is not None and self._match(_LONE_COLON)
            arguments.append(None if is_colon else self._binary())
        self._in_row, self._end = outer
        return arguments

    def _comma_follows(self) -> bool:
        depth = 0
        for mark in re.compile(r"[(\[\]),]").finditer(self._text, self.position):
            depth += (mark[0] in "([") - (mark[0] in ")]")
            if depth < 0 or (not depth and mark[0] == ","):
                break
        return not depth

    def _rows(self) -> Matrix:
        if plain := _PLAIN_MATRIX.match(self._text, self.position):
            lines = plain[1].translate(_PLAIN_SEPARATORS).split("\n")
            matrices.check_size(sum(map(bool, map(str.strip, lines))), len(next(filter(str.strip, lines), "").split()))
            with suppress(ValueError):
                values = np.loadtxt(lines, ndmin=2)
                self.position = plain.end()
                return values
        in_row, self._in_row = self._in_row, True
        rows: list[Matrix] = []
        while True:
            row = self._row()
            if row.size:
                if rows and row.shape[1] != rows[0].shape[1]:
                    raise UnreadableError(f"this row has {row.shape[1]} numbers, and the first has {rows[0].shape[1]}")
                rows.append(row)
            self.position += 1
            if self._text[self.position - 1] == "]":
                self._in_row = in_row
                return matrices.joined(rows, 0)

    def _row(self) -> Matrix:
        """Read up to the mark that ends the row. One of plain numbers needs no descent, which is far slower."""
        if plain := _PLAIN_ROW.match(self._text, self.position):
            with suppress(ValueError):
                row = np.array([plain[0].replace(",", " ").split()], float)
                self.position = plain.end()
                return row
        elements = []
        while self._skip_space() not in (";", "\n", "]"):
            elements.append(self._binary())
            self._take(",")
        return matrices.joined(elements, 1)

    def _operator(self, signs: tuple[str, ...]) -> str | None:
        start = self.position
        self._skip_space()
        found = _OPERATOR.match(self._text, self.position)
        if found and found[0] in signs:
            # `[1 -2]` has two elements, and `[1 - 2]` and `[1-2]` have one.
            clings = not self._text[found.end() : found.end() + 1].isspace()
            if not (self._in_row and self.position > start and clings and found[0] in ("+", "-", "'")):
                self.position = found.end()
                return found[0]
        self.position = start
        return None

    def _skip_space(self) -> str:
        """Return the next character."""
        if space := _SPACE.match(self._text, self.position):
            self.position = space.end()
        return self._text[self.position : self.position + 1]

    def _match(self, pattern: re.Pattern[str]) -> str | None:
        self._skip_space()
        if found := pattern.match(self._text, self.position):
            self.position = found.end()
        return found[0] if found else None

    def _take(self, mark: str) -> bool:
        start, taken = self.position, self._skip_space() == mark
        self.position = self.position + 1 if taken else start
        return taken

    def _expect(self, mark: str) -> None:
        if not self._take(mark):
            raise self._unexpected()

    def _finish(self) -> None:
        if self._skip_space():
            raise self._unexpected()

    def _unexpected(self) -> UnreadableError:
        rest = self._text[self.position : self.position + 20].split()
        return UnreadableError(f"`{rest[0]}` is not plain arithmetic" if rest else "it ends too soon")

    def _spent(self, value: Matrix) -> Matrix:
        self._spend(value.size)
        return value
