"""A folder for the results of any command: claimed before the work, and filled without harm to other files.

with output_folder(path, "audit", ["audit.csv"], overwrite=overwrite, inputs=files) as output:
    table = ...
    output.save(run_facts(), lambda new: table.to_csv(new / "audit.csv"))
    write_report(output.path, draw_page)
"""

import json
import os
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gridsentry.base.claims import claimed
from gridsentry.base.errors import InputError
from gridsentry.base.files import file_sha256, leftovers, staging, write_text
from gridsentry.base.interrupts import uninterrupted
from gridsentry.results.file_names import REPORT, SUMMARY
from gridsentry.results.ownership import held_kind, is_inside, is_own_report, written_files

OVERWRITE_REMEDY = "Choose another folder, or replace it with --overwrite (overwrite=True in Python)."
# Within a staging folder: the files to come, those that they replace, and the list that starts the exchange.
_NEW, _OLD, _MOVES = "new", "old", "moves.json"


@dataclass
class OutputFolder:
    """A claimed folder. `names` are the files that are known to be coming, `inputs` those that the work reads."""

    path: Path
    kind: str
    names: Collection[str]
    overwrite: bool
    inputs: Collection[Path]
    saved: bool = False

    def check(self, more_names: Iterable[str] = ()) -> list[str]:
        """Refuse the folder if saving would lose something, and return our own files that will be replaced."""
        holds_work = check_kind(self.path, self.kind)
        if holds_work and not self.overwrite:
            raise InputError(f"{self.path} already holds {_a(self.kind)}. {OVERWRITE_REMEDY}")
        return replaceable(self.path, [SUMMARY, *self.names, *more_names], self.inputs)

    def save(self, summary: Mapping[str, Any], write: Callable[[Path], object]) -> None:
        """Replace our earlier files by those that `write` puts in an empty folder, and a summary that lists them."""
        with exchange(self.path, self.check) as new:
            write(new)
            facts = {"kind": self.kind, "files": {name: file_sha256(new / name) for name in _files_in(new)}}
            text = json.dumps({**summary, **facts}, indent=2, ensure_ascii=False) + "\n"
            (new / SUMMARY).write_text(text, encoding="utf-8", newline="\n")
        self.saved = True

    def save_texts(self, summary: Mapping[str, Any], texts: Mapping[str, str]) -> None:
        def write(folder: Path) -> None:
            for name, text in texts.items():
                (folder / name).write_text(text, encoding="utf-8", newline="\n")

        self.save(summary, write)


@contextmanager
def output_folder(
    path: Path,
    kind: str,
    names: Collection[str],
    *,
    overwrite: bool = False,
    inputs: Collection[Path] = (),
    fresh: bool = False,
) -> Iterator[OutputFolder]:
    """Claim a folder for one `kind` of work, and refuse it now if the results could not be saved there."""
    with claimed(path, kind, fresh=fresh) as folder:
        tidy_up(folder)
        output = OutputFolder(folder, kind, names, overwrite, inputs)
        output.check()
        yield output


def check_kind(folder: Path, kind: str) -> bool:
    """Whether the folder holds work of this kind. One kind never replaces or joins another."""
    held = held_kind(folder)
    if held not in (None, kind):
        raise InputError(f"{folder} holds {_a(str(held))}. Choose another folder for the {kind}.")
    return held is not None


def replaceable(folder: Path, names: Iterable[str], inputs: Collection[Path]) -> list[str]:
    """Our own files in the folder. Refuses if one is an input, or if another file has one of the `names` to come."""
    written = written_files(folder)
    own = [name for name, unchanged in written.items() if unchanged]
    # A report without its summary may be all that is left of some other work.
    own += [REPORT] if written and is_own_report(folder / REPORT) else []
    refuse_losses(folder, [*names, *written], own, inputs)
    return own


def refuse_losses(folder: Path, names: Iterable[str], own: Collection[str], inputs: Collection[Path]) -> None:
    """Refuse to write `names` and to remove `own` files, if that would cost an input or a file of the user's."""
    sources = [path for path in inputs if path.exists()]
    for name in dict.fromkeys([*names, *own]):
        path = folder / name
        if path.exists() and any(map(path.samefile, sources)):
            raise InputError(f"{path} is an input, and would be lost. Choose another folder.")
        if os.path.lexists(path) and name not in own:
            raise InputError(
                f"{path} was not written by gridsentry, or has changed since, and would be lost. "
                "Move it, or choose another folder."
            )
        for parent in Path(name).parents:
            if os.path.lexists(folder / parent) and not (folder / parent).is_dir():
                raise InputError(f"{folder / parent} is a file, where a folder must be. Choose another folder.")


@contextmanager
def exchange(folder: Path, outgoing: Callable[[list[str]], list[str]]) -> Iterator[Path]:
    """Give an empty folder to write in, and then move its files into `folder`: all of them, or none.

    `outgoing` gets their names, and returns the files that they replace. The summary goes first and comes last, so
    that a folder which has one is whole. Ctrl-C waits for the end.
    """
    with uninterrupted(), staging(folder) as scratch:
        (scratch / _NEW).mkdir()
        yield scratch / _NEW
        names = sorted(_files_in(scratch / _NEW), key=SUMMARY.__eq__)
        old = outgoing(names)
        (scratch / _MOVES).write_text(json.dumps(names), "utf-8")
        try:
            for name in old:
                _move(folder / name, scratch / _OLD / name)
            for name in names:
                _move(scratch / _NEW / name, folder / name)
        except BaseException:
            _undo(folder, scratch)
            raise
        remove_empty_parents(folder, old)


def tidy_up(folder: Path) -> None:
    """Remove what a killed writer left, and put back what it was replacing. Only the claim's holder may."""
    for scratch in leftovers(folder):
        _undo(folder, scratch)
        shutil.rmtree(scratch)


def remove_empty_parents(folder: Path, names: Iterable[str]) -> None:
    for parent in sorted({parent for name in names for parent in Path(name).parents[:-1]}, reverse=True):
        with suppress(OSError):
            (folder / parent).rmdir()


def write_report(folder: Path, page: Callable[[], str]) -> Path:
    """Draw the report, and put it in the place of an earlier one, but of no other page."""
    refuse_losses(folder, [REPORT], [REPORT] if is_own_report(folder / REPORT) else [], ())
    write_text(folder / REPORT, page())
    return folder / REPORT


def _undo(folder: Path, scratch: Path) -> None:
    """Take back an exchange that has begun and has not ended."""
    if not (scratch / _NEW / SUMMARY).exists():
        return
    with suppress(FileNotFoundError, json.JSONDecodeError):
        names = json.loads((scratch / _MOVES).read_bytes())
        for name in names:
            if not (scratch / _NEW / name).exists() and is_inside(folder, name):
                _move(folder / name, scratch / _NEW / name)
        for name in sorted(_files_in(scratch / _OLD), key=SUMMARY.__eq__):
            if not os.path.lexists(folder / name):
                _move(scratch / _OLD / name, folder / name)
        remove_empty_parents(folder, names)


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    source.rename(target)


def _files_in(folder: Path) -> list[str]:
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


def _a(kind: str) -> str:
    return f"{'an' if kind.startswith(tuple('aeiou')) else 'a'} {kind}"
