"""Tells apart the conversations that share a kernel. They share its variables, and nothing else."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Hashable, Iterator
from contextvars import ContextVar
from typing import NamedTuple

from codemode.serve.host import Context

# A proxy carries the requests of many clients on one connection.
_PROXY_HEADERS = ("forwarded", "via", "x-forwarded-for", "x-forwarded-proto", "x-real-ip")
_SLOT: ContextVar[int] = ContextVar("codemode_conversation", default=0)


class Conversation(NamedTuple):
    key: Hashable
    # False where the protocol has no sessions, and only the network connection tells who is asking.
    is_certain: bool = True


def conversation_of(context: Context) -> Conversation:
    """Identify a request's conversation: by its slot on stdio; over HTTP by its session id, or else its connection."""
    request = context.request
    if request is None:
        return Conversation(_SLOT.get())
    session = request.headers.get("mcp-session-id")
    if session:
        return Conversation(session)
    if request.client is None or any(name in request.headers for name in _PROXY_HEADERS):
        return Conversation(object(), is_certain=False)
    return Conversation(tuple(request.client), is_certain=False)


class ConversationSlots:
    """Numbers the connections to a named session.

    A host that reconnects gets the number that it left, and so its output.
    """

    def __init__(self) -> None:
        self._taken: set[int] = set()

    @contextlib.contextmanager
    def taken(self) -> Iterator[None]:
        """Hold the lowest free slot, as the conversation of the requests that are served inside the block."""
        slot = next(number for number in itertools.count() if number not in self._taken)
        self._taken.add(slot)
        before = _SLOT.set(slot)
        try:
            yield
        finally:
            _SLOT.reset(before)
            self._taken.discard(slot)
