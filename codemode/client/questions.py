"""Continuing a call that waits on a question."""

from __future__ import annotations

from collections.abc import Coroutine, Mapping
from typing import Any

from codemode.client import reference
from codemode.client.session import Session
from codemode.client.sync import run_blocking
from codemode.values import McpInputResponse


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

        return await send(self._session, self._request, self._options | read_options({"input_responses": answers}))

    def _run(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        return run_blocking(coroutine) if self._blocking else coroutine

    def __reduce__(self) -> tuple[Any, ...]:
        options = {key: value for key, value in self._options.items() if key != "on_progress"}
        return _restore, (reference.refer(self._session), self._request, options, self._blocking)


def _restore(client: reference.Reference, *rest: Any) -> Resume:
    return Resume(reference.follow(client), *rest)
