"""Where notices and progress go. A kernel, or the CLI, replaces `current`."""

import sys

from codemode.text import inert


class Observer:
    def notice(self, text: str) -> None:
        if sys.stderr:
            print(f"codemode: {inert(text)}", file=sys.stderr)

    def progress(self, call: object, label: str, progress: float, total: float | None, message: str | None) -> None:
        """`call`, which has no `on_progress` of its own, reported progress. Runs in the caller's context."""

    def finished(self, call: object, ok: bool) -> None:
        """A call that had reported progress has ended."""


current = Observer()
