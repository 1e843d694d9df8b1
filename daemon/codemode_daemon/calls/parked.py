"""Calls that wait for a person, and the answers that continue them."""

import asyncio
import re
from typing import Any

from codemode.errors import McpArgumentError, McpInputRequiredError, McpProtocolError, McpTimeoutError
from codemode.values import McpInputRequest
from codemode.wire.events import AnswersWanted
from codemode_daemon.calls import answers, replies
from codemode_daemon.calls.journal import Journal, Status
from codemode_daemon.calls.stage import Call, Context
from codemode_daemon.clients.client import Caller
from codemode_daemon.runtime.wording import failure, words
from codemode_daemon.servers.server import Server
from codemode_daemon.transports.channel import Params

_MAX_WAITING = 10_000
_REQUEST_ID = re.compile(r"q[0-9a-f]{24}")


class GaveUpError(Exception):
    """The server stopped waiting for an answer that the caller has now brought."""


class ParkedCall:
    """A call that waits for answers, with the questions and answers of all its rounds."""

    def __init__(self, call: Call, context: Context) -> None:
        self.call = call
        self.context = context
        self.task = context.clock.task
        # A retry may repeat the call as it was made, or as it was sent. A job adds an idempotency key in between.
        self.bindings = [_binding(context.caller, context.target.server, form) for form in (context.resolved, call)]
        self.open: dict[str, McpInputRequest] = {}
        self.given: dict[str, Params] = {}
        self.answered = asyncio.Event()
        self.may_rewind = False
        self._asked: dict[str, McpInputRequest] = {}
        self._prepared: list[tuple[McpInputRequest, Params]] = []

    def pose(self, request: McpInputRequest) -> None:
        """Add a question to the open ones, unless the same one was answered before the call started afresh."""
        self._asked[request.id] = request
        for index, (earlier, _) in enumerate(self._prepared):
            if _wording(earlier) == _wording(request):
                self.given[request.id] = self._prepared.pop(index)[1]
                return
        self.open[request.id] = request

    def accept(self, responses: Params) -> None:
        """Check and store answers: all of them, or none.

        Answers to earlier rounds are passed over, so that a caller may keep adding to one dict.
        """
        if unknown_ids := [key for key in responses if key not in self._asked]:
            raise McpArgumentError(
                f"`{unknown_ids[0][:60]}` is not a request of this call. Leave it out; the call waits."
            )
        server = self.context.target.server.name
        checked = {
            key: answers.checked(server, self.open[key], response)
            for key, response in responses.items()
            if key in self.open
        }
        self.given |= checked
        self.open = {key: request for key, request in self.open.items() if key not in checked}

    def rewind(self) -> bool:
        """Keep the answers so far for when the call starts afresh, and return whether it may.

        It may do so once for each answer that a person brings.
        """
        allowed, self.may_rewind = self.may_rewind, False
        self._prepared = [(self._asked[key], response) for key, response in self.given.items()]
        self.given = {}
        return allowed

    def error(self) -> McpInputRequiredError:
        """Build the error that gives the caller the open questions."""
        tool, requests = self.context.target.tool, list(self.open.values())
        asks = "\n".join(request.message + (f"\n  {request.url}" if request.url else "") for request in requests)
        # The client adds the line that answers it, which depends on how the call was written.
        return McpInputRequiredError(
            f"{tool.name} asks: {asks}", server=tool.server, tool=tool.shown.name, requests=requests
        )


def _binding(caller: Caller, server: Server, call: Call) -> object:
    """Return what a retry must have in common with the call that it continues."""
    return caller.identity.user, caller.identity.profile, server, call.tool, call.arguments


def _wording(request: McpInputRequest) -> object:
    return request.message, request.requested_schema, request.url


class ParkedCalls:
    """All the calls that wait for an answer, by their context and by their questions' ids."""

    def __init__(self, journal: Journal, expiry_s: float) -> None:
        self._journal = journal
        self._expiry_s = expiry_s
        self._by_context: dict[Context, ParkedCall] = {}
        self._by_request_id: dict[str, ParkedCall] = {}

    async def ask(
        self, call: Call, context: Context, questions: list[Params], *, still_open: bool = False
    ) -> list[Params]:
        """Put questions to the host or the caller, and wait for the answers, with the call's clock and slot released.

        `still_open` means that the server keeps its request open meanwhile.
        """
        if len(self._by_request_id) >= _MAX_WAITING:
            message = f"A question from {context.target.tool.name} was refused: {_MAX_WAITING:,} are waiting already."
            raise McpProtocolError(message, outcome_unknown=True)
        parked = self._by_context.get(context) or self._by_context.setdefault(context, ParkedCall(call, context))
        requests = [answers.read_question(context.target.tool, question) for question in questions]
        for request in requests:
            parked.pose(request)
        if context.on_server_output:
            context.on_server_output()
        self._journal.update(context.entry, Status.INPUT_REQUIRED)
        async with context.paused(urgently=still_open):
            if parked.open:
                await self._wait_for_answers(parked)
        self._journal.update(context.entry, Status.UNKNOWN)
        return [parked.given[request.id] for request in requests]

    async def answer_all(self, call: Call, context: Context, input_requests: Params) -> Params:
        """Answer a modern server's keyed requests: roots from the config, and questions by asking a person."""
        roots = replies.roots_in(input_requests, context.target.server.connection)
        others = {key: request for key, request in input_requests.items() if key not in roots}
        questions = replies.questions_in(context.target.tool.name, others)
        answers = await self.ask(call, context, list(questions.values())) if questions else []
        return roots | dict(zip(questions, answers, strict=True))

    async def _wait_for_answers(self, parked: ParkedCall) -> None:
        """Ask the host, and then the caller for whatever is still open. Raises McpTimeoutError if nobody answers."""
        try:
            async with asyncio.timeout(self._expiry_s):
                await self._ask_host(parked)
                if parked.open:
                    await self._ask_caller(parked)
        except TimeoutError:
            message = f"Nobody answered {parked.context.target.tool.name} within {self._expiry_s / 60:g} minutes."
            raise McpTimeoutError(message, outcome_unknown=True) from None
        parked.may_rewind = True

    async def _ask_host(self, parked: ParkedCall) -> None:
        """Put the open questions to the kernel's host, if it answers questions. A bad answer gives a notice."""
        host, tool = parked.context.caller.client.host, parked.context.target.tool
        if host and host.answers_questions:
            requests = list(parked.open.values())
            reply = await host.ask(lambda ticket: AnswersWanted(ticket, tool.server, tool.shown.name, requests))
            try:
                parked.accept(reply if isinstance(reply, dict) else {})
            except McpArgumentError as error:
                parked.context.notice(words(error, tool.server))

    async def _ask_caller(self, parked: ParkedCall) -> None:
        """Fail the caller's request with the open questions, and wait until a retry brings the answers."""
        ids = list(parked.open)
        parked.answered.clear()
        self._by_request_id.update(dict.fromkeys(ids, parked))
        try:
            parked.context.caller.fail(failure(parked.error()))
            await parked.answered.wait()
        finally:
            for request_id in ids:
                del self._by_request_id[request_id]

    def resume(self, caller: Caller, call: Call, server: Server, responses: Params) -> None:
        """Take answers, and hand their call over to `caller` once it has all that it needs."""
        parked = next(filter(None, map(self._waiting_on, responses)), None)
        if parked is None and not any(map(_REQUEST_ID.fullmatch, responses)):
            raise McpArgumentError(
                f"`{next(iter(responses))[:60]}` is not a request's id. Give each answer under the `id` of its "
                "request, as the question's error shows. A call that was waiting still is."
            )
        if parked is None:
            raise self._not_waiting(next(iter(responses)))
        if _binding(caller, server, call) not in parked.bindings:
            raise McpArgumentError(
                "That request belongs to a call with another tool, other arguments or another profile. "
                "Repeat the call exactly, or use `error.retry(answers)`. It is still waiting."
            )
        parked.accept(responses)
        if parked.open:
            raise parked.error()
        parked.context.caller = caller
        caller.follow(None if parked.context.outlives_caller else parked.task)
        if call.options.timeout_ms:
            parked.context.clock.quiet_s = call.options.timeout_ms / 1000
        parked.answered.set()

    def _waiting_on(self, request_id: str) -> ParkedCall | None:
        """Return the call in which this question is still open, if any."""
        parked = self._by_request_id.get(request_id)
        return parked if parked and request_id in parked.open else None

    def check_waiting(self, requests: list[str]) -> None:
        """Raise unless a call waits on one of these requests."""
        if requests and not any(map(self._waiting_on, requests)):
            raise self._not_waiting(requests[0])

    def _not_waiting(self, request: str) -> McpArgumentError:
        return McpArgumentError(
            f"No call waits on request `{request[:60]}`: it was answered already, is more than "
            f"{self._expiry_s / 60:g} minutes old, or the daemon has restarted. A new call takes no answers.",
            outcome_unknown=True,
        )

    def start_afresh(self, context: Context) -> None:
        """Prepare to start a call again, after its server stopped waiting for an answer.

        Raises if it keeps doing so.
        """
        name, parked = context.target.tool.name, self._by_context.get(context)
        if not (parked and parked.rewind()):
            raise McpProtocolError(f"{name} keeps giving up on its own question. Call it again, without answers.")
        context.notice(f"{name} had stopped waiting for the answer, so it was started afresh and given it.")

    def waiting(self) -> list[ParkedCall]:
        """Return the calls whose callers have been given their questions, oldest first."""
        return list(dict.fromkeys(self._by_request_id.values()))

    def question_of(self, task: asyncio.Task[Any]) -> McpInputRequiredError | None:
        """Return the open questions of the call that runs in `task`, as an error, if it is parked."""
        return next(
            (parked.error() for parked in self._by_request_id.values() if parked.task is task and parked.open), None
        )

    def forget(self, context: Context) -> None:
        self._by_context.pop(context, None)

    def dismiss(self, server: Server) -> None:
        """End the calls that wait on a server which is gone. They would keep its process until they expired."""
        for parked in set(self._by_request_id.values()):
            if parked.context.target.server is server:
                parked.task.cancel()
