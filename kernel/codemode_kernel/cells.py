"""Puts notices, progress and questions into the cell that they belong to."""

from __future__ import annotations

import asyncio
import sys
from collections import Counter
from typing import Any
from weakref import WeakSet

from codemode.client.agent import agent, session_of
from codemode.client.browse import within
from codemode.client.pending import UNSTARTED
from codemode.display.observer import CellRun, Observer, not_run
from codemode.wire import operations as ops
from codemode_kernel.interrupts import Interrupts
from codemode_kernel.leftovers import Leftovers
from codemode_kernel.progress import Boards

_NOTICE_WAIT_S = 0.25


def _fetch_notices() -> None:
    """Ask the daemon for its notices. They ride on the reply, and so arrive in `notice`."""
    session = session_of(agent)
    # Only a daemon that is up is asked: a cell that calls nothing must not start one, nor wait long for one.
    if not session.connected:
        return
    if session.has_idle_link:
        session.tell_running_daemon(ops.FetchNotices(), timeout_s=_NOTICE_WAIT_S)
    else:
        # No timeout covers the opening of a link.
        within(_NOTICE_WAIT_S, lambda: session.tell_running_daemon(ops.FetchNotices(), timeout_s=5))


class CellObserver(Observer):
    """The kernel's observer: shows the client's notices, progress and prompts in the running cell."""

    def __init__(self, shell: Any, interrupts: Interrupts) -> None:
        self._shell = shell
        self._interrupts = interrupts
        self._kernel = getattr(shell, "kernel", None)
        self._boards = Boards(shell) if self._kernel else None
        self._running = 0
        self._cell = CellRun(None)
        self._held: list[str] = []
        self._dropped: Counter[str] = Counter()
        self._mentioned: set[int] = set()
        # By tool, the calls that this cell gave up. Those of a `gather` each have an exception that nobody sees.
        self.abandoned_calls: Counter[str] = Counter()
        self._earlier_tasks: WeakSet[asyncio.Task[Any]] = WeakSet()
        self.leftovers = Leftovers()

    def begin(self, info: object) -> None:
        """Reset the per-cell state before a cell runs, and show the notices that have been waiting."""
        self._running += 1
        self._cell = CellRun(getattr(info, "cell_id", None))
        self.leftovers = Leftovers()
        self.abandoned_calls.clear()
        self._earlier_tasks = WeakSet(asyncio.all_tasks() if self._kernel else ())
        while self._held:
            super().notice(self._held.pop(0))
        metadata = self._kernel.get_parent("shell").get("metadata", {}) if self._kernel else {}
        if not metadata.get(ops.NO_NOTICES):
            _fetch_notices()

    def end(self, result: object) -> None:
        """Draw a cell's final progress after it has run, and warn of calls that were never awaited."""
        self._cell.has_failed = not getattr(result, "success", True)
        if self._boards:
            self._boards.flush()
        dropped, self._dropped = self._dropped, Counter()
        for label, count in dropped.items():
            super().notice(not_run(label, count))
        self._mention_unawaited_calls()
        self.leftovers = Leftovers()
        self._running = max(self._running - 1, 0)

    def _mention_unawaited_calls(self) -> None:
        """Warn, once each, of calls that were created and not started, naming the variables that hold them."""
        unmentioned = {key: label for key, label in UNSTARTED.copy().items() if key not in self._mentioned}
        self._mentioned = set(UNSTARTED)
        if not unmentioned:
            return
        tasks = asyncio.all_tasks() if self._kernel else set()
        for task in tasks:
            unmentioned.pop(id(task.get_coro()), None)
        for name, value in list(self._shell.user_ns.items()):
            label = unmentioned.pop(id(value), None)
            if label and not name.startswith("_"):
                super().notice(f"`{name}` holds a call of {label} that has not run. Use `await {name}`.")
        # The rest are in lists, columns or the like. A task that this cell started may be about to await them.
        if all(task in self._earlier_tasks for task in tasks):
            for label, count in Counter(unmentioned.values()).items():
                calls = "A call" if count == 1 else f"{count:,} calls"
                super().notice(f"{calls} of {label} did not run yet. Use `await` on each, `asyncio.gather` or `map`.")

    def notice(self, text: str) -> None:
        """Show a notice, or hold it for the next cell if none is running."""
        # One that comes with a completion would be shown nowhere.
        if self._running:
            super().notice(text)
        else:
            self._held.append(text)

    def dropped(self, label: str) -> None:
        self._dropped[label] += 1

    def abandoned(self, label: str, cause: BaseException) -> None:
        self.abandoned_calls[label] += 1

    def report(self, text: str) -> None:
        if self._running and self._kernel:
            self.tell(text)
        else:
            self.notice(text)

    def current_cell(self) -> CellRun | None:
        return self._cell if self._running else None

    def began(self, results: Any) -> None:
        self.leftovers.note(results, stopped=False)

    def stopped(self, results: Any) -> None:
        self.leftovers.note(results, stopped=True)

    def is_interrupted(self) -> bool:
        return self._interrupts.requested or super().is_interrupted()

    def progress(self, call: object, label: str, progress: float, total: float | None, message: str | None) -> None:
        if self._boards:
            self._boards.report(call, label, progress, total, message)

    def finished(self, call: object, ok: bool) -> None:
        if self._boards:
            self._boards.finish(call, ok)

    def can_ask(self) -> bool:
        if self._kernel is None:
            return super().can_ask()
        return bool(self._running and self._kernel.get_parent("shell").get("content", {}).get("allow_stdin"))

    def tell(self, text: str, link: str | None = None) -> None:
        """Display a message, and perhaps a link, in the cell."""
        if self._kernel is None:
            super().tell(text, link)
            return
        from codemode.display.views import message

        sys.stdout.flush()
        self._shell.display_pub.publish(message(text, link))

    def ask(self, prompt: str) -> str:
        return input(prompt)
