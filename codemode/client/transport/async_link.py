"""One connection to the daemon, shared by all the tasks of one event loop."""

import asyncio
import contextlib
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

from codemode.client.transport.link import READ_BYTES, SILENCE_S, Link, LinkLostError, request_frame
from codemode.system.outbox import Outbox
from codemode.system.streams import watcher_of
from codemode.wire.frames import Frame, FrameError, FrameReader, Kind

# Silence is counted in checks rather than seconds, so that a cell which blocks the loop is not taken for it.
_CHECKS = 4


class Inbox:
    """The frames of one request. Its own task takes them, so that callbacks and output run in the caller's cell."""

    __slots__ = ("cancellations", "frames", "id", "lost", "offset", "on_frame", "size", "task", "waiter")

    offset: float

    def __init__(self, request_id: int, size: int, on_frame: Callable[["Inbox"], None] | None = None) -> None:
        """Start an empty inbox. With `on_frame`, that is called when a frame arrives, until a task takes over."""
        self.id = request_id
        self.size = size
        self.frames: deque[Frame] = deque()
        self.lost: LinkLostError | None = None
        self.waiter: asyncio.Future[None] | None = None
        self.on_frame = on_frame
        self.task: asyncio.Task[Any] | None = None
        if on_frame is None:
            self.take_over()

    def take_over(self) -> None:
        """Make the current task the one that takes this request's frames."""
        self.on_frame = None
        self.task = asyncio.current_task()
        self.cancellations = self.task.cancelling() if self.task else 0

    @property
    def is_given_up(self) -> bool:
        """Whether its task has been cancelled since it made the request."""
        return self.task is not None and self.task.cancelling() > self.cancellations

    def wake(self) -> None:
        """Tell whoever waits that a frame has arrived, or that the link is lost."""
        if self.on_frame:
            self.on_frame(self)
        elif self.waiter and not self.waiter.done():
            self.waiter.set_result(None)


class AsyncLink:
    """Multiplexes many requests over one socket. Each has an `Inbox`, and replies are routed to it by id."""

    def __init__(self, link: Link) -> None:
        self.loop = asyncio.get_running_loop()
        self.socket = link.socket
        self.environ = link.environ
        self.closed = False
        self._reader = FrameReader()
        self._inboxes: dict[int, Inbox] = {}
        self._last_id = 0
        # From the replies to requests that were given up.
        self._notices: tuple[str, ...] = ()
        self._swept = False
        self._silent_checks = 0
        self._next_check: asyncio.TimerHandle | None = None
        self.socket.setblocking(False)
        self._outbox = Outbox(self.socket, self._drain_and_close)
        watcher_of(self.loop).add_reader(self.socket.fileno(), self._read)

    @property
    def busy(self) -> bool:
        return bool(self._inboxes)

    def post(self, kind: str, data: Any) -> None:
        """Send a message that has no reply."""
        self._outbox.write(request_frame(0, kind, data))

    def send(self, operation: str, data: Any, on_frame: Callable[[Inbox], None] | None = None) -> Inbox:
        """Queue a request for sending, and return the inbox that its frames will arrive in."""
        self._last_id += 1
        frame = request_frame(self._last_id, operation, data)
        inbox = self._inboxes[self._last_id] = Inbox(self._last_id, len(frame), on_frame)
        self._outbox.write_request(inbox, frame, alone=on_frame is None and len(self._inboxes) == 1)
        if self._next_check is None:
            self._silent_checks = 0
            self._check_heartbeat()
        return inbox

    def _check_heartbeat(self) -> None:
        """Close the link as frozen if the daemon stays silent through `_CHECKS` checks while requests are open."""
        self._next_check = None
        if self._inboxes and self._silent_checks >= _CHECKS:
            self.close(frozen=True)
        elif self._inboxes:
            self._silent_checks += 1
            self._next_check = self.loop.call_later(SILENCE_S / _CHECKS, self._check_heartbeat)

    async def receive(self, inbox: Inbox) -> Frame:
        """Wait for a request's next frame. Raises LinkLostError if the link is lost."""
        while not inbox.frames:
            if inbox.lost:
                raise inbox.lost
            inbox.waiter = self.loop.create_future()
            await inbox.waiter
        return inbox.frames.popleft()

    def release(self, inbox: Inbox) -> None:
        """Cancel the request, unless it has been answered."""
        if not self._inboxes.pop(inbox.id, None) or self.loop.is_closed():
            return
        self._cancel([inbox, *self._sweep()])

    def release_all(self, inboxes: Iterable[Inbox]) -> None:
        """Cancel many unanswered requests together. One by one, each would make room for the next to start."""
        unanswered = [inbox for inbox in inboxes if self._inboxes.pop(inbox.id, None)]
        if not self.loop.is_closed():
            self._cancel(unanswered)

    def _cancel(self, inboxes: list[Inbox]) -> None:
        """Withdraw the requests that have not been written yet, and send one cancellation for the rest."""
        if ids := [inbox.id for inbox in inboxes if not self._outbox.withdraw(inbox)]:
            self._outbox.write(request_frame(0, Kind.CANCEL, ids))
            # The loop may never turn again, as at the end of `asyncio.run`.
            self._outbox.flush()

    def _sweep(self) -> list[Inbox]:
        """Take out the requests whose tasks are cancelled but have not run since, as in a cancelled `gather`.

        They are cancelled together. One by one, each would make room for the next to start.
        """
        if self._swept:
            return []
        self._swept = True
        self.loop.call_soon(setattr, self, "_swept", False)
        cancelled = [inbox for inbox in self._inboxes.values() if inbox.is_given_up]
        return [self._inboxes.pop(inbox.id) for inbox in cancelled]

    def _read(self) -> bool:
        """Read from the socket, and route each whole frame to its inbox. Return whether there may be more."""
        try:
            data = self.socket.recv(READ_BYTES)
            frames = self._reader.feed(data)
        except BlockingIOError:
            return False
        except (OSError, FrameError):
            data = b""
        if not data:
            self.close()
            return False
        self._silent_checks = 0
        for frame in frames:
            head = frame[0]
            inbox = self._inboxes.get(head.id) if head.kind == Kind.EVENT else self._inboxes.pop(head.id, None)
            self._notices += head.notices
            if inbox:
                head.notices, self._notices = self._notices, ()
                inbox.frames.append(frame)
                inbox.wake()
        return True

    def _drain_and_close(self) -> None:
        """Read the replies that have already arrived, and then close. It is called when writing fails."""
        while not self.closed and self._read():
            pass
        self.close()

    def close(self, *, frozen: bool = False) -> None:
        """Close the link, and fail each open request with whether it had been sent in full.

        Call this on the link's own loop, or once that loop has stopped.
        """
        if self.closed:
            return
        self.closed = True
        if not self.loop.is_closed():
            watcher_of(self.loop).remove_reader(self.socket.fileno())
            self._outbox.close()
            for inbox in self._inboxes.values():
                inbox.lost = LinkLostError(inbox.offset + inbox.size <= self._outbox.written_bytes, frozen)
                inbox.wake()
        self._inboxes.clear()
        self.socket.close()

    def close_from_any_thread(self) -> None:
        if self.loop.is_running() and asyncio._get_running_loop() is not self.loop:  # noqa: SLF001
            with contextlib.suppress(RuntimeError):
                self.loop.call_soon_threadsafe(self.close)
                return
        self.close()
