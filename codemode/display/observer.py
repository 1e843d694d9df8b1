"""Where notices, progress and questions go. A kernel, or the CLI, replaces `current`."""

import sys
import warnings
from typing import Any

from codemode.base.text import inert


def not_run(label: str, count: int = 1) -> str:
    calls = f"A call of {label} was" if count == 1 else f"{count:,} calls of {label} were"
    return inert(f"{calls} not run, because nothing awaited {'it' if count == 1 else 'them'}. Add `await`.")


def may_have_run(label: str, count: int = 1) -> str:
    calls = f"A call of {label} was" if count == 1 else f"{count:,} calls of {label} were"
    return inert(f"{calls} under way, and may have run. Check the effect before you repeat anything.")


class CellRun:
    """One execution of a notebook's cell. `cell_id` is None where the front end gives none."""

    def __init__(self, cell_id: str | None) -> None:
        self.cell_id = cell_id
        self.has_failed = False


class Observer:
    def notice(self, text: str) -> None:
        if sys.stderr:
            print(f"codemode: {inert(text)}", file=sys.stderr)

    def progress(self, call: object, label: str, progress: float, total: float | None, message: str | None) -> None:
        """Show the progress of `call`, which has no `on_progress` of its own. Runs in the caller's context."""

    def finished(self, call: object, ok: bool) -> None:
        """End the progress of a call that had reported some."""

    def dropped(self, label: str) -> None:
        """Warn that a call was thrown away without being awaited."""
        warnings.warn(not_run(label), RuntimeWarning, stacklevel=3)

    def abandoned(self, label: str, cause: BaseException) -> None:
        """Say that a call may have run. An interrupt, a cancellation or a callback's error gave it up."""
        cause.add_note(may_have_run(label))

    def report(self, text: str) -> None:
        """Say how a job is going. That is no warning, so a notebook does not show it as one."""
        self.notice(text)

    def current_cell(self) -> CellRun | None:
        """Return the notebook's cell that is running, if any."""
        return None

    def began(self, results: Any) -> None:
        """Called with the McpResults that a `map`, `pages` or plan has begun to fill."""

    def stopped(self, results: Any) -> None:
        """Called when an error or an interrupt has ended that work early."""

    def is_interrupted(self) -> bool:
        """Return whether the cancellation that the current task has just met comes from Ctrl-C, and not from its
        program.
        """
        import signal

        # `asyncio.run` turns the first Ctrl-C into a cancellation, and says so nowhere else.
        runner = getattr(getattr(signal.getsignal(signal.SIGINT), "func", None), "__self__", None)
        return bool(getattr(runner, "_interrupt_count", 0))

    def can_ask(self) -> bool:
        """Return whether somebody is there to answer `ask`."""
        return bool(sys.stdin and not sys.stdin.closed and sys.stdin.isatty())

    def tell(self, text: str, link: str | None = None) -> None:
        print(inert(f"{text}\n    {link}" if link else text), file=sys.stderr)

    def ask(self, prompt: str) -> str:
        # Not as the prompt of input(), which would go to stdout, among the data.
        print(prompt, end="", file=sys.stderr, flush=True)
        return input()


current = Observer()
