"""The notebooks that share variables, and the requests that agents send to them."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from codemode.errors import McpConnectionError, McpNotFoundError, McpTimeoutError
from codemode.wire.errands import AgentCell, NotebookRequest, SharedVariable
from codemode.wire.events import Event, NotebookAsked
from codemode.wire.people import AnswerNotebookRequest
from codemode_daemon.clients.host_channel import HostChannel

# How long after its start a daemon expects the notebooks of the one before it to come back.
_RETURN_S = 2.5
_NOBODY = (
    "No notebook is sharing anything under this config: none has begun to, or it was closed or restarted. "
    'Ask the user to run `agent.share("name")` in theirs.'
)


@dataclass
class NotebookState:
    """The state of a client whose kernel works beside the notebooks."""

    folder: Path
    # The notebook that it last read from, which gets what it puts.
    last_read: str | None = None
    running: AgentCell | None = None


class Notebook:
    def __init__(self, share: str, label: str, emit: Callable[[Event], None]) -> None:
        self.id = share
        self.label = label
        self.channel = HostChannel(emit, approvals=False, questions=False, traces=False)

    def tell(self, request: NotebookRequest) -> None:
        self.channel.emit(NotebookAsked("", request))

    async def ask(self, request: NotebookRequest, timeout_s: float) -> list[SharedVariable]:
        """Send the notebook a request, and return the variables in its answer.

        Raises its error, or why it did not answer.
        """
        try:
            async with asyncio.timeout(timeout_s):
                answer: AnswerNotebookRequest | None = await self.channel.ask(
                    lambda ticket: NotebookAsked(ticket, request)
                )
        except TimeoutError:
            raise McpTimeoutError(
                f"The notebook ({self.label}) is busy or frozen, and did not answer in {timeout_s:g} s. "
                "Try again, or ask the user to let its cell finish."
            ) from None
        if answer is None:
            raise McpConnectionError(
                f"The notebook ({self.label}) was closed or restarted, or stopped sharing, before it answered. "
                "Ask the user to run `agent.share` again."
            )
        if answer.failure:
            raise answer.failure.error()
        return answer.variables


class Notebooks:
    def __init__(self) -> None:
        # The latest is last.
        self.open: dict[str, Notebook] = {}
        self._some, self._none = asyncio.Event(), asyncio.Event()
        self._none.set()
        self._started = time.monotonic()

    @contextlib.contextmanager
    def sharing(self, notebook: Notebook) -> Iterator[None]:
        """Register a notebook as open, inside the block."""
        self.open[notebook.id] = notebook
        self._some.set()
        self._none.clear()
        try:
            yield
        finally:
            notebook.channel.close()
            if self.open.get(notebook.id) is notebook:
                del self.open[notebook.id]
            if not self.open:
                self._some.clear()
                self._none.set()

    async def expected(self) -> list[Notebook]:
        """Return the open notebooks, the latest first.

        A daemon that has just started first gives them time to reconnect.
        """
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(max(self._started + _RETURN_S - time.monotonic(), 0)):
                await self._some.wait()
        return list(reversed(self.open.values()))

    async def required(self) -> list[Notebook]:
        """Return the sharing notebooks. Raises McpNotFoundError if there is none."""
        notebooks = await self.expected()
        if not notebooks:
            raise McpNotFoundError(_NOBODY)
        return notebooks

    async def all_closed(self) -> None:
        await self._none.wait()

    def tell(self, request: NotebookRequest) -> None:
        for notebook in self.open.values():
            notebook.tell(request)
