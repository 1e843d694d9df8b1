"""One client's identity, and its links to the daemon from any thread or event loop."""

from __future__ import annotations

import contextlib
import os
import sys
import weakref
from collections.abc import Awaitable, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from codemode.base.version import __version__
from codemode.client.interception import Forward, Interceptor, OnEvent
from codemode.client.offline.whole_process import of_this_process
from codemode.client.own_approvals import OwnApprovals
from codemode.client.replies import checked_reply, frames_of, pass_on_event, result_of
from codemode.client.sync import BLOCKING, run_blocking, run_elsewhere
from codemode.client.transport import handshake
from codemode.client.transport.environ import sendable_environ, update_environ
from codemode.client.transport.link import Link, LinkLostError
from codemode.client.transport.pool import LinkPool
from codemode.config.find import ConfigFinder, FoundConfig, working_folder
from codemode.display import observer
from codemode.errors import MAY_HAVE_RUN, McpConnectionError, McpError
from codemode.system.environ import raw_environ
from codemode.system.forks import after_fork
from codemode.values import OnApproval
from codemode.wire.frames import Frame, Kind
from codemode.wire.operations import Goodbye, Hello, MakeCall, Op, R

if TYPE_CHECKING:
    from codemode.client.transport.async_link import AsyncLink, Inbox

SESSIONS: weakref.WeakValueDictionary[str, Session] = weakref.WeakValueDictionary()


class DaemonLostError(McpConnectionError):
    """The daemon went away during a call. Another can be started."""


class SentRequest(NamedTuple):
    """A request that has been put on a link, and that no task waits for yet."""

    link: AsyncLink
    inbox: Inbox


class Session:
    """One client of the daemon. It sends operations, and opens and reopens links as they are needed.

    Its `LinkPool` keeps those links between requests.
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
        self.links = LinkPool()
        SESSIONS[self.id] = self

    @property
    def connected(self) -> bool:
        """Whether this client has talked to a daemon. Asking starts nothing."""
        return self.links.has_any

    @property
    def all_interceptors(self) -> list[Interceptor]:
        return [*of_this_process(), *self.interceptors]

    @property
    def offline(self) -> bool:
        """Whether a replay or fakes stand in for the daemon."""
        return any(interceptor.offline for interceptor in self.all_interceptors)

    @property
    def has_idle_link(self) -> bool:
        return self.links.has_idle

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
            self.links.drop(keep_busy=True)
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
        return result_of(op, await self.exchange(op, on_event))

    def request_blocking(self, op: Op[R], timeout_s: float | None = None) -> R:
        """Send an operation without an event loop, and return its typed result."""
        if self.offline:
            return run_blocking(self.request(op))
        return result_of(op, self._exchange_blocking(op, timeout_s, None))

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
        self.links.close_idle()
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
            self.links.close_idle()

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
        link = await self.links.of_this_loop(self._open, self.config)
        update_environ(link)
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
                    return checked_reply(head, body)
                if pending := pass_on_event(head, on_event):
                    await pending
        finally:
            link.release(inbox)

    def _request_blocking(
        self, op: Op[Any], timeout_s: float | None, on_event: OnEvent | None, *, start: bool = True
    ) -> Frame:
        """Send an operation on an idle or new blocking link, handle its events, and return its reply."""
        config = self.config
        link = self.links.take_idle() or self._open(config, start=start)
        try:
            update_environ(link)
            for head, body in frames_of(link, op, timeout_s):
                if head.kind != Kind.EVENT:
                    return checked_reply(head, body)
                if pending := pass_on_event(head, on_event):
                    run_elsewhere(pending)
            raise LinkLostError(sent=True)
        finally:
            self._put_back(link, config)

    def _put_back(self, link: Link, config: FoundConfig) -> None:
        """Return a blocking link to the pool, cancelling any open request; or close it if it is not wanted."""
        if self.closed or config.path != self.config.path:
            link.close()
        else:
            self.links.put_back(link)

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
            environ=sendable_environ(),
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
        self.links.add(link)
        return link

    async def close(self) -> None:
        """End this client: its running calls are cancelled, and its private servers are stopped."""
        if self.links.has_opened_any and not self.closed and self.private_servers and not self.profile_socket:
            if BLOCKING.get():
                self.tell_running_daemon(Goodbye())
            else:
                import asyncio

                await asyncio.to_thread(self.tell_running_daemon, Goodbye())
        self.closed = True
        while self.interceptors:
            self.interceptors.pop().close()
        self.links.close()


def _after_fork() -> None:
    for session in list(SESSIONS.values()):
        session.links.forget()


after_fork(_after_fork)
