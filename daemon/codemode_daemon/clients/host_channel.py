"""The channel to a client's host process, which receives events about its calls and answers for a person."""

import asyncio
import secrets
from collections.abc import Callable
from typing import Any

from codemode.wire.events import Event, Withdrawn


class HostChannel:
    def __init__(self, emit: Callable[[Event], None], *, approvals: bool, questions: bool, traces: bool) -> None:
        self.emit = emit
        self.answers_approvals = approvals
        self.answers_questions = questions
        self.traces = traces
        self._closed = False
        self._tickets: dict[str, asyncio.Future[Any]] = {}

    def ask(self, event_for: Callable[[str], Event]) -> asyncio.Future[Any]:
        """Send the event for a new ticket, and return the future of its reply: None if the host has none, or
        goes away.
        """
        ticket = secrets.token_hex(16)
        reply = self._tickets[ticket] = asyncio.get_running_loop().create_future()
        reply.add_done_callback(lambda _: self._close_ticket(ticket))
        if self._closed:
            reply.set_result(None)
        else:
            self.emit(event_for(ticket))
        return reply

    def _close_ticket(self, ticket: str) -> None:
        if self._tickets.pop(ticket).cancelled():
            self.emit(Withdrawn(ticket))

    def answer(self, ticket: str, value: Any) -> None:
        reply = self._tickets.get(ticket)
        if reply and not reply.done():
            reply.set_result(value)

    def close(self) -> None:
        self._closed = True
        for ticket in list(self._tickets):
            self.answer(ticket, None)
