"""Answers the approvals that come with an Agent's own calls: by `on_approval`, or by the person at its notebook."""

from __future__ import annotations

import contextlib
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeVar

from codemode.client.sync import BLOCKING, run_blocking
from codemode.display import observer
from codemode.errors import McpError
from codemode.values import OnApproval
from codemode.wire.events import AnyEvent, ApprovalWanted, Withdrawn
from codemode.wire.operations import Op
from codemode.wire.people import AnswerOwnApproval

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T")
_OnEvent = Callable[[AnyEvent], Awaitable[None] | None]


class OwnApprovals:
    def __init__(self, request: Callable[[Op[None]], Awaitable[None]], on_approval: OnApproval | None) -> None:
        self._request = request
        self._on_approval = on_approval
        # The tools that are allowed for the rest of the notebook's running cell, each with that cell.
        self._allowed_in: dict[tuple[str, str], str | None] = {}

    async def during(self, exchange: Callable[[_OnEvent], Awaitable[T]], on_event: _OnEvent | None) -> T:
        """Run an exchange with the daemon, and answer any approval that it waits for meanwhile."""
        asking: dict[str, asyncio.Task[None]] = {}

        def handle_event(event: AnyEvent) -> Awaitable[None] | None:
            if isinstance(event, ApprovalWanted) and event.advice:
                if BLOCKING.get():
                    run_blocking(self._answer(event))
                else:
                    import asyncio

                    # Not awaited: the request must go on reading, in case somebody else answers first.
                    asking[event.ticket] = asyncio.create_task(self._answer(event))
            elif isinstance(event, Withdrawn) and event.ticket in asking:
                asking.pop(event.ticket).cancel()
            elif on_event:
                return on_event(event)
            return None

        try:
            return await exchange(handle_event)
        finally:
            for task in asking.values():
                task.cancel()

    async def _answer(self, event: ApprovalWanted) -> None:
        """Get a decision on one approval, and send it. If nobody here can decide, show where to answer."""
        from codemode.client.asking import approving
        from codemode.client.asking.approval_card import Decision

        request = approving.in_this_cell(event.request)
        tool = request.server, request.tool
        # In a cell, one answer may cover the calls that follow it.
        async with approving.turn() if request.cell else contextlib.nullcontext():
            if request.cell and self._allowed_in.get(tool) == request.cell:
                decision: Decision | None = Decision(True)
            else:
                decision = await approving.decide(request, self._on_approval)
            if decision and decision.verdict == "cell":
                self._allowed_in[tool] = request.cell
        if decision is None:
            observer.current.notice(event.advice)
            return
        # It may have been answered elsewhere, or have run out of time.
        with contextlib.suppress(McpError):
            await self._request(AnswerOwnApproval(request.id, bool(decision.verdict), decision.reason))
