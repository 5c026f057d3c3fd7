"""A CSV file that grows, or standard input, as a feed."""

import codecs
import logging
import re
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from gridsentry.base.errors import InputError
from gridsentry.base.limits import MAX_CHANNELS, check_limit
from gridsentry.cases.live.plan import Head, Plan
from gridsentry.cases.live.settings import WatchSettings
from gridsentry.cases.live.source import Arrival
from gridsentry.cases.live.tail import FileTail, Pipe
from gridsentry.cases.live.text_format import TextFormat, read_head
from gridsentry.cases.live.text_reader import TextReader
from gridsentry.cases.tables.layout import HEAD_ROWS
from gridsentry.state.folder import Blocks

logger = logging.getLogger(__name__)

CUT_LINES = "lines cut short"
# The first portion is larger, so that a recording which is there already is read as a replay reads it.
PORTION_BYTES, FIRST_BYTES = 2**19, 2**22
MAX_LINE, MAX_GATHERED_CHARACTERS = 100 * MAX_CHANNELS, 2**30
_LINE_END = re.compile(r"\r\n?|\n")


class TextFeed:
    """Only a line that has its end is read. While it gathers, it keeps the lines of each file apart."""

    trouble: str | None = None

    def __init__(self, stream: FileTail | Pipe, counts: Counter[str], settings: WatchSettings, keep: Collection[str]):
        self.name, self.waits, self.counts = stream.name, stream.waits, counts
        self._stream, self._options, self._ignore, self._keep = stream, settings.table_options, settings.ignore, keep
        try:
            self._decoder = codecs.getincrementaldecoder(self._options.encoding)("replace")
        except LookupError:
            raise InputError(
                f"Unknown encoding {self._options.encoding!r}. Give one such as utf-8 or cp1252."
            ) from None
        self.is_idle, self.is_over = True, False
        self._rest, self._after_return = "", False
        self._files: list[list[str]] = [[]]
        self._size = 0
        self._reader: TextReader | None = None
        self._form: TextFormat | None = None

    @property
    def backlog(self) -> int:
        return self._stream.backlog

    @property
    def gathered(self) -> int:
        return sum(map(len, self._files))

    def open(self, saved: Mapping[str, Any] | None, plan: Plan | None) -> None:
        if saved and plan and "reader" not in saved:
            raise InputError(f"The state is for {saved['name']}, which is no CSV feed. Choose another folder for it.")
        is_same = bool(saved and saved["name"] == self.name and "reader" in saved)
        if saved and plan:
            self._reader = TextReader(self.name, TextFormat(**saved["format"]), plan, self._options, self.counts)
            self._reader.restore(saved["reader"])
            self._reader.refuses_missing, self._reader.refuses_more = True, not (is_same and self.waits)
        elif saved and is_same:
            text = saved["gathered"].tobytes().decode()
            self._files = [file.split("\n")[:-1] for file in text.split("\r")]
        else:
            saved = None
        # What a file holds is read again if nothing has been made of it yet, since the encoding may have changed.
        if saved and self.waits and not plan and len(self._files) == 1:
            saved, self._files = None, [[]]
        if saved and self.waits and saved["stream"]:
            self._rest, self._after_return = saved["rest"], saved["after_return"]
            self._decoder.setstate((bytes.fromhex(saved["undecoded"]), saved["decoder"]))
        elif saved:
            self._begin_file()
        self._stream.open(saved["stream"] if saved else None)

    def take(self) -> list[Arrival]:
        size = PORTION_BYTES if self._reader else FIRST_BYTES
        data = self._stream.read(size)
        self.is_over = self._stream.is_over
        self.is_idle = data is not None and len(data) < size and not self.backlog
        text = self._decoder.decode(data or b"")
        if text:
            text, self._after_return = text.removeprefix("\n" * self._after_return), text.endswith("\r")
        *lines, self._rest = _LINE_END.split(self._rest + text) if text else [self._rest]
        if len(self._rest) > MAX_LINE:
            raise InputError(f"{self.name} has a line of more than {MAX_LINE:,} characters, and is no CSV feed.")
        if self._reader is None:
            self._files[-1] += lines
            self._size += len(text)
            check_limit("characters in the baseline", self._size, MAX_GATHERED_CHARACTERS, "Give a shorter --baseline.")
        arrivals = self._reader.read(lines) if self._reader else []
        if data is None or (self.is_over and self._reader):
            arrivals += self._last_line(is_final=data is None or not self.waits)
        if data is None:
            self._begin_file()
        return arrivals

    @property
    def is_within_line(self) -> bool:
        return bool(self._rest)

    def head(self) -> Head:
        """Files that follow each other so early are read as one."""
        first, *later = [file for file in self._files if file] or [[]]
        lines = list(first)
        for file in later:
            data = self._below_header(file, first)
            if data is None:
                logger.warning("The baseline starts again, since the columns of %s have changed.", self.name)
                self._files = self._files[self._files.index(file) :]
                return self.head()
            lines += data
        part, self._form = read_head(self.name, lines, self._options, self._ignore, self._keep)
        return Head(part)

    def forget(self, count: int) -> None:
        # Only a restart makes a gap in a pipe, and what follows that is another file.
        self._files = self._files[-1:]

    def follow(self, plan: Plan) -> list[Arrival]:
        assert self._form
        first, *later = [file for file in self._files if file]
        self._reader = reader = TextReader(self.name, self._form, plan, self._options, self.counts)
        arrivals = reader.read(first[self._form.skipped :])
        for lines in later:
            reader.begin_file()
            arrivals += reader.read(lines)
        if not self._files[-1]:
            reader.begin_file()
        self._files = [[]]
        return arrivals + (self._last_line(is_final=not self.waits) if self.is_over else [])

    def state(self) -> dict[str, Any]:
        undecoded, flags = self._decoder.getstate()
        gathered = "\r".join("\n".join([*lines, ""]) for lines in self._files)
        return {
            "name": self.name,
            "stream": self._stream.state(),
            "rest": self._rest,
            "after_return": self._after_return,
            "undecoded": undecoded.hex(),
            "decoder": flags,
            "gathered": Blocks(np.frombuffer(gathered.encode(), np.uint8)),
            "format": self._reader and asdict(self._reader.form),
            "reader": self._reader and self._reader.state(),
        }

    def close(self) -> None:
        self._stream.close()

    def _below_header(self, lines: list[str], first: list[str]) -> list[str] | None:
        """The data of a later file, or None if it has other columns than the first."""
        forms = []
        for file in (first, lines):
            try:
                forms.append(read_head(self.name, file[:HEAD_ROWS], self._options, self._ignore, self._keep)[1])
            except InputError:
                return lines if lines[0] != first[0] else lines[1:]
        if not forms[1].header:
            return lines
        return lines[forms[1].skipped :] if forms[0].names == forms[1].names else None

    def _last_line(self, is_final: bool) -> list[Arrival]:
        """The line without an end, if it looks whole. A file that `is_final` will not complete it any more."""
        if self._rest and self._reader and self._reader.is_whole(self._rest):
            line, self._rest = self._rest, ""
            return self._reader.read([line])
        if is_final and self._rest:
            self._rest = ""
            self.counts[CUT_LINES] += 1
        return []

    def _begin_file(self) -> None:
        self._decoder.reset()
        self._rest, self._after_return = "", False
        if self._reader:
            self._reader.begin_file()
        elif self._files[-1]:
            self._files.append([])
