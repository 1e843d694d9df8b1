"""Continuing a call that waits on a question."""

from __future__ import annotations

from collections.abc import Coroutine, Mapping
from typing import Any

from codemode.client import observer, reference
from codemode.client.session import Session
from codemode.client.sync import run_blocking
from codemode.errors import McpArgumentError, McpInputRequiredError
from codemode.values import McpInputResponse

_HOW = "\nTo answer, put your own values in"


class Resume:
    """The call behind an McpInputRequiredError."""

    def __init__(self, session: Session, request: dict[str, Any], options: dict[str, Any], blocking: bool) -> None:
        self._session = session
        self._request = request
        self._options = options
        self._blocking = blocking

    def retry(self, answers: Mapping[str, McpInputResponse]) -> Any:
        return self._run(self._answer(answers))

    async def _answer(self, answers: Mapping[str, McpInputResponse]) -> Any:
        from codemode.client.call import read_options, send

        # With no answers, the daemon would take this for a new call.
        if not answers:
            raise McpArgumentError("`retry` needs an answer for a request's id. The call is still waiting.")
        return await send(self._session, self._request, self._options | read_options({"input_responses": answers}))

    def ask(self, error: McpInputRequiredError) -> Any:
        return self._run(self._ask(error))

    async def _ask(self, error: McpInputRequiredError) -> Any:
        from codemode.client.forms import put_to_person

        while True:
            try:
                if not observer.current.can_ask():
                    raise EOFError
                answers = {request.id: put_to_person(error.server, request) for request in error.requests}
            except EOFError:
                raise self._unanswered(error) from None
            try:
                return await self._answer(answers)
            except McpInputRequiredError as further:
                error = further

    def _unanswered(self, error: McpInputRequiredError) -> McpInputRequiredError:
        message = f"Nobody is here to answer, so the call is still waiting. {question_of(error)}"
        again = McpInputRequiredError(message, server=error.server, tool=error.tool, requests=error.requests)
        self.attach(again)
        return again

    def attach(self, error: McpInputRequiredError, name: str = "error") -> None:
        """Let `error` continue this call, and end its message with the line that does so."""
        from codemode.schema.answers import example_answer
        from codemode.schema.notation import literal, outline
        from codemode.schema.shape import read_shape

        error._resume = self
        start = name if self._blocking else f"await {name}"
        answers = literal({request.id: example_answer(request) for request in error.requests})
        ask = f"\nOr, to be asked step by step:\n    {start}.ask()" if observer.current.can_ask() else ""
        forms = [outline(shape) for request in error.requests if (shape := read_shape(request.requested_schema)).fields]
        content = f", as {' and '.join(forms)}" if forms else ""
        error.args = (f"{question_of(error)}{_HOW}{content}:\n    {start}.retry({answers}){ask}",)

    def _run(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        return run_blocking(coroutine) if self._blocking else coroutine

    def __reduce__(self) -> tuple[Any, ...]:
        options = {key: value for key, value in self._options.items() if key != "on_progress"}
        return _restore, (reference.refer(self._session), self._request, options, self._blocking)


def question_of(error: McpInputRequiredError) -> str:
    """Its message, without the Python that answers it."""
    return str(error.args[0]).rsplit(_HOW, 1)[0]


def set_blocking(outcome: object, blocking: bool) -> None:
    """For a call that ran one way though it was written the other: its question is answered as it was written."""
    if isinstance(outcome, McpInputRequiredError):
        outcome._resume._blocking = blocking
        outcome._resume.attach(outcome)


def _restore(client: reference.Reference, *rest: Any) -> Resume:
    return Resume(reference.follow(client), *rest)
