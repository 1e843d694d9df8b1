"""Talks back to the MCP host that called us: asks its user questions, and reports progress, in either protocol era."""

from __future__ import annotations

import asyncio
import contextlib
import json
import math
import os
from collections import deque
from dataclasses import dataclass, field
from typing import Any

import mcp_types as types
from mcp.server.context import ServerRequestContext
from mcp.server.session import ServerSession
from mcp.shared.exceptions import ConnectionClosedError, NoBackChannelError
from mcp.shared.message import ServerMessageMetadata
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from codemode.base.text import inert
from codemode.repl.call_monitor import CallMonitor
from codemode.values import ApprovalRequest, McpInputRequest, Verdict

Context = ServerRequestContext[Any, Any]
_Params = types.ElicitRequestFormParams | types.ElicitRequestURLParams
_REST = "rest_of_cell"
_REST_FIELD = {"type": "boolean", "title": "Also allow this tool for the rest of this cell", "default": False}


def token() -> str:
    return os.urandom(16).hex()


def reply(text: str, *, error: bool = False) -> types.CallToolResult:
    """Return a result of plain text only: some hosts show nothing else once there is structured content."""
    return types.CallToolResult(content=[types.TextContent(text=text)], is_error=error)


@dataclass
class _Question:
    """A question for the host's user, which has not been answered yet."""

    params: _Params
    answer: asyncio.Future[types.ElicitResult]
    # The state of the request on which it was put to the host.
    shown_on: str | None = None


@dataclass
class _OpenRequest:
    """A request of the host's that is waiting for work, with the progress that is yet to be sent on it."""

    context: Context
    wakeup: asyncio.Event = field(default_factory=asyncio.Event)
    progress: deque[tuple[float, float | None, str]] = field(default_factory=lambda: deque(maxlen=100))


class McpHost:
    """One MCP host: what it can do, its open requests, and the questions that wait for its user."""

    def __init__(self, *, stays_connected: bool = True) -> None:
        """Start with no session. A host that does not stay connected can be asked only during a request of its own."""
        self._stays_connected = stays_connected
        self._arrived = asyncio.Event()
        self.session: ServerSession | None = None
        self.modern = self._opens_urls = self._has_forms = False
        self._questions: dict[str, _Question] = {}
        self._open_requests: list[_OpenRequest] = []
        # The latest progress that came between two requests, for the next one.
        self._unsent_progress: deque[tuple[float, float | None, str]] = deque(maxlen=1)

    @property
    def asking(self) -> bool:
        return bool(self._questions)

    def note_capabilities(self, context: Context) -> None:
        """Record the host's protocol era and capabilities, from one of its requests."""
        self.session, self.modern = context.session, context.protocol_version in MODERN_PROTOCOL_VERSIONS
        can = context.session.client_capabilities
        elicitation = can.elicitation if can else None
        self._opens_urls = elicitation is not None and elicitation.url is not None
        self._has_forms = elicitation is not None and (elicitation.form is not None or not self._opens_urls)

    def listen_to(self, monitor: CallMonitor) -> None:
        """Set the monitor's callbacks, so that progress goes to this host, and approvals and questions too if it has
        forms.
        """
        monitor.on_progress = self._queue_progress
        monitor.on_approval = self._approve if self._has_forms else None
        monitor.on_question = self._put_questions if self._has_forms else None

    def take_answers(self, params: types.CallToolRequestParams) -> None:
        """Resolve the open questions that a retried request carries answers for."""
        for key, response in (params.input_responses or {}).items():
            ask = self._questions.get(key)
            if ask and isinstance(response, types.ElicitResult) and not ask.answer.done():
                ask.answer.set_result(response)

    def ask_again(self) -> None:
        """Show the open questions again. A host that came back without answers has lost them."""
        for ask in self._questions.values():
            ask.shown_on = None

    async def wait_for(
        self, context: Context, work: asyncio.Future[Any], state: str, seconds: float = math.inf
    ) -> types.InputRequiredResult | None:
        """Wait at most `seconds` for `work`, sending progress on the host's request meanwhile.

        Returns None when the work ends or time is up. If a modern host has questions to answer, returns those, and the
        host retries its request with `state`.
        """
        open_request, last = _OpenRequest(context), -math.inf

        def wake(_: object) -> None:
            open_request.wakeup.set()

        self._open_requests.append(open_request)
        self._arrived.set()
        work.add_done_callback(wake)
        try:
            open_request.progress += self._unsent_progress
            self._unsent_progress.clear()
            async with asyncio.timeout(None if seconds == math.inf else seconds):
                while True:
                    open_request.wakeup.clear()
                    while open_request.progress:
                        progress, total, message = open_request.progress.popleft()
                        # Several calls share this one token, on which progress may only rise.
                        last, total = (progress, total) if progress > last else (last + 0.001, None)
                        await context.session.report_progress(last, total, message or None)
                    if work.done():
                        return None
                    if requests := self._to_show(state):
                        return types.InputRequiredResult(input_requests=requests, request_state=state)
                    await open_request.wakeup.wait()
        except TimeoutError:
            self._unsent_progress += open_request.progress
            return None
        finally:
            work.remove_done_callback(wake)
            self._open_requests = [other for other in self._open_requests if other is not open_request]

    def _to_show(self, state: str) -> dict[str, Any]:
        """Return the open questions to send on the request with this `state`, and mark them as shown on it."""
        requests = {}
        for key, ask in self._questions.items() if self.modern and self._has_forms else ():
            if ask.shown_on in (None, state) and not ask.answer.done():
                ask.shown_on, requests[key] = state, types.ElicitRequest(params=ask.params)
        return requests

    def _queue_progress(self, progress: float, total: float | None, message: str) -> None:
        """Queue progress for each open request; or, if there is none, keep it for the next."""
        if not self._open_requests:
            self._unsent_progress.append((progress, total, message))
        for open_request in self._open_requests:
            open_request.progress.append((progress, total, message))
            open_request.wakeup.set()

    async def _ask(self, params: _Params) -> types.ElicitResult:
        """Ask the user one question, and wait for the answer.

        A legacy host is sent a request. A modern host gets the question as the result of its own open request.
        """
        key, ask = token(), _Question(params, asyncio.get_running_loop().create_future())
        self._questions[key] = ask
        try:
            while not self.modern:
                if answer := await self._ask_legacy(params):
                    return answer
            for open_request in self._open_requests:
                open_request.wakeup.set()
            return await ask.answer
        finally:
            del self._questions[key]

    async def _ask_legacy(self, params: _Params) -> types.ElicitResult | None:
        """Send a legacy host an elicitation request.

        Returns None if it could not be sent yet, and should be tried again.
        """
        request = types.ElicitRequest(params=params)
        if self._stays_connected:
            assert self.session
            # Not tied to a request, since a person may take longer than the one that is open.
            return await self.session.send_request(request, types.ElicitResult)
        self._arrived.clear()
        if self._open_requests and self._has_forms:
            context = self._open_requests[-1].context
            with contextlib.suppress(ConnectionClosedError, NoBackChannelError):
                route = ServerMessageMetadata(related_request_id=context.request_id)
                return await context.session.send_request(request, types.ElicitResult, metadata=route)
        await self._arrived.wait()
        return None

    async def _approve(self, request: ApprovalRequest) -> Verdict:
        """Ask the user to approve a call. Returns False, True, or "cell" to allow the tool for the rest of the cell."""
        arguments = json.dumps(request.arguments, indent=2, ensure_ascii=False)
        message = f"Allow the agent to call {request.server}.{request.tool}?\n{request.reason}\nArguments: {arguments}"
        form = {"type": "object", "properties": {_REST: _REST_FIELD} if request.cell else {}}
        answer = await self._ask(types.ElicitRequestFormParams(message=inert(message), requested_schema=form))
        if answer.action != "accept":
            return False
        return "cell" if (answer.content or {}).get(_REST) is True else True

    async def _put_questions(self, server: str, tool: str, requests: list[McpInputRequest]) -> dict[str, Any] | None:
        """Relay a server's questions to the user. Returns the answers by id, or None if the host cannot show them."""
        if not self._opens_urls and any(request.mode == "url" for request in requests):
            return None
        asked: list[_Params] = []
        with contextlib.suppress(ValueError):  # A form that the host could not show is left to the agent.
            for request in requests:
                message = inert(f"{server}.{tool} asks: {request.message}")
                if request.mode == "url":
                    legacy_id = None if self.modern else token()
                    asked.append(
                        types.ElicitRequestURLParams(message=message, url=request.url or "", elicitation_id=legacy_id)
                    )
                else:
                    schema = {"type": "object", "properties": {}, **(request.requested_schema or {})}
                    asked.append(types.ElicitRequestFormParams(message=message, requested_schema=schema))
            answers = await asyncio.gather(*map(self._ask, asked))
            return {
                request.id: answer.model_dump(include={"action", "content"}, exclude_none=True)
                for request, answer in zip(requests, answers, strict=True)
            }
        return None
