"""One request of a call while it is open. It receives progress, and a legacy server's questions."""

import time

import msgspec

from codemode_daemon.calls.parked import ParkedCalls
from codemode_daemon.calls.stage import Call, Context
from codemode_daemon.transports.channel import Exchange, Headers, Params
from codemode_daemon.transports.connection import Connection
from codemode_daemon.transports.questions import Question


class OpenRequest:
    __slots__ = (
        "_exchange",
        "_questions",
        "answered_too_late",
        "call",
        "connection",
        "context",
        "parked",
        "progress_token",
        "sent_at",
        "task_id",
    )

    def __init__(self, parked: ParkedCalls, connection: Connection, call: Call, context: Context) -> None:
        self.parked = parked
        self.connection = connection
        self.call = call
        self.context = context
        self.task_id: str | None = None
        self.progress_token = 0
        self.sent_at = 0.0
        # Whether the server had stopped waiting when the answer to its latest question came.
        self.answered_too_late = False
        self._exchange: Exchange | None = None
        self._questions: list[Question] = []

    async def exchange(self, method: str, params: Params, headers: Headers | None = None) -> msgspec.Raw:
        """Send a request, and wait for its result."""
        self.start(method, params, headers)
        return await self.result()

    def start(self, method: str, params: Params, headers: Headers | None = None) -> Exchange:
        """Send a request. `result` or `close` must follow."""
        self.sent_at = time.monotonic()
        exchange = self._exchange = self.connection.start(method, params, self, headers)
        self.progress_token = exchange.id
        return exchange

    async def result(self) -> msgspec.Raw:
        """Wait for the result of the request that has been started, and pass on its questions meanwhile."""
        exchange = self._exchange
        assert exchange
        self.context.clock.start()
        try:
            while not exchange.done:
                if self._questions:
                    await self._answer_questions(exchange)
                else:
                    await exchange.changed()
            return await exchange.outcome() if exchange.error else exchange.result
        finally:
            self.close()

    def close(self) -> None:
        """Cancel the request unless it has been answered, and with it any question that it has open."""
        # It refers back to us, and the cycle would keep the result.
        exchange, self._exchange = self._exchange, None
        # The call first: a server that gets "cancel" for its question might carry on with a default.
        if exchange:
            self.connection.channel.cancel(exchange)
        while self._questions:
            self._questions.pop().answer({"action": "cancel"})
        if self.connection.questions.held:
            self.connection.questions.review()

    async def _answer_questions(self, exchange: Exchange) -> None:
        """Park the call until its pending questions are answered, and send the answers to the server."""
        questions = list(self._questions)
        answers = await self.parked.ask(
            self.call, self.context, [question.params for question in questions], still_open=True
        )
        self.answered_too_late = exchange.done or not all(question.open for question in questions)
        for question, answer in zip(questions, answers, strict=True):
            self._questions.remove(question)
            question.answer(answer)

    def on_progress(self, progress: float, total: float | None, message: str | None) -> None:
        self.context.progress(progress, total, message)

    @property
    def waiting(self) -> bool:
        return bool(self._questions)

    def take_question(self, question: Question) -> None:
        """Queue a question that the server has asked about this request, and wake the task that waits."""
        self._questions.append(question)
        if self._exchange:
            self._exchange.wake()

    def miss_question(self) -> None:
        """Give a notice that a question was cancelled, since it could not be told which call it was for."""
        self.context.notice(
            f"`{self.call.server}` asked a question while several calls ran, without saying for which, so it was "
            'answered "cancel". Set "maxConcurrent": 1 on that server, and call again.'
        )
