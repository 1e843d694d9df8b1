"""`on_output`: a cell's text, as it comes."""

import asyncio
from collections.abc import Callable

from codemode.base.limits import MAX_KEPT_OUTPUT_CHARS
from codemode.base.masking import RECEIVED, masked
from codemode.base.text import inert
from codemode.repl.call_monitor import call_back
from codemode.repl.output import Output


class OutputStream(Output):
    """Passes text on in order. What comes while the callback is busy is joined into its next piece."""

    def __init__(self) -> None:
        super().__init__()
        self._waiting: list[str] = []
        self._room = MAX_KEPT_OUTPUT_CHARS
        self._lost = 0
        self._has_text = asyncio.Event()
        self._ended = False

    def note(self, text: str) -> None:
        self.write(f"[{text}]\n")

    def write(self, text: str, omitted: int = 0) -> None:
        """Queue text for the callback. Text that does not fit while the callback is busy is counted as left out."""
        super().write(text, omitted)
        if len(text) > self._room:
            self._lost += len(text) + omitted
        elif text:
            half = len(text) // 2
            self._waiting.append(_left_out(self._lost) + text[:half] + _left_out(omitted) + text[half:])
            self._room, self._lost = self._room - len(self._waiting[-1]), 0
        self._has_text.set()

    def end(self) -> None:
        self._ended = True
        self._has_text.set()

    async def pass_on(self, callback: Callable[[str], object]) -> None:
        """Give the queued text to `callback` as it comes, until `end` has been called and nothing is left."""
        while self._has_text.is_set() or not self._ended:
            await self._has_text.wait()
            self._has_text.clear()
            text = "".join(self._waiting) + _left_out(self._lost)
            self._waiting, self._room, self._lost = [], MAX_KEPT_OUTPUT_CHARS, 0
            if text:
                await call_back(callback, inert(masked(text, RECEIVED)))


def _left_out(count: int) -> str:
    return f"\n[{count:,} characters left out]\n" if count else ""
