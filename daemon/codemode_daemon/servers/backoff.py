"""How long a server that keeps failing is left alone."""

import asyncio
import math
import time

from codemode.errors import McpError
from codemode_daemon.runtime.wording import with_advice

_FIRST_DELAY_S = 0.25
_MAX_DELAY_S = 30.0
# A caller would rather wait this long than get the old error.
_WORTH_WAITING_S = 1.0


class Backoff:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._failures = 0
        self._next_try = 0.0
        self._error: McpError | None = None

    def failed(self, error: McpError) -> None:
        """Record a failure, and double the delay before the next attempt. The first failure costs no delay."""
        delay_s = min(_FIRST_DELAY_S * 2 ** min(self._failures - 1, 16), _MAX_DELAY_S) if self._failures else 0
        self._failures += 1
        self._next_try = time.monotonic() + delay_s
        self._error = error

    async def wait(self, server: str) -> None:
        """Sleep out a short delay. If it is long, raise the last error instead."""
        left_s = self._next_try - time.monotonic()
        if self._error and left_s > _WORTH_WAITING_S:
            raise with_advice(
                self._error,
                f"After {self._failures} failures it is left alone for {math.ceil(left_s)} s. "
                f"`codemode servers restart {server}` tries now.",
            )
        if left_s > 0:
            await asyncio.sleep(left_s)
