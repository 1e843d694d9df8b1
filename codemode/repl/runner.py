"""Runs one client's cells, one after another, in its workspace's kernel."""

from __future__ import annotations

import asyncio
import contextlib
import os
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from codemode.base.masking import RECEIVED
from codemode.client import tracing
from codemode.client.session import Session
from codemode.errors import McpArgumentError, McpConnectionError, McpError, McpNotFoundError, McpTimeoutError
from codemode.repl.call_monitor import CallMonitor
from codemode.repl.check import check
from codemode.repl.hints import hint, sandbox_note
from codemode.repl.kernel import Kernel, KernelDiedError, Message
from codemode.repl.mailboxes import Mailboxes
from codemode.repl.output import Cell, CellError, Output, failed, safe_excerpt
from codemode.repl.reporter import Reporter
from codemode.repl.workspace import Workspace
from codemode.values import CallRecord
from codemode.wire import operations as ops
from codemode.wire import transfer

if TYPE_CHECKING:
    from codemode.repl.transcript import Transcript

_INTERRUPTS = 3
_TRANSFER_S = 120
_GONE = "The kernel was restarted, so all variables are gone."
_MAY_HAVE_RUN = "Calls that it made may have run."


class Turn(NamedTuple):
    """Identifies a cell to the runner: its name, its conversation, and what to call when it starts."""

    # Its id in the journal. By default a random one.
    name: str | None = None
    # Output that it causes later is kept for the next cell of the same conversation.
    conversation: Hashable = None
    on_begin: Callable[[], None] = lambda: None


class Runner:
    """Runs cells one at a time, with timeouts and interrupts, and replaces a kernel that has died."""

    def __init__(self, session: Session, workspace: Workspace) -> None:
        self.session = session
        self.monitor = CallMonitor(session)
        self.workspace = workspace
        self.transcript: Transcript | None = None
        self._reporter: Reporter | None = None
        self.is_open = self.has_variables = False
        self._turn = asyncio.Lock()
        self._mailboxes = Mailboxes()
        self._live: Output | None = None
        # About the cell whose turn it is.
        self._ran = self._finished = False
        self._traceback: list[str] = []
        self._stop: asyncio.Future[None] | None = None
        self._ended = asyncio.Event()

    @property
    def is_busy(self) -> bool:
        return self._turn.locked()

    def join_notebooks(self) -> None:
        """Let cells reach what notebooks share, and report each cell to them. Call it before the workspace opens."""
        self.workspace.beside_notebook = True
        self._reporter = Reporter(self.session)

    async def close(self) -> None:
        """Stop the kernel, and close the transcript and the session."""
        self.is_open = False
        self.monitor.close()
        try:
            await self.workspace.close()
            async with self._turn:
                await self.workspace.close()
        finally:
            if self.transcript:
                self.transcript.close()
                self.transcript = None
            with contextlib.suppress(McpError):
                await self.session.close()

    async def reset(self) -> None:
        async with self._turn:
            await self.workspace.stop_kernel(gently=True)
            self._forget_variables()
            self._mailboxes = Mailboxes()

    async def move_to(self, workspace: Workspace) -> None:
        """Close the workspace, with its kernel and scratch files, and use another from now on."""
        async with self._turn:
            left, self.workspace, workspace.session = self.workspace, workspace, self.session
            self._forget_variables()
            self._mailboxes = Mailboxes()
            await left.close()

    async def interrupt(self) -> None:
        """Stop the running cell, if there is one, and wait until it has ended."""
        if self._stop:
            if not self._stop.done():
                self._stop.set_result(None)
            await self._ended.wait()

    async def set(self, values: dict[str, Any]) -> None:
        await self._transfer({}, transfer.pack(values))

    async def get(self, name: str) -> Any:
        """Fetch a variable from the kernel, and learn the secrets that it may hold, so that displays mask them."""
        values = transfer.unpack(await self._transfer({"get": name}))
        if name not in values:
            raise McpArgumentError(f"The kernel did not send `{name}`. Reset it.")
        RECEIVED.add(await self.session.request(ops.ListSecretsToMask()))
        return values[name]

    async def _transfer(self, request: Message, buffers: Sequence[bytes] = ()) -> Sequence[Any]:
        """Exchange packed variables with the kernel over a comm, between cells. Returns the buffers of its reply."""
        async with self._turn:
            self.require_open()
            await self._prepare()
            kernel = await self._kernel()
            self.has_variables |= bool(buffers)
            try:
                async with asyncio.timeout(_TRANSFER_S):
                    reply = await kernel.ask(transfer.COMM_TARGET, request, buffers)
            except TimeoutError:
                raise McpTimeoutError(f"The kernel did not answer in {_TRANSFER_S} s. Reset it.") from None
        match reply:
            case {"data": {"problem": None}, "buffers": list(parts)}:
                return parts
            case {"data": {"problem": {"missing": missing, "message": str(message)}}}:
                raise (McpNotFoundError if missing else McpArgumentError)(safe_excerpt(message, 1000))
        raise McpConnectionError("The kernel no longer passes values. Reset it.")

    def require_open(self) -> None:
        if not self.is_open:
            raise McpConnectionError("This Repl is not open. Use it inside `async with Repl() as repl:`.")

    def _forget_variables(self) -> None:
        self.has_variables = False
        if self.transcript:
            self.transcript.new_kernel()

    def _note(self, text: str) -> None:
        """Add a notice to the cell's output, the transcript and the live stream."""
        self._mailboxes.current.note(text)
        if self.transcript:
            self.transcript.outputs.note(text)
        if self._live:
            self._live.note(text)

    def _show(self, message: Message) -> None:
        """Route one output message to its conversation's buffer, the transcript and, for this cell, the live stream."""
        mailbox = self._mailboxes.for_message(message)
        mailbox.add(message)
        if self.transcript:
            self.transcript.outputs.add(message)
        if mailbox is not self._mailboxes.current:
            return
        if message["msg_type"] == "error":
            self._traceback = list(map(str, message["content"]["traceback"]))
        if self._live:
            self._live.add(message)

    async def run(self, code: str, seconds: float, live: Output | None = None, turn: Turn | None = None) -> Cell:
        """Wait for earlier cells, run this one for at most `seconds`, and return its outcome.

        `live` also gets the output, as it comes.
        """
        async with self._turn:
            self.require_open()
            turn = turn or Turn()
            turn.on_begin()
            output = self._mailboxes.open(turn.conversation)
            if live:
                output.copy_to(live)
            output.restart_count()
            self._live, self._ran, self._finished = live, False, False
            self._stop, self._ended = asyncio.get_running_loop().create_future(), asyncio.Event()
            error: CellError | None = failed("CancelledError", "The cell was cancelled.")
            calls: list[CallRecord] = []
            name = turn.name or os.urandom(6).hex()
            with tracing.cell_span(name, self.session.user) as span:
                self.monitor.trace_context = tracing.context_of(span)
                try:
                    if self._reporter:
                        await self._reporter.began(name, code)
                    error = await self._attempt(name, code, seconds, calls)
                finally:
                    tracing.mark_failed(span, error.name[:80] if error else None)
                    shown = output.take()
                    cell = Cell(error is None, shown.text, shown.images, calls, error, shown.files, name)
                    self._save(code, cell)
                    self._live = self._stop = self.monitor.trace_context = None
                    self._ended.set()
                    if self._ran and not self._finished and self.workspace.kernel is None:
                        self._forget_variables()
                    if self._reporter and self.is_open:
                        await self._reporter.ended(code, cell)
            return cell

    async def _attempt(self, name: str, code: str, seconds: float, calls: list[CallRecord]) -> CellError | None:
        """Check a cell and execute it, telling the daemon when it begins and ends.

        Returns its error, if any. Its calls are added to `calls`, so that those of a cancelled cell are known too.
        """
        try:
            await self._prepare()
            await self.monitor.ensure()
            if refusal := await check(self.session, code):
                return refusal
            kernel = await self._kernel()
            has_notices = await self.session.request(ops.BeginCell(name))
        except McpError as problem:
            return failed(type(problem).__name__, f"{problem}\nNothing in this cell was run.")
        try:
            with self.workspace.running_a_cell():
                error = await self._execute(kernel, code, seconds, {ops.NO_NOTICES: not has_notices})
        finally:
            self._mailboxes.note_sender(kernel.latest_request)
            calls += await self._end_cell(name)
        if error is None and self.workspace.sandbox:
            self._explain_sandbox()
        return error

    def _explain_sandbox(self) -> None:
        """Add a notice if the cell's output shows that the sandbox blocked it, as a shell command only prints that."""
        note = sandbox_note(self._mailboxes.current.text_so_far)
        if note:
            self._note(note)

    async def _prepare(self) -> None:
        if self.workspace.kernel and not self.workspace.kernel.alive:
            await self.workspace.stop_kernel(gently=False)
        await self.workspace.prepare()

    async def _kernel(self) -> Kernel:
        """Return the running kernel, or start one. If variables were lost with an earlier one, say so."""
        if self.workspace.kernel is None and self.has_variables:
            self._note(f"The kernel had died. {_GONE}")
            self._forget_variables()
        return self.workspace.kernel or await self.workspace.start_kernel()

    async def _end_cell(self, name: str) -> list[CallRecord]:
        """Tell the daemon that the cell has ended, and return the calls that it made."""
        # A closed Repl must not start the daemon again.
        if not self.is_open:
            return []
        try:
            ended = await self.session.request(ops.EndCell(name))
            if ended is None:
                self._note("The daemon restarted during this cell, so the list of its calls may lack some.")
                return await self.session.request(ops.ReadJournal(10**6, unfinished=True, cell=name))
        except McpError as problem:
            self._note(f"This cell's calls could not be listed: {problem}")
            return []
        if ended.left_out:
            self._note(f"Of this cell's calls, the first {len(ended.calls):,} are listed, and {ended.left_out:,} not.")
        return ended.calls

    async def _execute(self, kernel: Kernel, code: str, seconds: float, metadata: Message) -> CellError | None:
        """Execute code until it ends, times out or is interrupted. Returns its error, or None if it succeeded."""
        stop = self._stop
        assert stop
        if stop.done():
            return failed("KeyboardInterrupt", "The cell was interrupted before it began. Nothing in it was run.")
        self._ran = self.has_variables = True
        self._traceback = []
        sendable = code.encode(errors="replace").decode()
        running = asyncio.create_task(kernel.execute(sendable, self._show, metadata=metadata))
        either: list[asyncio.Future[Any]] = [running, stop]
        deadline = self.monitor.clock() + seconds
        try:
            while not (running.done() or stop.done()):
                left = deadline - self.monitor.clock()
                if left <= 0:
                    break
                await asyncio.wait(either, timeout=min(max(left, 0.01), 60), return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            if not await self._halt(kernel, running):
                self._note(_GONE)
            raise
        if not running.done():
            kept = await self._halt(kernel, running)
            state = "was interrupted. Its variables are kept." if kept else f"would not be interrupted. {_GONE}"
            where = safe_excerpt("\n".join(line for line in self._traceback if line.startswith("  ")))
            if stop.done():
                return failed("KeyboardInterrupt", f"The cell {state} {_MAY_HAVE_RUN}", where)
            advice = f"{_MAY_HAVE_RUN} Do less in one cell, or raise `timeout_ms`."
            return failed("TimeoutError", f"The cell timed out after {seconds:g} s, and {state} {advice}", where)
        try:
            reply = running.result()
            death = self.workspace.limit_passed()
        except KernelDiedError as died:
            reply, death = {}, self.workspace.limit_passed() or f"its process ended with code {died.exit_code}"
        if death:
            await self.workspace.stop_kernel(gently=False)
            return failed("KernelDied", f"The kernel died: {death}. {_GONE} Calls that the cell made may have run.")
        self._finished = True
        return await self._read_reply(reply)

    async def _halt(self, kernel: Kernel, running: asyncio.Task[Message]) -> bool:
        """Interrupt the cell, up to three times, and kill the kernel if it will not stop.

        Returns whether the kernel was kept.
        """
        kept = False
        try:
            for _ in range(_INTERRUPTS):
                if not running.done():
                    kernel.interrupt()
                    await asyncio.wait([running], timeout=1.5)
            kept = running.done() and running.exception() is None
        finally:
            if not kept:
                running.cancel()
                await self.workspace.stop_kernel(gently=False)
        return kept

    async def _read_reply(self, reply: Message) -> CellError | None:
        """Convert the kernel's execute reply to a CellError with a hint, or None if the cell succeeded."""
        # `name?` answers in the reply, whose form a cell is able to spoil.
        with contextlib.suppress(TypeError, LookupError, ValueError, AttributeError):
            for payload in reply["payload"]:
                if payload["source"] == "page":
                    self._show({"msg_type": "display_data", "content": {"data": payload["data"]}, "metadata": {}})
        if reply.get("status") == "ok":
            return None
        name, message = safe_excerpt(str(reply.get("ename")), 200), safe_excerpt(str(reply.get("evalue")))
        # The reply's own traceback may be that of an earlier cell.
        lines = safe_excerpt("\n".join(self._traceback).strip("\n")) or f"{name}: {message}"
        servers = []
        if name in ("NameError", "ModuleNotFoundError"):
            with contextlib.suppress(McpError):
                servers = [server.name for server in (await self.session.request(ops.ListServers())).servers]
        if fix := hint(name, message, servers, sandboxed=self.workspace.sandbox is not None):
            # The kernel gives some of these itself.
            message, lines = f"{message}\nHint: {fix}", lines if fix in lines else f"{lines}\nHint: {fix}"
        return CellError(name, message, lines)

    def _save(self, code: str, cell: Cell) -> None:
        """Add the cell to the transcript, if there is one. A failure to save becomes a warning in the cell's text."""
        try:
            if self.transcript:
                self.transcript.add(code, cell, ran=self._ran, finished=self._finished)
        except OSError as error:
            warning = f"The transcript could not be saved: {error.strerror}. It is tried again after the next cell."
            cell.text = f"[{warning}]\n{cell.text}"
            if self._live:
                self._live.note(warning)
