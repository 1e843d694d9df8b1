"""Closes HTTP connections that show no valid token in time, so that half-sent requests cannot pile up."""

import asyncio
from typing import Any, ClassVar

from uvicorn.protocols.http.h11_impl import H11Protocol

_TOKEN_DEADLINE_S = 10


class TokenDeadlines:
    """A timer for each connection that is waiting to be authenticated: at first, and again with each later request."""

    def __init__(self) -> None:
        self._deadlines: dict[object, asyncio.TimerHandle] = {}

    def protocol(self) -> type[asyncio.Protocol]:
        """Return a uvicorn protocol class that starts these timers. uvicorn has no timeout until a request's head is
        whole.
        """
        return type("Protocol", (_Protocol,), {"deadlines": self})

    def expect_token(self, connection: H11Protocol) -> None:
        """Start the connection's timer, unless it is already running."""
        if connection.client not in self._deadlines:
            timer = asyncio.get_running_loop().call_later(_TOKEN_DEADLINE_S, connection.transport.abort)
            self._deadlines[connection.client] = timer

    def admit(self, address: object) -> None:
        """Cancel a connection's timer: its token was accepted, or it has closed."""
        timer = self._deadlines.pop(address, None)
        if timer:
            timer.cancel()


class _Protocol(H11Protocol):
    deadlines: ClassVar[TokenDeadlines]

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self.deadlines.expect_token(self)

    def data_received(self, data: bytes) -> None:
        if self.cycle is None or self.cycle.response_complete:
            self.deadlines.expect_token(self)
        super().data_received(data)

    def connection_lost(self, exc: Exception | None) -> None:
        self.deadlines.admit(self.client)
        super().connection_lost(exc)
