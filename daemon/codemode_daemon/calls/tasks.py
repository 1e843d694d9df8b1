"""Following a task to its result, in either era, so that the caller sees an ordinary call."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import TypeVar

import msgspec

from codemode.errors import McpAuthRequiredError, McpConnectionError, McpProtocolError, McpTimeoutError
from codemode_daemon.calls.open_request import OpenRequest
from codemode_daemon.calls.replies import lost_work
from codemode_daemon.runtime.background import spawn
from codemode_daemon.transports.channel import INVALID_PARAMS, HttpStatusError, Params, RpcError
from codemode_daemon.transports.handshake import read_object

T = TypeVar("T")
_SHORTEST_POLL_S = 0.05
_USUAL_POLL_S = 0.5
_MAX_RETRY_DELAY_S = 5.0
_ENDED = ("completed", "failed", "cancelled")


async def follow(request: OpenRequest, created: msgspec.Raw) -> msgspec.Raw:
    """Follow the task that a server has created, and return its result. On any failure, the task is cancelled."""
    connection, name = request.connection, request.context.target.tool.name
    reply = read_object(request.call.server, "tools/call", created)
    state = reply if connection.modern else reply.get("task")
    if not isinstance(state, dict) or not isinstance(state.get("taskId"), str):
        raise McpProtocolError(f"{name} started a task, but did not say its id. Tell the server's author.")
    task, token = _Task(request, state), request.progress_token
    connection.channel.followers[token] = task
    try:
        return await (task.modern_result() if connection.modern else task.legacy_result())
    except (McpConnectionError, McpAuthRequiredError, McpTimeoutError) as error:
        task.cancel()
        raise lost_work(error) from error
    except BaseException:
        task.cancel()
        raise
    finally:
        del connection.channel.followers[token]


class _Task:
    """A server's long-running task, which is polled until it ends."""

    def __init__(self, request: OpenRequest, state: Params) -> None:
        self._open = request
        self._context = request.context
        self._connection = request.connection
        self._state = state
        self._reference = {"taskId": state["taskId"]}
        self._reported: object = None
        self._updates = 0
        self._reports_progress = False
        request.task_id = state["taskId"]

    def on_progress(self, progress: float, total: float | None, message: str | None) -> None:
        self._reports_progress = True
        self._context.progress(progress, total, message)

    def _report(self) -> None:
        """Show a change of status as progress, unless the server has figures of its own."""
        status, message = self._state.get("status"), self._state.get("statusMessage")
        news = status, message, self._state.get("lastUpdatedAt")
        if news != self._reported and status not in _ENDED and not self._reports_progress:
            self._reported = news
            self._updates += 1
            self._context.progress(self._updates, None, str(message or status))

    async def _poll(self) -> None:
        """Report progress, wait for the interval that the server asks for, and fetch the task's state."""
        self._report()
        clock, wanted_ms = self._context.clock, self._state.get("pollIntervalMs", self._state.get("pollInterval"))
        interval_s = min(wanted_ms, 2**53) / 1000 if isinstance(wanted_ms, int | float) else _USUAL_POLL_S
        if self._open.call.options.timeout_ms:
            # The caller wants news within that time, so we must ask within it.
            interval_s = min(interval_s, clock.quiet_s / 2)
        else:
            # An answered poll is a sign of life, and the wait that it asks for is no silence.
            clock.restart(after_s=interval_s)
        if self._state.get("status") not in _ENDED:
            await asyncio.sleep(max(_SHORTEST_POLL_S, interval_s))
        self._state = await self._persistently(lambda: self._request("tasks/get", self._reference))

    async def _persistently(self, ask: Callable[[], Awaitable[T]]) -> T:
        """Run `ask` again after each passing fault, until the call's clock runs out. The task goes on without us."""
        delay_s = _SHORTEST_POLL_S
        while True:
            try:
                # Over modern HTTP a task belongs to no session, so any connection reaches it.
                if self._connection.channel.failure and self._connection.uses_headers:
                    self._connection = await self._context.target.server.connect(self._context.caller.environ)
                return await ask()
            except (McpConnectionError, McpTimeoutError) as error:
                is_refusal = isinstance(error, HttpStatusError) and error.status < 500 and error.status != 429
                if is_refusal or (self._connection.channel.failure and not self._connection.uses_headers):
                    raise
                await asyncio.sleep(max(delay_s, (error.retry_after_ms or 0) / 1000))
                delay_s = min(delay_s * 2, _MAX_RETRY_DELAY_S)

    async def _request(self, method: str, params: Params) -> Params:
        """Make a request about the task. An error reply says nothing of the task, so its outcome is unknown."""
        try:
            return await self._connection.request(method, params)
        except RpcError as error:
            # It answers this request, and says nothing of the task.
            error.outcome_unknown = True
            raise

    async def legacy_result(self) -> msgspec.Raw:
        """Wait on `tasks/result`, on which questions also arrive, while polling for progress in the background."""

        async def keep_polling() -> None:
            while self._state.get("status") not in _ENDED:
                await self._poll()

        polling = spawn(keep_polling())
        try:
            result = await self._persistently(lambda: self._open.exchange("tasks/result", self._reference))
        except RpcError as error:
            # This is how a server says that it knows no such task.
            error.outcome_unknown |= error.code == INVALID_PARAMS
            raise
        finally:
            polling.cancel()
        self._state["status"] = "completed"
        return result

    async def modern_result(self) -> msgspec.Raw:
        """Poll until the task ends, answering its questions on the way, and return its result or its failure."""
        answered: set[str] = set()
        # The reply that creates a task may say "completed" and still lack the result.
        await self._poll()
        while (status := self._state.get("status")) not in _ENDED:
            requests = self._state.get("inputRequests")
            if not isinstance(requests, dict):
                requests = {}
            new = {key: request for key, request in requests.items() if key not in answered}
            if new:
                responses = await self._open.parked.answer_all(self._open.call, self._context, new)
                answered |= new.keys()
                await self._request("tasks/update", self._reference | {"inputResponses": responses})
            await self._poll()
        if status == "completed":
            return msgspec.Raw(msgspec.json.encode(self._state.get("result")))
        if self._state.get("error"):
            raise RpcError.from_reply(self._open.call.server, self._state["error"])
        text = f"The task of {self._context.target.tool.name} ended as {status}: {self._state.get('statusMessage', '')}"
        return msgspec.Raw(msgspec.json.encode({"isError": True, "content": [{"type": "text", "text": text}]}))

    def cancel(self) -> None:
        """Ask the server, in the background, to cancel the task unless it has ended."""

        async def send() -> None:
            with contextlib.suppress(McpProtocolError):
                await self._connection.request("tasks/cancel", self._reference)

        if self._state.get("status") not in _ENDED:
            spawn(send())
