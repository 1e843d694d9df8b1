"""Finding out which era and version of the protocol a server speaks, on one channel."""

import asyncio
import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import msgspec

from codemode.base.version import __version__
from codemode.errors import McpAuthRequiredError, McpError, McpProtocolError
from codemode.values import ServerInfo
from codemode.wire.lenient import decode_leniently
from codemode_daemon.runtime.masking import mask, mask_values
from codemode_daemon.transports.channel import (
    METHOD_NOT_FOUND,
    VERSION_HEADER,
    Channel,
    Exchange,
    HttpStatusError,
    Params,
    RpcError,
)

MODERN = "2026-07-28"
LEGACY = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
# Early SDKs answer with this, and mean the first release.
_DRAFT = "2024-10-07"
UNSUPPORTED_VERSION = -32022
_CLIENT = {"name": "codemode", "version": __version__}
_QUESTIONS: dict[str, Params] = {
    "detailed": {"elicitation": {"form": {}, "url": {}}},
    "plain": {"elicitation": {}},
    "none": {},
}
# A silent server may be old, or just slow to start. After this long it gets the old greeting as well.
_PROBE_PATIENCE_S = 2.0
# Long enough to load OAuth, if the probe was answered with a 401.
_LATE_PROBE_S = 8.0
_ROOTS_TURNS = 4
_ROOTS_TURN_S = 0.05
_OBJECT = msgspec.json.Decoder(dict[str, Any])


class Greeting(msgspec.Struct, frozen=True):
    """One form of `initialize`: the version that it proposes, and how it says that we take questions."""

    version: str = LEGACY[-1]
    questions: Literal["detailed", "plain", "none"] = "detailed"


# From the richest to the plainest. Strict servers refuse fields and versions that are newer than they are.
GREETINGS = (
    Greeting(),
    Greeting(questions="plain"),
    Greeting("2025-06-18", "plain"),
    Greeting(questions="none"),
    Greeting("2025-06-18", "none"),
    Greeting("2025-03-26", "none"),
    Greeting("2024-11-05", "none"),
)


def modern_meta(channel: Channel) -> Params:
    """Return the `_meta` that every modern request carries: our version, name and capabilities."""
    capabilities: Params = _capabilities(channel, Greeting()) | {"extensions": {"io.modelcontextprotocol/tasks": {}}}
    return {
        "io.modelcontextprotocol/protocolVersion": MODERN,
        "io.modelcontextprotocol/clientInfo": _CLIENT,
        "io.modelcontextprotocol/clientCapabilities": capabilities,
    }


def _capabilities(channel: Channel, greeting: Greeting) -> Params:
    return _QUESTIONS[greeting.questions] | ({"roots": {}} if channel.roots else {})


def read_object(server: str, method: str, raw: msgspec.Raw) -> Params:
    try:
        return decode_leniently(_OBJECT, raw)
    except (ValueError, RecursionError) as error:
        raise McpProtocolError(f"`{server}` gave an invalid reply to {method}: {error}.") from None


@dataclass
class Handshake:
    channel: Channel
    greetings: Sequence[Greeting] = GREETINGS
    # The one that a legacy server took.
    accepted: Greeting | None = None

    async def auto(self) -> ServerInfo:
        """Probe for the modern protocol, and fall back to the legacy handshake if the server refuses or
        stays silent.
        """
        probe = self._probe()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_PROBE_PATIENCE_S):
                await probe.changed()
        if probe.done:
            return await self._after(probe)
        try:
            return await self.legacy()
        except McpProtocolError as error:
            # A slow modern server took the probe first, and now refuses to go back.
            try:
                async with asyncio.timeout(_LATE_PROBE_S):
                    return await self._modern(probe)
            except TimeoutError:
                raise error from None
            except McpError as refusal:
                raise (error if _may_be_legacy(refusal) else refusal) from None
        finally:
            self.channel.cancel(probe, quietly=True)

    async def _after(self, probe: Exchange) -> ServerInfo:
        """Go on from an answered probe: as modern if it was accepted, and otherwise by the legacy handshake."""
        try:
            return await self._modern(probe)
        except McpError as error:
            if self.channel.failure or not (_may_be_legacy(error) or _is_denial(error)):
                raise
            refusal = error
        try:
            return await self.legacy()
        except McpError as error:
            # A gateway may deny only the methods that it does not know. This one denies us.
            if _is_denial(refusal) and not _is_denial(error):
                raise refusal from None
            raise

    async def modern(self) -> ServerInfo:
        """Connect in the modern protocol only. Raises McpProtocolError if the server refuses it."""
        try:
            return await self._modern(self._probe())
        except RpcError as error:
            refusal = f"`{self.channel.server}` refused server/discover ({error.server_message})."
            raise McpProtocolError(
                f'{refusal} If it does not speak {MODERN}, set "protocol" to "auto".', code=error.code
            ) from None

    def _probe(self) -> Exchange:
        headers = {VERSION_HEADER: MODERN, "Mcp-Method": "server/discover"}
        return self.channel.start("server/discover", {"_meta": modern_meta(self.channel)}, headers=headers)

    async def _modern(self, probe: Exchange) -> ServerInfo:
        """Finish the modern handshake from the probe's reply. Raises if the server does not speak that version."""
        try:
            raw = await probe.outcome()
        except RpcError as error:
            supported = error.data.get("supported") if isinstance(error.data, dict) else None
            if error.code != UNSUPPORTED_VERSION or not isinstance(supported, list) or MODERN not in supported:
                raise
            raw = await self._probe().outcome()
        result = read_object(self.channel.server, "server/discover", raw)
        versions = result.get("supportedVersions")
        if not isinstance(versions, list) or MODERN not in versions:
            raise McpProtocolError(f'`{self.channel.server}` does not speak {MODERN}. Set "protocol" to "auto".')
        self.channel.agree_on(MODERN)
        return _info(
            self.channel.server, MODERN, _object(result.get("_meta")).get("io.modelcontextprotocol/serverInfo"), result
        )

    async def legacy(self) -> ServerInfo:
        """Try each greeting until one is taken. If none is, the first refusal is the one to report."""
        refusals: list[McpError] = []
        left = list(self.greetings)
        while left:
            greeting = left.pop(0)
            try:
                return await self._greet(greeting)
            except (RpcError, HttpStatusError) as error:
                if self.channel.failure or not _may_want_plainer(error):
                    raise refusals[0] if refusals and self.channel.failure else error from None
                # It may be a passing fault, which must not cost us a capability.
                if not refusals and isinstance(error, HttpStatusError) and error.status == 500:
                    left.insert(0, greeting)
                refusals.append(error)
        raise refusals[0]

    async def _greet(self, greeting: Greeting) -> ServerInfo:
        """Do the legacy `initialize` handshake with one greeting."""
        capabilities = _capabilities(self.channel, greeting)
        params = {"protocolVersion": greeting.version, "capabilities": capabilities, "clientInfo": _CLIENT}
        raw = await self.channel.start("initialize", params).outcome()
        result = read_object(self.channel.server, "initialize", raw)
        version = result.get("protocolVersion")
        if version not in (*LEGACY, _DRAFT):
            raise McpProtocolError(
                f"`{self.channel.server}` speaks protocol {mask(str(version), self.channel.server)[:40]}, "
                f"and codemode speaks {LEGACY[0]} to {MODERN}. Upgrade whichever is older."
            )
        self.channel.agree_on(version)
        await self.channel.begin_session()
        self.accepted = greeting
        if self.channel.roots:
            await self._let_roots_settle()
        return _info(self.channel.server, version, result.get("serverInfo"), result)

    async def _let_roots_settle(self) -> None:
        """Ping a few times, so that the server can ask for its roots and take them in. It never says when it has."""
        for _ in range(_ROOTS_TURNS):
            ping = self.channel.start("ping", {})
            with contextlib.suppress(McpError, TimeoutError):
                async with asyncio.timeout(_PROBE_PATIENCE_S):
                    await ping.outcome()
            self.channel.cancel(ping, quietly=True)
            await asyncio.sleep(_ROOTS_TURN_S)


def _may_be_legacy(error: McpError) -> bool:
    """Return whether a refused probe suggests an old server.

    Any refusal does, except a denial of access or a rate limit.
    """
    return isinstance(error, McpProtocolError) or (
        isinstance(error, HttpStatusError) and error.status not in (403, 429)
    )


def _is_denial(error: McpError) -> bool:
    return isinstance(error, McpAuthRequiredError) or (isinstance(error, HttpStatusError) and error.status == 403)


def _may_want_plainer(error: RpcError | HttpStatusError) -> bool:
    return error.status in (400, 422, 500) if isinstance(error, HttpStatusError) else error.code != METHOD_NOT_FOUND


def _object(value: object) -> Params:
    return value if isinstance(value, dict) else {}


def _info(server: str, version: str, implementation: object, result: Params) -> ServerInfo:
    """Build a ServerInfo from the handshake's result, ignoring fields of the wrong type."""

    def text(value: object) -> str | None:
        return value if isinstance(value, str) else None

    return ServerInfo(
        name=text(_object(implementation).get("name")),
        version=text(_object(implementation).get("version")),
        instructions=mask_values(text(result.get("instructions")), server),
        protocol_version=version,
        capabilities=_object(result.get("capabilities")),
    )
