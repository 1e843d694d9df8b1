"""JSON-RPC with one server. Results stay the bytes that the server wrote."""

from __future__ import annotations

import asyncio
import codecs
import contextlib
import copy
import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Protocol

import msgspec

from codemode.base.limits import MAX_DEPTH, MAX_MESSAGE_BYTES, MIB
from codemode.errors import McpConnectionError, McpError, McpProtocolError
from codemode.wire.lenient import decode_leniently
from codemode_daemon.runtime.masking import mask
from codemode_daemon.runtime.server_log import ServerLog

Headers = dict[str, str]
Params = dict[str, Any]

VERSION_HEADER = "MCP-Protocol-Version"
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
TOO_LARGE = (
    f"it is larger than {MAX_MESSAGE_BYTES // MIB} MiB. "
    "Ask the tool for less at a time, or raise `messageMb` in CODEMODE_LIMITS"
)
# SDKs write the id first or last.
_ID_AT_START = re.compile(rb'\s*\{\s*(?:"jsonrpc"\s*:\s*"2\.0"\s*,\s*)?"id"\s*:\s*"?(\d{1,18})"?\s*,(?!\s*"method")')
_ID_AT_END = re.compile(rb'"id"\s*:\s*"?(\d{1,18})"?\s*(?:,\s*"jsonrpc"\s*:\s*"2\.0"\s*)?\}\s*$')


class UndeliveredError(McpConnectionError):
    """The connection was gone, and the server cannot have seen the request. It is safe to send on a new one."""


class SessionLostError(UndeliveredError):
    """The server has forgotten our session, and with it whatever it kept for us."""


class HttpStatusError(McpConnectionError):
    """A response that carries no MCP message."""

    status = 0
    body = ""


class RpcError(McpProtocolError):
    """A JSON-RPC error reply. `server_message` is the server's own message, masked."""

    # No constructor of its own: an error is copied for each of those who waited on one connection.
    server_message = ""
    data: Any = None

    @classmethod
    def from_reply(cls, server: str, error: object, *, names_request: bool = True) -> RpcError:
        """Build the error from a reply.

        Unless the reply bore the request's id (`names_request`), the outcome is unknown.
        """
        fields = error if isinstance(error, dict) else {"message": error}
        code, server_message = fields.get("code"), mask(str(fields.get("message")), server)[:4000]
        made = cls(f"`{server}` answered with error {code}: {server_message}", code=code if type(code) is int else None)
        made.server_message, made.data, made.outcome_unknown = server_message, fields.get("data"), not names_request
        return made


class _Message(msgspec.Struct, gc=False):
    id: int | str | None = None
    method: str | None = None
    params: Params | None = None
    result: msgspec.Raw = msgspec.Raw()
    error: Any = None
    jsonrpc: msgspec.Raw = msgspec.Raw()


_encode = msgspec.json.Encoder().encode
_MESSAGE = msgspec.json.Decoder(_Message)
_BATCH = msgspec.json.Decoder(list[msgspec.Raw])
_BATCH_START = re.compile(rb"\s*\[\s*\{")


class ProgressListener(Protocol):
    def on_progress(self, progress: float, total: float | None, message: str | None) -> None: ...


class Exchange:
    """One JSON-RPC request that has been started, and its result or error.

    An `error` without `outcome_unknown` is either the server's answer, or proof that it never read the request.
    """

    __slots__ = ("_waiter", "done", "error", "id", "listener", "method", "offset", "on_change", "result")

    result: msgspec.Raw
    # Where it starts in a byte stream.
    offset: float

    def __init__(self, request_id: int, method: str, listener: ProgressListener | None) -> None:
        self.id = request_id
        self.method = method
        self.listener = listener
        self.done = False
        self.error: McpError | None = None
        # Called in place of waking a task, where none waits.
        self.on_change: Callable[[], None] | None = None
        self._waiter: asyncio.Future[None] | None = None

    @property
    def may_write(self) -> bool:
        return self.method == "tools/call"

    def changed(self) -> asyncio.Future[None]:
        self._waiter = asyncio.Future()
        return self._waiter

    def wake(self) -> None:
        if self.on_change:
            self.on_change()
        elif self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    async def outcome(self) -> msgspec.Raw:
        """Wait for the reply, and return its raw result or raise its error."""
        while not self.done:
            await self.changed()
        if self.error:
            # The traceback refers back to us, so on our own error it would be a cycle that keeps the arguments.
            raise copy.copy(self.error)
        return self.result


class Channel(ABC):
    """The base of the transports. It numbers requests, matches replies, and handles the server's own messages."""

    # True of the transport that the modern era has dropped.
    legacy_only = False

    def __init__(self, server: str, log: ServerLog) -> None:
        self.server = server
        self.log = log
        self.pending: dict[int, Exchange] = {}
        # Set once the channel takes no more requests.
        self.failure: McpConnectionError | None = None
        # Sent with every message that travels over HTTP.
        self.headers: Headers = {}
        self.cancels_by_notification = True
        self.protocol_version: str | None = None
        self.on_failure: Callable[[McpConnectionError], None] = lambda error: None
        self.on_notification: Callable[[str, Params], None] = lambda method, params: None
        self.on_question: Callable[[int | str, Params, Exchange | None], None] | None = None
        # What a legacy server is told when it asks for roots. Empty: we have not offered any.
        self.roots: list[Params] = []
        # By token: who receives progress after the request has been answered, as with a task.
        self.followers: dict[int, ProgressListener] = {}
        self._last_id = 0

    @abstractmethod
    async def open(self) -> None: ...

    @abstractmethod
    async def close(self) -> None:
        """Release everything. Safe to repeat."""

    @abstractmethod
    def _transmit(self, data: bytes, exchange: Exchange | None, headers: Headers | None) -> None: ...

    @abstractmethod
    def _abandon(self, exchange: Exchange) -> bool:
        """Release what is held for a cancelled request, and return whether the server will never see it."""

    def agree_on(self, protocol_version: str) -> None:
        self.protocol_version = self.headers[VERSION_HEADER] = protocol_version

    async def begin_session(self) -> None:
        """Finish the legacy handshake, by sending `notifications/initialized`."""
        self.notify("notifications/initialized", {})

    def start(
        self, method: str, params: Params, listener: ProgressListener | None = None, headers: Headers | None = None
    ) -> Exchange:
        """Send a request, and return its Exchange at once. With a `listener`, progress is asked for."""
        if self.failure:
            raise undelivered(self.failure)
        self._last_id += 1
        exchange = Exchange(self._last_id, method, listener)
        if listener:
            params = {**params, "_meta": {**params.get("_meta", {}), "progressToken": exchange.id}}
        data = _encode({"jsonrpc": "2.0", "id": exchange.id, "method": method, "params": params})
        self.pending[exchange.id] = exchange
        self._transmit(data, exchange, headers)
        return exchange

    def cancel(self, exchange: Exchange, *, quietly: bool = False) -> None:
        """Stop waiting, and tell the server, unless it has answered."""
        if not self.pending.pop(exchange.id, None):
            return
        withdrawn = self._abandon(exchange)
        if self.cancels_by_notification and not (quietly or withdrawn):
            self.notify("notifications/cancelled", {"requestId": exchange.id, "reason": "The caller gave up"})

    def notify(self, method: str, params: Params) -> None:
        self._send({"method": method, "params": params} if params else {"method": method})

    def respond(self, request_id: int | str, result: Params) -> None:
        self._send({"id": request_id, "result": result})

    def _send(self, message: Params) -> None:
        if not self.failure:
            self._transmit(_encode({"jsonrpc": "2.0", **message}), None, None)

    def _receive(self, data: Any, carrier: Exchange | None = None) -> None:
        """Handle one incoming message: a reply, a request or notification, a batch, or stray output.

        `carrier` is the request on whose own stream it came, where the transport knows.
        """
        try:
            message = decode_leniently(_MESSAGE, data)
        except RecursionError:
            self._reject(data, f"it nests more than {MAX_DEPTH} deep", carrier)
            return
        except ValueError as error:
            if parts := _messages_in(data):
                for part in parts:
                    self._receive(part, carrier)
            elif not self._reject(data, f"it is not valid JSON-RPC ({error})", carrier):
                self._log_stray(data)
            return
        if message.method is not None:
            self._handle(message, message.method, carrier)
        elif not (message.result or message.jsonrpc) and message.error is None:
            # A line of a JSON log, which may well carry the id of the request that it is about.
            self._log_stray(data)
        elif exchange := self._find(message.id) or (carrier if message.error else None):
            if message.error is not None:
                names_request = self._find(message.id) is exchange
                self._settle(exchange, RpcError.from_reply(self.server, message.error, names_request=names_request))
            else:
                exchange.result = message.result
                self._settle(exchange, None)
        elif message.id is None:
            self._log_stray(data)

    def _log_stray(self, data: Any) -> None:
        self.log.write_stray(bytes(data[: 64 * 1024]))

    def _reject(self, data: Any, why: str, carrier: Exchange | None = None) -> bool:
        """Fail the request that an unusable message answers, if that can be told."""
        match = _ID_AT_START.match(bytes(data[:200])) or _ID_AT_END.search(bytes(data[-200:]))
        exchange = self._find(int(match[1])) if match else carrier
        if exchange:
            message = f"`{self.server}` answered, but the reply was refused: {why}."
            self._settle(exchange, McpProtocolError(message, outcome_unknown=True))
        return exchange is not None

    def _find(self, request_id: object) -> Exchange | None:
        return self.pending.get(request_id if type(request_id) is int else _as_id(request_id))

    def _handle(self, message: _Message, method: str, carrier: Exchange | None) -> None:
        """Handle a notification or a request from the server: progress, ping, roots or a question."""
        params = message.params or {}
        if message.id is None:
            if method == "notifications/progress":
                self._progress(params)
            else:
                self.on_notification(method, params)
        elif method == "ping":
            self.respond(message.id, {})
        elif method == "roots/list" and self.roots:
            self.respond(message.id, {"roots": self.roots})
        elif method == "elicitation/create" and self.on_question:
            self.on_question(message.id, params, carrier)
        else:
            self._send({"id": message.id, "error": {"code": METHOD_NOT_FOUND, "message": "Method not found"}})

    def _progress(self, params: Params) -> None:
        """Pass a progress notification to the listener of the request or task that it is about."""
        token = params.get("progressToken")
        exchange = self._find(token)
        listener = exchange.listener if exchange else self.followers.get(_as_id(token))
        if listener:
            progress, total, message = params.get("progress"), params.get("total"), params.get("message")
            listener.on_progress(
                progress if isinstance(progress, int | float) else 0,
                total if isinstance(total, int | float) else None,
                message if isinstance(message, str) else None,
            )

    def _settle(self, exchange: Exchange, error: McpError | None) -> None:
        """Finish a pending request, with `error` or with the result that it holds, and wake its waiter."""
        if self.pending.pop(exchange.id, None):
            exchange.error = error
            exchange.done = True
            exchange.wake()

    def _fail(self, error: McpConnectionError) -> None:
        """Take no more requests. Those under way are settled by the transport, which knows what became of each."""
        if not self.failure:
            self.failure = error
            self.on_failure(error)

    def _lose_all(self, error: McpConnectionError, unseen: Callable[[Exchange], bool] = lambda _: False) -> None:
        """Fail the channel and every pending request: as undelivered if `unseen` says so, and else as maybe run."""
        self._fail(error)
        for exchange in list(self.pending.values()):
            self._settle(exchange, undelivered(error) if unseen(exchange) else may_have_run(error))


def _as_id(echo: object) -> int:
    """Return our request's number, which some servers send back as text; or 0, which no request has."""
    if type(echo) is str and echo.isdecimal() and len(echo) < 19:
        return int(echo)
    return echo if type(echo) is int else 0


def _messages_in(data: Any) -> list[bytes]:
    """Unwrap a batch of messages, as 2025-03-26 has them, or one behind a byte-order mark, as .NET writes it."""
    if data[:3] == codecs.BOM_UTF8:
        return [bytes(data).replace(codecs.BOM_UTF8, b"", 1)] if data[3:6] != codecs.BOM_UTF8 else []
    with contextlib.suppress(ValueError, RecursionError):
        if _BATCH_START.match(data):
            parts = map(bytes, decode_leniently(_BATCH, data))
            return [part for part in parts if part.startswith(b"{")]
    return []


def undelivered(error: McpConnectionError) -> UndeliveredError:
    return UndeliveredError(error.args[0], server=error.server, exit_code=error.exit_code, stderr=error.stderr)


def may_have_run(error: McpConnectionError) -> McpConnectionError:
    lost = copy.copy(error)
    lost.outcome_unknown = True
    return lost
