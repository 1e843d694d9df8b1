"""Runs a call that is a cell's last expression, though its `await` was forgotten."""

import ast
import inspect
from types import CoroutineType
from typing import Any

from codemode.client.many.results import McpResults, resume_later_by
from codemode.client.pending import is_unstarted_call
from codemode.client.questions import set_blocking
from codemode.client.sync import run_blocking
from codemode.display import observer


class AwaitLastCall(ast.NodeTransformer):
    """Wraps a cell's last expression, if it is a call, in `settle`."""

    def visit_Module(self, cell: ast.Module) -> ast.Module:
        """Wrap a cell's last expression, if it is a call, so that an un-awaited codemode call is run."""
        last = cell.body[-1] if cell.body else None
        # Only a call: looking at a variable must never run anything.
        if isinstance(last, ast.Expr) and isinstance(last.value, ast.Call):
            # Not a name in the namespace, which a cell could delete.
            function = ast.parse(f"__import__({__name__!r}).awaiting.settle", mode="eval").body
            wrapped = ast.Call(function, [last.value], [])
            for node in (wrapped, *ast.walk(function)):
                ast.copy_location(node, last.value)
            last.value = wrapped
        return cell


def _is_ours(value: object) -> bool:
    """Return whether a value is a codemode call or coroutine, which is safe to run for the user."""
    if type(value) is CoroutineType:
        frame = value.cr_frame
        return frame is not None and frame.f_globals.get("__name__", "").startswith("codemode.client.")
    return is_unstarted_call(value)


def settle(value: Any) -> Any:
    """Run `value` if it is a call of ours. It blocks, so that it works in a cell without `await`, and under %time."""
    if not _is_ours(value):
        if type(value) is CoroutineType and inspect.getcoroutinestate(value) == inspect.CORO_CREATED:
            observer.current.notice(f"{value.__name__}(...) has not run. Add `await` before it.")
        return value
    try:
        result = run_blocking(value)
    except BaseException as error:
        _as_if_awaited(error)
        _as_if_awaited(vars(error).get("results"))
        raise
    _as_if_awaited(result)
    return result


def _as_if_awaited(outcome: object) -> None:
    """Mark an error or results as not from `agent.sync`, so that their `resume` is awaited as usual."""
    set_blocking(outcome, False)
    if isinstance(outcome, McpResults):
        resume_later_by(outcome, blocking=False)
        for item in outcome:
            set_blocking(item, False)
