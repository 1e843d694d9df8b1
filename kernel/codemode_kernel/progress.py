"""Progress bars without widgets: one display for each cell, with one bar for each tool, updated in place."""

from __future__ import annotations

import contextvars
import math
import os
import threading
import time
from dataclasses import dataclass, field
from typing import Any

from codemode_kernel.shielding import uninterrupted

_REDRAW_S = 0.1
_MAX_BARS = 6


@dataclass
class _Tally:
    """All the calls of one tool from one cell."""

    label: str
    running: dict[object, tuple[float, float | None]] = field(default_factory=dict)
    done: int = 0
    failed: int = 0
    latest: tuple[float, float | None] = (0, None)
    message: str | None = None

    def reading(self) -> tuple[float | None, str]:
        """Return how full the bar is, if that is known, and the words beside it."""
        from codemode.display.bars import amount, fraction

        calls = len(self.running) + self.done + self.failed
        if calls == 1:
            if self.failed:
                state = "stopped"
            elif self.done:
                state = "done"
            else:
                state = ""
            words = [amount(*self.latest), self.message, state]
            return 1 if self.done else fraction(*self.latest), " · ".join(filter(None, words))
        under_way = sum(fraction(*reading) or 0 for reading in self.running.values())
        words = [f"{self.done:,}/{calls:,} calls", f"{self.failed:,} stopped" if self.failed else None]
        return (self.done + under_way) / calls, " · ".join(filter(None, words))


class _Board:
    """One cell's display of progress bars, redrawn at most ten times a second."""

    def __init__(self, shell: Any, lock: threading.RLock) -> None:
        self._shell = shell
        self._lock = lock
        # Output goes to the cell whose context sends it.
        self._context = contextvars.copy_context()
        self._id = os.urandom(8).hex()
        self._drawn_at: float | None = None
        self._hurried_at = -math.inf
        self._timer: threading.Timer | None = None
        self.tallies: dict[object, _Tally] = {}

    def tally_for(self, call: object, label: str) -> _Tally:
        key = (label, len(self.tallies)) if getattr(call, "has_own_bar", False) else label
        return self.tallies.setdefault(key, _Tally(label))

    def changed(self) -> None:
        """Redraw now, or schedule a redraw if the last one was too recent."""
        if self._timer:
            return
        if self._drawn_at is None or time.monotonic() - self._drawn_at >= _REDRAW_S:
            self._draw()
        else:
            self._timer = threading.Timer(_REDRAW_S, self.flush)
            self._timer.daemon = True
            self._timer.start()

    def ended(self) -> None:
        """Draw a call's last state before its result, though not a thousand times for a loop of calls."""
        self.changed()
        if time.monotonic() - self._hurried_at >= _REDRAW_S:
            self._hurried_at = time.monotonic()
            self.flush()

    def flush(self) -> None:
        """Draw at once, if a redraw is pending."""
        with self._lock:
            if self._timer:
                self._timer.cancel()
                self._timer = None
                self._draw()

    def _draw(self) -> None:
        """Show or update the board's bars. If there are too many, running and failed ones come first."""
        from codemode.display.bars import Bar, bars

        tallies = list(self.tallies.values())
        if len(tallies) > _MAX_BARS:
            # The newest first, among those that matter as much.
            tallies.reverse()
            tallies.sort(key=lambda tally: (not tally.running, not tally.failed))
        shown = [Bar(t.label, *t.reading(), stopped=bool(t.failed and not t.running)) for t in tallies[:_MAX_BARS]]
        self._context.copy().run(
            self._shell.display_pub.publish,
            bars(shown, hidden=len(tallies) - len(shown)),
            {"codemode": {"progress": True}},
            transient={"display_id": self._id},
            update=self._drawn_at is not None,
        )
        self._drawn_at = time.monotonic()


class Boards:
    """The bars of all cells. An interrupt waits for each change: half of one would leave a bar that never ends."""

    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._lock = threading.RLock()
        self._by_cell: dict[str, _Board] = {}
        self._by_call: dict[object, tuple[_Board, _Tally]] = {}

    @uninterrupted
    def report(self, call: object, label: str, progress: float, total: float | None, message: str | None) -> None:
        """Update a call's progress, on the board of the cell in which it first reported."""
        with self._lock:
            if call not in self._by_call:
                cell = self._shell.parent_header.get("header", {}).get("msg_id", "")
                board = self._by_cell.get(cell) or self._by_cell.setdefault(cell, _Board(self._shell, self._lock))
                self._by_call[call] = board, board.tally_for(call, label)
            board, tally = self._by_call[call]
            tally.running[call] = tally.latest = progress, total
            tally.message = message
            board.changed()

    @uninterrupted
    def finish(self, call: object, ok: bool) -> None:
        """Count a call as done or failed on its bar."""
        with self._lock:
            if call in self._by_call:
                board, tally = self._by_call.pop(call)
                del tally.running[call]
                tally.done += ok
                tally.failed += not ok
                board.ended()

    @uninterrupted
    def flush(self) -> None:
        """Draw what is pending, so that it goes out before the reply of a cell that has ended."""
        with self._lock:
            for board in self._by_cell.values():
                board.flush()
            # A task in the background may go on calling for an earlier cell, so a few boards are kept.
            self._by_cell = dict(list(self._by_cell.items())[-32:])
