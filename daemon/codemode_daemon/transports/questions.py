"""Finding the call that a legacy question belongs to. The protocol does not say."""

import asyncio
from typing import Protocol, cast

from codemode_daemon.transports.channel import Channel, Exchange, Params

_HOLD_S = 3.0
_MAX_HELD = 100


class Question:
    def __init__(self, router: "QuestionRouter", request_id: int | str, params: Params) -> None:
        self.id = request_id
        self.params = params
        self.suspects: list[Exchange] = []
        self._router = router

    @property
    def open(self) -> bool:
        """False once it is answered, or the server has stopped waiting."""
        return self._router.open.get(self.id) is self

    def answer(self, response: Params) -> None:
        if self.open:
            del self._router.open[self.id]
            self._router.channel.respond(self.id, response)


class Asker(Protocol):
    task_id: str | None

    @property
    def waiting(self) -> bool: ...

    def take_question(self, question: Question) -> None: ...

    def miss_question(self) -> None: ...


def _asker(exchange: Exchange) -> Asker:
    return cast(Asker, exchange.listener)


class QuestionRouter:
    """Gives each legacy question to the call that asked it, holding it briefly while several calls could have."""

    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self.open: dict[int | str, Question] = {}
        self.held: list[Question] = []
        channel.on_question = self._arrive

    def _arrive(self, request_id: int | str, params: Params, carrier: Exchange | None) -> None:
        """Take a new question, and list the open calls that may have asked it."""
        question = self.open[request_id] = Question(self, request_id, params)
        calls = [exchange for exchange in self.channel.pending.values() if exchange.listener]
        if carrier and carrier.listener:
            calls = [carrier] if carrier in calls else []
        elif task_id := _related_task(params):
            calls = [call for call in calls if _asker(call).task_id == task_id] or calls
        calls = calls if len(self.held) < _MAX_HELD else []
        question.suspects = [call for call in calls if not _asker(call).waiting] or calls
        self.held.append(question)
        self.review()
        if question in self.held:
            asyncio.get_running_loop().call_later(_HOLD_S, self._give_up, question)

    def review(self) -> None:
        """Hand over each held question that has one possible call left, and cancel those that have none.

        A call that has returned a result did not ask. One that failed or was cancelled may have.
        """
        for question in list(self.held):
            question.suspects = [call for call in question.suspects if not call.done or call.error]
            if len(question.suspects) > 1 and question.open:
                continue
            self.held.remove(question)
            if question.open and question.suspects and question.suspects[0].id in self.channel.pending:
                _asker(question.suspects[0]).take_question(question)
            else:
                question.answer({"action": "cancel"})

    def _give_up(self, question: Question) -> None:
        """Cancel a question that is still ambiguous, and tell each call that may have asked it."""
        if question in self.held:
            self.held.remove(question)
            for call in question.suspects:
                _asker(call).miss_question()
            question.answer({"action": "cancel"})

    def calls_that_wait(self) -> int:
        """Return how many open calls wait for a person's answer."""
        return sum(_asker(exchange).waiting for exchange in self.channel.pending.values() if exchange.listener)

    def withdraw(self, request_id: object) -> None:
        if isinstance(request_id, int | str):
            self.open.pop(request_id, None)


def _related_task(params: Params) -> object:
    """Return the id of the task that a server's question belongs to, or None."""
    try:
        return params["_meta"]["io.modelcontextprotocol/related-task"]["taskId"]
    except (LookupError, TypeError):
        return None
