"""Everything that codemode adds to an IPython shell, and how to take it away again."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial, update_wrapper
from typing import Any

from codemode.client.agent import agent
from codemode.display import observer
from codemode.errors import ERRORS
from codemode.system.interrupts import interrupt_thread
from codemode_kernel import awaiting, compat, completion, inspection, job_cells, login, magic, outputs, tracebacks
from codemode_kernel.cells import CellObserver
from codemode_kernel.interrupts import Interrupts
from codemode_kernel.prompts import Prompts
from codemode_kernel.secrecy import Secrecy

_NAMES = {"agent": agent, **ERRORS}
_undo = ExitStack()


def load_ipython_extension(shell: Any) -> None:
    """Add `agent`, the magics, and codemode's help, completion, tracebacks and interrupts to a shell."""
    _undo.close()
    interrupts = Interrupts()
    cells = CellObserver(shell, interrupts)

    _inject(shell)
    _wrap(shell, "init_user_ns", partial(_reinject, shell))
    if compat.can_show_errors(shell):
        _wrap(shell, "showtraceback", partial(tracebacks.show, shell, cells, interrupts))
    _wrap(shell, compat.INSPECT, partial(inspection.page_help, shell))
    _add(shell.input_transformers_cleanup, inspection.rewrite_question_mark)
    _add(shell.ast_transformers, awaiting.AwaitLastCall())
    _add(shell.input_transformers_cleanup, login.rewrite)
    _add(shell.input_transformers_cleanup, job_cells.mark)
    _add(shell.ast_transformers, job_cells.WrapInJob())
    for event, callback in (("pre_run_cell", cells.begin), ("post_run_cell", cells.end)):
        shell.events.register(event, callback)
        _undo.callback(shell.events.unregister, event, callback)
    for function, kind in ((magic.codemode, "line"), (job_cells.job, "cell")):
        shell.register_magic_function(function, kind)
        _undo.callback(shell.magics_manager.magics[kind].pop, function.__name__, None)
    _undo.callback(setattr, observer, "current", observer.current)
    observer.current = cells
    if missing := ", ".join(compat.missing_hooks(shell)):
        cells.notice(f"This IPython lacks {missing}, so help, tracebacks or interrupts may be worse. Upgrade codemode.")

    if kernel := getattr(shell, "kernel", None):
        _wrap(shell.display_formatter, "format", partial(outputs.format_value, shell))
        _wrap(kernel, "do_complete", partial(completion.complete, shell))
        _wrap(kernel, "do_inspect", partial(inspection.tooltip, shell))
        _wrap(kernel.session, "serialize", Secrecy(masks_prints=getattr(kernel, "masks_prints", True)).serialize)
        prompts = Prompts()
        _wrap(kernel.session, "send", prompts.send)
        _wrap(kernel.session, "recv", prompts.receive)
        _wrap(kernel, "do_execute", interrupts.execute)
        _wrap(kernel, compat.CANCEL_ON_SIGINT, lambda _original, cell: interrupts.watching(cell))
        # Its own way leaves a cell asleep.
        compat.route_interrupt_events(partial(interrupt_thread, threading.get_ident()))


def unload_ipython_extension(shell: Any) -> None:
    _undo.close()


def _inject(shell: Any) -> None:
    """Put `agent` and the error classes in the user's namespace, without replacing anything there."""
    for name, value in _NAMES.items():
        if shell.user_ns.setdefault(name, value) is not value:
            observer.current.notice(f"`{name}` is taken, and stays yours. Ours is `codemode.{name}`.")
    shell.user_ns_hidden.update(_NAMES)


def _reinject(shell: Any, init_user_ns: Callable[[], None]) -> None:
    """Put our names back once %reset has emptied the namespace."""
    init_user_ns()
    _inject(shell)


def _wrap(owner: object, method: str, replacement: Callable[..., Any]) -> None:
    """Override a method of one object, since a stock kernel's class is not ours. `replacement` gets the original."""
    if original := getattr(owner, method, None):
        setattr(owner, method, update_wrapper(partial(replacement, original), original))
        _undo.callback(setattr, owner, method, original)


def _add(hooks: list[Any], hook: object) -> None:
    hooks.append(hook)
    _undo.callback(hooks.remove, hook)
