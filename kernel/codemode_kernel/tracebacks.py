"""Shows an error as the user's lines and our message, without our frames or asyncio's."""

from __future__ import annotations

import asyncio
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from types import TracebackType
from typing import Any

from codemode.client.many.results import McpResults
from codemode.client.pending import NotAwaitedError, PendingCall
from codemode.client.questions import Resume
from codemode.display.observer import may_have_run
from codemode.errors import ERRORS, McpError, McpInputRequiredError, resume_of
from codemode.repl.hints import TEXT_AS_DATA, USE_PARSE
from codemode.results.tool_result import McpToolResult
from codemode_kernel import compat
from codemode_kernel.cells import CellObserver
from codemode_kernel.interrupts import Interrupts

_OURS = frozenset({"codemode", "codemode_kernel"})
_PLUMBING = _OURS | {"asyncio", "concurrent", "threading", "ipykernel", "IPython"}
# Plumbing only where we called them. An interrupt can land in any of these.
_OUR_LIBRARIES = sys.stdlib_module_names | {"jupyter_client", "traitlets", "zmq"}
_EXPECTED = (McpError, NotAwaitedError, BaseExceptionGroup, KeyboardInterrupt, asyncio.CancelledError)
_RAISE_BUILT_IN_ERRORS = (
    *("codemode.values", "codemode.errors", "codemode.client.proxies"),
    *(f"codemode.results.{name}" for name in ("files", "frames", "parsing", "tool_result")),
    "codemode_kernel.kernel",
)
_MAX_SHOWN = 5
_UNDER_A_MAGIC = "Under a magic, drop `await` and use `agent.sync`: %time agent.sync.mcp.SERVER.TOOL(...)"


def show(
    shell: Any,
    cells: CellObserver,
    interrupts: Interrupts,
    showtraceback: Callable[..., None],
    exc_tuple: Any = None,
    *args: Any,
    **kwargs: Any,
) -> None:
    """Replace IPython's `showtraceback`: show an expected error without codemode's frames, and with advice.

    Any other error is shown as usual.
    """
    error = (exc_tuple or sys.exc_info())[1]
    related = list(_related(error, set()))
    fix = error and _fix_for(shell, error)
    if error and fix and fix not in getattr(error, "__notes__", ()):
        error.add_note(fix)
    if error is None or not (any(_is_expected(other) for other in related) or (fix and not compat.SHOWS_NOTES)):
        showtraceback(exc_tuple, *args, **kwargs)
        return
    for other in related:
        _prune(other)
    if isinstance(error, asyncio.CancelledError) and interrupts.requested:
        cancelled, error = error, KeyboardInterrupt().with_traceback(error.__traceback__)
        vars(error).update(vars(cancelled))
    if isinstance(error, SyntaxError | SystemExit):
        showtraceback((type(error), error, error.__traceback__), *args, **kwargs)
        return
    _keep_question(shell, error)
    lines = _format(shell, error)
    lines += _members(shell, next((other for other in related if isinstance(other, BaseExceptionGroup)), error))
    if _misses_await(error):
        lines.append("That is a call which has not run. Add `await` before it.")
    lines += [may_have_run(label, count) for label, count in cells.abandoned_calls.items()]
    how_to_go_on = cells.leftovers.keep_in(shell.user_ns, error)
    if getattr(getattr(shell, "kernel", None), "has_next_cell", True):
        lines += how_to_go_on
    compat.show_error(shell, error, lines)
    if shell.call_pdb:
        shell.debugger(force=True)


def summary(error: BaseException) -> str:
    """Return the last lines of a traceback. Our errors go by their bare names, under which a cell knows them."""
    if type(error) in ERRORS.values():
        return "\n".join([f"{type(error).__name__}: {error}", *getattr(error, "__notes__", ())]).rstrip()
    return "".join(traceback.format_exception_only(error)).rstrip()


def _fix_for(shell: Any, error: BaseException) -> str | None:
    """Return one line for a mistake that Python's own message does not explain."""
    if isinstance(error, SyntaxError) and "'await' outside function" in str(error.msg):
        frames = traceback.walk_tb(error.__traceback__)
        if any(str(frame.f_globals.get("__name__")).startswith("IPython.core.magics") for frame, _ in frames):
            # IPython shows no notes for this kind.
            error.msg = f"{error.msg}. {_UNDER_A_MAGIC}"
    elif isinstance(error, TypeError | AttributeError) and re.search(TEXT_AS_DATA, str(error)):
        cell = shell.user_ns.get("In", [""])[-1]
        named = [shell.user_ns.get(name) for name in re.findall(r"\w+", cell)]
        variables = list(shell.user_ns.values())
        text_results = [value for value in variables if type(value) is McpToolResult and isinstance(value.data, str)]
        names_one = any(value is result or value is result.data for result in text_results for value in named)
        if names_one or (".data" in cell and "agent." in cell):
            return f"Hint: {USE_PARSE}"
    return None


def _is_expected(error: BaseException) -> bool:
    """Return whether our frames would tell the user nothing. For a fault of our own they are kept."""
    if isinstance(error, _EXPECTED) or _misses_await(error):
        return True
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    raised_in = str(frames[-1].f_globals.get("__name__")) if frames else ""
    stopped_a_map = isinstance(vars(error).get("results"), McpResults)
    if stopped_a_map and raised_in.partition(".")[0] not in _OURS:
        # The user's own function raised it, in a row of `agent.map`.
        return True
    return raised_in in _RAISE_BUILT_IN_ERRORS


def _misses_await(error: BaseException) -> bool:
    return isinstance(error, TypeError) and any(PendingCall.__name__ in arg for arg in error.args if type(arg) is str)


def _format(shell: Any, error: BaseException) -> list[str]:
    """Format a traceback as IPython does, or as Python does where IPython fails."""
    try:
        lines = shell.InteractiveTB.structured_traceback(type(error), error, error.__traceback__, 0)
        return [*lines, *(() if compat.SHOWS_NOTES else getattr(error, "__notes__", ()))]
    except Exception:
        # IPython fails on what `except*` raises. Failing here would leave the cell without a reply.
        return ["".join(traceback.format_exception(error))]


def _related(error: BaseException | None, seen: set[int]) -> Iterator[BaseException]:
    """Yield an error and all that are linked to it: causes, contexts and the members of groups."""
    queue = [error]
    for current in queue:
        if current is not None and id(current) not in seen:
            seen.add(id(current))
            yield current
            queue += [current.__cause__, current.__context__]
            if isinstance(current, BaseExceptionGroup):
                queue += current.exceptions


def _users_frames(entry: TracebackType | None) -> TracebackType | None:
    """Copy a traceback without the frames of codemode, asyncio and IPython, or of the libraries that
    codemode called.
    """
    kept = []
    called_by_us = False
    while entry:
        package = str(entry.tb_frame.f_globals.get("__name__")).partition(".")[0]
        if package in _OURS:
            called_by_us = True
        elif package not in _PLUMBING and not (called_by_us and package in _OUR_LIBRARIES):
            called_by_us = False
            kept.append(entry)
        entry = entry.tb_next
    pruned = None
    for frame in reversed(kept):
        pruned = TracebackType(pruned, frame.tb_frame, frame.tb_lasti, frame.tb_lineno or 0)
    return pruned


def _prune(error: BaseException) -> None:
    """Remove codemode's frames from an error's traceback, and hide a cause that has none of the user's."""
    error.__traceback__ = _users_frames(error.__traceback__)
    # An earlier error that never passed through the user's code is our own business.
    earlier = error.__cause__ or error.__context__
    if earlier and not _users_frames(earlier.__traceback__):
        error.__cause__ = None


def _leaves(error: BaseException) -> list[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        return [leaf for member in error.exceptions for leaf in _leaves(member)]
    return [error]


def _members(shell: Any, group: BaseException) -> list[str]:
    """Format the errors inside an exception group, each distinct one once. IPython leaves them out."""
    if not isinstance(group, BaseExceptionGroup):
        return []
    alike: dict[tuple[type, str], list[BaseException]] = {}
    for leaf in _leaves(group):
        alike.setdefault((type(leaf), str(leaf)), []).append(leaf)
    lines = []
    for first, *others in list(alike.values())[:_MAX_SHOWN]:
        lines.append(f"\nIn {len(others) + 1} of its tasks:" if others else "\nIn one of its tasks:")
        lines += _format(shell, first) if first.__traceback__ else [summary(first)]
    if len(alike) > _MAX_SHOWN:
        lines.append(f"\nAnd {len(alike) - _MAX_SHOWN} other errors, in sys.last_value.exceptions.")
    return lines


def _keep_question(shell: Any, error: BaseException) -> None:
    """Name an uncaught question `_question`, so that the lines which answer it can be run as they are shown."""
    question = next((leaf for leaf in _leaves(error) if isinstance(leaf, McpInputRequiredError)), None)
    resume = None if question is None else resume_of(question)
    if question is not None and isinstance(resume, Resume):
        shell.user_ns["_question"] = question
        resume.attach(question, "_question")
