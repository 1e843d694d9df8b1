"""Cutting a byte stream into lines, in bounded memory."""

from collections.abc import Callable

_KEPT_BYTES = 200


class LineSplitter:
    """Calls `on_line` for each line.

    For one over `limit`, `on_too_long` is called twice: with its start, then its end.
    """

    def __init__(
        self, limit: int, on_line: Callable[[bytes | bytearray], object], on_too_long: Callable[[bytes], object]
    ) -> None:
        self._limit = limit
        self._on_line = on_line
        self._on_too_long = on_too_long
        self._partial = bytearray()
        self._skipping = False

    def feed(self, data: bytes) -> None:
        """Take a chunk of bytes, and pass on each line that it completes."""
        *whole, rest = data.split(b"\n")
        for line in whole:
            if self._partial or len(line) > self._limit:
                self._extend(line)
                self._end_line()
            elif line:
                self._on_line(line)
        if rest:
            self._extend(rest)

    def _extend(self, piece: bytes) -> None:
        """Add to the unfinished line. Past the limit, report its start and keep only its end."""
        self._partial += piece
        if not self._skipping and len(self._partial) > self._limit:
            self._skipping = True
            self._on_too_long(bytes(self._partial[:_KEPT_BYTES]))
        if self._skipping:
            self._partial = self._partial[-_KEPT_BYTES:]

    def _end_line(self) -> None:
        """Pass on the finished line, or report its end if it was too long."""
        # Handed over, not cleared: the receiver may keep a view of it.
        line, self._partial = self._partial, bytearray()
        if self._skipping:
            self._skipping = False
            self._on_too_long(bytes(line))
        else:
            self._on_line(line)
