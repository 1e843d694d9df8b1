"""`ReplPool`: Repls whose kernels have already started."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Any, Self

from codemode.errors import McpArgumentError, McpConnectionError
from codemode.repl.repl import Repl, runner_of
from codemode.repl.spares import Spares


class ReplPool:
    """Keeps `size` Repls started. Each goes to one borrower, and is then thrown away with its files.

        async with ReplPool(4, profile="support") as pool:
            async with pool.repl() as repl:
                cell = await repl.run(code)

    `repl_options` are as for `Repl`. At most `size` are lent at once, and further borrowers wait.
    """

    def __init__(self, size: int, **repl_options: Any) -> None:
        if type(size) is not int or size < 1:
            raise McpArgumentError(f"`size` must be a whole number from 1, not {size!r}.")
        Repl(**repl_options)  # A wrong option is refused here.
        self.size = size
        self._options = repl_options
        self._spares = Spares(self._start, _close)
        self._free_slots = asyncio.Semaphore(size)
        self._lent: set[Repl] = set()
        self._closed = False

    async def __aenter__(self) -> Self:
        """Start kernels until the pool is full."""
        try:
            await asyncio.gather(*(asyncio.shield(self._spares.add()) for _ in range(self.size - len(self._spares))))
        except BaseException:
            await self.close()
            raise
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def _start(self) -> Repl:
        """Start a Repl and warm it up. It is closed again if that fails."""
        async with contextlib.AsyncExitStack() as stack:
            repl = await stack.enter_async_context(Repl(**self._options))
            await runner_of(repl).workspace.warm_up()
            stack.pop_all()
        return repl

    @contextlib.asynccontextmanager
    async def repl(self) -> AsyncIterator[Repl]:
        """`async with` this, for an open Repl that nobody has used."""
        async with self._free_slots:
            self._require_open()
            repl = await self._spares.take()
            self._lent.add(repl)
            try:
                self._require_open()
                yield repl
            finally:
                self._lent.discard(repl)
                if not self._closed:
                    self._spares.add()
                await _close(repl)

    def _require_open(self) -> None:
        if self._closed:
            raise McpConnectionError("This ReplPool is closed. Make a new one.")

    async def close(self) -> None:
        """End every kernel, also those that are lent. Leaving the pool's `async with` block does this."""
        self._closed = True
        await asyncio.gather(self._spares.close(), *map(_close, self._lent))


async def _close(repl: Repl) -> None:
    await runner_of(repl).close()
