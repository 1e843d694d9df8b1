"""A client's connection: its requests in, their replies out, and neither able to swamp the daemon."""

from __future__ import annotations

import asyncio
import logging
import socket
import time
from collections import OrderedDict
from collections.abc import Coroutine, Mapping
from typing import Any, Protocol

from codemode.base.limits import MAX_MESSAGE_BYTES, MIB
from codemode.system.outbox import Outbox
from codemode.wire.events import Event, Progress
from codemode.wire.failures import Failure
from codemode.wire.frames import FrameError, FrameReader, Head, Kind, frame_start
from codemode_daemon.calls.routes import Routes
from codemode_daemon.clients.client import Cancellable, Client
from codemode_daemon.policy.identity import Identity, Role
from codemode_daemon.runtime.masking import stored_secrets_in

log = logging.getLogger(__name__)

_READ_BYTES = 64 * 1024
# A flood is let in this many at a time, so that another client's call never finds a long queue at the server.
_WINDOW = 64
# Slow calls are no flood: when nothing has come back for this long, the next window opens.
_STALL_S = 0.02
# Generous, since a cancellation comes behind the requests that it is about.
_MAX_QUEUED_BYTES = 16 * MIB
_MAX_RUNNING = 20_000
_PAUSE_AT_BACKLOG = 8 * MIB
_MAX_BACKLOG = 2 * MAX_MESSAGE_BYTES

Work = Coroutine[Any, Any, None]


class Request:
    """One open request on a link. It is the `Caller` that the pipeline and the operations answer."""

    __slots__ = ("_link", "client", "done", "has_started", "id", "identity", "task")
    task: Cancellable | None
    # Not before the link has been greeted.
    client: Client

    def __init__(self, link: ClientLink, request_id: int) -> None:
        self._link = link
        self.id = request_id
        self.done = self.has_started = False
        self.identity = link.identity
        if link.client:
            self.client = link.client

    @property
    def environ(self) -> Mapping[str, str]:
        return self._link.environ

    def emit(self, event: Event | None) -> None:
        """Send an event to the client. Progress is dropped while the client is behind with its reading."""
        if not (self.done or (type(event) is Progress and self._link.backlog_bytes >= MIB)):
            self._link.send(self.id, Kind.EVENT, event)

    def has_room(self, size: int) -> bool:
        return self._link.backlog_bytes + size <= _MAX_BACKLOG

    def finish(self, result: Any, body: Any = b"") -> None:
        if not self.done:
            self._link.send(self.id, Kind.RESULT, result, body)
            self._link.ended(self)

    def fail(self, failure: Failure) -> None:
        if not self.done:
            self._link.send(self.id, Kind.ERROR, failure)
            self._link.ended(self)

    @property
    def connected(self) -> bool:
        return not self._link.closed

    def follow(self, task: Cancellable | None) -> None:
        """Make `task` the one that is cancelled with this request."""
        self.task = task

    def cancel(self) -> None:
        self._link.ended(self)
        if self.task:
            self.task.cancel()


class LinkOwner(Protocol):
    def before_requests(self) -> None: ...

    def start(self, link: ClientLink, request: Request, head: Head, routes: Routes, *, in_turn: bool) -> Work | None:
        """Return the work that carries out a request, or None if that needs no task and has begun."""

    def take_notices(self, link: ClientLink) -> tuple[str, ...]: ...

    def closed(self, link: ClientLink) -> None: ...


class ClientLink:
    """One client connection. Requests are queued, and started a window at a time."""

    def __init__(self, sock: socket.socket, owner: LinkOwner, role: Role, host: ClientLink | None = None) -> None:
        """Start reading from a socket. On a profile's socket, `host` is the link that opened that."""
        self.host = host
        self.identity = Identity("", "", None, role)
        self.client: Client | None = None
        # What a client that was not greeted gave as its version.
        self.other_version: str | None = None
        self._owner = owner
        self.closed = False
        self._introduced = False
        self._environ: dict[str, str] = {}
        self._socket = sock
        self._loop = asyncio.get_running_loop()
        self._reader = FrameReader()
        self._outbox = Outbox(sock, self.close, self._admit)
        self._queued: OrderedDict[int, Head] = OrderedDict()
        # Read since the queue was last empty.
        self._read_ahead_bytes = 0
        self._running: dict[int, Request] = {}
        self._latest_task_id = -1
        self._credit = _WINDOW
        self._stall_timer: asyncio.TimerHandle | None = None
        self._answered = False
        self._reading = False
        sock.setblocking(False)
        self._admit()

    @property
    def environ(self) -> dict[str, str]:
        """The variables that servers started for this link get. A sandbox has no say in them."""
        return self.host.environ if self.host and self.identity.role is Role.SANDBOX else self._environ

    def set_environ(self, environ: object) -> None:
        if not isinstance(environ, dict) or not all(isinstance(value, str) for value in environ.values()):
            raise FrameError("variables must be text")
        self._environ = environ

    @property
    def backlog_bytes(self) -> int:
        return self._outbox.backlog_bytes

    def _read(self) -> None:
        """Read from the socket, queue the requests that have come, and start as many as may run."""
        try:
            data = self._socket.recv(_READ_BYTES)
            if not data:
                raise ConnectionResetError
            self._read_ahead_bytes += len(data)
            frames = self._reader.feed(data)
            if frames:
                # After the read, so that an edit made before any of these requests applies to it. And before they
                # are taken, since a cancellation among them can start one.
                self._owner.before_requests()
            for head, _ in frames:
                self._take(head)
        except BlockingIOError:
            return
        except (OSError, FrameError) as error:
            if isinstance(error, FrameError):
                log.warning("Dropped a client that sent rubbish: %s", error)
            self.close()
            return
        if frames:
            self._admit()

    def _take(self, head: Head) -> None:
        """Handle one frame: apply a cancellation or new variables at once, and queue a request."""
        if head.kind == Kind.CANCEL:
            self._cancel(head.data)
        elif head.kind == Kind.ENVIRON:
            self.set_environ(head.data)
        elif head.id in self._queued or head.id in self._running:
            raise FrameError("a request id is in use")
        else:
            self._queued[head.id] = head

    def _cancel(self, ids: object) -> None:
        """Cancel the listed requests, whether queued or running."""
        if not (isinstance(ids, list) and all(type(request_id) is int for request_id in ids)):
            raise FrameError("a cancellation lists request ids")
        # Those in the queue first, or the end of a running one would let them in.
        for request_id in ids:
            self._queued.pop(request_id, None)
        for request_id in ids:
            if request := self._running.get(request_id):
                request.cancel()

    def _admit(self) -> None:
        """Start queued requests while there is credit, and pause or resume reading by how much is waiting."""
        if self.closed:
            return
        keeping_up = self._outbox.backlog_bytes < _PAUSE_AT_BACKLOG
        routes = Routes()
        while self._queued and self._credit and keeping_up and len(self._running) < _MAX_RUNNING:
            self._credit -= 1
            self._start(self._queued.popitem(last=False)[1], routes)
        if self._queued and not self._stall_timer:
            self._answered = False
            self._stall_timer = self._loop.call_later(_STALL_S, self._check_stall, time.thread_time())
        if not self._queued:
            self._read_ahead_bytes = 0
        wants_more = keeping_up and self._read_ahead_bytes < _MAX_QUEUED_BYTES
        if wants_more != self._reading:
            self._reading = wants_more
            if wants_more:
                self._loop.add_reader(self._socket, self._read)
            else:
                self._loop.remove_reader(self._socket)

    def _start(self, head: Head, routes: Routes) -> None:
        """Start one request: at once if the owner can, and otherwise in a task."""
        request = self._running[head.id] = Request(self, head.id)
        # Requests start in the order in which they came, so none overtakes a task that has yet to run.
        due = self._running.get(self._latest_task_id)
        work = self._owner.start(self, request, head, routes, in_turn=due is None or due.has_started)
        if work:
            self._latest_task_id = head.id
            request.task = self._loop.create_task(work)

    def _check_stall(self, worked_s: float) -> None:
        """Open a new window if no request has ended lately, and that is not because we were busy."""
        self._stall_timer = None
        # If we were busy meanwhile, it is not the server that is slow.
        if not self._answered and time.thread_time() - worked_s < _STALL_S / 2:
            self._credit = _WINDOW
        self._admit()

    def ended(self, request: Request) -> None:
        """Mark a request as done, and give its credit to the next in the queue."""
        request.done = True
        if self._running.pop(request.id, None):
            self._credit = min(self._credit + 1, _WINDOW)
            self._answered = True
            if self._queued or not self._reading:
                self._admit()

    def send(self, request_id: int, kind: Kind, data: Any, body: Any = b"") -> None:
        """Write a frame, with any waiting notices, and a list of the stored secrets that it holds."""
        # Not with the greeting, which another thread reads.
        notices = self._owner.take_notices(self) if self._introduced else ()
        self._introduced = self.client is not None
        head = frame_start(Head(request_id, kind, data, notices), len(body))
        secrets = stored_secrets_in(head, body) if self.client else None
        if secrets:
            head = frame_start(Head(request_id, kind, data, notices, secrets), len(body))
        self._outbox.write(head, body, alone=len(self._running) == 1)

    @property
    def is_busy(self) -> bool:
        return bool(self._running or self._queued)

    def refuse_queued(self, kind: str, failure: Failure) -> None:
        """Fail every queued request of this kind, without starting it."""
        for head in [head for head in self._queued.values() if head.kind == kind]:
            del self._queued[head.id]
            self.send(head.id, Kind.ERROR, failure)

    def send_heartbeat(self) -> None:
        """Send an empty frame while requests are open, so that the client can tell a slow server from a
        frozen daemon.
        """
        if self.is_busy and not self._outbox.backlog_bytes:
            self._outbox.write(frame_start(Head(0, Kind.EVENT)))

    def close(self) -> None:
        """Close the socket, cancel the link's requests, and tell the owner."""
        if self.closed:
            return
        self.closed = True
        self._outbox.flush()
        self._outbox.close()
        self._loop.remove_reader(self._socket)
        self._socket.close()
        self._queued.clear()
        for request in list(self._running.values()):
            request.cancel()
        self._owner.closed(self)
