"""Bytes that can be put back, though their source may be a pipe."""

import io
from collections.abc import Callable, Iterator
from typing import Any


class ByteStream(io.RawIOBase):
    """A read is short only at the end."""

    def __init__(self, fill: Callable[[memoryview], int]) -> None:
        self._fill = fill
        self._unread = memoryview(b"")
        self._ended = False

    @classmethod
    def of_pieces(cls, pieces: Iterator[bytes]) -> "ByteStream":
        def fill(view: memoryview) -> int:
            stream.unread(next(filter(None, pieces), b""))
            return stream._take(view)

        stream = cls(fill)
        return stream

    @property
    def is_used_up(self) -> bool:
        return self._ended and not self._unread

    def readable(self) -> bool:
        return True

    def unread(self, data: bytes) -> None:
        self._unread = memoryview(data + self._unread)

    def peek(self, size: int) -> bytes:
        data = self.read(size)
        self.unread(data)
        return data

    def _take(self, view: memoryview) -> int:
        size = min(len(view), len(self._unread))
        view[:size], self._unread = self._unread[:size], self._unread[size:]
        return size

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        size = self._take(view)
        # A buffered `read` would go on waiting for a pipe, deaf to a Ctrl-C between its calls.
        while size < len(view) and not self._ended:
            more = self._fill(view[size:])
            size, self._ended = size + more, not more
        return size
