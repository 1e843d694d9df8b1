"""`Repl`: runs an agent's cells, one after another, in one kernel."""

from __future__ import annotations

import asyncio
import keyword
import math
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self

from codemode.client.agent import Agent, session_of
from codemode.errors import McpArgumentError
from codemode.repl.code_mode import DEFAULT_TIMEOUT_MS, CodeMode
from codemode.repl.output import Cell
from codemode.repl.runner import Runner
from codemode.repl.streaming import OutputStream
from codemode.repl.toolset import CodeToolset
from codemode.repl.workspace import SandboxMode, Workspace
from codemode.values import OnApproval

StrPath = str | os.PathLike[str]


class Repl:
    """Runs cells in one kernel, inside `async with`. Everything that reaches the daemon from it is one client.

        async with Repl() as repl:
            await repl.set(orders=frame)
            cell = await repl.run("total = float(orders.amount.sum())")
            total = await repl.get("total")

    `config`, `servers` and `profile` are as for `Agent`. Cells start in `workdir`, by default a scratch folder.
    `transcript` names a notebook to save the work in. `on_approval(request)` returns True to let a guarded call go,
    or "cell" to allow its tool for the rest of the cell. Without it, in a notebook, the person is asked.
    """

    def __init__(
        self,
        config: StrPath | None = None,
        servers: Mapping[str, Mapping[str, Any]] | None = None,
        profile: str | None = None,
        sandbox: SandboxMode = "auto",
        workdir: StrPath | None = None,
        transcript: StrPath | None = None,
        on_approval: OnApproval | None = None,
    ) -> None:
        session = session_of(Agent(config, servers, profile))
        self._runner = Runner(session, Workspace(session, sandbox, workdir))
        self._runner.monitor.on_approval = on_approval
        self._transcript_path = None if transcript is None else Path(transcript).expanduser().absolute()

    @property
    def sandboxed(self) -> bool:
        """Whether cells are confined."""
        return self._runner.workspace.sandbox is not None

    @property
    def workdir(self) -> Path:
        """The folder in which cells start, and may write."""
        return self._runner.workspace.workdir

    async def __aenter__(self) -> Self:
        """Open the workspace, start the kernel, and open the transcript if one was asked for."""
        runner = self._runner
        try:
            await runner.workspace.open()
            await runner.workspace.prepare()
            if self._transcript_path:
                runner.workspace.refuse_planted_link(self._transcript_path)
                # nbformat imports jsonschema, which takes seconds where JupyterLab's format checkers are installed.
                from codemode.repl.transcript import Transcript

                runner.transcript = Transcript(self._transcript_path)
        except BaseException:
            await runner.close()
            raise
        runner.is_open = True
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._runner.close()

    async def run(
        self,
        code: str,
        timeout_ms: float | None = DEFAULT_TIMEOUT_MS,
        *,
        on_output: Callable[[str], object] | None = None,
    ) -> Cell:
        """Run a cell, after any that are waiting. Its failure is in the result, and is not raised.

        `on_output(text)` gets what it prints, as that comes. It may be async. If it raises, the cell is interrupted.
        """
        if not isinstance(code, str):
            raise McpArgumentError(f"A cell is a string of Python, not a {type(code).__name__}.")
        if timeout_ms is not None and not (isinstance(timeout_ms, int | float) and timeout_ms > 0):
            raise McpArgumentError(f"`timeout_ms` must be a positive number of milliseconds, not {timeout_ms!r}.")
        seconds = math.inf if timeout_ms is None else timeout_ms / 1000
        if on_output is None:
            return await self._runner.run(code, seconds)
        if not callable(on_output):
            raise McpArgumentError("`on_output` must be a function of a piece of text. Nothing was run.")
        stream = OutputStream()
        running = asyncio.create_task(self._runner.run(code, seconds, stream))
        running.add_done_callback(lambda _: stream.end())
        try:
            await stream.pass_on(on_output)
        finally:
            if running.cancel():
                await asyncio.wait([running])
        return running.result()

    async def interrupt(self) -> None:
        """Stop the running cell, and keep the variables. Its `run` gives a cell whose error is KeyboardInterrupt."""
        await self._runner.interrupt()

    async def set(self, /, **values: Any) -> None:
        """Put copies of JSON values, bytes and DataFrames into the kernel, as variables of these names."""
        for name in values:
            if not name.isidentifier() or keyword.iskeyword(name) or name == "agent":
                raise McpArgumentError(f"`{name[:100]}` cannot be a variable's name here. Nothing was set.")
        await self._runner.set(values)

    async def get(self, name: str) -> Any:
        """Return a whole copy of a variable that holds JSON values, bytes or DataFrames. Nothing is unpickled."""
        if not (isinstance(name, str) and name.isidentifier()):
            raise McpArgumentError(f"`get` takes a variable's name, not {name!r:.100}. Assign it in a cell first.")
        return await self._runner.get(name)

    async def toolset(self) -> CodeToolset:
        """`search` and `execute` on this Repl, for a model's API: see its `definitions` and `dispatch`."""
        code_mode = CodeMode(self._runner)
        return CodeToolset(code_mode, await code_mode.definitions())

    async def reset(self) -> None:
        """Drop all variables, by starting a new kernel. What guards have seen and counted stays."""
        await self._runner.reset()


def runner_of(repl: Repl) -> Runner:
    """Return the Runner behind a Repl, for our other packages."""
    return repl._runner
