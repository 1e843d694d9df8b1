"""Everything that codemode adds to an IPython shell, and how to take it away again."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial, update_wrapper
from typing import Any

from codemode.client import observer
from codemode.client.agent import agent
from codemode.errors import ERRORS
from codemode_kernel.interrupts import Interrupts

_NAMES = {"agent": agent, **ERRORS}
_undo = ExitStack()


def load_ipython_extension(shell: Any) -> None:
    _undo.close()
    interrupts = Interrupts()

    _inject(shell)
    _wrap(shell, "init_user_ns", partial(_reinject, shell))

    if kernel := getattr(shell, "kernel", None):
        _wrap(kernel, "do_execute", interrupts.execute)
        _wrap(kernel, "_cancel_on_sigint", lambda _original, cell: interrupts.watching(cell))


def unload_ipython_extension(shell: Any) -> None:
    _undo.close()


def _inject(shell: Any) -> None:
    for name, value in _NAMES.items():
        if shell.user_ns.setdefault(name, value) is not value:
            observer.current.notice(f"`{name}` is taken, and stays yours. Ours is `codemode.{name}`.")
    shell.user_ns_hidden.update(_NAMES)


def _reinject(shell: Any, init_user_ns: Callable[[], None]) -> None:
    """%reset empties the namespace, and then calls this."""
    init_user_ns()
    _inject(shell)


def _wrap(owner: object, method: str, replacement: Callable[..., Any]) -> None:
    """Override a method of one object, since a stock kernel's class is not ours. `replacement` gets the original."""
    original = getattr(owner, method, None)
    if original:
        setattr(owner, method, update_wrapper(partial(replacement, original), original))
        _undo.callback(setattr, owner, method, original)
