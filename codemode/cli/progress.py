"""A progress bar on a terminal's last line."""

import os
import sys
import time

import click

from codemode.base.text import one_line
from codemode.display import observer

_REDRAW_S = 0.1
_ERASE = "\r\x1b[K"


def draw(text: str) -> None:
    width = os.get_terminal_size(sys.stderr.fileno()).columns or 80
    click.echo(_ERASE + one_line(text, width - 1), err=True, nl=False)


def erase() -> None:
    click.echo(_ERASE, err=True, nl=False)


class TerminalObserver(observer.Observer):
    def __init__(self) -> None:
        self._drawn_at: float | None = None

    def progress(self, call: object, label: str, progress: float, total: float | None, message: str | None) -> None:
        """Draw a progress bar on the terminal, at most once in `_REDRAW_S`."""
        from codemode.display.bars import Bar, amount, fraction, plain_bar

        if self._drawn_at is None or time.monotonic() - self._drawn_at >= _REDRAW_S:
            self._drawn_at = time.monotonic()
            draw(plain_bar(Bar(label, fraction(progress, total), f"{amount(progress, total)} {message or ''}")))

    def finished(self, call: object, ok: bool) -> None:
        self._clear()

    def notice(self, text: str) -> None:
        self._clear()
        super().notice(text)

    def _clear(self) -> None:
        if self._drawn_at is not None:
            self._drawn_at = None
            erase()


def show_progress() -> None:
    """Draw progress from now on, if stderr is a terminal that can redraw a line."""
    if is_redrawable():
        observer.current = TerminalObserver()


def is_redrawable() -> bool:
    return sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
