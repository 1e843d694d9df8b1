"""Everything that a client can ask of the daemon. An operation's fields are its arguments, and `Op[R]` gives an R."""

from typing import Annotated, Any, ClassVar, Generic, Literal, TypeVar, get_args

import msgspec

from codemode.contracts.contract import Contract
from codemode.contracts.terms import Terms
from codemode.values import (
    ApprovalRequest,
    CallRecord,
    CatalogEntry,
    DatedChanges,
    Finding,
    McpServersResult,
    McpServerStatus,
    McpToolsResult,
    OtherHit,
    Prompt,
    Resource,
    ResourceTemplate,
    SearchResult,
    ServerInfo,
    Skill,
)
from codemode.wire import jobs
from codemode.wire.jobs import RunId
from codemode.wire.receipts import Answered, Planned, Receipt

R = TypeVar("R")
CallMethod = Literal["tools/call", "resources/read", "prompts/get"]
Positive = Annotated[int, msgspec.Meta(gt=0)]


class Op(msgspec.Struct, Generic[R], omit_defaults=True):
    """The base of all operations. A subclass's fields are its arguments, and `R` is the type of its result."""

    # Its name in a frame.
    kind: ClassVar[str]
    # Whether it may be sent again when the daemon goes away without an answer.
    repeatable: ClassVar[bool] = True
    result_type: ClassVar[Any]

    def __init_subclass__(cls) -> None:
        """Take the subclass's `result_type` from the `R` in its `Op[R]`."""
        super().__init_subclass__()
        cls.result_type = get_args(cls.__orig_bases__[0])[0]  # type: ignore[attr-defined]


# Hello, Status and Stop keep their bytes in every version, so that any client can greet, query and replace any daemon.


class Greeting(msgspec.Struct):
    version: str


class Hello(Op[Greeting], omit_defaults=False):
    """The first message on a link. On a profile's socket the link is told who it is, and most of this is ignored."""

    kind = "hello"
    version: str
    client: str = ""
    name: str = ""
    profile: str | None = None
    # The config was named, or is the user's own, so it needs no `codemode trust`.
    named: bool = False
    folder: str = "/"
    environ: dict[str, str] = {}
    servers: dict[str, Any] = {}
    # Private servers that are gone. Their names are not used again, or an old handle would reach a new server.
    disconnected: set[str] = set()
    # Whom `serve --http` speaks for.
    user: str | None = None


class DaemonStatus(msgspec.Struct, rename="camel"):
    running: bool
    pid: int
    version: str
    config_path: str
    log_path: str
    clients: int
    connections: int
    calls: int


class Status(Op[DaemonStatus]):
    kind = "status"


class Stop(Op[bool]):
    kind = "stop"
    if_idle: bool = False


class Stay(Op[int]):
    """Keeps the daemon running even while it is unused, and returns its process id."""

    kind = "stay"


# Calls


class CallOptions(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    check: bool = True
    timeout_ms: float | None = None
    retries: Annotated[int, msgspec.Meta(ge=0)] = 0
    # The caller has a `retry_if`, and answers `RetryWanted`.
    judges_retries: bool = False
    run: RunId | None = None
    # It is a resend: it replaces an identical call of its run whose result the caller never received.
    again: bool = False
    # A write is only to be described, in its receipt.
    planning: bool = False
    # The name by which `WithdrawBatch` finds it.
    batch: str | None = None
    # The caller's span, as `traceparent` and `tracestate`, for the server.
    trace: dict[str, str] | None = None
    # By tool pattern: terms that go before those of the config. False turns off the contract that we ship.
    contract: dict[str, Terms] | bool | None = None
    # The caller vouches that it only reads. Guards take no notice of this.
    read_only: bool = False
    # It may have run under a daemon that has gone, so it is only sent if a repeat does no harm.
    is_repeat: bool = False
    # For its job: whether to leave it out; the caller's key; its row of an `agent.map`; its task's previous call.
    fresh: bool = False
    key: str | None = None
    row: int | None = None
    after: int = 0
    # What the caller's `confirm` found out, after the job had held this call back.
    finding: jobs.Finding | None = None
    # What made `key`, for a row of `tool.map`: its columns, or its function. The job notices when that changes.
    key_scheme: str | None = None


class MakeCall(Op[Receipt]):
    """Calls a tool, reads a resource or gets a prompt. The result is the frame's body, as the server wrote it."""

    kind = "call"
    repeatable = False
    server: str
    tool: str
    method: CallMethod = "tools/call"
    positional: list[Any] = []
    named: dict[str, Any] = {}
    options: CallOptions = CallOptions()
    # With these it continues the call that asked, and starts none.
    input_responses: dict[str, Any] = {}


class JudgeRetry(Op[None]):
    """Answers a `RetryWanted` event with the verdict of the caller's `retry_if`."""

    kind = "judge_retry"
    ticket: str
    retry: bool


class WithdrawBatch(Op[None]):
    """Cancels those calls of a batch that have not reached their server, as not sent."""

    kind = "withdraw"
    batch: str


class WithdrawCall(Op[bool]):
    """Ends the call that was waiting under this ticket, and gives whether it is certain never to have been sent."""

    kind = "withdraw_call"
    ticket: str


class ListResources(Op[list[Resource]]):
    kind = "resources"
    server: str


class ListResourceTemplates(Op[list[ResourceTemplate]]):
    kind = "resource_templates"
    server: str


class ListPrompts(Op[list[Prompt]]):
    kind = "prompts"
    server: str


class ChangeMark(msgspec.Struct, frozen=True):
    """How many changes a subscription has announced. `feed` names it, and is empty where there is none."""

    feed: str = ""
    changes: int = 0


class AwaitChange(Op[ChangeMark]):
    """Waits for a later mark than `seen`, or gives `seen` if its subscription ends. Without one, it subscribes."""

    kind = "await_change"
    server: str
    uri: str
    seen: ChangeMark = ChangeMark()


class CheckQuestion(Op[None]):
    """Fails unless a call still waits on one of these requests."""

    kind = "check_question"
    requests: list[str]


class ReadJournal(Op[list[CallRecord]]):
    """Returns the latest journal entries that have the given user, cell and job."""

    kind = "calls"
    limit: Annotated[int, msgspec.Meta(gt=0, le=10**6)] = 1000
    unfinished: bool = False
    user: str | None = None
    cell: str | None = None
    job: str | None = None


class ListApprovals(Op[list[ApprovalRequest]]):
    kind = "approvals"


class Approve(Op[None]):
    kind = "approve"
    id: str
    verdict: bool | Literal["cell"]
    # For the caller of a call that is refused.
    reason: str = ""


class FetchNotices(Op[None]):
    """Asks for nothing. Waiting notices come with every reply, so this fetches them."""

    kind = "notices"


class Mask(Op[list[Any]]):
    """Gives JSON values back with the secrets that the daemon knows masked, for a file that will be shared."""

    kind = "mask"
    server: str
    values: list[Any]


# Jobs


class BeginRun(Op[jobs.RunStart]):
    """Begins a run of a job. `process` tells a client's processes apart.

    With `resumes`, the run must still be its job's latest.
    """

    kind = "begin_run"
    run: RunId
    process: str
    resumes: bool = False
    recurring: bool = False
    resend_failed: bool = True
    # The notebook or script.
    source: Annotated[str, msgspec.Meta(max_length=1000)] | None = None
    # The job has a made-up name, as an unnamed plan's has, and is pruned in time.
    temporary: bool = False


class EndRun(Op[jobs.RunEnd]):
    """Ends a run. `complete` says that its code raised nothing, and that its client knows of nothing left to do."""

    kind = "end_run"
    run: RunId
    complete: bool
    state: dict[str, Any] | None = None


class RecallCalls(Op[Answered]):
    """Answers those rows of a `map` that its job remembers as done. Nothing is sent to a server.

    With `vet`, it answers none, and fails if one of them would stop the job.
    """

    kind = "recall"
    # Each answer is given once in a run.
    repeatable = False
    server: str
    tool: str
    options: CallOptions
    rows: list[dict[str, Any]]
    keys: list[str] | None = None
    vet: bool = False


class BeginRows(Op[list[jobs.RowStart]]):
    """Registers some rows of an `agent.map` with its job. `step` tells the job's maps apart."""

    kind = "begin_rows"
    run: RunId
    step: str
    rows: list[jobs.RowInput]
    # A digest of what the map's function does.
    version: jobs.Version | None = None


class VetRows(Op[None]):
    """Fails if a new row of `step` looks like an earlier one under another key. It follows the last `BeginRows`."""

    kind = "vet_rows"
    run: RunId
    step: str


class VetChanges(Op[None]):
    """Fails if a map, whose rows `RecallCalls` found all finished and changed, seems to be another step for them."""

    kind = "vet_changes"
    run: RunId
    batch: str


class EndRows(Op[None]):
    kind = "end_rows"
    run: RunId
    rows: list[jobs.RowEnd]


class Once(Op[jobs.OnceValue]):
    """Gives what `agent.once` stored in an earlier run; or, with `store`, stores `value`."""

    kind = "once"
    repeatable = False
    run: RunId
    name: str
    row: int | None = None
    after: int = 0
    store: bool = False
    value: Any = None
    # The ids of the calls that were made to get `value`.
    calls: list[int] = []


class ApprovePlan(Op[None]):
    """Puts planned calls to the guards together, so that a person is asked once for all of them."""

    kind = "approve_plan"
    run: RunId
    calls: list[Planned]


# An owner names any job, by its profile and user. Any other client reaches only its own.


class ListJobs(Op[list[jobs.JobSummary]]):
    kind = "jobs"


class ShowJob(Op[jobs.JobDetails]):
    kind = "job"
    name: str
    profile: str | None = None
    user: str | None = None


class ListJobCalls(Op[list[jobs.JobCall]]):
    """Gives some of the calls whose ids are above `after`, and none once there are no more."""

    kind = "job_calls"
    name: str
    profile: str | None = None
    user: str | None = None
    after: int = 0


class SettleCalls(Op[None]):
    """Records how some calls really ended: all of them, or none. `result` is as a server would have written it."""

    kind = "settle"
    repeatable = False
    name: str
    ids: list[Annotated[int, msgspec.Meta(ge=0, le=2**62)]]
    verdict: jobs.Verdict
    result: Any = None
    profile: str | None = None
    user: str | None = None


class AcceptJob(Op[str | None]):
    """Lets a job that was stopped go on. Gives what was accepted, if anything."""

    kind = "accept_job"
    name: str
    profile: str | None = None
    user: str | None = None


class RetryJob(Op[int]):
    """Has a job's unknown calls sent again, and gives how many there were."""

    kind = "retry_job"
    name: str
    profile: str | None = None
    user: str | None = None


class ForgetReads(Op[int]):
    kind = "forget_reads"
    name: str
    profile: str | None = None
    user: str | None = None


class RemoveJob(Op[None]):
    kind = "remove_job"
    name: str
    profile: str | None = None
    user: str | None = None


# Servers


class ListServers(Op[McpServersResult]):
    kind = "servers"
    check: bool = False


class Reload(Op[McpServersResult]):
    kind = "reload"


class GetInfo(Op[ServerInfo]):
    kind = "info"
    server: str


class Ping(Op[bool]):
    kind = "ping"
    server: str


class ReadLogs(Op[str]):
    kind = "logs"
    server: str


class Restart(Op[McpServerStatus]):
    kind = "restart"
    server: str


class Disconnect(Op[str]):
    """Gives the server's exact name."""

    kind = "disconnect"
    server: str


class Connect(Op[str]):
    """Adds a private server, and gives its name."""

    kind = "connect"
    entry: dict[str, Any]


class Goodbye(Op[None]):
    """Ends the private servers. Closing the last link does so too, but cannot be waited for."""

    kind = "goodbye"


# Tools


class ListTools(Op[McpToolsResult]):
    kind = "tools"
    server: str


class ReadCatalog(Op[list[CatalogEntry]]):
    """Returns the stored listings. `discover` first lists the servers never seen, and `fresh` lists all."""

    kind = "catalog"
    server: str | None = None
    discover: bool = False
    fresh: bool = False


class GetTool(Op[CatalogEntry]):
    """Returns one tool from a fresh listing. Unlike `ListTools`, it does not mark changes as seen."""

    kind = "tool"
    server: str
    tool: str
    retries: Annotated[int, msgspec.Meta(ge=0)] = 0


class GetContract(Op[Contract]):
    """Returns a tool's contract, by the stored listing and a call's `contract` option. No server is contacted."""

    kind = "contract"
    server: str
    tool: str
    option: dict[str, Terms] | bool | None = None


class ListChanges(Op[list[DatedChanges]]):
    kind = "changes"
    server: str | None = None


class Pin(Op[list[McpToolsResult]]):
    """Accepts the tools as they are now, and gives how that differs from what was pinned."""

    kind = "pin"
    server: str | None = None


class ReviewPolicy(Op[list[Finding]]):
    """Gives the restrictions that restrict nothing, judged by the stored listings."""

    kind = "review"


class Search(Op[SearchResult]):
    kind = "search"
    queries: Annotated[list[str], msgspec.Meta(max_length=50)]
    limit: Positive = 5


class SearchOthers(Op[list[OtherHit]]):
    """Searches resources, prompts and the skills that this client's cells can call."""

    kind = "search_others"
    queries: Annotated[list[str], msgspec.Meta(max_length=50)]


# Skills


class SaveSkill(Op[Skill]):
    kind = "save_skill"
    source: str


class LoadSkill(Op[str]):
    """Gives its source. A cell thereby receives the labels that the skill's author had."""

    kind = "load_skill"
    name: str


class NameSkills(Op[list[str]]):
    """Returns the names of the skills that the caller can call; or, with `for_cells`, that its cells can."""

    kind = "name_skills"
    for_cells: bool = False


class ListSkills(Op[list[Skill]]):
    kind = "skills"


class AcceptSkill(Op[None]):
    """Accepts a draft skill, provided that it is still as it was listed."""

    kind = "accept_skill"
    skill: Skill


class RemoveSkill(Op[None]):
    kind = "remove_skill"
    skill: Skill


# Sign-in and secrets


class StartSignIn(Op[str | None]):
    """Gives the address to send the person to, if one is needed."""

    kind = "sign_in"
    server: str
    # Begin none if the server has our token, and has not asked for more scopes.
    unless_signed_in: bool = False


class AwaitSignIn(Op[None]):
    kind = "sign_in_wait"
    server: str


class FinishSignIn(Op[None]):
    kind = "sign_in_finish"
    server: str
    url: str


class SignOut(Op[None]):
    kind = "sign_out"
    server: str


class SetSecret(Op[None]):
    kind = "secret_set"
    name: str
    value: str


class RemoveSecret(Op[None]):
    kind = "secret_remove"
    name: str


class ListSecrets(Op[list[str]]):
    kind = "secret_list"


# Hosting an agent's kernel


class OpenProfileSocket(Op[None]):
    """Listens in `folder` for links that are this same client, with a kernel's rights."""

    kind = "profile_socket"
    folder: str
    sandboxed: bool
    # By server: the only tools that exist for this client from now on.
    only: dict[str, list[str]] | None = None


# In the metadata of a kernel's `execute_request`: no notice waits, so the cell need not begin with `FetchNotices`.
NO_NOTICES = "codemode/noNotices"


class BeginCell(Op[bool]):
    """Marks this client's calls as belonging to this cell. Returns whether notices wait for its kernel."""

    kind = "begin_cell"
    cell: Annotated[str, msgspec.Meta(max_length=40)]


class CellCalls(msgspec.Struct):
    calls: list[CallRecord]
    # How many later ones there was no room for.
    left_out: int = 0


class EndCell(Op[CellCalls | None]):
    """Returns the cell's calls, or None if the cell began under another daemon."""

    kind = "end_cell"
    cell: str


class Host(Op[None]):
    """Stays open, and brings the events of this client's calls: progress and, if wanted, approvals and questions."""

    kind = "watch"
    repeatable = False
    approvals: bool = False
    questions: bool = False
    traces: bool = False


class ListSecretsToMask(Op[list[str]]):
    """Gives the secrets of the servers that this client has called, which a value from its kernel may hold."""

    kind = "secrets_to_mask"


class AnswerTicket(Op[None]):
    kind = "reply"
    ticket: str
    value: Any = None
