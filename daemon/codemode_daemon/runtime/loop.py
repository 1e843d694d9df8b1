"""The daemon's event loop."""

import asyncio
import selectors

from codemode.system.streams import Selector


class _Selector(Selector):
    """Does not poll again right after a wait. A lone call wakes the loop twice, and each time needs a second turn."""

    _has_just_waited = False

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        skips, self._has_just_waited = self._has_just_waited and timeout == 0, timeout != 0
        return [] if skips else super().select(timeout)


def new_loop() -> asyncio.AbstractEventLoop:
    return asyncio.SelectorEventLoop(_Selector())
