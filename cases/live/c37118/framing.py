"""What all frames share: the header, the check word, and finding them in a stream of bytes."""

import heapq
import re
import struct
from binascii import crc_hqx
from collections import Counter, deque
from enum import IntEnum
from typing import NamedTuple

# SYNC's two bytes, FRAMESIZE, IDCODE, SOC and FRACSEC.
_HEADER = struct.Struct(">BBHHII")
_CHECK_START = 0xFFFF
OVERHEAD = _HEADER.size + 2
MAX_FRAME = 0xFFFF
MAX_BODY = MAX_FRAME - OVERHEAD
# The bytes of a header up to its IDCODE.
LEAD = 6
# Bytes that may go into failed checks for each byte received, so that no stream takes more than linear time.
_CHECKS_PER_BYTE = 4


class Kind(IntEnum):
    DATA = 0
    HEADER = 1
    CFG_1 = 2
    CFG_2 = 3
    COMMAND = 4
    CFG_3 = 5


class Command(IntEnum):
    STOP = 1
    START = 2
    SEND_CFG_2 = 5
    SEND_CFG_3 = 6


_SYNC = b"\xaa[" + re.escape(bytes(kind << 4 | version for kind in Kind for version in (1, 2))) + b"]"


class Frame(NamedTuple):
    kind: int
    second: int
    # In parts of the configuration's time base.
    fraction: int
    body: bytes


def pack_frame(frame: Frame, idcode: int, version: int) -> bytes:
    """`version` is 1 for 2005, and 2 for 2011."""
    size = len(frame.body) + OVERHEAD
    packed = _HEADER.pack(0xAA, frame.kind << 4 | version, size, idcode, frame.second, frame.fraction) + frame.body
    return packed + crc_hqx(packed, _CHECK_START).to_bytes(2)


def idcode_of(lead: bytes) -> int | None:
    """The IDCODE of the frame that these bytes begin, if they begin one."""
    return int.from_bytes(lead[4:LEAD]) if len(lead) >= LEAD and re.match(_SYNC, lead) else None


class Framer:
    """Finds the frames of one IDCODE, however TCP has cut them, and whatever lies between them.

    Each header is a candidate, checked as soon as its end has come. So a damaged size holds up no later frame.
    Places count bytes from the start of the stream.
    """

    def __init__(self, idcode: int, counts: Counter[str]) -> None:
        self._header = re.compile(_SYNC + b"(?=(..)" + re.escape(idcode.to_bytes(2)) + b")", re.DOTALL)
        self._counts = counts
        self._buffer = bytearray()
        self._first = self._searched = self._allowance = 0
        self._starts: deque[int] = deque()
        self._by_end: list[tuple[int, int]] = []
        self._failed: set[int] = set()

    def feed(self, chunk: bytes) -> list[Frame]:
        """The frames that this chunk completes. At most one frame's bytes are kept."""
        self._buffer += chunk
        self._allowance = min(self._allowance, _CHECKS_PER_BYTE * MAX_FRAME) + _CHECKS_PER_BYTE * len(chunk)
        received = self._first + len(self._buffer)
        for found in self._header.finditer(self._buffer, self._searched - self._first):
            start = self._first + found.start()
            self._starts.append(start)
            heapq.heappush(self._by_end, (start + max(int.from_bytes(found[1]), OVERHEAD), start))
        self._searched = max(received - LEAD + 1, self._searched)
        frames = []
        while self._by_end and self._by_end[0][0] <= received:
            end, start = heapq.heappop(self._by_end)
            if start >= self._first and (frame := self._checked(start, end)):
                frames.append(frame)
        while self._starts and self._starts[0] in self._failed:
            self._give_up()
        self._skip_to(self._starts[0] if self._starts else self._searched)
        return frames

    def _checked(self, start: int, end: int) -> Frame | None:
        # A frame that ends in its own check word leaves no remainder.
        if end - start > self._allowance or crc_hqx(packed := self._cut(start, end), _CHECK_START):
            self._allowance -= end - start if end - start <= self._allowance else 0
            self._failed.add(start)
            return None
        while self._starts[0] < start:
            self._give_up()
        while self._starts and self._starts[0] < end:
            self._failed.discard(self._starts.popleft())
        self._skip_to(start)
        del self._buffer[: end - start]
        self._first, self._searched = end, max(self._searched, end)
        _, kind, _, _, second, fraction = _HEADER.unpack_from(packed)
        return Frame(kind >> 4, second, fraction & 0xFFFFFF, packed[_HEADER.size : -2])

    def _cut(self, start: int, end: int) -> bytes:
        return bytes(self._buffer[start - self._first : end - self._first])

    def _give_up(self) -> None:
        self._failed.discard(self._starts.popleft())
        self._counts["bad check words"] += 1

    def _skip_to(self, place: int) -> None:
        if place > self._first:
            self._counts["skipped bytes"] += place - self._first
            del self._buffer[: place - self._first]
            self._first = place
