"""Restricts a Repl to some of its tools, for the length of one run."""

import contextlib
from collections.abc import AsyncIterator, Iterable
from weakref import WeakKeyDictionary

from codemode.client.toolset import choose
from codemode.errors import McpArgumentError, McpError
from codemode.repl.runner import Runner

# For each run that is under way on a Repl: whether it narrows.
_RUNS: WeakKeyDictionary[Runner, list[bool]] = WeakKeyDictionary()


@contextlib.asynccontextmanager
async def narrowed(runner: Runner, include: Iterable[str] | None) -> AsyncIterator[None]:
    """Restrict the runner's cells to the tools in `include`, inside the block. None restricts nothing.

    The daemon enforces it, since a cell could get round anything in the kernel.
    """
    runs, narrows = _RUNS.setdefault(runner, []), include is not None
    if runs and (narrows or any(runs)):
        raise McpArgumentError(
            "Another run is using this Repl, and `include` would hold the cells of both. Give each run its own Repl."
        )
    runs.append(narrows)
    try:
        if narrows:
            only: dict[str, list[str]] = {}
            for server, tool in await choose(runner.session, include):
                only.setdefault(server, []).append(tool.name)
            runner.workspace.only = only
            await runner.workspace.prepare()
        yield
    finally:
        runs.remove(narrows)
        if narrows:
            runner.workspace.only = None
            # If the daemon cannot be told now, it is before the next cell.
            with contextlib.suppress(McpError):
                if runner.is_open:
                    await runner.workspace.prepare()
