"""Makes a call, and continues it when the server has a question."""

from collections.abc import Callable, Coroutine, Mapping
from typing import Any, NamedTuple

from codemode.client import chain, reference, scopes
from codemode.client.lossy_numbers import warn_of_lossy_numbers
from codemode.client.options import CALLBACKS, read_options, wire_options
from codemode.client.scopes import Scope
from codemode.client.sending import ClientCall, Ended
from codemode.client.session import Session
from codemode.client.sync import BLOCKING, run_blocking
from codemode.display import observer
from codemode.errors import McpArgumentError, McpInputRequiredError, McpToolError, resume_of, set_resume
from codemode.values import McpInputResponse
from codemode.wire import operations as ops


async def send(session: Session, request: dict[str, Any], options: dict[str, Any], scope: Scope | None = None) -> Any:
    """Make a call in the current scope, or in `scope`, and return its result.

    Warns if the result counts as a failure; in a row of `agent.map`, only once for each tool.
    """
    scope = scope or scopes.current(session)
    call = ClientCall(session, request, options, wire_options(options, scope), scope)
    value, receipt = await make(call)
    if receipt.outcome.reason and not (scope.row and call.label in scope.row.warned_of):
        if scope.row:
            scope.row.warned_of.add(call.label)
        chain.warn_of_failure(call.label, receipt.outcome)
    return value


async def make(call: ClientCall) -> Ended:
    """Take a call through the chain. A question is raised as an McpInputRequiredError that can continue it."""
    if not call.sent:
        await warn_of_lossy_numbers(call.session, call.request)
    try:
        return await chain.run(call)
    except McpInputRequiredError as error:
        Resume(call.session, call.request, call.options, BLOCKING.get(), error.args[0]).attach(error)
        raise


class Resume(NamedTuple):
    """The call behind an McpInputRequiredError, which its `retry` and `ask` continue."""

    session: Session
    request: dict[str, Any]
    options: dict[str, Any]
    blocking: bool
    # The error's message, before the Python that answers it. Pickles of version 0.1.0 have none.
    question: str = ""
    # Is given the result or the error in which the call ends.
    on_end: Callable[[Any], None] | None = None

    def retry(self, answers: Mapping[str, McpInputResponse]) -> Any:
        return self._run(self._answer(answers))

    async def _answer(self, answers: Mapping[str, McpInputResponse]) -> Any:
        """Send the answers to continue the waiting call, and tell `on_end` what comes of it."""
        # With no answers, the daemon would take this for a new call.
        if not answers:
            raise McpArgumentError("`retry` needs an answer for a request's id. The call is still waiting.")
        try:
            result = await send(self.session, self.request, self.options | read_options({"input_responses": answers}))
        except (McpInputRequiredError, McpToolError) as error:
            if self.on_end:
                self.on_end(error)
            raise
        if self.on_end:
            self.on_end(result)
        return result

    def ask(self, error: McpInputRequiredError) -> Any:
        return self._run(self._ask(error))

    async def _ask(self, error: McpInputRequiredError) -> Any:
        """Ask the person here to answer each question, and continue the call until it has no more."""
        from codemode.client.asking.question_card import ask_person

        if observer.current.can_ask():
            # Before a person fills in a form for nothing.
            await self.session.request(ops.CheckQuestion([request.id for request in error.requests]))
        while True:
            try:
                if not observer.current.can_ask():
                    raise EOFError
                answers = {request.id: await ask_person(error.server, request) for request in error.requests}
            except EOFError:
                message = f"Nobody is here to answer, so the call is still waiting. {question_of(error)}"
                again = McpInputRequiredError(message, server=error.server, tool=error.tool, requests=error.requests)
                self._replace(question=message).attach(again)
                raise again from None
            try:
                return await self._answer(answers)
            except McpInputRequiredError as further:
                error = further

    def attach(self, error: McpInputRequiredError, name: str = "error") -> None:
        """Let `error` continue this call, and write its message: the question, then the code that answers it."""
        from codemode.schema.answers import example_answer
        from codemode.schema.notation import literal, outline
        from codemode.schema.shape import read_shape

        set_resume(error, self)
        start = name if self.blocking else f"await {name}"
        # Not the ids themselves, which are new each time that a notebook is run.
        pairs = (
            f"{name}.requests[{index}].id: {literal(example_answer(request))}"
            for index, request in enumerate(error.requests)
        )
        answers = f"{{{', '.join(pairs)}}}"
        ask = f"\nOr, to fill in its form:\n    {start}.ask()" if observer.current.can_ask() else ""
        shapes = [read_shape(request.requested_schema) for request in error.requests]
        forms = [outline(shape) for shape in shapes if shape.fields]
        how = "To answer, put your own values in" + (f", as {' and '.join(forms)}" if forms else "")
        error.args = (f"{question_of(error)}\n{how}:\n    {start}.retry({answers}){ask}",)

    def _run(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        return run_blocking(coroutine) if self.blocking else coroutine

    def __reduce__(self) -> tuple[Any, ...]:
        options = {key: value for key, value in self.options.items() if key not in CALLBACKS}
        return _restore, (reference.refer(self.session), self.request, options, self.blocking, self.question)


def question_of(error: McpInputRequiredError) -> str:
    """Return what the server asks, without the Python that answers it."""
    resume = resume_of(error)
    if isinstance(resume, Resume) and resume.question:
        return resume.question
    return f"{error.server}.{error.tool} asks: " + "\n".join(request.message for request in error.requests)


def set_blocking(outcome: object, blocking: bool) -> None:
    """Set whether answering this question blocks, where its call was written one way but ran the other."""
    if not isinstance(outcome, McpInputRequiredError):
        return
    resume = resume_of(outcome)
    if isinstance(resume, Resume):
        resume._replace(blocking=blocking).attach(outcome)


def when_answered(error: McpInputRequiredError, on_end: Callable[[Any], None]) -> None:
    """Call `on_end` with whatever follows an answer: a result, the tool's error or a further question."""
    resume = resume_of(error)
    if isinstance(resume, Resume):
        set_resume(error, resume._replace(on_end=on_end))


def _restore(client: reference.Reference, *rest: Any) -> Resume:
    return Resume(reference.follow(client), *rest)
