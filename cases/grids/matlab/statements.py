"""Split MATLAB text into statements, without their comments."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from gridsentry.base.errors import InputError

# Stands for a line break after `...`: it counts as a line, and reads as a space.
CONTINUED = "\v"
_QUOTED_CHARACTERS = 70
# A quote directly after a value transposes it.
_TEXT = r"""(?<![\w)\]}.'])'(?:[^'\n]|'')*+'|"(?:[^"\n]|"")*+\""""
_IN_BRACKETS = re.compile(rf"""(?=[%#.'"()\[\]{{}}])(?:[%#][^\n]*|\.\.\.[^\n]*\n?|{_TEXT}|[()\[\]{{}}])""")
_OUTSIDE = re.compile(rf"{_IN_BRACKETS.pattern}|[=~!<>]=|[=;,\n]")
_BLOCK_COMMENT_MARK = re.compile(r"^[ \t]*[%#]([{}])[ \t]*$", re.MULTILINE)


class Statement(NamedTuple):
    """`sides` are the parts between its equals signs: one for a command, two for an assignment."""

    line: int
    sides: tuple[str, ...]

    def place(self, offset: int = 0) -> str:
        """Name and quote the line that holds the character at `offset`."""
        text = "=".join(self.sides).replace(CONTINUED, "\n")
        row = text.count("\n", 0, offset)
        words = " ".join(text.split("\n")[row].split())
        cut = "..." if len(words) > _QUOTED_CHARACTERS else ""
        return f"line {self.line + row:,}, `{words[:_QUOTED_CHARACTERS]}{cut}`"


def split_statements(text: str) -> Iterator[Statement]:
    text = _without_block_comments(text) + "\n"
    line, start, position, depth = 1, 0, 0, 0
    sides: list[list[str]] = [[]]
    while found := (_IN_BRACKETS if depth else _OUTSIDE).search(text, position):
        mark = found[0]
        sides[-1].append(text[position : found.start()])
        position = found.end()
        if mark in ";,\n":
            first, *rest = map("".join, sides)
            if rest or first.strip():
                yield Statement(line, (first.lstrip(" \t"), *rest))
            line += text.count("\n", start, position)
            start, sides = position, [[]]
        elif mark == "=":
            sides.append([])
        elif mark.startswith("..."):
            sides[-1].append(CONTINUED)
        elif mark[0] not in "%#":
            depth += (mark in "([{") - (mark in ")]}")
            sides[-1].append(mark)
            if depth < 0:
                raise InputError(f"Line {line + text.count(chr(10), start, position):,} closes a bracket too many.")
    if depth:
        raise InputError(f"A bracket in the statement on line {line:,} is never closed. Is the file cut short?")


def _without_block_comments(text: str) -> str:
    """Turn the lines from `%{` to `%}`, which may nest, into empty comments."""
    kept, position, depth = [], 0, 0
    for mark in _BLOCK_COMMENT_MARK.finditer(text):
        between = text[position : mark.start()]
        kept.append("%\n" * between.count("\n") if depth else between)
        position, depth = mark.end(), max(depth + (1 if mark[1] == "{" else -1), 0)
    return "".join(kept) + ("" if depth else text[position:])
