"""One connection to the daemon, used by one thread at a time, with no event loop."""

import contextlib
import socket
import time
from collections import deque
from collections.abc import Iterator
from typing import Any

from codemode.base.limits import MAX_MESSAGE_BYTES, MIB
from codemode.errors import McpArgumentError
from codemode.wire.frames import Frame, FrameError, FrameReader, Head, Kind, frame_start

READ_BYTES = 120 * 1024
# While a request is open, a working daemon says something twice a second.
SILENCE_S = 60.0


class LinkLostError(Exception):
    """The daemon went away, or is `frozen`. `sent` is false if it cannot have seen the request."""

    def __init__(self, sent: bool, frozen: bool = False) -> None:
        self.sent = sent
        self.frozen = frozen


def request_frame(request_id: int, operation: str, data: Any) -> bytes:
    """Encode a request as a frame. Raises McpArgumentError if it is too large."""
    frame = frame_start(Head(request_id, operation, data))
    if len(frame) > MAX_MESSAGE_BYTES:
        raise McpArgumentError(
            f"The arguments take {len(frame) // MIB} MiB, and the limit is {MAX_MESSAGE_BYTES // MIB} MiB. "
            "Send them in parts, or pass a path. Nothing was sent."
        )
    return frame


class Link:
    """A blocking connection to the daemon, with one open request at a time."""

    def __init__(self, sock: socket.socket) -> None:
        self.socket = sock
        # The variables that the daemon has from us on this link.
        self.environ: dict[Any, Any] = {}
        self.busy = False
        self._reader = FrameReader()
        self._frames: deque[Frame] = deque()
        self._last_id = 0
        self._is_between_frames = True
        # From the replies to requests that were given up.
        self._notices: tuple[str, ...] = ()

    def post(self, kind: str, data: Any) -> None:
        """Send a message that has no reply."""
        self._send(request_frame(0, kind, data))

    def exchange(self, operation: str, data: Any, timeout_s: float | None = None) -> Iterator[Frame]:
        """Send a request and yield its events, then its reply. If that leaves the link `busy`, cancel it."""
        self._last_id += 1
        frame = request_frame(self._last_id, operation, data)
        deadline = None if timeout_s is None else time.monotonic() + timeout_s
        self.busy = True
        self.socket.settimeout(timeout_s or SILENCE_S)
        try:
            self._send(frame)
            while self.busy:
                head, body = self._receive(deadline)
                self._notices += head.notices
                if head.id == self._last_id:
                    self.busy = head.kind == Kind.EVENT
                    head.notices, self._notices = self._notices, ()
                    yield head, body
        except TimeoutError:
            if deadline is not None:
                raise
            raise LinkLostError(sent=self._is_between_frames, frozen=True) from None

    def cancel(self) -> bool:
        """Cancel the open request, and return whether the link can serve again.

        Closing would cancel it too, but would end the client, and its private servers, if this is its only link.
        """
        if self._is_between_frames:
            with contextlib.suppress(LinkLostError, TimeoutError):
                self._send(request_frame(0, Kind.CANCEL, [self._last_id]))
                self.busy = False
                return True
        self.close()
        return False

    def _send(self, frame: bytes) -> None:
        """Write a whole frame. If that is interrupted, the link is marked as unusable."""
        try:
            # An interrupt may leave half a frame behind.
            self._is_between_frames = False
            self.socket.sendall(frame)
            self._is_between_frames = True
        except TimeoutError:
            raise
        except OSError as error:
            raise LinkLostError(sent=False) from error

    def _receive(self, deadline: float | None) -> Frame:
        """Return the next frame, reading from the socket until one is whole or the deadline passes."""
        while not self._frames:
            if deadline is not None:
                self.socket.settimeout(max(deadline - time.monotonic(), 0.001))
            try:
                # Interrupts land in this wait, which consumes nothing.
                self.socket.recv(1, socket.MSG_PEEK)
                self._is_between_frames = False
                data = self.socket.recv(READ_BYTES)
                self._frames.extend(self._reader.feed(data))
                self._is_between_frames = True
            except TimeoutError:
                raise
            except (OSError, FrameError) as error:
                raise LinkLostError(sent=True) from error
            if not data:
                raise LinkLostError(sent=True)
        return self._frames.popleft()

    def break_off(self) -> None:
        """End the wait of the thread that is using this link, which then closes it."""
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.socket.close()
