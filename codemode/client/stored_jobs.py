"""`agent.jobs`: what jobs remember, as data."""

from __future__ import annotations

import builtins
import json
from collections.abc import Iterable
from operator import index
from typing import TYPE_CHECKING, Any, Generic, TypeVar, get_args

from codemode.client.session import Session
from codemode.client.stored_values import as_tool_result
from codemode.client.sync import Mirrored
from codemode.errors import McpArgumentError
from codemode.wire import operations as ops
from codemode.wire.jobs import JobCall, JobSummary, Verdict

if TYPE_CHECKING:
    from pandas import DataFrame

T = TypeVar("T")
_JOB_COLUMNS = ("name", "finished", "time", "done", "failed", "unknown", "running", "source")
_MORE_JOB_COLUMNS = ("finished_at", "not_sent", "skipped", "under_way", "recurring", "stopped", "profile", "user")
_CALL_COLUMNS = ("id", "state", "server", "tool", "arguments", "key", "error")


class Records(list[T], Generic[T]):
    """A list that shows as a table, and has `to_frame()`."""

    def __init__(self, items: Iterable[T] = (), shown: tuple[str, ...] = (), more: tuple[str, ...] = ()) -> None:
        super().__init__(items)
        self._shown, self._more = shown, more

    def to_frame(self) -> DataFrame:
        """Return a pandas DataFrame with a row for each record."""
        from codemode.results.frames import import_pandas

        columns = [*self._shown, *self._more]
        rows = [[getattr(record, column) for column in columns] for record in self]
        frame: DataFrame = import_pandas().DataFrame(rows, columns=columns)
        return frame

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        from codemode.display.views import MAX_RECORDS_SHOWN, records

        rows = [[_text(getattr(record, column)) for column in self._shown] for record in self[:MAX_RECORDS_SHOWN]]
        return records(self._shown, rows, len(self))

    def __repr__(self) -> str:
        return self._repr_mimebundle_()["text/plain"]


def _text(value: object) -> str:
    if isinstance(value, dict):
        return json.dumps(value, ensure_ascii=False)
    return "" if value is None else str(value)


class Jobs(Mirrored):
    """The jobs of this config. Under a profile, only that profile's and user's own."""

    def __init__(self, session: Session) -> None:
        self._session = session

    async def list(self) -> Records[JobSummary]:
        """Return each job, oldest first: whether it has `finished`, the `time` and `source` of its latest run, and
        counts.
        """
        return Records(await self._session.request(ops.ListJobs()), _JOB_COLUMNS, _MORE_JOB_COLUMNS)

    async def calls(self, name: str) -> Records[JobCall]:
        """Return a job's calls, each with `id`, `state`, `server`, `tool`, `arguments`, `key` and `error`."""
        found: builtins.list[JobCall] = []
        while more := await self._session.request(ops.ListJobCalls(name, *self._owner, found[-1].id if found else 0)):
            found += more
        return Records(found, _CALL_COLUMNS, ("time",))

    async def settle(self, name: str, id: int | Iterable[int], verdict: Verdict, result: Any = None) -> None:
        """Say how one call, or several, really ended.

        "ran": it is done, and `result` stands as its result. "notRun": the next run sends it. "skip": it is left out.
        """
        if verdict not in get_args(Verdict):
            raise McpArgumentError(f'The verdict is "ran", "notRun" or "skip", not {verdict!r:.60}.')
        if result is not None and verdict != "ran":
            raise McpArgumentError('Only a call that "ran" has a result. Nothing was settled.')
        try:
            ids = [index(one) for one in (id if isinstance(id, Iterable) else [id])]
        except TypeError:
            raise McpArgumentError(f"A call's `id` is a number from `agent.jobs.calls`, not {id!r:.60}.") from None
        body = None if result is None else as_tool_result("result", result)
        await self._session.request(ops.SettleCalls(name, ids, verdict, body, *self._owner))

    async def accept(self, name: str) -> None:
        """Let a job go on that was stopped with McpJobError."""
        await self._session.request(ops.AcceptJob(name, *self._owner))

    async def forget_reads(self, name: str) -> int:
        """Have the job's next run make its reads again, and give how many it had. Its writes stay remembered."""
        return await self._session.request(ops.ForgetReads(name, *self._owner))

    async def remove(self, name: str) -> None:
        """Delete all that a job remembers. Its next run sends every call again."""
        await self._session.request(ops.RemoveJob(name, *self._owner))

    @property
    def _owner(self) -> tuple[str | None, str | None]:
        return self._session.profile, self._session.user

    def __repr__(self) -> str:
        return "<agent.jobs: start with `await agent.jobs.list()`>"
