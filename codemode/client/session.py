"""One client's identity, and its links to the daemon from any thread or event loop."""

from __future__ import annotations

import contextlib
import os
import re
import sys
import weakref
from collections.abc import Awaitable, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from codemode.base.version import __version__
from codemode.client.interception import Forward, Interceptor, OnEvent
from codemode.client.offline.whole_process import of_this_process
from codemode.client.own_approvals import OwnApprovals
from codemode.client.sync import BLOCKING, run_blocking, run_elsewhere
from codemode.client.transport import handshake
from codemode.client.transport.link import Link, LinkLostError
from codemode.config.find import ConfigFinder, FoundConfig, working_folder
from codemode.display import observer
from codemode.errors import MAY_HAVE_RUN, McpConnectionError, McpError, McpTimeoutError
from codemode.system.environ import raw_environ
from codemode.system.forks import after_fork
from codemode.values import OnApproval
from codemode.wire.events import read_event
from codemode.wire.failures import Failure
from codemode.wire.frames import Frame, Head, Kind
from codemode.wire.operations import Goodbye, Hello, MakeCall, Op, R

if TYPE_CHECKING:
    import asyncio

    from codemode.client.transport.async_link import AsyncLink, Inbox

_MAX_IDLE_LINKS = 8
SESSIONS: weakref.WeakValueDictionary[str, Session] = weakref.WeakValueDictionary()


class DaemonLostError(McpConnectionError):
    """The daemon went away during a call. Another can be started."""


class SentRequest(NamedTuple):
    """A request that has been put on a link, and that no task waits for yet."""

    link: AsyncLink
    inbox: Inbox


class Session:
    """One client of the daemon. It sends operations, and opens and reopens links as they are needed.

    There is one `AsyncLink` for each event loop, and a pool of idle `Link`s for blocking calls.
    """

    def __init__(
        self,
        config: str | os.PathLike[str] | None = None,
        servers: Mapping[str, Any] | None = None,
        profile: str | None = None,
        client_id: str | None = None,
        user: str | None = None,
        on_approval: OnApproval | None = None,
    ) -> None:
        self.id = client_id or os.urandom(16).hex()
        self.name = Path(sys.argv[0]).stem.lstrip("-") if sys.argv and len(sys.argv[0]) > 2 else "python"
        self.profile = profile
        self.user = user
        # Only a profile has guards.
        self._approvals = None if profile is None else OwnApprovals(self.request, on_approval)
        # Sent with every hello, so that a restarted daemon learns of them again.
        self.private_servers = dict(servers or {})
        self.disconnected: set[str] = set()
        self.profile_socket = os.environ.get("CODEMODE_SOCKET")
        self.folder = working_folder()
        self.finder = ConfigFinder(config, self.folder)
        # A config that the user named is trusted. False in a copy of a session that had only found its config.
        self.vouches_for_config = True
        self.closed = False
        # The latest is asked first.
        self.interceptors: list[Interceptor] = []
        # By folded server and tool: the mocks that have been put in its place, the latest last.
        self.mocks: dict[tuple[str, str], list[Any]] = {}
        self._config: FoundConfig | None = None
        self._links: dict[asyncio.AbstractEventLoop, AsyncLink] = {}
        self._opening: dict[asyncio.AbstractEventLoop, asyncio.Task[AsyncLink]] = {}
        self._idle: list[Link] = []
        self._all: weakref.WeakSet[Link | AsyncLink] = weakref.WeakSet()
        SESSIONS[self.id] = self

    @property
    def connected(self) -> bool:
        """Whether this client has talked to a daemon. Asking starts nothing."""
        return bool(self._links or self._idle)

    @property
    def all_interceptors(self) -> list[Interceptor]:
        return [*of_this_process(), *self.interceptors]

    @property
    def offline(self) -> bool:
        """Whether a replay or fakes stand in for the daemon."""
        return any(interceptor.offline for interceptor in self.all_interceptors)

    @property
    def has_idle_link(self) -> bool:
        return bool(self._idle)

    @property
    def config(self) -> FoundConfig:
        """The config in use. Until one is settled, it is looked for again, and a change drops the idle links."""
        known = self._config
        if known and (known.settled or self.profile_socket):
            return known
        found = self._config = self.finder.find()
        for notice in found.notices:
            if not (known and notice in known.notices):
                observer.current.notice(notice)
        if known and found.path != known.path:
            if self.private_servers and self.connected:
                observer.current.notice(f"{found.path} applies from now on, so your private servers start afresh.")
            self._drop_links(keep_busy=True)
        return found

    def look_for_config_again(self) -> None:
        """Use the config that a new process in this folder would use."""
        before = self._config
        self.finder = ConfigFinder(None, self.folder)
        self._config = before and before._replace(settled=False)
        if before and before.settled and self.config.path != before.path:
            observer.current.notice(f"{self.config.path} applies from now on, in place of {before.path}.")

    async def request(self, op: Op[R], on_event: OnEvent | None = None) -> R:
        """Send an operation to the daemon, and return its typed result."""
        return _result(op, await self.exchange(op, on_event))

    def request_blocking(self, op: Op[R], timeout_s: float | None = None) -> R:
        """Send an operation without an event loop, and return its typed result."""
        if self.offline:
            return run_blocking(self.request(op))
        return _result(op, self._exchange_blocking(op, timeout_s, None))

    def exchange(self, op: Op[Any], on_event: OnEvent | None = None) -> Awaitable[Frame]:
        """Send an operation through any interceptors and approvals, and return the reply's frame, with its body."""
        forward: Forward = self._exchange_with_daemon
        for interceptor in self.all_interceptors:
            forward = partial(interceptor.exchange, forward=forward)
        if self._approvals:
            return self._approvals.during(partial(forward, op), on_event)
        return forward(op, on_event)

    async def _exchange_with_daemon(self, op: Op[Any], on_event: OnEvent | None) -> Frame:
        """Send an operation to the daemon. If the link is lost, try once more where that is safe."""
        if BLOCKING.get():
            return self._exchange_blocking(op, None, on_event)
        try:
            return await self._request(op, on_event)
        except LinkLostError as lost:
            self._raise_unless_repeatable(op, lost)
        try:
            return await self._request(op, on_event)
        except LinkLostError as lost:
            raise self._lost(op, lost) from None

    def _exchange_blocking(self, op: Op[Any], timeout_s: float | None, on_event: OnEvent | None) -> Frame:
        """Send an operation on a blocking link. If the link is lost, try once more where that is safe."""
        try:
            return self._request_blocking(op, timeout_s, on_event)
        except LinkLostError as lost:
            self._raise_unless_repeatable(op, lost)
        self._close_idle_links()
        try:
            return self._request_blocking(op, timeout_s, on_event)
        except LinkLostError as lost:
            raise self._lost(op, lost) from None

    def tell_running_daemon(self, op: Op[Any], timeout_s: float | None = None) -> None:
        """Make a request that is not worth starting a daemon for, and whose failure does not matter."""
        # Idle links may lead to a daemon that has gone, while a later one has our private servers.
        for _ in range(2):
            with contextlib.suppress(LinkLostError):
                with contextlib.suppress(McpError):
                    self._request_blocking(op, timeout_s, None, start=False)
                return
            self._close_idle_links()

    def _take_idle_link(self) -> Link | None:
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def _close_idle_links(self) -> None:
        while link := self._take_idle_link():
            link.close()

    def _raise_unless_repeatable(self, op: Op[Any], lost: LinkLostError) -> None:
        """Raise for a lost link, unless the operation was never sent or can safely be sent again."""
        if lost.frozen or (lost.sent and not op.repeatable):
            raise self._lost(op, lost) from None

    def _lost(self, op: Op[Any], lost: LinkLostError) -> McpConnectionError:
        """Build the error for a lost link. For a call that was sent, it says that the outcome is unknown."""
        if self.closed:
            what, advice = "This Agent was closed", "Make a new one."
        elif lost.frozen:
            what, advice = "The daemon stopped answering", "Run `codemode daemon stop`; the next call starts a new one."
        else:
            what, advice = "The daemon went away", "The next call starts a new one. See `codemode daemon logs`."
        if not (isinstance(op, MakeCall) and lost.sent):
            return McpConnectionError(f"{what}. {advice}")
        server, tool = op.server, op.tool
        message = f"{what} during {server}.{tool}. {MAY_HAVE_RUN} {advice}"
        kind = McpConnectionError if self.closed or lost.frozen else DaemonLostError
        return kind(message, server=server, tool=tool, outcome_unknown=True)

    @property
    def talks_straight_to_daemon(self) -> bool:
        """Whether `exchange` adds nothing to an `AsyncLink`: no fake, recording or approval stands between."""
        return not (self.all_interceptors or self._approvals or BLOCKING.get())

    async def async_link(self) -> AsyncLink:
        """Return this event loop's link, opening it if needed. Raises LinkLostError if it closed at once."""
        import asyncio

        loop = asyncio.get_running_loop()
        config = self.config
        link = self._links.get(loop)
        if link is None or link.closed:
            if loop not in self._opening:
                self._opening[loop] = loop.create_task(self._open_async(loop, config))
            link = await asyncio.shield(self._opening[loop])
            if link.closed:
                raise LinkLostError(sent=False)
        _update_environ(link)
        return link

    async def follow(self, op: Op[Any], sent: SentRequest, on_event: OnEvent | None) -> Frame:
        """Wait for the reply to a request that is already on a link, as `exchange` would have."""
        sent.inbox.take_over()
        try:
            return await self._receive(sent.link, sent.inbox, on_event)
        except LinkLostError as lost:
            self._raise_unless_repeatable(op, lost)
        return await self.exchange(op, on_event)

    async def _request(self, op: Op[Any], on_event: OnEvent | None) -> Frame:
        link = await self.async_link()
        return await self._receive(link, link.send(op.kind, op), on_event)

    async def _receive(self, link: AsyncLink, inbox: Inbox, on_event: OnEvent | None) -> Frame:
        """Pass a request's events to `on_event` until its reply comes. Leaving early cancels the request."""
        try:
            while True:
                head, body = await link.receive(inbox)
                if head.kind != Kind.EVENT:
                    return _reply(head, body)
                if pending := _event(head, on_event):
                    await pending
        finally:
            link.release(inbox)

    def _request_blocking(
        self, op: Op[Any], timeout_s: float | None, on_event: OnEvent | None, *, start: bool = True
    ) -> Frame:
        """Send an operation on an idle or new blocking link, handle its events, and return its reply."""
        config = self.config
        link = self._take_idle_link() or self._open(config, start=start)
        try:
            _update_environ(link)
            for head, body in _frames(link, op, timeout_s):
                if head.kind != Kind.EVENT:
                    return _reply(head, body)
                if pending := _event(head, on_event):
                    run_elsewhere(pending)
            raise LinkLostError(sent=True)
        finally:
            self._put_back(link, config)

    def _put_back(self, link: Link, config: FoundConfig) -> None:
        """Return a blocking link to the pool, cancelling any open request; or close it if it is not wanted."""
        if self.closed or len(self._idle) >= _MAX_IDLE_LINKS or config.path != self.config.path:
            link.close()
        elif not link.busy or link.cancel():
            self._idle.append(link)

    def _open(self, config: FoundConfig, *, start: bool = True) -> Link:
        """Open a blocking link and say hello. With `start`, a daemon is started if none is running."""
        if self.closed:
            raise McpConnectionError("This Agent is closed. Make a new one: `agent = codemode.Agent()`.")
        as_sent = dict(raw_environ())
        hello = Hello(
            version=__version__,
            client=self.id,
            name=self.name,
            profile=self.profile,
            named=config.named and self.vouches_for_config,
            folder=str(self.folder),
            environ=_environ(),
            servers=self.private_servers,
            disconnected=self.disconnected,
            user=self.user,
        )
        reach = handshake.open_link if start else handshake.open_if_running
        link = (
            handshake.open_profile_socket(self.profile_socket, hello)
            if self.profile_socket
            else reach(config.path, hello)
        )
        link.environ = as_sent
        self._all.add(link)
        return link

    async def _open_async(self, loop: asyncio.AbstractEventLoop, config: FoundConfig) -> AsyncLink:
        """Open a link for this event loop, and close those of loops that have ended."""
        import asyncio

        from codemode.client.transport.async_link import AsyncLink

        try:
            link = self._links[loop] = AsyncLink(await asyncio.to_thread(self._open, config))
        finally:
            del self._opening[loop]
        self._all.add(link)
        # Only now: the daemon ends a client when its last link closes.
        for ended in [other for other in list(self._links) if other.is_closed()]:
            if stale := self._links.pop(ended, None):
                stale.close()
        return link

    def _drop_links(self, *, keep_busy: bool) -> None:
        """Close the idle links and those of event loops. With `keep_busy`, those with open requests stay open."""
        links, self._links = self._links, {}
        idle, self._idle = self._idle, []
        for link in idle:
            link.close()
        for async_link in links.values():
            if not (keep_busy and async_link.busy):
                async_link.close_from_any_thread()

    async def close(self) -> None:
        """End this client: its running calls are cancelled, and its private servers are stopped."""
        if self._all and not self.closed and self.private_servers and not self.profile_socket:
            if BLOCKING.get():
                self.tell_running_daemon(Goodbye())
            else:
                import asyncio

                await asyncio.to_thread(self.tell_running_daemon, Goodbye())
        self.closed = True
        while self.interceptors:
            self.interceptors.pop().close()
        self._drop_links(keep_busy=False)
        for link in list(self._all):
            if isinstance(link, Link):
                link.break_off()

    def forget_links(self) -> None:
        """Close a forked child's copies of the sockets, and nothing else: the loop's selector is the parent's."""
        for link in list(self._all):
            link.socket.close()
        self._links, self._opening, self._idle = {}, {}, []


def _after_fork() -> None:
    for session in list(SESSIONS.values()):
        session.forget_links()


after_fork(_after_fork)


def _frames(link: Link, op: Op[Any], timeout_s: float | None) -> Any:
    """Yield a request's frames from a blocking link, turning a timeout into McpTimeoutError."""
    try:
        yield from link.exchange(op.kind, op, timeout_s)
    except TimeoutError:
        raise McpTimeoutError(f"The daemon did not answer within {timeout_s} s. Try again.") from None


def _result(op: Op[R], reply: Frame) -> R:
    result: R = msgspec.convert(reply[0].data, op.result_type)
    return result


def _event(head: Head, on_event: OnEvent | None) -> Awaitable[None] | None:
    """Show an event frame's notices, and pass its event to `on_event`."""
    handshake.pass_on_notices(head)
    return on_event(read_event(head.data)) if on_event and head.data is not None else None


def _reply(head: Head, body: bytes) -> Frame:
    """Show a reply's notices. Raise the error that it carries, or return it."""
    handshake.pass_on_notices(head)
    if head.kind == Kind.ERROR:
        raise msgspec.convert(head.data, Failure).error()
    return head, body


def _environ() -> dict[str, str]:
    """Return the environment variables that can be sent as JSON."""
    # In the C locale, accented text is still undecoded here. What is no UTF-8 either cannot be sent.
    pairs = (
        (name, value.encode(errors="surrogateescape").decode(errors="surrogateescape"))
        for name, value in os.environ.items()
    )
    return {name: value for name, value in pairs if not re.search("[\ud800-\udfff]", name + value)}


def _update_environ(link: Link | AsyncLink) -> None:
    """Send our variables if they have changed. A notebook often sets one in a cell and calls in the next."""
    if link.environ != raw_environ():
        link.environ = dict(raw_environ())
        link.post(Kind.ENVIRON, _environ())
