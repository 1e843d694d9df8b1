"""The types that every stage of the pipeline works with: the call, its target, and their shared context."""

import contextlib
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from typing import Any, Literal, Protocol

import msgspec

from codemode.config.models import ServerEntry
from codemode.contracts.answer import Answer
from codemode.contracts.contract import NO_CONTRACT, Contract
from codemode.delivery.decide import Delivery, Evidence, decide
from codemode.delivery.outcome import Outcome, State, attach
from codemode.jobs.calls import Sending
from codemode.wire.events import Progress, Waiting
from codemode.wire.operations import CallOptions
from codemode.wire.receipts import Receipt
from codemode_daemon.calls.clock import Clock
from codemode_daemon.calls.journal import JournalEntry
from codemode_daemon.calls.replies import Reply
from codemode_daemon.calls.waits import Waits
from codemode_daemon.clients.client import Caller
from codemode_daemon.jobs.open_job import OpenJob
from codemode_daemon.policy.effects import Effect
from codemode_daemon.policy.exposure import ExposedTool
from codemode_daemon.runtime.masking import mask
from codemode_daemon.servers.server import Server
from codemode_daemon.transports.connection import Connection

TOOL_CALL = "tools/call"


class Call(msgspec.Struct, frozen=True, gc=False):
    """What is being called. `resolve` gets the caller's spellings, and passes on real names and final arguments."""

    server: str
    tool: str
    method: str
    arguments: dict[str, Any]
    options: CallOptions = CallOptions()
    positional: Sequence[Any] = ()
    # What a later round adds to the request: the server's state, and the answers to its questions.
    continuation: dict[str, Any] | None = None
    meta: dict[str, Any] | None = None
    # Its place in a job, where it is written down before it is sent.
    in_job: tuple[OpenJob, Sending] | None = None


class Target(msgspec.Struct, frozen=True, gc=False):
    """Where a call goes, under the settings that apply to it."""

    server: Server
    tool: ExposedTool
    entry: ServerEntry
    # For jobs, retries and plans. Guards go by the tool alone.
    writes: bool = False
    contract: Contract = NO_CONTRACT

    @classmethod
    def of_tool(cls, server: Server, tool: ExposedTool, options: CallOptions) -> "Target":
        """Build the target of a tool's call: whether it counts as a write, and the contract that applies."""
        writes = tool.effect is not Effect.READ and not options.read_only
        contract = tool.contract.under_option(options.contract, server.name, tool.real.name)
        return cls(server, tool, server.usable_entry(), writes, contract)

    @property
    def is_harmless(self) -> bool:
        """Whether, by its server's word or the config's, running it twice does no harm."""
        return self.tool.effect is Effect.READ or (self.tool.real.annotations or {}).get("idempotentHint") is True


class Pausable(Protocol):
    """Something that a call lets go of while it waits for a person: its clock, or its slot."""

    def pause(self) -> None: ...

    async def resume(self, *, urgently: bool) -> None: ...


class StartedRequest(Protocol):
    """A request that is with its server. `call` is as it was sent."""

    call: Call
    connection: Connection
    # By `time.monotonic`.
    sent_at: float


class Attempt:
    """One try of a call, from the moment that it may be sent."""

    __slots__ = ("answer", "connection", "delivery", "earlier", "outcome")

    def __init__(self, earlier: Outcome | None = None) -> None:
        self.earlier = earlier
        # `Send` writes these two, and `decide_outcome` the others.
        self.delivery = Delivery.NOT_SENT
        self.connection: Connection | None = None
        self.answer: Answer | None = None
        self.outcome: Outcome | None = None

    @property
    def cannot_have_run(self) -> bool:
        """Whether neither this try nor an earlier one can have done anything."""
        return self.delivery is Delivery.NOT_SENT and not (self.earlier and self.earlier.state is State.UNKNOWN)

    def conclude(self, error: BaseException, *, writes: bool = True) -> Outcome:
        """Decide this try's outcome from `error`, unless it is decided already.

        Attach it to the error, and return it.
        """
        if self.outcome is None:
            self.outcome = decide(Evidence(self.delivery, writes, error=error, earlier=self.earlier))
        attach(error, self.outcome)
        return self.outcome


class Tries:
    """What all the tries of a call add up to."""

    __slots__ = ("has_left", "may_have_run", "retries_used", "vouched_for")

    def __init__(self) -> None:
        self.has_left = False
        # How often the tool may have been run from its start.
        self.may_have_run = 1
        self.retries_used = 0
        # The repeats that rest on the caller's word alone, such as its `retry_if`. Guards count each.
        self.vouched_for = 0


class Context:
    """What the stages of one call share. Whatever only one of them needs, it keeps to itself."""

    __slots__ = (
        *("_waited", "_waits", "attempt", "caller", "checks", "clock", "entry", "holds", "on_server_output"),
        *("outlives_caller", "resolved", "started", "target", "tries"),
    )
    # Each is set by the stage that its comment names, for the stages after it.
    entry: JournalEntry  # WriteJournal
    resolved: Call  # resolve
    target: Target  # resolve
    clock: Clock  # deadline

    def __init__(self, caller: Caller, waits: Waits | None = None) -> None:
        # Replaced when a parked call resumes.
        self.caller = caller
        self.attempt = Attempt()
        self.tries = Tries()
        # Any stage may add to these.
        self.holds: list[Pausable] = []
        self.checks: list[Callable[[], Awaitable[None]]] = []
        # Called before any of the server's words go to the caller.
        self.on_server_output: Callable[[], None] | None = None
        # A job's call goes on even if its caller does not.
        self.outlives_caller = False
        # Set where the shortcut has sent the call, and with it `entry`, `resolved` and `target`. `Send` takes it out.
        self.started: StartedRequest | None = None
        self._waits = waits or Waits()

    @contextlib.contextmanager
    def waiting(self, cause: Literal["approval", "slot", "limit"]) -> Iterator[None]:
        """Tell the caller that the call waits. If it gives up meanwhile, it can learn that nothing was sent."""
        ticket = secrets.token_hex(12) if self.attempt.cannot_have_run else None
        with self._waits.under(ticket):
            self.caller.emit(Waiting(cause, ticket))
            yield
        self.caller.emit(Waiting(None))

    @contextlib.asynccontextmanager
    async def paused(self, *, urgently: bool = False) -> AsyncIterator[None]:
        """Stop the call's clock and release its slot during the block.

        Pass `urgently` if the server is stuck until this call goes on. It then waits only briefly for a free slot,
        and after that exceeds `maxConcurrent`.
        """
        self._waited = True
        for hold in self.holds:
            hold.pause()
        yield
        for hold in self.holds:
            await hold.resume(urgently=urgently)

    async def recheck(self) -> None:
        """Have earlier stages check the call again. A stage that waited does this, as policy may have been edited."""
        self._waited = True
        while self._waited:
            self._waited = False
            for check in self.checks:
                await check()

    def progress(self, progress: float, total: float | None, message: str | None) -> None:
        """Restart the clock, and pass a server's progress on to the caller and its host."""
        if not self.started:
            self.clock.restart()
        if self.on_server_output:
            self.on_server_output()
        event = Progress(progress, total, message and mask(message, self.target.server.name)[:2000])
        self.caller.emit(event)
        if host := self.caller.client.host:
            host.emit(event)

    def notice(self, text: str, *, once: object = None) -> None:
        self.caller.client.notices.add(text, once=once)

    def end(self) -> None:
        """Drop what refers back to this. The cycles would keep the call's arguments until a collection."""
        self.checks.clear()
        self.on_server_output = None


def receipt_for(reply: Reply, target: Target, method: str = TOOL_CALL) -> Receipt:
    """Build the receipt that goes to the caller beside a result."""
    has_pages = method == TOOL_CALL and target.tool.has_pages
    return Receipt(target.tool.labels, reply.outcome, has_pages, target.contract.table, reply.planned, reply.memory)


Next = Callable[[Call, Context], Awaitable[Reply]]


class Stage(Protocol):
    async def __call__(self, send: Next, call: Call, context: Context, /) -> Reply:
        """Do one job, before or after `await send(call, context)`, which runs the stages that follow."""
