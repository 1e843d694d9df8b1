"""What calling a tool gives: a coroutine that warns if its `await` is forgotten."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Coroutine, Generator
from typing import TYPE_CHECKING, Any, Generic, NoReturn, TypeVar

from codemode.base.text import inert
from codemode.display import observer

T = TypeVar("T")
Item = TypeVar("Item")
# By id, the label of each call that exists, has not run, and has not been complained of.
UNSTARTED: dict[int, str] = {}


class NotAwaitedError(AttributeError, TypeError):
    """A call was used as if it were its result."""


class PendingCall(Coroutine[Any, Any, T]):
    """A call that starts when it is awaited. Using it as a result raises, and dropping it unawaited gives a warning."""

    __slots__ = ("__weakref__", "_coroutine", "_label", "_make", "_started")

    def __init__(self, make: Callable[[], Coroutine[Any, Any, T]], label: str) -> None:
        # Made late: of one that never runs, Python would give its own warning, which names our function, not the tool.
        self._make = make
        self._coroutine: Coroutine[Any, Any, T] | None = None
        self._label = label
        self._started = False
        UNSTARTED[id(self)] = label

    def _start(self) -> Coroutine[Any, Any, T]:
        self._started = True
        UNSTARTED.pop(id(self), None)
        return self._made()

    def _made(self) -> Coroutine[Any, Any, T]:
        if self._coroutine is None:
            self._coroutine = self._make()
        return self._coroutine

    def __await__(self) -> Generator[Any, None, T]:
        return self._start().__await__()

    def send(self, value: Any, /) -> Any:
        return self._start().send(value)

    def throw(self, *error: Any) -> Any:
        return self._start().throw(*error)

    def close(self) -> None:
        self._start().close()

    def __del__(self) -> None:
        """Report a call that is discarded without ever having been awaited."""
        if not self._started:
            if self._coroutine:
                self._coroutine.close()
            if UNSTARTED.pop(id(self), None):
                observer.current.dropped(self._label)

    def _misused(self, use: str) -> NotAwaitedError:
        UNSTARTED.pop(id(self), None)
        state = "is a call, not its result" if self._started else "has not run"
        return NotAwaitedError(inert(f"{self._label}(...) {state}. Add `await`, as in (await tool(...)){use}"))

    # Hidden from type checkers, which should report these uses themselves.
    if not TYPE_CHECKING:

        def __getattr__(self, name):
            # asyncio and inspect look for a coroutine's own attributes.
            if name.startswith(("cr_", "gi_")) or name in ("__name__", "__qualname__"):
                return getattr(self._made(), name)
            if name.startswith("_"):
                raise AttributeError(name)
            raise self._misused(f".{name}")

        def __getitem__(self, key):
            raise self._misused(".data")

    def __repr__(self) -> str:
        return inert(f"<call of {self._label}{'' if self._started else ', not run: add `await`'}>")


class PendingPages(PendingCall[T], Generic[T, Item]):
    """A pending `pages`: `await` gives all the pages, and `async for` one at a time."""

    __slots__ = ("_iterate",)

    def __init__(
        self, make: Callable[[], Coroutine[Any, Any, T]], iterate: Callable[[], AsyncIterator[Item]], label: str
    ) -> None:
        super().__init__(make, label)
        self._iterate = iterate

    def __aiter__(self) -> AsyncIterator[Item]:
        """Switch from awaiting all the pages to iterating over them."""
        if self._started:
            raise RuntimeError(f"{self._label}(...) has been used already. Call it again.")
        self.close()
        return self._iterate()

    def __iter__(self) -> NoReturn:
        raise self._misused(", or use `async for`")


def is_unstarted_call(value: Any) -> bool:
    return type(value) in (PendingCall, PendingPages) and not value._started
