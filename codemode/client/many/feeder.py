"""Sends the rows of `tool.map` from one task, which is several times cheaper than a task for each.

The feeder itself settles only a row whose first reply is a plain success. Any other row gets a task, which takes it
through the whole of `chain.py`. So errors, questions, waits and a lost daemon are handled in one place.
"""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Iterator
from typing import Protocol

import msgspec

from codemode.client import subprocesses, tracing
from codemode.client.lossy_numbers import warn_of_lossy_numbers
from codemode.client.many.passes import Pass
from codemode.client.sending import ClientCall, read
from codemode.client.session import SentRequest
from codemode.client.transport.async_link import AsyncLink, Inbox
from codemode.client.transport.link import LinkLostError
from codemode.delivery.outcome import UNKNOWN, State
from codemode.errors import McpError, McpProtocolError
from codemode.wire.frames import Kind
from codemode.wire.operations import MakeCall
from codemode.wire.receipts import Receipt


class Rows(Protocol):
    def call_for(self, this_pass: Pass, index: int) -> ClientCall: ...

    async def do(self, this_pass: Pass, index: int, sent: ClientCall | None = None) -> None: ...


class _SentRow(msgspec.Struct, gc=False):
    index: int
    call: ClientCall
    link: AsyncLink


def can_feed(this_pass: Pass) -> bool:
    """Return whether these rows can skip the client's chain, which would only count their successes."""
    scope = this_pass.scope
    if scope.plan or scope.row or (scope.run and not scope.run.open):
        return False
    return this_pass.session.talks_straight_to_daemon and not tracing.is_on()


class Feeder:
    """Sends a pass's rows on the daemon's link, and settles the plain successes itself."""

    def __init__(self, this_pass: Pass, rows: Rows, queue: Iterator[int]) -> None:
        self._pass = this_pass
        self._rows = rows
        self._queue = queue
        # The rows that have been sent, and that no task has taken over.
        self._sent: dict[Inbox, _SentRow] = {}
        self._arrived: list[Inbox] = []
        self._tasks: set[asyncio.Task[None]] = set()
        self._woken = asyncio.Event()

    async def run(self) -> None:
        """Keep `concurrency` rows under way, until none is left or the pass is halted."""
        if self._pass.scope.run is None:
            subprocesses.note_uncovered_call()
        try:
            await self._send_more()
            while self._pass.rows_under_way:
                await self._woken.wait()
                self._woken.clear()
                if self._take_arrivals():
                    # One of those rows may have failed. Its task then halts the pass, before more are sent.
                    await asyncio.sleep(0)
                self._reap_tasks()
                await self._send_more()
        finally:
            await self._cancel_the_rest()

    async def _send_more(self) -> None:
        """Start rows until `concurrency` are under way: directly on the link where possible, and else in a task."""
        this_pass = self._pass
        link = None if this_pass.is_halted else await self._link()
        while this_pass.rows_under_way < this_pass.concurrency and not this_pass.is_halted:
            index = next(self._queue, None)
            if index is None:
                return
            was_sent = link is not None and await self._send(index, link)
            if this_pass.is_halted and not was_sent:
                return
            this_pass.rows_under_way += 1
            if not was_sent:
                self._start_task(index, None)
                await asyncio.sleep(0)

    async def _link(self) -> AsyncLink | None:
        """Return the link to send on, or None. Without one, each row's own task finds out why."""
        if can_feed(self._pass):
            with contextlib.suppress(McpError, LinkLostError):
                return await self._pass.session.async_link()
        return None

    async def _send(self, index: int, link: AsyncLink) -> bool:
        """Put a row's call on the link, and return True; or do nothing, if the row needs a task."""
        states = self._pass.ledger.states
        if states[index] is not State.NOT_SENT:
            return False
        try:
            call = self._rows.call_for(self._pass, index)
            await warn_of_lossy_numbers(call.session, call.request)
            # That may have waited for the server to start.
            if link.closed or self._pass.is_halted:
                return False
            inbox = link.send(MakeCall.kind, MakeCall(**call.request, options=call.wire), self._note_arrival)
        except Exception:
            # Its task meets the same error, and records it.
            return False
        states[index] = State.UNKNOWN
        self._sent[inbox] = _SentRow(index, call, link)
        return True

    def _note_arrival(self, inbox: Inbox) -> None:
        """Note that a frame has arrived for a row, or that its link was lost, and wake the feeder."""
        inbox.on_frame = None
        self._arrived.append(inbox)
        self._woken.set()

    def _take_arrivals(self) -> bool:
        """Settle each row for which a frame has arrived, or give it a task. Return whether any got a task."""
        inboxes, self._arrived = self._arrived, []
        unusual = [inbox for inbox in inboxes if not self._settle_if_plain(inbox)]
        for inbox in unusual:
            self._start_task(self._sent[inbox].index, inbox)
        return bool(unusual)

    def _settle_if_plain(self, inbox: Inbox) -> bool:
        """Settle a row if its first frame is a plain success, and return whether it was.

        Plain means a fresh, readable result that is done, with no notices, secrets or doubts.
        """
        if not inbox.frames:
            return False
        head, body = inbox.frames[0]
        if head.kind != Kind.RESULT or head.notices or head.secrets:
            return False
        receipt = msgspec.convert(head.data, Receipt)
        outcome, memory = receipt.outcome, receipt.memory
        if outcome.state is not State.DONE or outcome.reason or (memory and memory.time):
            return False
        row = self._sent[inbox]
        try:
            result = read(row.call.request, receipt, body)
        except McpProtocolError:
            return False
        del self._sent[inbox]
        self._pass.rows_under_way -= 1
        self._pass.settle(row.index, State.DONE, result)
        if run := self._pass.scope.run:
            run.count(outcome, None)
        return True

    def _start_task(self, index: int, inbox: Inbox | None) -> None:
        """Start a task that takes one row through the whole chain."""
        task = asyncio.ensure_future(self._take_over(index, inbox))
        task.add_done_callback(lambda _: self._woken.set())
        self._tasks.add(task)

    async def _take_over(self, index: int, inbox: Inbox | None) -> None:
        """Do a row in this task: from the start, or, with `inbox`, going on with the call that was already sent."""
        if inbox is None:
            await self._rows.do(self._pass, index)
            return
        # Only now: if this task is cancelled before it starts, `_cancel_the_rest` must still find the row.
        row = self._sent.pop(inbox)
        row.call.sent = [SentRequest(row.link, inbox)]
        await self._rows.do(self._pass, index, row.call)

    def _reap_tasks(self) -> None:
        """Forget the tasks that have ended, and raise any error that one of them raised."""
        for task in [task for task in self._tasks if task.done()]:
            self._tasks.remove(task)
            self._pass.rows_under_way -= 1
            task.result()

    async def _cancel_the_rest(self) -> None:
        """Cancel whatever is still under way. Those rows stay unknown."""
        for task in self._tasks:
            task.cancel()
        for inbox in self._arrived:
            self._settle_if_plain(inbox)
        for link in {row.link for row in self._sent.values()}:
            link.release_all(inbox for inbox, row in self._sent.items() if row.link is link)
        if self._sent and (run := self._pass.scope.run):
            run.count(UNKNOWN, None, len(self._sent))
        if self._tasks:
            await asyncio.wait(self._tasks)
