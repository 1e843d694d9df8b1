"""`agent.sync`: the same objects and the same coroutines, run without an event loop."""

from __future__ import annotations

import contextlib
import contextvars
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from typing import Any, TypeVar

from codemode.system.waiting import wait_interruptibly

T = TypeVar("T")
# Set while `agent.sync` drives a coroutine: requests then block instead of suspending.
BLOCKING = contextvars.ContextVar("codemode_blocking", default=False)
_CLEAN_UP_S = 0.7


class Mirrored:
    """Marks the objects whose methods are awaited, so that the mirror follows them."""

    __slots__ = ()


def run_blocking(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that awaits nothing but requests to the daemon, in this thread.

    So it works under a running loop too, and interrupts, `input()` and output behave as in any blocking call.
    """
    token = BLOCKING.set(True)
    try:
        coroutine.send(None)
    except StopIteration as done:
        result: T = done.value
        return result
    finally:
        BLOCKING.reset(token)
    coroutine.close()
    raise RuntimeError("This needs an event loop: await it on `agent`, not through `agent.sync`.")


def run_elsewhere(awaitable: Awaitable[T], on_interrupt: Callable[[], None] | None = None, grace_s: float = 0) -> T:
    """Run an awaitable on a new event loop in another thread, and block until it ends.

    An interrupt cancels it. It then has `grace_s` to end in good order, unless a second one comes.
    """
    import asyncio

    loop, ended = asyncio.new_event_loop(), threading.Event()

    async def run() -> T:
        BLOCKING.set(False)
        return await awaitable

    def turn_loop() -> None:
        # The outcome is read from the task.
        with contextlib.suppress(BaseException):
            loop.run_until_complete(task)
        loop.close()
        ended.set()

    task = loop.create_task(run(), context=contextvars.copy_context())
    threading.Thread(target=turn_loop, daemon=True).start()
    try:
        wait_interruptibly(ended.wait)
    except BaseException:
        if on_interrupt:
            on_interrupt()
        # Not for ever: a callback of the user's may be blocking that loop.
        waits_s = (grace_s + _CLEAN_UP_S, _CLEAN_UP_S) if grace_s else (_CLEAN_UP_S,)
        for wait_s in waits_s:
            with contextlib.suppress(RuntimeError):
                loop.call_soon_threadsafe(task.cancel)
            with contextlib.suppress(KeyboardInterrupt):
                ended.wait(wait_s)
        raise
    return task.result()


class PerInstance:
    """A class attribute, such as `__doc__`, that each instance works out for itself when it is read."""

    def __init__(self, of_instance: Callable[[Any], object], of_class: object = None) -> None:
        self._of_instance = of_instance
        self._of_class = of_class

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self._of_class if instance is None else self._of_instance(instance)


class Sync:
    __doc__ = PerInstance(
        lambda view: unwrap(view).__doc__, "A blocking view of `agent`, or of anything reached from it."
    )
    __slots__ = ("__target",)

    def __init__(self, target: Any) -> None:
        self.__target = target

    def __getattr__(self, name: str) -> Any:
        """Return the target's attribute, wrapped so that its calls block too."""
        # It must not pass for a coroutine function.
        if name == "_Sync__target" or name.startswith("_is_coroutine"):
            raise AttributeError(name)
        found = getattr(self.__target, name)
        return Sync(found) if hasattr(type(found), "__self__") and not name.startswith("_") else _mirror(found)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "_Sync__target":
            object.__setattr__(self, name, value)
        else:
            setattr(self.__target, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self.__target, name)

    def __iter__(self) -> Iterator[Any]:
        """Iterate over the target, blocking for each item if it is an async iterable."""
        if not hasattr(type(self.__target), "__aiter__"):
            yield from self.__target
            return
        items = aiter(self.__target)
        with contextlib.suppress(StopAsyncIteration):
            while True:
                yield run_blocking(items.__anext__())

    def __getitem__(self, name: str) -> Any:
        return _mirror(self.__target[name])

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Call the target, and run any coroutine that it returns to its end."""
        # What it makes may have awaited methods of its own, which must block too.
        token = BLOCKING.set(True)
        try:
            result = self.__target(*args, **kwargs)
        finally:
            BLOCKING.reset(token)
        return _mirror(run_blocking(result) if isinstance(result, Coroutine) else result)

    def __dir__(self) -> list[str]:
        return dir(self.__target)

    def __reduce__(self) -> tuple[Any, ...]:
        return Sync, (self.__target,)

    def __repr__(self) -> str:
        return f"<blocking {repr(self.__target).strip('<>')}>"


def unwrap(value: Any) -> Any:
    """Return the object behind a blocking view, or any other value as it is."""
    return value._Sync__target if type(value) is Sync else value


def _mirror(value: Any) -> Any:
    # An AsyncMock may stand in for a tool.
    return Sync(value) if isinstance(value, Mirrored) or type(value).__name__ == "AsyncMock" else value
