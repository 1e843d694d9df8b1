"""Code mode, from a model's tool call to its answer. `serve`, `run_agent` and `repl.toolset()` only change the form."""

from __future__ import annotations

import asyncio
import base64
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple
from urllib.parse import quote

from codemode.base.text import one_line
from codemode.client.catalog import read_catalog
from codemode.errors import McpArgumentError, McpError
from codemode.repl import descriptions, finding
from codemode.repl.output import Cell, CellImage, Output
from codemode.repl.runner import Runner, Turn
from codemode.results.files import McpFile
from codemode.values import McpTool

DEFAULT_TIMEOUT_MS = 300_000
NEW_KERNEL = "[This kernel is new: it has no variables from before this cell.]"
_CANCELLED = "[The cell was cancelled. Calls that it made may have run: check them.]"


class ModelReply(NamedTuple):
    """What a model is told of a search, or of a cell so far."""

    text: str
    failed: bool = False
    images: Sequence[CellImage] = ()
    files: Sequence[McpFile] = ()
    # Set once a cell has ended.
    cell: Cell | None = None
    # The variables that the model may remember are gone.
    in_new_kernel: bool = False

    def blocks(self, file_block: Callable[[McpFile], dict[str, Any]] | None = None) -> list[dict[str, Any]]:
        """Return the answer as MCP content blocks. Files are embedded, unless `file_block` has another way."""
        texts = [{"type": "text", "text": self.text}] if self.text or not self.images else []
        return [*texts, *(image.block() for image in self.images), *map(file_block or embedded_file, self.files)]


class StartedCell:
    """A cell that is queued or running, and whose output can be taken as it comes."""

    def __init__(self, runner: Runner, code: str, seconds: float, turn: Turn) -> None:
        self.code = code
        self.output = Output()
        self._in_new_kernel = False

        def begin() -> None:
            self._in_new_kernel = not runner.has_variables
            turn.on_begin()

        self.task = asyncio.create_task(runner.run(code, seconds, self.output, turn._replace(on_begin=begin)))

    def take(self) -> ModelReply:
        """Take what has not been shown yet: more output and, once the cell has ended, how it did."""
        text, images, files = self.output.take()
        answer = ModelReply(text, False, images, files, None, self._in_new_kernel)
        self._in_new_kernel = False
        if not self.task.done():
            return answer
        if self.task.cancelled():
            return answer._replace(text=f"{text}\n{_CANCELLED}".lstrip(), failed=True)
        cell = self.task.result()
        return answer._replace(text=_report(text, cell), failed=not cell.ok, cell=cell)


class CodeMode:
    """The tools that a model uses in code mode, on one runner: their definitions, `search` and `execute`."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner

    async def instructions(self) -> str:
        return descriptions.instructions(await self._roster())

    async def definitions(self, *, returns_early: bool = False, numbers_cells: bool = False) -> list[McpTool]:
        workspace = self._runner.workspace
        setting = descriptions.Setting(workspace.keeps_files, workspace.beside_notebook, returns_early, numbers_cells)
        return descriptions.definitions(setting, await self._roster())

    async def _roster(self) -> str:
        """Name the servers, from the stored listings, so that none is started."""
        try:
            return finding.roster(await read_catalog(self._runner.session), descriptions.ROSTER_CHARS)
        except McpError:
            return ""

    async def call(self, name: str, arguments: Mapping[str, Any]) -> ModelReply:
        """Run the model's call of `search`, or of `execute`, and wait until it has ended."""
        if name == "search":
            return await self.search(arguments)
        started = self.start(code_in(arguments), DEFAULT_TIMEOUT_MS / 1000)
        await started.task
        return started.take()

    async def search(self, arguments: Mapping[str, Any]) -> ModelReply:
        query = arguments.get("query") or ""
        lines = "\n".join(map(str, query)) if isinstance(query, list) else str(query)
        return ModelReply(await finding.search(self._runner.session, lines))

    def start(
        self,
        code: str,
        seconds: float,
        name: str | None = None,
        conversation: Hashable = None,
        on_begin: Callable[[], None] = lambda: None,
    ) -> StartedCell:
        """Queue a cell, and return at once. `on_begin` is called when it starts to run."""
        return StartedCell(self._runner, code, seconds, Turn(name, conversation, on_begin))


def code_in(arguments: Mapping[str, Any]) -> str:
    code = arguments.get("code")
    if not isinstance(code, str):
        raise McpArgumentError('`execute` takes {"code": "..."}, a string of Python. Nothing was run.')
    return code


def embedded_file(file: McpFile, folder: str = "codemode://files") -> dict[str, Any]:
    blob = base64.b64encode(file.data).decode()
    resource = {"uri": f"{folder}/{quote(file.name)}", "mimeType": file.mime_type, "blob": blob}
    return {"type": "resource", "resource": resource, "annotations": {"audience": ["user"]}}


def _report(text: str, cell: Cell) -> str:
    """Format a finished cell's reply: its unshown `text` and, if it failed, the traceback and the calls that
    it made.
    """
    if cell.error is None:
        return text or ("" if cell.images else "[Done. Nothing was printed.]")
    parts = [text, cell.error.traceback]
    for outcome, words in (("ok", "Calls that completed before this"), ("unknown", "Calls that may have run")):
        made = Counter(f"{call.server}.{call.tool}" for call in cell.calls if call.outcome == outcome)
        listing = ", ".join(name if count == 1 else f"{name} x{count}" for name, count in made.items())
        if listing:
            parts.append(f"[{words}: {one_line(listing, 400)}]")
    return "\n".join(filter(None, parts))
