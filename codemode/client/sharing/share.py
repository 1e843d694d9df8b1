"""The notebook's end of a share. It answers agents from the background thread, and runs none of their code."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from codemode.base.masking import RECEIVED
from codemode.client import background
from codemode.client.asking.approval_card import ApprovalCards
from codemode.client.panel.waiting import answer_as_operator
from codemode.client.session import Session
from codemode.client.sharing import view
from codemode.client.sharing.offer import Offer
from codemode.display import front_end
from codemode.display.controls.cards import Button, Section, Text
from codemode.display.controls.control import Control
from codemode.errors import McpArgumentError, McpConnectionError, McpError, McpTimeoutError
from codemode.values import ApprovalRequest
from codemode.wire import errands, events, people, transfer_files
from codemode.wire.failures import Failure

T = TypeVar("T")
# How long a read waits for a running cell to end, or to await something.
_BUSY_S = 5
_MAX_RESULTS = 1000
# The latest is last.
OPEN: list[Share] = []


class Share:
    """One open share: it stays connected to the daemon, answers agents' requests, and shows their cells."""

    def __init__(self, owner: Session, offer: Offer) -> None:
        self.owner = owner
        self.offer = offer
        self.results: dict[str, Any] = {}
        self.cells: dict[str, errands.AgentCell] = {}
        self.control = Control(background.loop())
        self._session = background.companion(owner, "agent.share")
        self._id = os.urandom(8).hex()
        self._cells_loop = _loop_of_cells()
        self._approval_cards = ApprovalCards(partial(answer_as_operator, self._session), self._redraw)
        self._approvals: list[ApprovalRequest] = []
        self._answering: set[asyncio.Task[None]] = set()
        self._ready: concurrent.futures.Future[None] = concurrent.futures.Future()
        # Before it serves, since the first request may come ahead of the next line.
        OPEN.append(self)
        self._serving = background.start(background.keep_up(self._session, self._serve, self._lost))
        try:
            self._ready.result()
        except BaseException:
            self.stop()
            raise
        self._redraw()

    @property
    def is_open(self) -> bool:
        return self in OPEN

    def stop(self) -> None:
        """Stop sharing, and answer no more requests.

        It may be called from any thread, also by the garbage collector.
        """
        try:
            OPEN.remove(self)
        except ValueError:
            return  # It has been stopped already.
        self._serving.cancel()
        background.start(self._end())

    async def _end(self) -> None:
        await self._session.close()
        self._approvals = []
        self.control.end(self._sections())

    async def _serve(self) -> None:
        notebook = Path(os.environ.get("JPY_SESSION_NAME", "")).name or "process"
        await self._session.request(people.Share(self._id, f"{notebook} {os.getpid()}"), self._on_event)

    def _lost(self, error: McpError) -> None:
        """Handle the loss of the daemon: fail the start if that is still awaited, and drop the waiting approvals."""
        if not self._ready.done():
            self._ready.set_exception(error)
        self._approvals = []
        self._redraw()

    def _on_event(self, event: events.AnyEvent) -> None:
        """Handle an event from the daemon: show an agent's cell or approvals, or start answering a request."""
        match event:
            case events.Ready() if not self._ready.done():
                self._ready.set_result(None)
            case events.NotebookAsked(_, errands.ShowCell(cell)):
                self.cells[cell.id] = cell
                self._redraw()
            case events.NotebookAsked(_, errands.ShowApprovals(waiting)):
                self._approvals = waiting
                self._redraw()
            case events.NotebookAsked(ticket, request):
                task = asyncio.create_task(self._answer(ticket, request))
                self._answering.add(task)
                task.add_done_callback(self._answering.discard)

    async def _answer(self, ticket: str, request: errands.NotebookRequest) -> None:
        """Carry out a request, and send the daemon its result or its failure."""
        answer = people.AnswerNotebookRequest(self._id, ticket)
        try:
            answer.variables = await self._do(request)
        except McpError as error:
            answer.failure = Failure.of(error, str(error))
        except Exception as error:
            # Not its message, which may quote what is not shared.
            cause = getattr(error, "strerror", None) or type(error).__name__
            message = f"The notebook could not do that: {cause}. Try again."
            answer.failure = Failure.of(McpConnectionError(message), message)
        with contextlib.suppress(McpError):
            await self._session.request(answer)

    async def _do(self, request: errands.NotebookRequest) -> list[errands.SharedVariable]:
        """Carry out one request: list the variables, write one to a file, or take the values that an agent has put."""
        if self.owner.closed:
            self.stop()
        if not self.is_open:
            raise McpConnectionError("The notebook has stopped sharing. Ask the user to run `agent.share` again.")
        match request:
            case errands.ListVariables(name):
                return self.offer.listing(name)
            case errands.SendVariable(name, path):
                await self._between_statements(partial(self._write, name, Path(path)))
            case errands.TakeValues(path, secrets):
                RECEIVED.add(secrets)
                self.take(await asyncio.to_thread(transfer_files.read_untrusted, Path(path)))
        return []

    def _write(self, name: str, path: Path) -> None:
        parts = self.offer.parts_of(name)
        self.offer.refuse_secrets(name, parts)
        transfer_files.write(parts, path)

    def take(self, values: dict[str, Any]) -> None:
        """Store the values that an agent has put, up to `_MAX_RESULTS` names."""
        if len(self.results.keys() | values.keys()) > _MAX_RESULTS:
            raise McpArgumentError(f"A notebook takes at most {_MAX_RESULTS:,} names. Put the values in one dict.")
        self.results.update(values)
        self._redraw()

    async def _between_statements(self, read: Callable[[], T]) -> T:
        """Run `read` on the cells' own loop, so that no cell is halfway through changing the value.

        Times out if that is busy.
        """
        if self._cells_loop is None:
            return await asyncio.to_thread(read)
        outcome: concurrent.futures.Future[T] = concurrent.futures.Future()

        def attempt() -> None:
            if outcome.set_running_or_notify_cancel():
                try:
                    outcome.set_result(read())
                except Exception as error:
                    outcome.set_exception(error)

        self._cells_loop.call_soon_threadsafe(attempt)
        waiting = asyncio.wrap_future(outcome)
        await asyncio.wait([waiting], timeout=_BUSY_S)
        if outcome.cancel():
            raise McpTimeoutError(
                "The notebook is busy running a cell, which may be changing its variables, so nothing was read. "
                "Try again in a while, or ask the user."
            )
        return await waiting

    def _redraw(self) -> None:
        if self.is_open:
            self.control.show(self._sections())

    def _sections(self) -> list[Section]:
        """Build the share's display: its state, waiting approvals, the agent's cells, and its results."""

        async def stop(entries: object) -> None:
            self.stop()

        if not self.is_open:
            heading = view.offer_card(self.offer, Text("stopped", "muted"), None)
        else:
            state = (
                Text("open to agents", "good")
                if self.cells
                else Text("waiting for `codemode serve --notebook`", "muted")
            )
            heading = view.offer_card(self.offer, state, Button("Stop sharing", stop))
        sections = [
            Section("", [heading]),
            Section("", self._approval_cards.cards(self._approvals)),
            view.cells_section(list(self.cells.values()), is_open=self.is_open),
            view.results_section(self.results),
        ]
        return [section for section in sections if section.cards]


def _loop_of_cells() -> asyncio.AbstractEventLoop | None:
    """Return the event loop that runs the notebook's cells, or None in a script, whose loop may never run again."""
    with contextlib.suppress(RuntimeError):
        if front_end.kernel():
            return asyncio.get_running_loop()
    return None
