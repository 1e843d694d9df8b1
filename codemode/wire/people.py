"""The operations that bring a person in: sharing a notebook, answering for a call, and watching the daemon."""

from typing import Annotated, Any, Literal

import msgspec

from codemode.values import McpInputRequest
from codemode.wire.errands import AgentCell, SharedVariable
from codemode.wire.failures import Failure
from codemode.wire.operations import Op

# The notebook's side


class Share(Op[None]):
    """Stays open, and brings `NotebookAsked` events. `label` names the notebook to the agent."""

    kind = "share"
    repeatable = False
    id: str
    label: str


class AnswerNotebookRequest(Op[None]):
    """A sharing notebook's answer to a `NotebookAsked` event."""

    kind = "finish_errand"
    repeatable = False
    share: str
    ticket: str
    variables: list[SharedVariable] = msgspec.field(default_factory=list)
    failure: Failure | None = None


# The agent's side


class JoinNotebook(Op[None]):
    """Lets this client's kernel reach what is shared. Values cross as files in `folder`."""

    kind = "join_notebook"
    folder: str


class ReportCell(Op[None]):
    """Shows an agent's cell in the sharing notebook. The daemon removes read-only tools from its `writes`."""

    kind = "report_cell"
    cell: AgentCell


class ListShared(Op[list[SharedVariable]]):
    kind = "list_shared"


class GetShared(Op[str]):
    """Gives the path of a file that holds the value. The caller removes it."""

    kind = "get_shared"
    name: Annotated[str, msgspec.Meta(max_length=1000)]


class PutShared(Op[None]):
    kind = "put_shared"
    file: Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{32}\Z")]


class ApproveRows(Op[None]):
    """Asks once about all the calls that a `map` is about to make. Each then passes for the rest of the cell."""

    kind = "approve_rows"
    repeatable = False
    server: str
    tool: str
    rows: list[dict[str, Any]]
    check: bool = True


class JobsOfCell(Op[list[str]]):
    """Names the jobs in which a cell of the same user made calls, also if its host has ended since."""

    kind = "jobs_of_cell"
    cell: str


# Answering, and watching


class AnswerOwnApproval(Op[None]):
    """Answers the `ApprovalWanted` that came with one of this client's own calls."""

    kind = "approve_own"
    id: str
    verdict: bool | Literal["cell"]
    reason: str = ""


class WaitingQuestion(msgspec.Struct):
    """A call that waits for answers, with all that it takes to continue it."""

    client: str
    profile: str | None
    user: str | None
    server: str
    tool: str
    method: str
    arguments: dict[str, Any]
    requests: list[McpInputRequest]


class ListQuestions(Op[list[WaitingQuestion]]):
    kind = "questions"


class Activity(msgspec.Struct, frozen=True):
    """A mark for each part of the daemon's state, which differs from an earlier one if that part may have changed."""

    servers: int = 0
    waiting: int = 0
    jobs: int = 0


class AwaitActivity(Op[Activity]):
    kind = "await_activity"
    repeatable = False
    seen: Activity = Activity()
