"""The four tools: search, execute, wait and reset."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import mcp_types as types
from mcp.server.lowlevel.server import Server

from codemode.base.text import one_line
from codemode.base.version import __version__
from codemode.errors import McpArgumentError, McpError
from codemode.repl.code_mode import NEW_KERNEL, CodeMode, ModelReply, code_in
from codemode.repl.runner import Runner
from codemode.serve import lost_cells
from codemode.serve.conversations import Conversation, conversation_of
from codemode.serve.files import SentFiles
from codemode.serve.host import Context, McpHost, reply
from codemode.serve.queue import CellQueue, SentCell, journal_name, new_number
from codemode.serve.tool_changes import ToolChanges

_Reply = types.CallToolResult | types.InputRequiredResult
# Modern clients give up on a request after about ten rounds of questions; `wait` starts the count again.
_MAX_ROUNDS = 8
_MAX_QUEUED = 32
_SAME_CODE_EARLIER = (
    "This cell was not run: an earlier one with the same code has not reported yet. Call `wait` for that one. "
    "If you do mean to run it once more, send it after that."
)
_SAME_CODE_ELSEWHERE = (
    "This cell was not run: the same code came on another connection, and its calls may have run. "
    "If you do mean to run it once more, send it again after that one has ended."
)
_NONE = "No cell is running."
_WHICH_CELL = "Pass the number that `execute` gave, as in `wait` with cell=NUMBER."


class CellTools:
    """An MCP server whose tools run cells on one runner. A slow cell replies early, and `wait` gets the rest."""

    def __init__(
        self,
        runner: Runner,
        reply_after_s: float,
        *,
        stays_connected: bool = True,
        before_cell: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        """Set up the server. `before_cell` is awaited before each cell, and may raise an McpError to refuse it.

        Unless the host `stays_connected`, several conversations may share the kernel, so `wait` takes a cell's number.
        """
        self._runner, self._reply_after_s, self._before_cell = runner, reply_after_s, before_cell
        self._code_mode = CodeMode(runner)
        self._only_host = McpHost() if stays_connected else None
        self._numbers_cells = not stays_connected
        self._queue = CellQueue()
        self._tool_changes = ToolChanges(runner.session)
        self._files = SentFiles()
        self._warning = runner.workspace.warning
        self._requests = 0
        self._last_used = time.monotonic()
        self.server: Server[Any] = Server(
            "codemode",
            version=__version__,
            on_list_tools=self._list,
            on_call_tool=self._call,
            on_list_resources=self._files.list,
            on_list_resource_templates=self._files.list_templates,
            on_read_resource=self._files.read,
        )

    @property
    def idle_s(self) -> float:
        """How long it has had no request and no running cell."""
        return 0 if self._requests or self._queue.unfinished() else time.monotonic() - self._last_used

    @property
    def has_unread_output(self) -> bool:
        return bool(self._queue)

    def cancel_cells(self) -> None:
        for cell in reversed(self._queue.unfinished()):
            cell.started.task.cancel()

    def note_use(self, _: object = None) -> None:
        self._last_used = time.monotonic()

    async def refresh_instructions(self) -> None:
        """Bring the instructions up to date, for the next host that connects."""
        self.server.instructions = await self._code_mode.instructions()

    async def _list(self, context: Context, params: object) -> types.ListToolsResult:
        tools = await self._code_mode.definitions(returns_early=True, numbers_cells=self._numbers_cells)
        return types.ListToolsResult(tools=[types.Tool.model_validate(tool.to_dict()) for tool in tools])

    async def _call(self, context: Context, params: types.CallToolRequestParams) -> _Reply:
        """Handle a tool call.

        The sandbox's warning, and any changes to the servers' tools, are appended to the result.
        """
        self._requests += 1
        try:
            result = await self._dispatch(context, conversation_of(context), params)
        except McpError as error:
            result = reply(f"{type(error).__name__}: {error}", error=True)
        finally:
            self._requests -= 1
            self.note_use()
        if isinstance(result, types.CallToolResult):
            warnings, self._warning = [self._warning] if self._warning else [], None
            news = [*warnings, *await self._tool_changes.since_last_time()]
            if news:
                result.content.append(types.TextContent(text="\n".join(f"[{line}]" for line in news)))
        return result

    async def _dispatch(
        self, context: Context, conversation: Conversation, params: types.CallToolRequestParams
    ) -> _Reply:
        """Route a tool call by its name, or resume the cell whose questions it answers."""
        arguments = params.arguments or {}
        if params.request_state is not None:
            # This is the same request again, with answers. Its code must not run a second time.
            cell = next((cell for cell in self._queue if cell.state == params.request_state), None)
            if cell is None:
                return reply("That cell has ended.", error=True)
            cell.host.take_answers(params)
            return await self._await_cell(context, conversation, cell)
        if params.name == "search":
            return await self._search(arguments)
        if params.name == "execute":
            return await self._execute(context, conversation, code_in(arguments))
        if params.name == "wait":
            stops = arguments.get("stop") in (True, "true")
            return await self._wait(context, conversation, _number_in(arguments), stops=stops)
        if params.name == "reset":
            return await self._reset(conversation)
        return reply(
            f"There is no tool `{params.name}`. Use `search`, and call what it finds in `execute`.", error=True
        )

    async def _search(self, arguments: dict[str, Any]) -> types.CallToolResult:
        """Answer the search tool, or say that servers are still starting if it takes too long."""
        try:
            async with asyncio.timeout(max(self._reply_after_s, 45)):
                return reply((await self._code_mode.search(arguments)).text)
        except McpError:
            raise
        except TimeoutError:
            return reply("Some servers are still starting. Search again.", error=True)

    async def _execute(self, context: Context, conversation: Conversation, code: str) -> _Reply:
        """Queue a cell and wait for it, unless the same code is already queued, so that a resent cell never
        runs twice.
        """
        await self._tool_changes.begin()
        if self._before_cell and not any(cell.conversation == conversation for cell in self._queue.with_code(code)):
            await self._before_cell()
        for earlier in self._queue.with_code(code):
            if earlier.conversation == conversation:
                return await self._answer_resend(context, conversation, earlier)
            # A host that lost its connection comes back as another conversation, and may be sending it again.
            if not (earlier.has_ended and earlier.repeat_was_refused):
                earlier.repeat_was_refused = True
                return reply(_SAME_CODE_ELSEWHERE, error=True)
        queued = len(self._queue.unfinished())
        if queued >= _MAX_QUEUED:
            return reply(f"{queued} cells are waiting already, so this one was not run. Call `wait`.", error=True)
        host, number = self._only_host or McpHost(stays_connected=False), new_number()
        listen = partial(host.listen_to, self._runner.monitor)
        started = self._code_mode.start(code, math.inf, journal_name(number), conversation.key, listen)
        started.task.add_done_callback(self.note_use)
        cell = SentCell(number, started, conversation, host)
        self._queue.add(cell)
        return await self._await_cell(context, conversation, cell)

    async def _answer_resend(self, context: Context, conversation: Conversation, cell: SentCell) -> _Reply:
        """Handle code that this conversation has sent already: wait for the first copy, rather than run it again."""
        # With another cell in between, this may be a resend, or the same line meant for new variables.
        if cell is not self._queue.of(conversation)[-1]:
            return reply(_SAME_CODE_EARLIER, error=True)
        cell.started.output.note("This same cell had been sent already, and was not started again: it runs once.")
        cell.host.ask_again()
        return await self._await_cell(context, conversation, cell)

    async def _wait(self, context: Context, conversation: Conversation, number: int | None, *, stops: bool) -> _Reply:
        """Handle `wait`: find the cell by number, or the conversation's latest, stop it if asked, and report on it."""
        if number is None:
            cells = self._queue.of(conversation)
            if not cells and not self._numbers_cells and self._queue.is_unused:
                return reply(lost_cells.NONE_YET)
            if not cells:
                return reply(f"No cell is running on this connection. {_WHICH_CELL}" if self._numbers_cells else _NONE)
            if len(cells) > 1 and not conversation.is_certain:
                return reply(f"Several cells have not reported. {_WHICH_CELL}", error=True)
        else:
            cells = [cell for cell in self._queue if cell.number == number]
            if not cells and self._queue.was_collected(number):
                return reply(f"Cell {number} is not running, and has nothing more to report.")
            if not cells:
                return reply(await lost_cells.account_for(self._runner.session, number), error=not stops)
        if stops:
            await self._stop(cells)
        else:
            cells[-1].host.ask_again()
        result = await self._await_cell(context, conversation, cells[-1])
        if stops and isinstance(result, types.CallToolResult):
            # The model asked for this ending, and some hosts give up after a few errors.
            result.is_error = False
        return result

    async def _stop(self, cells: list[SentCell]) -> None:
        """Cancel those of `cells` that are queued, interrupt the one that is running, and wait for them to end."""
        unfinished = [cell for cell in cells if not cell.has_ended]
        if not unfinished:
            return
        running = self._queue.unfinished()[0]
        for cell in unfinished:
            if cell is not running:
                cell.started.task.cancel()
        if running in unfinished:
            await self._runner.interrupt()
        await asyncio.wait([cell.started.task for cell in unfinished], timeout=self._reply_after_s)

    async def _await_cell(self, context: Context, conversation: Conversation, cell: SentCell) -> _Reply:
        """Hold the request until the cell ends, has a question, or has taken too long, and return the reply.

        If the host cancels the only request that waits for the cell, the cell is cancelled.
        """
        cell.host.note_capabilities(context)
        cell.waiting_requests += 1
        try:
            seconds = self._reply_after_s if cell.rounds < _MAX_ROUNDS else 0
            questions = await cell.host.wait_for(context, cell.started.task, cell.state, seconds)
        except asyncio.CancelledError:
            if cell.waiting_requests == 1:
                cell.left = True
                cell.started.task.cancel()
            raise
        finally:
            cell.waiting_requests -= 1
        if cell.last_reply:
            return cell.last_reply.model_copy(deep=True)
        if questions and cell.rounds < _MAX_ROUNDS:
            cell.rounds += 1
            return questions
        cell.left, cell.rounds = True, 0
        result = self._report(conversation, cell)
        if cell.has_ended and cell.waiting_requests:
            cell.last_reply = result.model_copy(deep=True)
        return result

    def _report(self, conversation: Conversation, cell: SentCell) -> types.CallToolResult:
        """Report a cell, after what its conversation has not yet seen of earlier ones."""
        own = self._queue.of(conversation) if conversation.is_certain else []
        earlier = [self._take(other) for other in self._queue.before(cell) if other.left and other in own]
        latest = self._take(cell)
        texts = [f"[From an earlier cell:]\n{answer.text}\n[This cell:]" for answer in earlier if answer.text]
        texts += [latest.text, "" if cell.has_ended else self._still_running(cell)]
        answers = [*earlier, latest]
        whole = ModelReply(
            "\n".join(filter(None, texts)),
            images=[image for answer in answers for image in answer.images],
            files=[file for answer in answers for file in answer.files],
        )
        blocks = whole.blocks(partial(self._files.add, conversation))
        if any(answer.in_new_kernel for answer in answers):
            blocks.append({"type": "text", "text": NEW_KERNEL})
        return types.CallToolResult.model_validate({"content": blocks, "isError": latest.failed})

    def _take(self, cell: SentCell) -> ModelReply:
        if cell.has_ended:
            self._queue.collect(cell)
        return cell.started.take()

    def _still_running(self, cell: SentCell) -> str:
        """Tell the model why the cell has not finished, and how to wait for it."""
        if any(not other.has_ended for other in self._queue.before(cell)):
            doing = "queued behind one that is still running"
        elif cell.host.asking:
            doing = "still running, and waits for the user's answer"
        else:
            doing = "still running"
        wait = f"`wait` with cell={cell.number}" if self._numbers_cells else "`wait`"
        advice = f"[The cell is {doing}. Call {wait} for the rest; stop=true interrupts it. Do not send it again.]"
        progress = cell.started.output.progress
        return f"[Progress: {progress}]\n{advice}" if progress else advice

    async def _reset(self, conversation: Conversation) -> types.CallToolResult:
        """Restart the kernel, unless another conversation has a cell running in it."""
        if any(cell.conversation != conversation for cell in self._queue.unfinished()):
            return reply(
                "The kernel was not reset: a cell that came on another connection is running in it. "
                "If that cell is yours, stop it first, by `wait` with its number and stop=true.",
                error=True,
            )
        self.cancel_cells()
        own = self._queue.of(conversation)
        for cell in own:
            self._queue.collect(cell)
        await self._runner.reset()
        unread = [cell.started.output.take().text for cell in own if cell.left]
        return reply("\n".join(filter(None, [*unread, "[The kernel was reset. All variables are gone.]"])))


def _number_in(arguments: dict[str, Any]) -> int | None:
    """Read the `cell` argument as a number. None if it was not given."""
    given = arguments.get("cell")
    if given is None:
        return None
    text = str(given).removesuffix(".0")
    if not (text.isdecimal() and len(text) <= 12):
        raise McpArgumentError(f"`{one_line(text, 20)}` is not a cell's number. {_WHICH_CELL}")
    return int(text)
