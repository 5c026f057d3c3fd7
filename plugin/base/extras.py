"""Optional libraries. A missing one is named, with the command that installs it."""

from importlib import import_module
from types import ModuleType

from gridsentry.base.errors import InputError


def import_extra(module: str, extra: str, needed_by: str) -> ModuleType:
    """Import a module that comes with `gridsentry[extra]`. `needed_by` begins the message, as in "--scheduler"."""
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(
            f'{needed_by} needs the `{extra}` extra ({error}). Install it with: pip install "gridsentry[{extra}]"'
        ) from None
