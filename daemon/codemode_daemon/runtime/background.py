"""Tasks that nobody awaits."""

import asyncio
import logging
from collections.abc import Coroutine
from contextvars import Context
from typing import Any, TypeVar

from codemode.errors import McpError

T = TypeVar("T")
log = logging.getLogger(__name__)
_running: set[asyncio.Task[Any]] = set()
_unstoppable: set[asyncio.Task[Any]] = set()


def spawn(coroutine: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    """Run `coroutine` whether or not anybody waits. An McpError is for its waiters; anything else is logged."""
    task = asyncio.get_running_loop().create_task(coroutine, context=Context())
    _running.add(task)
    task.add_done_callback(_finished)
    return task


async def to_the_end(coroutine: Coroutine[Any, Any, T]) -> T:
    """Await `coroutine`, which goes on if the waiter is cancelled, and which a stopping daemon waits for."""
    task = asyncio.get_running_loop().create_task(coroutine)
    _unstoppable.add(task)
    task.add_done_callback(_unstoppable.discard)
    task.add_done_callback(lambda done: done.cancelled() or done.exception())
    return await asyncio.shield(task)


async def wait_for_unstoppable(patience_s: float) -> None:
    if _unstoppable:
        await asyncio.wait(_unstoppable, timeout=patience_s)


def _finished(task: asyncio.Task[Any]) -> None:
    """Forget a background task that has ended, and log any unexpected error."""
    _running.discard(task)
    error = None if task.cancelled() else task.exception()
    if error and not isinstance(error, McpError):
        log.error("A background task failed", exc_info=error)
