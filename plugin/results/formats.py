"""The number of the format in which run folders, scenario files and saved nets are written."""

from pathlib import Path

from gridsentry.base.errors import InputError

FORMAT = 1


def check_format(folder: Path, written: int) -> None:
    if written > FORMAT:
        raise InputError(f"{folder} has format {written}, and this release reads up to {FORMAT}. Upgrade gridsentry.")
