"""What a thread has received while the monitors were busy."""

from collections import deque
from threading import Condition
from typing import Generic, TypeVar

Item = TypeVar("Item")

MAX_BYTES = 64 * 2**20


class Backlog(Generic[Item]):
    """A queue that is bounded in bytes. When it is full the thread waits, which leaves the rest with the sender."""

    def __init__(self, max_bytes: int = MAX_BYTES) -> None:
        self._items: deque[tuple[Item, int]] = deque()
        self._room, self._max_bytes = Condition(), max_bytes
        self.size, self.is_closed = 0, False

    def __bool__(self) -> bool:
        return bool(self._items)

    def put(self, item: Item, size: int) -> None:
        with self._room:
            while self.size >= self._max_bytes and not self.is_closed:
                self._room.wait()
            if not self.is_closed:
                self._items.append((item, size))
                self.size += size

    def first(self) -> Item:
        return self._items[0][0]

    def pop(self) -> tuple[Item, int]:
        with self._room:
            item, size = self._items.popleft()
            self.size -= size
            self._room.notify()
        return item, size

    def close(self) -> None:
        with self._room:
            self.is_closed = True
            self._room.notify_all()
