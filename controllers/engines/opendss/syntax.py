"""The lines of an OpenDSS script, split as OpenDSS splits them."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gridsentry.base.errors import InputError, unknown

_CLOSING = dict(zip("(\"'[{", ")\"']}", strict=True))
_QUOTED = "|".join(rf"{re.escape(one)}[^{re.escape(other)}]*{re.escape(other)}?" for one, other in _CLOSING.items())
_TOKEN = re.compile(rf"[ \t]*({_QUOTED}|(?:[^ \t,=!/]|/(?!/))*)[ \t]*(=|,|!|//|)")


class Value(NamedTuple):
    """`quote` is the opening one. It matters, since OpenDSS does arithmetic only within quotes."""

    text: str
    quote: str = ""

    def __str__(self) -> str:
        return self.quote + self.text + _CLOSING[self.quote] if self.quote else self.text or '""'


class Parameter(NamedTuple):
    """The name is in lower case, and empty for a value that stands by itself."""

    name: str
    value: Value


def quoted(text: str) -> Value:
    """In the first kind of quotes that the text would not close."""
    for quote in "\"'[{(":
        if _CLOSING[quote] not in text:
            return Value(text, quote)
    raise InputError(f"{text!r} holds every kind of quote, so OpenDSS cannot be given it.")


def live_lines(text: str) -> Iterator[tuple[int, str]]:
    """The lines outside block comments, with their numbers."""
    in_comment = False
    for number, line in enumerate(text.split("\n"), 1):
        if in_comment or line.lstrip().startswith("/*"):
            in_comment = "*/" not in line
        else:
            # DOS editors end a file with this character.
            yield number, line.rstrip("\x1a")


def parameters(line: str) -> list[Parameter]:
    """Up to a comment, or to the first empty value, past which OpenDSS reads nothing."""
    found, tokens = [], _tokens(line)
    for value, delimiter in tokens:
        name = ""
        if delimiter == "=":
            name, value = value.text.lower(), next(tokens, (Value(""), ""))[0]
        if not value.text:
            break
        found.append(Parameter(name, value))
    return found


def complete(word: str, words: Sequence[str], what: str) -> str:
    """The word itself, or else the first that it abbreviates."""
    word = word.lower()
    if word in words:
        return word
    if found := next((one for one in words if one.startswith(word)), None):
        return found
    raise unknown(what, word, words)


def named(given: Sequence[Parameter], names: Sequence[str], what: str) -> Iterator[Parameter]:
    """Give each parameter its full name. One that has none is that after the one before."""
    place = -1
    for name, value in given:
        place = names.index(complete(name, names, what)) if name else place + 1
        if place == len(names):
            raise unknown(what, value.text, names)
        yield Parameter(names[place], value)


def spelt_out(given: Sequence[Parameter]) -> str:
    return " ".join(f"{name}={value}" if name else str(value) for name, value in given)


def _tokens(line: str) -> Iterator[tuple[Value, str]]:
    place = 0
    while place < len(line):
        match = _TOKEN.match(line, place)
        assert match
        token, delimiter = match.groups()
        quote = token[:1] if token[:1] in _CLOSING else ""
        yield Value(token[1:].removesuffix(_CLOSING[quote]) if quote else token, quote), delimiter
        if delimiter in ("!", "//"):
            return
        place = match.end()
