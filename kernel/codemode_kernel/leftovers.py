"""Keeps the results of the maps in a cell that ended early, since they were never assigned to anything."""

from __future__ import annotations

import ast
import contextlib
import linecache
import traceback
from itertools import count
from typing import Any

from codemode.client.many.results import McpResults, account_of, is_complete, resumes_blocking
from codemode.errors import McpPermissionError

_MAX_FINISHED = 20
_GIVE_RESULTS = ("map", "pages", "apply", "resume")


class Leftovers:
    def __init__(self) -> None:
        self._begun: dict[int, McpResults] = {}
        self._stopped: McpResults | None = None

    def note(self, results: McpResults, *, stopped: bool) -> None:
        self._begun[id(results)] = results
        self._stopped = results if stopped else self._stopped
        # A long loop of maps must not keep them all alive.
        for key in [key for key, it in self._begun.items() if is_complete(it)][:-_MAX_FINISHED]:
            del self._begun[key]

    def keep_in(self, namespace: dict[str, Any], error: BaseException) -> list[str]:
        """Name them, and say what to type. Nothing is named if no map was cut short."""
        begun = list(self._begun.values())
        unfinished = [it for it in begun if not is_complete(it)]
        if self._stopped is None or not unfinished:
            return []
        earlier = namespace.get("_results")
        main = next((it for it in begun if it is vars(error).get("results")), self._stopped)
        namespace["_results"], lines = main, []
        if isinstance(earlier, McpResults) and not any(earlier is it for it in begun):
            lines += [f"The earlier `_results` is now `{_name(earlier, namespace)}`."]
        if len(begun) == 1 and isinstance(error, McpPermissionError):
            return [*lines, f"{account_of(main)}. That is kept as `_results`."]
        if len(begun) == 1:
            return [
                *lines,
                f"{account_of(main)}. That is kept as `_results`. To go on:",
                _resume("_results", main, _assigned_name(error)),
            ]
        named = {_name(it, namespace): it for it in begun}
        return [
            *lines,
            "What this cell's calls had finished is kept:",
            *(f"    {name}{' (also `_results`)' * (it is main)}  {account_of(it)}" for name, it in named.items()),
            "To go on:",
            *(_resume(name, it) for name, it in named.items() if not is_complete(it)),
        ]


def _name(results: McpResults, namespace: dict[str, Any]) -> str:
    """A numbered name, which is never given to anything else."""
    return next(name for n in count(1) if namespace.setdefault(name := f"_results_{n}", results) is results)


def _resume(name: str, results: McpResults, variable: str | None = None) -> str:
    assignment = f"{variable} = " if variable else ""
    left = [state for state in ("failed", "unknown") if state in results.states]
    also = f"  # With {', '.join(f'{state}=True' for state in left)}, those rows too." if left else ""
    return f"    {assignment}{'await ' * (not resumes_blocking(results))}{name}.resume(){also}"


def _assigned_name(error: BaseException) -> str:
    """The variable that the interrupted line of the cell would have assigned. Its value is stale."""
    for frame, line_number in traceback.walk_tb(error.__traceback__):
        if frame.f_code.co_name != "<module>":
            continue
        with contextlib.suppress(SyntaxError, ValueError):
            cell = ast.parse("".join(linecache.getlines(frame.f_code.co_filename)))
            for node in ast.walk(cell):
                match node:
                    case ast.Assign(
                        [ast.Name(name)],
                        ast.Await(ast.Call(ast.Attribute(attr=method))) | ast.Call(ast.Attribute(attr=method)),
                    ):
                        if method in _GIVE_RESULTS and node.lineno <= line_number <= (node.end_lineno or 0):
                            return name
    return "results"
