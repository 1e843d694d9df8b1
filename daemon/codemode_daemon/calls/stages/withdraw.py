"""Lets a client withdraw those calls of a batch that have not been sent, and be sure that they were not."""

import asyncio
from typing import Any

from codemode.errors import McpConnectionError
from codemode_daemon.calls.replies import Reply
from codemode_daemon.calls.stage import Call, Context, Next


class Withdraw:
    def __init__(self) -> None:
        self._open: dict[Context, tuple[str, asyncio.Task[Any] | None]] = {}

    async def __call__(self, send: Next, call: Call, context: Context, /) -> Reply:
        """Track a batch's call while it runs. If it is withdrawn, turn the cancellation into a "not sent" error."""
        if call.options.batch is None:
            return await send(call, context)
        task = asyncio.current_task()
        self._open[context] = call.options.batch, task
        try:
            return await send(call, context)
        except asyncio.CancelledError:
            if context in self._open or (task and task.uncancel()):
                raise
            context.attempt.outcome = None
            raise McpConnectionError("The call was withdrawn before it was sent.") from None
        finally:
            self._open.pop(context, None)

    def withdraw(self, batch: str) -> None:
        """Cancel each call of this batch that cannot have run."""
        for context, (its_batch, task) in list(self._open.items()):
            if its_batch == batch and context.attempt.cannot_have_run and task:
                del self._open[context]
                task.cancel()
