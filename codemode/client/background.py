"""One thread with an event loop, for what must go on whatever the cells do: sharing, and live controls."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import contextvars
import functools
import threading
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

from codemode.client.session import Session
from codemode.client.transport.handshake import MUTED
from codemode.errors import McpError, McpPermissionError
from codemode.system.forks import after_fork
from codemode.system.sockets import dial_daemon
from codemode.system.waiting import wait_interruptibly

T = TypeVar("T")
_LOOK_FOR_DAEMON_S = 1
_TASKS: set[object] = set()


@functools.cache
def loop() -> asyncio.AbstractEventLoop:
    made = asyncio.new_event_loop()
    threading.Thread(target=made.run_forever, name="codemode-background", daemon=True).start()
    return made


after_fork(loop.cache_clear)


def start(coroutine: Coroutine[Any, Any, T]) -> concurrent.futures.Future[T]:
    """Run a coroutine there, outside any job or plan of the caller's. Cancelling the future cancels it."""
    return contextvars.Context().run(asyncio.run_coroutine_threadsafe, _kept(coroutine), loop())


async def _kept(work: Awaitable[T]) -> T:
    """Await `work` with notices muted, holding a reference to its task until it ends."""
    # A loop holds its tasks only weakly.
    task = asyncio.current_task()
    _TASKS.add(task)
    try:
        return await muted(work)
    finally:
        _TASKS.discard(task)


def run(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine on the background loop, and wait for its result."""
    future = start(coroutine)
    try:
        ended = threading.Event()
        future.add_done_callback(lambda _: ended.set())
        wait_interruptibly(ended.wait)
        return future.result()
    finally:
        future.cancel()


async def muted(work: Awaitable[T]) -> T:
    """Await something without showing the daemon's notices, which the person's own client gets too."""
    MUTED.set(True)
    return await work


def companion(of: Session, purpose: str) -> Session:
    """Open another session on the same config, which no fake, recording or job of the first touches.

    Refused under a profile.
    """
    if of.profile or of.profile_socket:
        raise McpPermissionError(f"`{purpose}` is for the person's own `agent`, and is not offered under a profile.")
    return client_like(of, None, None)


def client_like(of: Session, profile: str | None, user: str | None) -> Session:
    """Open a new session on the same config as `of`, for this profile and user."""
    session = Session(of.config.path, profile=profile, user=user)
    session.vouches_for_config = of.config.named and of.vouches_for_config
    session.name = "notebook"
    return session


async def keep_up(session: Session, follow: Callable[[], Awaitable[None]], on_lost: Callable[[McpError], None]) -> None:
    """Run `follow` for ever, starting it again after each failure once a daemon is running.

    It never starts a daemon, since the person may have stopped it.
    """
    while True:
        try:
            await follow()
        except McpError as error:
            on_lost(error)
        await asyncio.sleep(_LOOK_FOR_DAEMON_S)
        while not _has_daemon(session):
            await asyncio.sleep(_LOOK_FOR_DAEMON_S)


def _has_daemon(session: Session) -> bool:
    """Return whether a daemon is listening for this session's config, without starting one."""
    with contextlib.suppress(McpError):
        sock = dial_daemon(session.config.path)
        if sock:
            sock.close()
            return True
    return False
