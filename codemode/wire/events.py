"""The events that the daemon sends while a request is open."""

from typing import Any, Literal

import msgspec

from codemode.values import ApprovalRequest, McpInputRequest
from codemode.wire.errands import NotebookRequest
from codemode.wire.failures import Failure


class Event(msgspec.Struct, tag=True, array_like=True):
    pass


class Progress(Event):
    progress: float | int
    total: float | int | None
    message: str | None


class Waiting(Event):
    """The call waits for a person, a slot, or a rate limit or its next try. With no `cause`, it waits no longer."""

    cause: Literal["approval", "slot", "limit"] | None
    # For `WithdrawCall`. Only a call that cannot have run has one.
    ticket: str | None = None


class RetryWanted(Event):
    """The server answered with this error. `JudgeRetry` says whether to try again."""

    ticket: str
    failure: Failure


class Ready(Event):
    """The host is attached, and will receive every event from now on."""


class ApprovalWanted(Event):
    ticket: str
    request: ApprovalRequest
    # Set where it goes to the caller itself: what to say if that has nobody to ask.
    advice: str = ""


class LeftToOperator(Event):
    """A call of the host's kernel waits for an approval that the host is not asked for."""

    advice: str


class NotebookAsked(Event):
    """A request for a sharing notebook. One with a ticket is answered by `AnswerNotebookRequest`."""

    ticket: str
    errand: NotebookRequest


class AnswersWanted(Event):
    ticket: str
    server: str
    tool: str
    requests: list[McpInputRequest]


class Resolved(Event):
    """The exact names of a traced call."""

    server: str
    tool: str


class SpanWanted(Event):
    """A cell makes a call. The ticket's answer is the trace context of the span that the host starts for it."""

    ticket: str
    number: int
    method: str
    server: str
    tool: str


class SpanEnded(Event):
    number: int
    error: str | None


class Withdrawn(Event):
    ticket: str


AnyEvent = (
    Progress
    | Waiting
    | RetryWanted
    | Ready
    | ApprovalWanted
    | LeftToOperator
    | NotebookAsked
    | AnswersWanted
    | Resolved
    | SpanWanted
    | SpanEnded
    | Withdrawn
)


class _Holder(msgspec.Struct, array_like=True):
    event: AnyEvent


def read_event(data: Any) -> AnyEvent:
    """Convert a frame's data to the event that it describes."""
    # msgspec remembers how to read a struct, but would work the union out afresh each time.
    return msgspec.convert((data,), _Holder).event
