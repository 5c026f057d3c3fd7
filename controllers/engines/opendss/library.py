"""OpenDSS itself: contexts that share no circuit, and the words of its language."""

from contextlib import suppress
from functools import cache
from typing import Any
from weakref import finalize

from gridsentry.base.extras import import_extra

# dss-python's interface to one instance of OpenDSS.
Context = Any

# What `clear` leaves as the last circuit had it.
_DEFAULTS = "set defaultbasefrequency=60 earthmodel=deri longlinecorrection=no eventlogdefault=no"
# dss-python never frees a context, so they are used again.
_idle: list[Context] = []


def dss_error() -> type[Exception]:
    return _library().DSSException


def borrow_context(owner: object) -> Context:
    """An empty context, for as long as `owner` lives."""
    try:
        context = _idle.pop()
    except IndexError:
        context = _new_context()
    finalize(owner, _idle.append, context)
    for command in ("clear", "new circuit.empty", _DEFAULTS, "clear"):
        context.Text.Command = command
    return context


@cache
def commands() -> tuple[str, ...]:
    executive = _dictionary().Executive
    return tuple(executive.Command(number + 1).lower() for number in range(executive.NumCommands))


@cache
def options() -> tuple[str, ...]:
    """What `set` and `solve` take, in the order in which they take it without names."""
    executive = _dictionary().Executive
    return tuple(executive.Option(number + 1).lower() for number in range(executive.NumOptions))


@cache
def classes() -> tuple[str, ...]:
    return tuple(name.lower() for name in _dictionary().Classes)


@cache
def properties(kind: str) -> tuple[str, ...]:
    """Those of a class, in the order in which it takes them without names."""
    context = _dictionary()
    # A control complains that it controls nothing, but is made.
    with suppress(dss_error()):
        context.Text.Command = f"new {kind}.specimen"
    context.SetActiveClass(kind)
    context.ActiveClass.Name = "specimen"
    return tuple(name.lower() for name in context.ActiveCircuit.ActiveDSSElement.AllPropertyNames)


@cache
def _dictionary() -> Context:
    context = _new_context()
    context.Text.Command = "new circuit.dictionary"
    return context


def _new_context() -> Context:
    """Left to itself, a new context takes the process back to the folder in which OpenDSS was imported."""
    prime = _library().DSS
    allowed, prime.AllowChangeDir = prime.AllowChangeDir, False
    try:
        context = prime.NewContext()
    finally:
        prime.AllowChangeDir = allowed
    context.AdvancedTypes = False
    return context


def _library() -> Any:
    return import_extra("dss", "opendss", "An OpenDSS feeder")
