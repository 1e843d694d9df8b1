"""From a launch to an open channel: the choice of transport and era, and the memory of that choice."""

import asyncio
import hashlib
import importlib
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from codemode.config.launch import Launch
from codemode.errors import McpAuthRequiredError, McpConnectionError, McpError, McpProtocolError
from codemode.values import ServerInfo
from codemode_daemon.auth.sign_in import SignIn
from codemode_daemon.runtime.background import spawn
from codemode_daemon.runtime.server_log import ServerLog
from codemode_daemon.servers.services import Services
from codemode_daemon.transports.channel import Channel, HttpStatusError, RpcError, UndeliveredError
from codemode_daemon.transports.handshake import GREETINGS, LEGACY, MODERN, Greeting, Handshake
from codemode_daemon.transports.stdio import StdioChannel

# A server that was upgraded gets its new era after this long.
_REMEMBER_S = 7 * 24 * 3600
_TRIAL_S = 10.0
# How long a transport may be silent before the other is tried beside it, or it is given up as a guess.
_TRANSPORT_PATIENCE_S = 4.0


def digest(*values: object) -> str:
    """Enough to notice a change, and too short to confirm a guess at a secret among the values."""
    return hashlib.sha256(repr(values).encode()).hexdigest()[:8]


class Route(msgspec.Struct):
    """The transport and greeting that last worked for a legacy server.

    It is stored, to skip the fallbacks next time.
    """

    launch: str
    sse: bool
    time: float
    greeting: Greeting = Greeting()


@dataclass
class Connector:
    """One attempt to connect to a server, trying transports, eras and greetings until one works."""

    name: str
    launch: Launch
    environ: Mapping[str, str]
    log: ServerLog
    services: Services
    sign_in: SignIn | None
    remember: bool
    timeout_s: float
    _accepted: Greeting | None = None

    async def connect(self) -> tuple[Channel, ServerInfo]:
        """Connect by the remembered route if there is one that still works, else by search, and remember
        what worked.
        """
        launch, store = self.launch, self.services.store
        era: str
        if launch.protocol == MODERN:
            era = "modern"
        elif launch.protocol in LEGACY:
            era = "legacy"
        else:
            era = launch.protocol
        greetings = [
            greeting for greeting in GREETINGS if launch.protocol not in LEGACY or greeting.version == launch.protocol
        ]
        if era == "modern":
            return await self._first_that_works(era, greetings)
        target = digest(launch.command, launch.args, launch.url, launch.type, *{launch.protocol} - {"auto"})
        route = store.get("route", self.name, Route) if self.remember else None
        if route and route.launch == target and time.time() < route.time + _REMEMBER_S:
            try:
                return await self._open("legacy", [route.greeting], sse=route.sse)
            except McpError as error:
                if not (isinstance(error, McpProtocolError) or _is_wrong_endpoint(error) or _is_fault(error)):
                    raise
        channel, info = await self._first_that_works(era, greetings)
        if self.remember:
            found = self._accepted and Route(target, channel.legacy_only, time.time(), self._accepted)
            store.put("route", self.name, found)
        return channel, info

    async def _first_that_works(self, era: str, greetings: Sequence[Greeting]) -> tuple[Channel, ServerInfo]:
        """Connect over the configured transport.

        If a stdio server exits during the handshake, restart it with an older one.
        """
        if self.launch.type == "sse":
            return await self._open("legacy", greetings, sse=True)
        if self.launch.url and self.launch.type is None and era != "modern":
            return await self._over_either_transport(era, greetings)
        try:
            return await self._open(era, greetings, sse=False)
        except McpError as error:
            if not (self.launch.command and isinstance(error, McpConnectionError)):
                raise
            # Some old servers exit on the probe, and some on reading a greeting that is too new for them.
            if era == "auto" and (error.outcome_unknown or type(error) is UndeliveredError):
                return await self._first_that_works("legacy", greetings)
            if not (era == "legacy" and error.outcome_unknown and greetings[0].questions == "detailed"):
                raise
        return await self._open("legacy", greetings[1:], sse=False)

    async def _over_either_transport(self, era: str, greetings: Sequence[Greeting]) -> tuple[Channel, ServerInfo]:
        """Try Streamable HTTP. However that fails or stalls, try SSE, whose servers answer a POST in any way."""
        http = asyncio.create_task(self._open(era, greetings, sse=False))
        attempts = [http]
        winner = None
        try:
            await asyncio.wait(attempts, timeout=_TRANSPORT_PATIENCE_S)
            if not http.done() or _may_be_sse(http.exception()):
                sse = asyncio.create_task(self._open("legacy", greetings, sse=True))
                attempts.append(sse)
                await asyncio.wait(attempts, return_when=asyncio.FIRST_COMPLETED)
                if http.done() and _may_be_sse(http.exception()):
                    is_likely = _is_wrong_endpoint(http.exception())
                    await asyncio.wait([sse], timeout=None if is_likely else _TRANSPORT_PATIENCE_S)
                    if is_likely and isinstance(sse.exception(), McpAuthRequiredError):
                        return sse.result()
                if _has_succeeded(sse) and not _has_succeeded(http):
                    winner = sse
            winner = winner or http
            return await winner
        finally:
            for attempt in attempts:
                if attempt is not winner:
                    self._discard(attempt)

    def _discard(self, attempt: asyncio.Task[tuple[Channel, ServerInfo]]) -> None:
        if _has_succeeded(attempt):
            spawn(self.services.close_channel(attempt.result()[0]))
        attempt.cancel()

    async def _open(self, era: str, greetings: Sequence[Greeting], *, sse: bool) -> tuple[Channel, ServerInfo]:
        """Open one channel and do the handshake of `era` on it. The channel is closed if that fails."""
        channel = await self._channel(sse)
        channel.roots = [{"uri": path.as_uri(), "name": path.name} for path in self.launch.roots]
        self.services.channels.add(channel)
        try:
            await channel.open()
            handshake = Handshake(channel, greetings)
            info = await {"auto": handshake.auto, "legacy": handshake.legacy, "modern": handshake.modern}[era]()
            if self.launch.protocol in LEGACY and info.protocol_version != self.launch.protocol:
                raise McpProtocolError(
                    f"`{self.name}` answered {self.launch.protocol} with {info.protocol_version}. "
                    'Set "protocol" to that, or to "auto".'
                )
            if self.launch.url and info.protocol_version == MODERN:
                channel.cancels_by_notification = False
                await _load("mcp.shared.inbound")
        except BaseException:
            await asyncio.shield(spawn(self.services.close_channel(channel)))
            raise
        self._accepted = handshake.accepted
        if self._accepted and self._accepted != greetings[0]:
            self.log.event(f"took only a plainer greeting: {self._accepted}")
        if self.sign_in:
            self.sign_in.admitted()
        return channel, info

    async def _channel(self, sse: bool) -> Channel:
        """Create the channel for this server: stdio for a command, and otherwise HTTP or SSE."""
        if self.launch.command:
            return StdioChannel(self.name, self.log, self.launch, self.services.warden)
        await _load("codemode_daemon.transports.web_channel")
        from codemode_daemon.transports.http import HttpChannel
        from codemode_daemon.transports.sse import SseChannel
        from codemode_daemon.transports.web import Web

        web = await asyncio.to_thread(Web, self.name, self.launch, self.environ, self.sign_in, self.timeout_s)
        return (SseChannel if sse else HttpChannel)(self.name, self.log, web, lambda: self._try_new_session(sse))

    async def _try_new_session(self, sse: bool) -> bool:
        """Open another legacy session, say whether it gets a listing, and close it."""
        channel = None
        try:
            async with asyncio.timeout(_TRIAL_S):
                channel, _ = await self._open("legacy", [self._accepted or Greeting()], sse=sse)
                await channel.start("tools/list", {}).outcome()
        except (McpError, TimeoutError):
            return False
        finally:
            if channel:
                await asyncio.shield(spawn(self.services.close_channel(channel)))
        return True


async def _load(module: str) -> None:
    """Import in a thread: the SDK takes over a second, and a daemon with only stdio servers never needs it."""
    await asyncio.to_thread(importlib.import_module, module)


def _has_succeeded(attempt: asyncio.Task[Any]) -> bool:
    return attempt.done() and not attempt.cancelled() and attempt.exception() is None


def _may_be_sse(error: BaseException | None) -> bool:
    """Return whether a server was reached, and neither wants a sign-in, nor limits our rate, nor answered
    in JSON-RPC.
    """
    if isinstance(error, HttpStatusError):
        return error.status != 429
    was_reached = isinstance(error, McpConnectionError | McpProtocolError) and error.outcome_unknown
    return was_reached and not isinstance(error, RpcError)


def _is_wrong_endpoint(error: BaseException | None) -> bool:
    return isinstance(error, HttpStatusError) and error.status in (200, 400, 404, 405, 406, 415)


def _is_fault(error: McpError) -> bool:
    return isinstance(error, HttpStatusError) and error.status in (422, 500)
