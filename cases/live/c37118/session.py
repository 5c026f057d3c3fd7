"""A client's side of one connection, without the socket: bytes come in, and readings and commands go out."""

import time
from collections import Counter
from collections.abc import Iterator

import numpy as np

from gridsentry.base.arrays import Flags, Integers
from gridsentry.cases.live.c37118.configuration import (
    BadConfiguration,
    Configuration,
    Fragments,
    parse_configuration,
)
from gridsentry.cases.live.c37118.framing import OVERHEAD, Command, Frame, Framer, Kind, pack_frame
from gridsentry.cases.live.c37118.layout import CHANGING, ERROR, Layout
from gridsentry.cases.live.source import Arrival

# Data frames wait for a configuration that was asked for, up to this many bytes and frames.
MAX_HELD_BYTES, MAX_HELD_FRAMES = 32 * 2**20, 10_000
# While a station flags a change, a further change shows no edge. So the question is repeated this often.
_ASK_AGAIN_SECONDS = 5
_NANOSECONDS = 10**9


class Session:
    """Asks for a configuration of one `kind`, starts the data, and asks again whenever that may have changed.

    A 2005 device raises its flag of change after the change, and a 2011 device lowers it at the change. So from
    either edge, and from a frame of another size, data waits for the answer and is read with it.
    """

    def __init__(self, idcode: int, counts: Counter[str], kind: Kind = Kind.CFG_2) -> None:
        self._idcode, self._counts, self._kind = idcode, counts, kind
        self._framer, self._fragments = Framer(idcode, counts), Fragments()
        self.configuration: Configuration | None = None
        self._layout: Layout | None = None
        self._body = b""
        self._held: list[Frame] = []
        self._held_bytes = self._asked_second = 0
        self._changing: Flags | None = None
        self._flagged = self._either_kind = False
        # The commands that are yet to be sent, and why no readings come, should none come.
        self.commands = bytearray()
        self.trouble = ""
        self.waiting = True
        self._ask(kind)

    def feed(self, chunk: bytes) -> Iterator[Arrival]:
        for frame in self._framer.feed(chunk):
            if frame.kind == Kind.DATA:
                if self.waiting or self._may_have_changed(frame):
                    self._hold(frame)
                elif arrival := self._read(frame):
                    yield arrival
            elif (frame.kind == self._kind or (self._either_kind and frame.kind == Kind.CFG_3)) and self._learn(frame):
                held, self._held, self._held_bytes = self._held, [], 0
                yield from filter(None, map(self._read, held))

    def ask_for_cfg_3_too(self) -> None:
        """A stream that is too large for a CFG-2 has only a CFG-3."""
        if self.configuration is None and self._kind == Kind.CFG_2 and not self._either_kind:
            self._either_kind = True
            self._ask(Kind.CFG_3)

    def send(self, command: Command) -> None:
        # Devices of both years take the commands of 2005.
        version = 2 if command == Command.SEND_CFG_3 else 1
        frame = Frame(Kind.COMMAND, int(time.time()), 0, command.to_bytes(2))
        self.commands += pack_frame(frame, self._idcode, version)

    def _ask(self, kind: Kind) -> None:
        self.send(Command.SEND_CFG_3 if kind == Kind.CFG_3 else Command.SEND_CFG_2)

    def _learn(self, frame: Frame) -> bool:
        """Whether the frame completes a configuration that can be used."""
        try:
            body = self._fragments.add(frame.body) if frame.kind == Kind.CFG_3 else frame.body
            if body is None:
                return False
            known = self.configuration
            configuration = known if known and body == self._body else parse_configuration(body, frame.kind)
        except BadConfiguration as error:
            self._counts["bad configurations"] += 1
            self.trouble = f"Its configuration {error}."
            return False
        if known is None:
            self.send(Command.START)
        if configuration != known:
            layout = Layout(configuration)
            if self._layout:
                self._counts["changes of configuration"] += 1
                layout.tags = self._layout.tags if layout.tags == self._layout.tags else layout.tags
            self._layout, self._changing = layout, None
        self.configuration, self._body, self._kind = configuration, body, Kind(frame.kind)
        self.waiting, self._either_kind, self.trouble = False, False, ""
        return True

    def _may_have_changed(self, frame: Frame) -> bool:
        assert self._layout
        if len(frame.body) == self._layout.size and not self._has_edge(self._layout.statuses(frame.body)):
            if self._flagged and abs(frame.second - self._asked_second) >= _ASK_AGAIN_SECONDS:
                self._asked_second = frame.second
                self._ask(self._kind)
            return False
        self.waiting, self._asked_second = True, frame.second
        self._ask(self._kind)
        return True

    def _has_edge(self, statuses: Integers) -> bool:
        before = self._changing
        if before is not None and not self._flagged and not (statuses & CHANGING).any():
            return False
        # The other bits of a station that is in error, or absent, say nothing.
        self._changing = np.where(statuses & ERROR, False if before is None else before, statuses & CHANGING != 0)
        self._flagged = bool(self._changing.any())
        return before is not None and bool((before != self._changing).any())

    def _hold(self, frame: Frame) -> None:
        if self._held_bytes < MAX_HELD_BYTES and len(self._held) < MAX_HELD_FRAMES:
            self._held.append(frame)
            self._held_bytes += len(frame.body) + OVERHEAD
        else:
            self._counts["frames without a configuration"] += 1

    def _read(self, frame: Frame) -> Arrival | None:
        assert self._layout and self.configuration
        if len(frame.body) != self._layout.size:
            self._counts["frames that do not fit the configuration"] += 1
            self.trouble = "Its frames do not fit its configuration."
            return None
        if frame.fraction > self.configuration.time_base:
            self._counts["bad time stamps"] += 1
            self.trouble = "Its time stamps do not fit its time base."
            return None
        self.trouble = ""
        values = self._layout.decode(frame.body, self._layout.statuses(frame.body), self._counts)
        return Arrival(_time_ns(frame, self.configuration), self._layout.tags, values)


def _time_ns(frame: Frame, configuration: Configuration) -> int:
    """Frames divide each second evenly. A stamp within one count of such an instant stands for that instant."""
    parts, whole = frame.fraction, configuration.time_base
    if (rate := configuration.rate) > 0:
        nearest = round(parts * rate / whole)
        if abs(nearest * whole - parts * rate) <= rate:
            parts, whole = nearest, rate
    return frame.second * _NANOSECONDS + round(parts * _NANOSECONDS / whole)
