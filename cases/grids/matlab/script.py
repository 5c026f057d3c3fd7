"""Follow a case file's assignments, to the values that its fields end with.

A variable whose assignment cannot be followed becomes unknown. That matters only if the case depends on it.
"""

import re
from collections.abc import Iterable
from enum import Enum, auto
from typing import NamedTuple

from gridsentry.base.errors import InputError
from gridsentry.base.limits import MAX_CASE_ARITHMETIC, MAX_CASE_NUMBERS, check_limit
from gridsentry.cases.grids.matlab import matrices
from gridsentry.cases.grids.matlab.columns import INDEX_FUNCTIONS
from gridsentry.cases.grids.matlab.expressions import NAME, Expression
from gridsentry.cases.grids.matlab.matrices import Matrix, UnreadableError, matrix
from gridsentry.cases.grids.matlab.statements import Statement, split_statements

_OPENERS = ("if", "for", "parfor", "while", "switch", "try")
_CLOSERS = ("end", "endif", "endfor", "endwhile", "endswitch", "end_try_catch", "endfunction")
_WITHIN_BLOCKS = ("case", "otherwise", "catch", "break", "continue")
_HARMLESS_COMMANDS = ("clc", "clear", "clearvars", "close", "format", "warning", "disp", "tic", "toc")
# Any other function is given copies, and cannot change its caller's variables.
_CHANGE_VARIABLES = ("eval", "evalc", "evalin", "assignin", "feval", "run", "source", "load")
_CALL = re.compile(rf"{NAME.pattern}\s*\(.*\)\s*", re.DOTALL)
_FIRST_WORD = re.compile(r"\s*(\w*)")


class _Unknown(NamedTuple):
    """The value of a variable that could not be worked out."""

    message: str


class _UnknownUsedError(Exception):
    pass


class _Branch(Enum):
    TAKEN = auto()
    NOT_YET = auto()
    PASSED = auto()
    UNDECIDED = auto()


def read_fields(text: str, fields: Iterable[str]) -> dict[str, Matrix]:
    """Those of `fields` that the case has. One that cannot be worked out is refused, with the line at fault."""
    script = _Script()
    for statement in split_statements(text):
        if not script.follow(statement):
            break
    try:
        values = {field: script.variable(script.prefix() + field) for field in fields}
    except _UnknownUsedError as error:
        raise InputError(str(error)) from None
    return {field: value for field, value in values.items() if value is not None}


def _refusal(statement: Statement, reason: object, offset: int = 0) -> str:
    return f"Cannot follow {statement.place(offset)}: {reason}."


class _Script:
    def __init__(self) -> None:
        # A structure's fields go by their full names, such as `mpc.bus`.
        self._variables: dict[str, Matrix | _Unknown] = {}
        self._blocks: list[tuple[Statement, _Branch]] = []
        self._outputs: list[str] | None = None
        self._work = 0

    def prefix(self) -> str:
        """What the names of the case's fields start with. Version 1 of the format returns them one by one."""
        if self._outputs:
            return "" if "bus" in self._outputs else f"{self._outputs[0]}."
        holders = [name.removesuffix("bus") for name in self._variables if name.endswith(".bus")]
        return holders[-1] if holders and "mpc." not in holders else "mpc."

    def variable(self, name: str) -> Matrix | None:
        value = self._variables.get(name)
        if value is None and "." in name and isinstance(whole := self._variables.get(name.split(".")[0]), _Unknown):
            value = whole
        if isinstance(value, _Unknown):
            raise _UnknownUsedError(value.message)
        return value

    def follow(self, statement: Statement) -> bool:
        """Return False where the case's function ends."""
        word = _FIRST_WORD.findall(statement.sides[0])[0]
        if word == "function":
            is_first = self._outputs is None and not self._variables
            if is_first:
                self._outputs = NAME.findall(statement.sides[0])[1:] if len(statement.sides) > 1 else []
            return is_first
        if word in _CLOSERS:
            return bool(self._blocks and self._blocks.pop())
        if word in (*_OPENERS, "elseif", "else", *_WITHIN_BLOCKS):
            return self._steer(word, statement)
        if self._is_skipped():
            return True
        if word == "return" and not self._undecided():
            return False
        if len(statement.sides) == 2:
            self._assign(statement)
        else:
            self._command(word, statement)
        return True

    def _is_skipped(self) -> bool:
        return any(branch in (_Branch.NOT_YET, _Branch.PASSED) for _, branch in self._blocks)

    def _undecided(self) -> Statement | None:
        """The start of a loop around this statement, or of a choice that could not be worked out."""
        return next((opener for opener, branch in self._blocks if branch is _Branch.UNDECIDED), None)

    def _steer(self, word: str, statement: Statement) -> bool:
        rest = statement.sides[0].split(word, 1)[1]
        if len(statement.sides) > 1 + word.endswith("for") and word not in ("else", "try", "otherwise"):
            raise InputError(_refusal(statement, "the assignment needs a line of its own"))
        if word in _OPENERS:
            branch = self._decide(rest) if word == "if" else _Branch.UNDECIDED
            self._blocks.append((statement, branch))
            if word.endswith("for") and not self._is_skipped():
                self._forget(NAME.findall(rest)[:1], _refusal(statement, "loops are not run"))
        elif not self._blocks:
            raise InputError(_refusal(statement, f"this `{word}` belongs to no block"))
        elif word in ("else", "elseif"):
            opener, branch = self._blocks.pop()
            if branch is _Branch.NOT_YET:
                opener, branch = statement, _Branch.TAKEN if word == "else" else self._decide(rest)
            elif branch is _Branch.TAKEN:
                branch = _Branch.PASSED
            self._blocks.append((opener, branch))
        if word in ("else", "try", "otherwise") and rest.strip():
            return self.follow(Statement(statement.line, (rest, *statement.sides[1:])))
        return True

    def _decide(self, condition: str) -> _Branch:
        try:
            value = self._expression(condition).value()
        except (UnreadableError, _UnknownUsedError, ValueError, RecursionError):
            return _Branch.UNDECIDED
        return _Branch.TAKEN if value.size and value.all() else _Branch.NOT_YET

    def _command(self, word: str, statement: Statement) -> None:
        text = "=".join(statement.sides).strip()
        is_harmless = word in _HARMLESS_COMMANDS or (word not in _CHANGE_VARIABLES and _CALL.fullmatch(text))
        if word == "define_constants":
            for columns in INDEX_FUNCTIONS.values():
                self._variables |= {name: matrix(number) for name, number in columns.items()}
        elif len(statement.sides) > 1 or not (is_harmless or self._named(text)):
            raise InputError(_refusal(statement, "it could change the case, and code is never run"))

    def _assign(self, statement: Statement) -> None:
        target, source = (side.strip() for side in statement.sides)
        # Each output in `[a, ~, b.c(1)] = f`, or the one name in `a.b(1) = 2`.
        names = re.findall(rf"~|{NAME.pattern}", re.sub(r"\(.*?\)", "", target) if target[:1] == "[" else target)
        names = names if target[:1] == "[" else names[:1]
        columns = INDEX_FUNCTIONS.get(source.removesuffix("()"), {})
        if not names:
            raise InputError(_refusal(statement, "it assigns to no name"))
        if opener := self._undecided():
            self._forget(names, _refusal(statement, f"it depends on {opener.place()}, and code is never run"))
        elif len(names) <= len(columns) and "(" not in target:
            self._variables |= {name: matrix(number) for name, number in zip(names, columns.values(), strict=False)}
        elif NAME.fullmatch(target) and source not in self._variables and (fields := self._named(source)):
            copies = {target + name.removeprefix(source): self._variables[name] for name in fields}
            self._drop(target)
            self._variables |= copies
        else:
            self._calculate(statement, names)

    def _calculate(self, statement: Statement, names: list[str]) -> None:
        target, source = statement.sides
        name, expression = names[0], self._expression(source)
        subscripts = target.strip().removeprefix(name).strip()
        try:
            value = expression.value()
            if subscripts:
                value = self._with_cells(name, subscripts, None if source.split() in (["[]"], ["[", "]"]) else value)
        except _UnknownUsedError as error:
            self._forget(names, str(error))
        except InputError as error:
            raise InputError(f"At {statement.place()}: {error}") from None
        except (UnreadableError, ValueError, RecursionError) as error:
            reason = error if isinstance(error, UnreadableError) else "its parts do not fit together"
            offset = len(target) + 1 + expression.position
            self._forget(names, _refusal(statement, reason, offset))
        else:
            self._drop(name)
            self._variables[name] = value
            held = sum(one.size for one in self._variables.values() if not isinstance(one, _Unknown))
            check_limit("numbers in all matrices", held, 2 * MAX_CASE_NUMBERS, "Check the case's arithmetic.")

    def _with_cells(self, name: str, subscripts: str, new: Matrix | None) -> Matrix:
        """The variable with some cells replaced, or without them."""
        old = self.variable(name)
        if old is None or not subscripts.startswith("("):
            raise UnreadableError("only a name, or cells of a matrix that the file gives, can be assigned")
        places = self._expression(subscripts).subscripts(old)
        result = matrices.remove(old, places) if new is None else matrices.put(old, places, new)
        self._spend(result.size)
        return result

    def _named(self, name: str) -> list[str]:
        """The variable of this name, or its fields."""
        self._spend(len(self._variables))
        return [known for known in self._variables if known == name or known.startswith(f"{name}.")]

    def _drop(self, name: str) -> None:
        for known in self._named(name):
            del self._variables[known]

    def _forget(self, names: list[str], message: str) -> None:
        for name in names:
            self._drop(name)
            self._variables[name] = _Unknown(message)

    def _expression(self, text: str) -> Expression:
        return Expression(text, self.variable, self._spend)

    def _spend(self, numbers: int) -> None:
        self._work += numbers
        check_limit("numbers worked out", self._work, MAX_CASE_ARITHMETIC, "Check the case's arithmetic.")
