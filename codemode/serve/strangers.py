"""Closes the connections of those who have shown no token, so that half-sent requests cannot pile up."""

import asyncio
from typing import Any, ClassVar

from uvicorn.protocols.http.h11_impl import H11Protocol

_PATIENCE_S = 10


class Strangers:
    """Every connection is a stranger's until `admit`, and again while a later request is still arriving."""

    def __init__(self) -> None:
        self._deadlines: dict[object, asyncio.TimerHandle] = {}

    def protocol(self) -> type[asyncio.Protocol]:
        """uvicorn's protocol, reporting to this. uvicorn itself has no timeout until a request's head is whole."""
        return type("Protocol", (_Protocol,), {"strangers": self})

    def expect_token(self, connection: H11Protocol) -> None:
        if connection.client not in self._deadlines:
            timer = asyncio.get_running_loop().call_later(_PATIENCE_S, connection.transport.abort)
            self._deadlines[connection.client] = timer

    def admit(self, address: object) -> None:
        """Let a connection stay: its request is a user's, or it has closed."""
        timer = self._deadlines.pop(address, None)
        if timer:
            timer.cancel()


class _Protocol(H11Protocol):
    strangers: ClassVar[Strangers]

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self.strangers.expect_token(self)

    def data_received(self, data: bytes) -> None:
        if self.cycle is None or self.cycle.response_complete:
            self.strangers.expect_token(self)
        super().data_received(data)

    def connection_lost(self, exc: Exception | None) -> None:
        self.strangers.admit(self.client)
        super().connection_lost(exc)
