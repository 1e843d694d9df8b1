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
    """The maps that one cell has begun, so that their results can be saved if it is interrupted or fails."""

    def __init__(self) -> None:
        self._begun: dict[int, McpResults] = {}
        self._stopped: McpResults | None = None

    def note(self, results: McpResults, *, stopped: bool) -> None:
        """Record a map's results. `stopped` says that it was cut short."""
        self._begun[id(results)] = results
        self._stopped = results if stopped else self._stopped
        # A long loop of maps must not keep them all alive.
        for key in [key for key, begun in self._begun.items() if is_complete(begun)][:-_MAX_FINISHED]:
            del self._begun[key]

    def keep_in(self, namespace: dict[str, Any], error: BaseException) -> list[str]:
        """Store the results of the cell's maps in `namespace`, and return lines that say how to resume them.

        Nothing is stored if no map was cut short.
        """
        begun = list(self._begun.values())
        unfinished = [results for results in begun if not is_complete(results)]
        if self._stopped is None or not unfinished:
            return []
        earlier = namespace.get("_results")
        main = next((results for results in begun if results is vars(error).get("results")), self._stopped)
        namespace["_results"], lines = main, []
        if isinstance(earlier, McpResults) and not any(earlier is results for results in begun):
            lines += [f"The earlier `_results` is now `{_name(earlier, namespace)}`."]
        if len(begun) == 1 and isinstance(error, McpPermissionError):
            return [*lines, f"{account_of(main)}. That is kept as `_results`."]
        if len(begun) == 1:
            return [
                *lines,
                f"{account_of(main)}. That is kept as `_results`. To go on:",
                _resume("_results", main, _assigned_name(error)),
            ]
        named = {_name(results, namespace): results for results in begun}
        lines.append("What this cell's calls had finished is kept:")
        for name, results in named.items():
            alias = " (also `_results`)" if results is main else ""
            lines.append(f"    {name}{alias}  {account_of(results)}")
        lines.append("To go on:")
        lines += [_resume(name, results) for name, results in named.items() if not is_complete(results)]
        return lines


def _name(results: McpResults, namespace: dict[str, Any]) -> str:
    """Store results under the first free name of `_results_1`, `_results_2` and so on, and return that name."""
    names = (f"_results_{number}" for number in count(1))
    return next(name for name in names if namespace.setdefault(name, results) is results)


def _resume(name: str, results: McpResults, variable: str | None = None) -> str:
    """Format the line of code that resumes a map."""
    assignment = f"{variable} = " if variable else ""
    left = [state for state in ("failed", "unknown") if state in results.states]
    also = f"  # With {', '.join(f'{state}=True' for state in left)}, those rows too." if left else ""
    awaiting = "" if resumes_blocking(results) else "await "
    return f"    {assignment}{awaiting}{name}.resume(){also}"


def _assigned_name(error: BaseException) -> str:
    """Return the variable that the interrupted line of the cell would have assigned. Its value is stale."""
    for frame, line_number in traceback.walk_tb(error.__traceback__):
        # IPython 7 gives a cell's frame the second name.
        if not frame.f_code.co_name.startswith(("<module>", "<cell line")):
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
