"""A feeder as files that can be put in any one folder, on any machine."""

from pathlib import Path

from gridsentry.controllers.engines.opendss.circuit import Circuit
from gridsentry.controllers.engines.opendss.script import read_script


def pack(path: Path) -> tuple[bytes, dict[str, bytes]]:
    """One script in the place of all, and the data files that it reads, by their names beside it."""
    script = read_script(path)
    # What OpenDSS refuses is reported now, while it has the owner's file and line.
    Circuit(script)
    text, data = "".join(f"{command.text}\n" for command in script.commands), {}
    for number, file in sorted(enumerate(script.data), key=lambda one: -len(str(one[1]))):
        text = text.replace(str(file), name := f"{number}.data")
        data[name] = file.read_bytes()
    return text.encode(), data
