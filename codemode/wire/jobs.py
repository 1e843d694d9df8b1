"""The messages about jobs that a client and the daemon exchange."""

from typing import Annotated, Any, Literal

import msgspec

from codemode.values import Value

Verdict = Literal["ran", "notRun", "skip"]
Version = Annotated[str, msgspec.Meta(max_length=64)]
# Begins the key of a row that is known by its content.
UNKEYED = "\x1f"


class RunId(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """One run of a job. The client chooses the number."""

    job: Annotated[str, msgspec.Meta(min_length=1, max_length=200)]
    number: Annotated[int, msgspec.Meta(gt=0, le=2**62)]


class RunStart(msgspec.Struct):
    """What the daemon tells a run as it begins: the job's state, and what earlier runs left unsettled."""

    # False if the job is new, or is a recurring one that starts afresh.
    resumes: bool
    state: dict[str, Any]
    unknown: int = 0
    failed: int = 0


class RunEnd(msgspec.Struct):
    """What the job holds once a run has ended, from this run and earlier ones."""

    finished: bool
    unknown: int = 0
    failed: int = 0
    not_sent: int = 0


class Finding(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """What a `confirm` function found out about the unknown write `call_id`."""

    call_id: int
    ran: bool
    # As a server would have written it.
    result: Any = None


class HeldWrite(msgspec.Struct, frozen=True):
    """A write that an earlier run left unknown, as its caller's `confirm` may see it."""

    call_id: int
    arguments: dict[str, Any]


class RowInput(msgspec.Struct, array_like=True, gc=False):
    """One row of an `agent.map`."""

    key: str
    content: Any


class RowStart(msgspec.Struct, array_like=True, gc=False):
    """What a job knows of a row. The `value` of a finished one is what its function returned."""

    id: int
    finished: bool = False
    changed: bool = False
    value: Any = None
    time: float = 0
    # It has finished, and the function has changed since it last had a row to run.
    by_other_code: bool = False


class RowEnd(msgspec.Struct, array_like=True, gc=False):
    id: int
    value: Any


class OnceValue(msgspec.Struct):
    found: bool
    value: Any = None


class JobSummary(Value, kw_only=True):
    """One job. `time` is when its latest run began, and `source` is the notebook or script of that run."""

    name: str
    profile: str | None
    time: str
    running: bool
    done: int
    failed: int
    unknown: int
    under_way: int
    user: str | None
    finished: bool = False
    finished_at: str | None = None
    source: str | None = None
    recurring: bool = False
    not_sent: int = 0
    skipped: int = 0
    # Why its latest run was stopped, until that is accepted.
    stopped: str | None = None


class JobCall(Value):
    """One call of a job. `key` is its own, or that of its row. `id` is what `settle` takes."""

    server: str
    tool: str
    arguments: dict[str, Any]
    time: str
    error: str | None
    id: int = 0
    state: str = "unknown"
    key: str | None = None


class JobDetails(JobSummary, kw_only=True):
    unknown_calls: list[JobCall]
    failed_calls: list[JobCall]
    not_sent_calls: list[JobCall] = msgspec.field(default_factory=list)
