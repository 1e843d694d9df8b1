"""One admitted call, from its first send to its result: deadline, progress, questions, and no replay."""

import asyncio

import msgspec

from codemode.errors import (
    McpAuthRequiredError,
    McpConnectionError,
    McpError,
    McpProtocolError,
    McpTimeoutError,
    McpToolError,
)
from codemode.limits import MIB
from codemode_daemon.calls import results, tasks
from codemode_daemon.calls.clock import Clock
from codemode_daemon.calls.results import Outline
from codemode_daemon.calls.waiting import Binding, Interview
from codemode_daemon.channels.channel import MAY_HAVE_RUN, Exchange, Headers, Params, RpcError, UndeliveredError
from codemode_daemon.links import Request
from codemode_daemon.masking import mask
from codemode_daemon.policy.journal import Line
from codemode_daemon.policy.offers import Offer
from codemode_daemon.servers.connection import Connection
from codemode_daemon.servers.desk import Question
from codemode_daemon.servers.server import Server

_URL_REQUIRED = -32042
_HEADER_MISMATCH = -32020
_MAX_UNDELIVERED = 3
_MAX_ROUND_DELAY_S = 0.25


class _GaveUpError(Exception):
    """The server stopped waiting for an answer that the caller has now brought."""


def _is_under_way(params: Params) -> bool:
    """A round with state and no answers comes back for work that has begun."""
    return "requestState" in params and "inputResponses" not in params


class Call:
    def __init__(
        self,
        request: Request,
        server: Server,
        offer: Offer,
        method: str,
        arguments: Params,
        timeout_ms: float | None,
        line: Line,
    ) -> None:
        self._entry = server.usable_entry()
        # Replaced by each retry that brings answers.
        self.request = request
        self.server = server
        self.offer = offer
        self.clock = Clock(request.task, timeout_ms or self._entry.timeout_ms, self._entry.max_total_ms)
        self.sent = False
        self.task_id: str | None = None
        self._method = method
        self._arguments = arguments
        self._line = line
        self._exchange: Exchange | None = None
        self._questions: list[Question] = []
        self._interview: Interview | None = None
        self._asking = False
        self._answered_too_late = False
        self._went_on = False
        self._has_slot = False

    @property
    def name(self) -> str:
        return f"{self.server.name}.{self.offer.shown.name}"

    async def run(self) -> msgspec.Raw:
        try:
            if await self._take_slot():
                self._admit_again()
            while True:
                try:
                    return await self._rounds()
                except _GaveUpError:
                    self._start_afresh()
        except asyncio.CancelledError:
            if not self.clock.expired:
                raise
            raise self._timed_out() from None
        except McpConnectionError as error:
            if error.outcome_unknown:
                first, newline, rest = error.args[0].partition(" Its last words:")
                error.args = (f"{first} {MAY_HAVE_RUN}{newline}{rest}",)
            raise
        finally:
            self.clock.stop()
            self._free_slot()
            if self.sent:
                self._taint()

    async def _rounds(self) -> msgspec.Raw:
        first = {"name": self.offer.tool.name, "arguments": self._arguments} if self._is_tool else self._arguments
        params, delay_s = first, 0.05
        while True:
            try:
                raw, outline = await self._send(params)
            except RpcError as error:
                if error.code == _URL_REQUIRED and (pages := results.pages_to_visit(error)):
                    if any(response["action"] != "accept" for response in await self.ask(pages)):
                        raise McpToolError(f"{self.name} did not run, since its page was not visited.") from None
                    continue
                if "requestState" in params and results.rejects_state(error):
                    if _is_under_way(params):
                        raise McpConnectionError(f"{self.name} lost track of its work.", outcome_unknown=True) from None
                    raise _GaveUpError from None
                raise results.with_era_hint(error) from None
            except (McpConnectionError, McpAuthRequiredError, McpTimeoutError) as error:
                if getattr(error, "outcome_unknown", False) or not _is_under_way(params):
                    raise
                raise McpConnectionError(error.args[0], outcome_unknown=True) from error
            if outline.result_type != "input_required":
                return await self._conclude(raw, outline)
            params = first | ({} if outline.request_state is None else {"requestState": outline.request_state})
            if outline.input_requests:
                params["inputResponses"] = await self.answer_all(outline.input_requests)
            else:
                await asyncio.sleep(delay_s)
                delay_s = min(delay_s * 2, _MAX_ROUND_DELAY_S)

    @property
    def _is_tool(self) -> bool:
        return self._method == "tools/call"

    async def _send(self, params: Params) -> tuple[msgspec.Raw, Outline]:
        """The only place where a request is sent again without the caller asking for it."""
        undelivered, replayed, relisted = 0, False, False
        while True:
            if not (connection := self.server.connection):
                self.clock.stop()
                connection = await self.server.connect(self.request.link.environ)
            try:
                with connection:
                    return await self._send_on(connection, params)
            except UndeliveredError:
                self.sent = self._interview is not None
                undelivered += 1
                if undelivered > _MAX_UNDELIVERED:
                    raise
            except McpConnectionError as error:
                harmless = self._entry.effect == "read_only" or not self._is_tool
                if replayed or not (harmless and error.outcome_unknown):
                    raise
                replayed = True
            except RpcError as error:
                # Refused before it ran, because the tool's headers have changed since we listed it.
                if error.code != _HEADER_MISMATCH or relisted or not connection.uses_headers:
                    raise
                relisted = True
                link = self.request.link
                await link.daemon.access(link).relist(self.server, link.environ)

    async def _send_on(self, connection: Connection, params: Params) -> tuple[msgspec.Raw, Outline]:
        snapshot = self.server.catalog.snapshot
        as_task = not connection.modern and snapshot and self._is_tool and self.offer.tool.name in snapshot.needs_task
        headers = self._headers() if connection.uses_headers and self._is_tool else None
        self._answered_too_late = False
        try:
            raw = await self.exchange(connection, self._method, params | {"task": {}} if as_task else params, headers)
            outline = results.outline(self.name, raw)
            if outline.result_type == "task" or (as_task and outline.task):
                raw = await tasks.follow(self, connection, raw)
                outline = results.outline(self.name, raw)
        except (McpConnectionError, McpProtocolError) as error:
            # Only the server's own error says that it stopped at a question which it had withdrawn.
            if self._answered_too_late and (isinstance(error, RpcError) or not self._went_on):
                raise _GaveUpError from None
            raise
        connection.has_served = True
        if self._answered_too_late:
            if outline.is_error:
                raise _GaveUpError
            # Starting afresh would do the work twice.
            self._notice(f"{self.name} stopped waiting, and finished without your answer. This is its result.")
        return raw, outline

    def _headers(self) -> Headers:
        from mcp.shared.inbound import mcp_param_headers, x_mcp_header_map

        tools = self.server.catalog.tools or ()
        tool = next((tool for tool in tools if tool.name == self.offer.tool.name), self.offer.tool)
        return mcp_param_headers(x_mcp_header_map(tool.input_schema), self._arguments)

    async def exchange(
        self, connection: Connection, method: str, params: Params, headers: Headers | None = None
    ) -> msgspec.Raw:
        """One request, during which a legacy server may ask questions."""
        exchange = self._exchange = connection.start(method, params, self, headers)
        if not self.sent:
            self.sent = True
            self._mark("unknown")
        self.clock.start()
        try:
            while not exchange.done:
                await (self._answer_questions(exchange) if self._questions else exchange.changed())
            return await exchange.outcome()
        finally:
            # The call first: a server that gets "cancel" for its question might carry on with a default.
            connection.channel.cancel(exchange)
            while self._questions:
                self._questions.pop().answer({"action": "cancel"})
            if connection.desk.held:
                connection.desk.review()

    async def _answer_questions(self, exchange: Exchange) -> None:
        questions = list(self._questions)
        responses = await self.ask([question.params for question in questions])
        self._went_on = not all(question.open for question in questions)
        self._answered_too_late = exchange.done or self._went_on
        for question, response in zip(questions, responses, strict=True):
            self._questions.remove(question)
            question.answer(response)

    async def answer_all(self, input_requests: Params) -> Params:
        questions = results.questions_in(self.name, input_requests)
        return dict(zip(questions, await self.ask(list(questions.values())), strict=True))

    async def ask(self, questions: list[Params]) -> list[Params]:
        """Put questions to the caller. The clock stops, and the slot goes to a call that can use it."""
        client = self.request.link.client
        binding = Binding(client.profile, self.server, self.offer.tool.name, self._arguments)
        self._interview = self._interview or Interview(self, binding)
        self.clock.stop()
        self._free_slot()
        self._taint()
        self._mark("inputRequired")
        self._asking = True
        responses = await self._interview.ask(questions)
        await self._take_slot()
        self._asking = False
        self._mark("unknown")
        self.clock.start()
        return responses

    def _start_afresh(self) -> None:
        if not (self._interview and self._interview.rewind()):
            raise McpProtocolError(f"{self.name} keeps giving up on its own question. Call it again, without answers.")
        self._notice(f"{self.name} had stopped waiting for the answer, so it was started afresh and given it.")

    async def _conclude(self, raw: msgspec.Raw, outline: Outline) -> msgspec.Raw:
        if outline.is_error:
            raise results.tool_error(self.name, raw)
        tool = self.offer.tool
        if self._is_tool and tool.output_schema is None:
            self.server.catalog.shapes.sample(tool.name, raw)
        elif self._is_tool:
            self.clock.stop()
            if problem := await results.schema_problem(self.offer, outline):
                text = f"The result of {self.name} does not fit its own output schema: {problem}."
                self.request.link.client.notice(text, once=(self.name, "output schema"))
        return raw

    def _timed_out(self) -> McpError:
        if self.clock.ran_out_in_total:
            what = f'took more than {self._entry.max_total_ms / 1000:g} s in all. To allow more, raise "maxTotalMs"'
        else:
            what = (
                f"gave no result or progress for {self.clock.quiet_s:g} s. To allow more, use "
                '`.with_options(timeout_ms=...)`, `--timeout-ms`, or "timeoutMs" in the config'
            )
        return McpTimeoutError(f"{self.name} {what}. {MAY_HAVE_RUN}", outcome_unknown=True)

    def on_progress(self, progress: float, total: float | None, message: str | None) -> None:
        self.clock.restart()
        self._taint()
        link, message = self.request.link, message and mask(message)[:2000]
        if link.backlog_bytes < MIB:
            self.request.emit((progress, total, message))
        if watcher := link.client.watcher:
            tool = self.offer.shown.name
            watcher.tell(
                "progress", server=self.server.name, tool=tool, progress=progress, total=total, message=message
            )

    @property
    def waiting(self) -> bool:
        return self._asking or bool(self._questions)

    def take_question(self, question: Question) -> None:
        self._questions.append(question)
        if self._exchange:
            self._exchange.wake()

    def miss_question(self) -> None:
        self._notice(
            f"`{self.server.name}` asked a question while several calls ran, without saying for which, so it was "
            'answered "cancel". Set "maxConcurrent": 1 on that server, and call again.'
        )

    async def _take_slot(self) -> bool:
        queued = await self.server.slots.take()
        self._has_slot = True
        return queued

    def _admit_again(self) -> None:
        """A queue can be long, and an edit that takes the tool away must stop the calls that wait in it."""
        link = self.request.link
        access = link.daemon.access(link)
        server = access.use(self.server.name, link.environ)
        if not self._is_tool:
            access.feature(server, self._method)
        elif server.usable_entry().pin:
            access.check_pin(server, access.tool(server, self.offer.shown.name))
        else:
            access.tool(server, self.offer.shown.name)

    def _free_slot(self) -> None:
        if self._has_slot:
            self._has_slot = False
            self.server.slots.give_back()

    def _taint(self) -> None:
        """Errors, questions and progress carry a server's words just as results do."""
        self.request.link.client.guard_state.received.update(self.offer.labels)

    def _mark(self, outcome: str) -> None:
        self.request.link.daemon.journal.update(self._line, outcome)

    def _notice(self, text: str) -> None:
        self.request.link.client.notice(text)
