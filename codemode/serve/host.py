"""The host at the other end: asking its user, and keeping its request informed, in either era."""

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
from codemode.repl.host import Watch
from codemode.values import ApprovalRequest, McpInputRequest, Verdict

Context = ServerRequestContext[Any, Any]
_Params = types.ElicitRequestFormParams | types.ElicitRequestURLParams
_REST = "rest_of_cell"
_REST_FIELD = {"type": "boolean", "title": "Also allow this tool for the rest of this cell", "default": False}


def token() -> str:
    return os.urandom(16).hex()


def reply(text: str, *, error: bool = False) -> types.CallToolResult:
    """A result of plain text only: some hosts show nothing else once there is structured content."""
    return types.CallToolResult(content=[types.TextContent(text=text)], is_error=error)


@dataclass
class _Ask:
    params: _Params
    answer: asyncio.Future[types.ElicitResult]
    # The state of the request on which it was put to the host.
    shown_on: str | None = None


@dataclass
class _Attendance:
    """One open request of the host's."""

    context: Context
    news: asyncio.Event = field(default_factory=asyncio.Event)
    progress: deque[tuple[float, float | None, str]] = field(default_factory=lambda: deque(maxlen=100))


class Host:
    def __init__(self, *, stays_connected: bool = True) -> None:
        """A host that does not stay connected can be asked only while a request of its own is open."""
        self._stays_connected = stays_connected
        self._arrived = asyncio.Event()
        self.session: ServerSession | None = None
        self.modern = self._opens_urls = self._has_forms = False
        self._asks: dict[str, _Ask] = {}
        self._attending: list[_Attendance] = []
        # The latest progress that came between two requests, for the next one.
        self._unheard: deque[tuple[float, float | None, str]] = deque(maxlen=1)

    @property
    def asking(self) -> bool:
        return bool(self._asks)

    def meet(self, context: Context) -> None:
        """Learn what the host can do. A modern one says so with each request."""
        self.session, self.modern = context.session, context.protocol_version in MODERN_PROTOCOL_VERSIONS
        can = context.session.client_capabilities
        elicitation = can.elicitation if can else None
        self._opens_urls = elicitation is not None and elicitation.url is not None
        self._has_forms = elicitation is not None and (elicitation.form is not None or not self._opens_urls)

    def listen_to(self, watch: Watch) -> None:
        """Take over the progress of a client's calls and, if the host can ask its user, their questions."""
        watch.on_progress = self._hear_progress
        watch.on_approval = self._approve if self._has_forms else None
        watch.on_question = self._put_questions if self._has_forms else None

    def take_answers(self, params: types.CallToolRequestParams) -> None:
        for key, response in (params.input_responses or {}).items():
            ask = self._asks.get(key)
            if ask and isinstance(response, types.ElicitResult) and not ask.answer.done():
                ask.answer.set_result(response)

    def ask_again(self) -> None:
        """Show the open questions again. A host that came back without answers has lost them."""
        for ask in self._asks.values():
            ask.shown_on = None

    async def attend(
        self, context: Context, work: asyncio.Future[Any], state: str, seconds: float = math.inf
    ) -> types.InputRequiredResult | None:
        """Wait for `work`, at most `seconds`. A result is what a modern host must answer, and retry with `state`."""
        attendance, last = _Attendance(context), -math.inf

        def wake(_: object) -> None:
            attendance.news.set()

        self._attending.append(attendance)
        self._arrived.set()
        work.add_done_callback(wake)
        try:
            attendance.progress += self._unheard
            self._unheard.clear()
            async with asyncio.timeout(None if seconds == math.inf else seconds):
                while True:
                    attendance.news.clear()
                    while attendance.progress:
                        progress, total, message = attendance.progress.popleft()
                        # Several calls share this one token, on which progress may only rise.
                        last, total = (progress, total) if progress > last else (last + 0.001, None)
                        await context.session.report_progress(last, total, message or None)
                    if work.done():
                        return None
                    if requests := self._to_show(state):
                        return types.InputRequiredResult(input_requests=requests, request_state=state)
                    await attendance.news.wait()
        except TimeoutError:
            self._unheard += attendance.progress
            return None
        finally:
            work.remove_done_callback(wake)
            self._attending = [other for other in self._attending if other is not attendance]

    def _to_show(self, state: str) -> dict[str, Any]:
        requests = {}
        for key, ask in self._asks.items() if self.modern and self._has_forms else ():
            if ask.shown_on in (None, state) and not ask.answer.done():
                ask.shown_on, requests[key] = state, types.ElicitRequest(params=ask.params)
        return requests

    def _hear_progress(self, progress: float, total: float | None, message: str) -> None:
        if not self._attending:
            self._unheard.append((progress, total, message))
        for attendance in self._attending:
            attendance.progress.append((progress, total, message))
            attendance.news.set()

    async def _ask(self, params: _Params) -> types.ElicitResult:
        key, ask = token(), _Ask(params, asyncio.get_running_loop().create_future())
        self._asks[key] = ask
        try:
            while not self.modern:
                if answer := await self._ask_legacy(params):
                    return answer
            for attendance in self._attending:
                attendance.news.set()
            return await ask.answer
        finally:
            del self._asks[key]

    async def _ask_legacy(self, params: _Params) -> types.ElicitResult | None:
        """None means to try again."""
        request = types.ElicitRequest(params=params)
        if self._stays_connected:
            assert self.session
            # Not tied to a request, since a person may take longer than the one that is open.
            return await self.session.send_request(request, types.ElicitResult)
        self._arrived.clear()
        if self._attending and self._has_forms:
            context = self._attending[-1].context
            with contextlib.suppress(ConnectionClosedError, NoBackChannelError):
                route = ServerMessageMetadata(related_request_id=context.request_id)
                return await context.session.send_request(request, types.ElicitResult, metadata=route)
        await self._arrived.wait()
        return None

    async def _approve(self, request: ApprovalRequest) -> Verdict:
        arguments = json.dumps(request.arguments, indent=2, ensure_ascii=False)
        message = f"Allow the agent to call {request.server}.{request.tool}?\n{request.reason}\nArguments: {arguments}"
        form = {"type": "object", "properties": {_REST: _REST_FIELD} if request.cell else {}}
        answer = await self._ask(types.ElicitRequestFormParams(message=inert(message), requested_schema=form))
        if answer.action != "accept":
            return False
        return "cell" if (answer.content or {}).get(_REST) is True else True

    async def _put_questions(self, server: str, tool: str, requests: list[McpInputRequest]) -> dict[str, Any] | None:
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
