"""The error for bad input, and the wording that points to the nearest valid choice."""

from collections.abc import Iterable
from difflib import get_close_matches

# Up to this many choices are short enough to list in a message.
LISTED_CHOICES = 14


class InputError(ValueError):
    """The user's input cannot be used. The message names the cause and the remedy."""


def unknown(what: str, given: object, choices: Iterable[object]) -> InputError:
    """Build the error for a name or number that is not among `choices`."""
    options = list(choices)
    message = f"Unknown {what} {given!r}."
    nearest = _nearest(given, options)
    if nearest is not None:
        message += f" Did you mean {nearest!r}?"
    if not options:
        message += " There are none to choose from."
    elif len(options) <= LISTED_CHOICES:
        message += f" Choose from: {', '.join(map(str, options))}."
    return InputError(message)


def _nearest(given: object, options: list[object]) -> object | None:
    if isinstance(given, int) and (numbers := [option for option in options if isinstance(option, int)]):
        return min(numbers, key=lambda number: abs(number - given))
    by_spelling = {str(option).casefold(): option for option in options}
    matches = get_close_matches(str(given).casefold(), by_spelling, n=1, cutoff=0.5)
    return by_spelling[matches[0]] if matches else None
