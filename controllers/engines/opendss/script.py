"""A feeder's files, read as data.

OpenDSS never sees them. It gets only the commands listed here, with every abbreviation spelt out and every
continuation line tied to its element, so it cannot read a line otherwise than it was read here.
"""

import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from gridsentry.base.errors import InputError, unknown
from gridsentry.base.limits import MAX_SCRIPT_BYTES, MAX_SCRIPT_DEPTH, MAX_SCRIPT_FILES, check_limit
from gridsentry.base.notes import warn
from gridsentry.controllers.engines.opendss import library, paths
from gridsentry.controllers.engines.opendss.syntax import (
    Parameter,
    Value,
    complete,
    live_lines,
    named,
    parameters,
    quoted,
    spelt_out,
)

logger = logging.getLogger(__name__)

# The commands that shape the circuit, and touch nothing else. All that are not named in this file are skipped.
_SHAPING = (
    "enable disable open close calcvoltagebases setkvbase buildy init makebuslist reprocessbuses allocateloads "
    "reduce remove reconductor setloadandgenkv setbusxy interpolate rotate"
)
_OPTIONS = (
    "year frequency basefrequency defaultbasefrequency tolerance maxiterations miniterations maxcontroliter algorithm "
    "controlmode loadmodel loadmult genmult %growth voltagebases allocationfactors cfactors numallociterations "
    "earthmodel longlinecorrection neglectloady %normal pricesignal keeplist keepload reduceoption zmag bus terminal "
    "normvminpu normvmaxpu emergvminpu emergvmaxpu"
)
SHAPING, OPTIONS = frozenset(_SHAPING.split()), frozenset(_OPTIONS.split())
LIBRARIES = ("usermodel", "shaftmodel", "dynadll")
FILES = ("csvfile", "pqcsvfile", "sngfile", "dblfile")
# These write a file or hold one open, or are for a library.
DROPPED = ("debugtrace", "memorymapping", "userdata", "shaftdata", "dynadata", *LIBRARIES)
# An `action` may save a file. These classes' actions do not, and of the others' only those with these first letters.
SWITCHING = ("relay", "recloser", "fuse", "swtcontrol")
HARMLESS_ACTIONS = {"loadshape": "n", "energymeter": "ar"}
_PLAIN_REDIRECT = re.compile(r"\s*(?:redirect|compile)\s+[\"(]?([\w./-]+)[\")]?\s*", re.IGNORECASE)
_VARIABLE = re.compile(r"@[^^]+(?=\^)|@[^.]+")
_POSITIVE_SEQUENCE = "A positive-sequence model has no phases. Use the three-phase model that it was made from."


class Command(NamedTuple):
    """What OpenDSS is told, and the file and line that it comes from."""

    text: str
    origin: str


class Script(NamedTuple):
    """`files` are the scripts that were read, the master first, and `data` the files that OpenDSS is told to read."""

    commands: tuple[Command, ...]
    files: tuple[Path, ...]
    data: tuple[Path, ...]


def read_script(path: Path) -> Script:
    # A missing extra is no fault of the file's first line.
    library.commands()
    reader = _Reader()
    reader.read(path.absolute())
    if not any(command.text.startswith('new "circuit.') for command in reader.commands):
        raise InputError(f"{path} leaves no circuit. Name the master file, which has the line `New Circuit.<name>`.")
    return Script(tuple(reader.commands), tuple(reader.files), tuple(reader.data))


class _Located(InputError):
    """An error whose message names its file and line."""


class _Reader:
    def __init__(self) -> None:
        self.commands: list[Command] = []
        self.files: dict[Path, None] = {}
        self.data: dict[Path, None] = {}
        self._open: list[Path] = []
        self._variables: dict[str, Value] = {}
        self._bytes = self._reads = 0
        self._kind = self._name = self._origin = ""
        self._in_snapshot = True

    def read(self, path: Path) -> None:
        if path.resolve() in self._open:
            raise InputError(f"{path.name} is being read already, so this would never end.")
        self._bytes, self._reads = self._bytes + path.stat().st_size, self._reads + 1
        self._check_bytes()
        check_limit("scripts to read", self._reads, MAX_SCRIPT_FILES, "Join some of them.")
        check_limit("scripts within each other", len(self._open), MAX_SCRIPT_DEPTH, "Redirect from the master file.")
        try:
            text = path.read_text("utf-8-sig", "backslashreplace")
        except OSError as error:
            raise InputError(f"Cannot open {path}: {error.strerror}.") from None
        if "\0" in text:
            raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.")
        self.files[path], self._folder = None, path.parent
        self._open.append(path.resolve())
        lines = list(live_lines(text))
        # Parsing is slow, so the files that are plainly named here count at once.
        named = (path.parent / found[1] for _, line in lines if (found := _PLAIN_REDIRECT.fullmatch(line)))
        self._check_bytes(sum(os.path.getsize(one) for one in named if os.path.isfile(one)))
        for number, line in lines:
            self._origin = f"{path}, line {number}"
            try:
                if given := [Parameter(name, self._expanded(value)) for name, value in parameters(line)]:
                    self._take(given, line)
            except _Located:
                raise
            except InputError as error:
                raise _Located(f"{path}, line {number}: {error}") from None
        self._open.pop()

    def _check_bytes(self, coming: int = 0) -> None:
        size = self._bytes + coming
        check_limit("bytes in the feeder's scripts", size, MAX_SCRIPT_BYTES, "Is each of them a script?")

    def _take(self, given: list[Parameter], line: str) -> None:
        (name, value), *rest = given
        if name:
            element, _, own = name.rpartition(".")
            if element:
                self._select(element)
            self._edit("edit", [Parameter(own.removeprefix("~"), value), *rest])
            return
        match command := complete(value.text, library.commands(), "command"):
            case "new" | "edit" | "batchedit" | "select":
                self._define(command, rest)
            case "more" | "m" | "~":
                self._edit("edit", rest)
            case "redirect" | "compile":
                self._follow(command, rest)
            case "set":
                self._set(rest)
            case "solve" | "solveall":
                self._set(rest[1:] if rest and str(rest[0].value).lower() == "all" else rest)
                # The scenario is the time series, so the owner's own studies are left out.
                if self._in_snapshot:
                    self._tell("solve")
            case "clear" | "clearall":
                self.commands = [one for one in self.commands if one.text.startswith("set defaultbasefrequency=")]
                self._kind, self._in_snapshot = "", True
            case "cd":
                self._change_folder(rest[0].value.text if rest else "")
            case "var":
                self._variables |= {name: value for name, value in rest if name}
            case "buscoords" | "latlongcoords":
                self._coordinates(command, rest)
            case "estimate":
                self._tell("allocateloads")
            case "doscmd":
                raise InputError("`DOScmd` would run a program, and a grid file is only data. Remove the line.")
            case "makeposseq":
                raise InputError(_POSITIVE_SEQUENCE)
            case _ if command in SHAPING:
                self._tell(command, rest)
            case _:
                logger.debug("Skipped %s: %s", self._origin, line.strip()[:80])

    def _tell(self, command: str, given: Sequence[Parameter] = ()) -> None:
        self.commands.append(Command(f"{command} {spelt_out(given)}".strip(), self._origin))

    def _expanded(self, value: Value) -> Value:
        match = _VARIABLE.match(value.text)
        if not match or (stored := self._variables.get(match[0].lower())) is None:
            return value
        text = stored.text + value.text[match.end() :]
        return quoted(text) if stored.quote or value.quote else Value(text)

    def _select(self, element: str) -> None:
        kind, _, name = element.partition(".") if "." in element else (self._kind, "", element)
        if (kind := kind.lower()) not in (*library.classes(), "circuit"):
            raise unknown("class", kind, library.classes())
        self._kind, self._name = kind, name

    def _define(self, command: str, given: list[Parameter]) -> None:
        if not given or not "object".startswith(given[0].name):
            raise InputError(f"`{command}` needs an element first, as in `{command} Line.L1`.")
        self._select(given[0].value.text)
        if command != "select" and (command == "new" or self._kind != "circuit"):
            self._edit(command, given[1:])

    def _edit(self, command: str, given: list[Parameter]) -> None:
        if not self._kind:
            raise InputError("This line continues no element. Is it a line of a script?")
        element = f"{self._kind}.{self._name}"
        if self._kind == "circuit":
            self._kind, self._name = "vsource", "source"
        kept = []
        for name, value in named(given, library.properties(self._kind), f"property of {self._kind}"):
            if name in LIBRARIES and value.text.lower() != "none":
                raise InputError(f"`{name}` would load a library, and a grid file is only data. Use a built-in model.")
            if name not in DROPPED and (name != "action" or self._is_harmless(value.text)):
                kept.append(Parameter(name, quoted(self._data(value.text)) if name in FILES else self._array(value)))
        self._tell(f"{command} {quoted(element)}", kept)

    def _is_harmless(self, action: str) -> bool:
        return self._kind in SWITCHING or action[0].lower() in HARMLESS_ACTIONS.get(self._kind, "")

    def _array(self, value: Value) -> Value:
        """An array may be in a file, as in `mult=(file=day.csv, col=2)`."""
        inner = parameters(value.text) if "=" in value.text else []
        if not inner or not inner[0].name or not any(one.startswith(inner[0].name) for one in ("file", *FILES[2:])):
            return value
        path = quoted(self._data(inner[0].value.text))
        return quoted(spelt_out([Parameter(inner[0].name, path), *inner[1:]]))

    def _data(self, written: str) -> str:
        if (path := paths.find(written, self._folder)) is None:
            raise InputError(f"There is no file {written} in {self._folder}. Put it there, or mend its name.")
        self.data[path] = None
        return str(path)

    def _follow(self, command: str, given: list[Parameter]) -> None:
        if not given:
            raise InputError(f"`{command}` needs the name of a file.")
        written, folder = given[0].value.text, self._folder
        path = paths.find(written, folder) or paths.find(f"{written}.dss", folder)
        self.read(path or Path(self._data(written)))
        if command == "redirect":
            self._folder = folder

    def _change_folder(self, written: str) -> None:
        """A folder that is only on the owner's machine is where the reports went."""
        self._folder = paths.find(written, self._folder, os.path.isdir) or self._folder

    def _coordinates(self, command: str, given: list[Parameter]) -> None:
        if given and paths.find(given[0].value.text, self._folder):
            self._tell(command, [Parameter("", quoted(self._data(given[0].value.text)))])
        else:
            warn(logger, "%s: the file of coordinates is missing, so the buses have none.", self._origin)

    def _set(self, given: list[Parameter]) -> None:
        for name, value in named(given, library.options(), "option"):
            text = value.text.lower()
            if name in OPTIONS:
                self._tell("set", [Parameter(name, self._array(value))])
            elif name == "mode":
                self._in_snapshot = text.startswith("s")
            elif name == "datapath":
                self._change_folder(value.text)
            elif name in ("class", "type"):
                self._select(f"{text}.")
            elif name in ("object", "element"):
                self._select(value.text)
            elif name == "cktmodel" and text.startswith("p"):
                raise InputError(_POSITIVE_SEQUENCE)
