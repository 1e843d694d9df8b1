"""`Agent`, and the one that `from codemode import agent` gives."""

from __future__ import annotations

import os
from collections.abc import Callable, Coroutine, Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from codemode.base.text import Page
from codemode.client import catalog, reference
from codemode.client.pending import PendingCall
from codemode.client.proxies import Mcp, McpServer
from codemode.client.servers import ServerHandle, Servers
from codemode.client.session import Session
from codemode.client.sharing.notebook import Notebook
from codemode.client.skills import Skills
from codemode.client.stored_jobs import Jobs
from codemode.client.sync import Mirrored, Sync, run_blocking
from codemode.display import observer
from codemode.errors import McpArgumentError
from codemode.schema.jsonable import jsonable_argument
from codemode.values import CallRecord, OnApproval, SearchHit
from codemode.wire import operations as ops

if TYPE_CHECKING:
    from pandas import DataFrame

    from codemode.client.jobs import Job
    from codemode.client.many.keys import Key
    from codemode.client.many.plans import Plan
    from codemode.client.many.results import McpResults
    from codemode.client.offline.fake import Fake
    from codemode.client.offline.recording import Recording
    from codemode.client.offline.replay import Replay
    from codemode.client.panel.panel import Panel
    from codemode.client.sharing.shared import Shared
    from codemode.client.toolset import Toolset


class Agent(Mirrored):
    """One client of the daemon. Nothing is started until it is used.

    `config` names the file; `servers` are more entries, private to this Agent; `profile` bounds what it can do.
    `on_approval(request)` returns True to let a call go that one of the profile's guards holds.
    """

    def __init__(
        self,
        config: str | os.PathLike[str] | None = None,
        servers: Mapping[str, Mapping[str, Any]] | None = None,
        profile: str | None = None,
        on_approval: OnApproval | None = None,
    ) -> None:
        if not (on_approval is None or callable(on_approval)):
            raise McpArgumentError("`on_approval` must be a function of an ApprovalRequest.")
        self._build_on(Session(config, jsonable_argument("servers", servers), profile, on_approval=on_approval))

    def _build_on(self, session: Session) -> None:
        self._session = session
        self.mcp = Mcp(self._session)
        self.servers = Servers(self._session)
        self.skills = Skills(self._session, self)
        self.notebook = Notebook(self._session)
        self.jobs = Jobs(self._session)

    @property
    def sync(self) -> Any:
        """A blocking mirror of all of this Agent."""
        return Sync(self)

    async def connect(self, command: str | os.PathLike[str], *args: str | os.PathLike[str]) -> McpServer:
        """Start a server, or reach one by URL, for this client alone. It ends with the client."""
        target = os.fspath(command)
        entry: dict[str, Any] = {"url": target} if target.startswith(("http://", "https://")) else {"command": target}
        if args:
            entry["args"] = [os.fspath(arg) for arg in args]
        name = await self._session.request(ops.Connect(entry))
        self._session.private_servers[name] = entry
        return McpServer(self._session, name)

    async def search(self, *queries: str, limit: int = 5) -> list[SearchHit]:
        """Find tools by what they do: the best `limit` for each query, with signatures complete enough to call."""
        found = await catalog.search(self._session, queries, limit)
        for gap in found.gaps():
            observer.current.notice(gap)
        return found.hits

    async def describe(self, name: str) -> str:
        """Return the full help of "server.tool", or the signatures of a whole "server"."""
        return Page(await catalog.describe(self._session, name))

    async def toolset(self, include: Iterable[str] | None = None) -> Toolset:
        """Tools for a model's API. `include` holds servers, or patterns such as "files.read_*"; by default, all."""
        from codemode.client.toolset import Toolset, choose

        return Toolset(self._session, await choose(self._session, include))

    def job(self, name: str, *, recurring: bool = False, resend_failed: bool = True) -> Job:
        """`async with` this, and the block's calls are remembered: running it again does only what is left.

        recurring       once a run has finished, the next starts afresh, with only `job.state`
        resend_failed   False holds back a write that failed in an earlier run, until it is settled
        """
        from codemode.client.jobs import Job

        return Job(self._session, name, recurring=recurring, resend_failed=resend_failed)

    def map(
        self,
        function: Callable[[Any], Any],
        rows: Iterable[Any] | DataFrame,
        *,
        key: Key = None,
        concurrency: int = 8,
        return_exceptions: bool = False,
        job: str | None = None,
    ) -> Coroutine[Any, Any, McpResults]:
        """Run `function(row)` for each row, and give what it returns, in order. It is `tool.map` for several steps.

        key   a column, or a function of the row: what a row is, whatever else in it changes
        job   a name. A finished row is then not entered again, and an unfinished one goes on where it stopped
        """
        from codemode.client.many.mapping import map_function

        work = partial(map_function, self._session, function, rows, key, concurrency, return_exceptions, job)
        return PendingCall(work, "agent.map")

    async def once(self, name: str, function: Callable[[], Any]) -> Any:
        """`function()`, whose value a job stores as JSON: a time, an id or a model's answer, the same on every run."""
        from codemode.client.jobs import once

        return await once(self._session, name, function)

    def plan(self) -> Plan:
        """`async with` this, and the block's reads run while its writes are only collected, for `plan.apply()`."""
        from codemode.client.many.plans import Plan

        return Plan(self._session)

    def record(self, path: str | os.PathLike[str]) -> Recording:
        """Write this Agent's calls and their results to a file from now on, for `replay`."""
        from codemode.client.offline.recording import Recording
        from codemode.client.offline.replay import is_replaying

        return Recording(self._session.interceptors, path, under_replay=is_replaying(self._session.all_interceptors))

    def replay(self, path: str | os.PathLike[str]) -> Replay:
        """Answer from a recording from now on, with no config, daemon or server. No call goes live."""
        from codemode.client.offline.replay import Replay

        return Replay(self._session.interceptors, path)

    def fake(self, tools: Mapping[str, Any], *, read_only: Iterable[str] = ()) -> Fake:
        """Answer from `{"server.tool": function_or_value}` from now on. No call goes live.

        `read_only` holds patterns of the tools that run inside a plan. The others are taken to write.
        """
        from codemode.client.offline.fake import Fake

        session = self._session
        # An active replay, or a daemon that is already in use, can supply the real tools' definitions.
        return Fake(
            session.interceptors, tools, read_only, beneath=session.all_interceptors, has_daemon=session.connected
        )

    def panel(self) -> Panel:
        """Return a live view of this config's servers, questions, approvals and jobs, with their buttons."""
        from codemode.client.panel.panel import panel_of

        return panel_of(self._session)

    def share(self, *names: str, namespace: Mapping[str, Any] | None = None) -> Shared:
        """Offer these variables to the agents of `codemode serve --notebook`; with no names, all that can cross.

        They are the notebook's, or those of `namespace`. An agent gets a copy of each as it is when it asks.
        """
        from codemode.client.sharing.shared import Shared

        return Shared(self._session, names, namespace)

    def view_image(self, source: object) -> None:
        """Show the images in a result, an image block, a resource, a file or bytes."""
        from codemode.results.images import view_image

        view_image(source)

    def send_file(self, path: str | os.PathLike[str]) -> None:
        """Hand a file to the user: with the reply to an agent's cell, or as a download link in a notebook."""
        from codemode.results.handover import send_file

        send_file(path)

    async def calls(
        self, limit: int = 200, *, user: str | None = None, cell: str | None = None, job: str | None = None
    ) -> list[CallRecord]:
        """Return the latest lines of the journal, oldest first; if you wish, only those of one user, cell or job."""
        return await self._session.request(ops.ReadJournal(limit, user=user, cell=cell, job=job))

    async def close(self) -> None:
        """End this client: its running calls are cancelled and its private servers stopped."""
        await self._session.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        run_blocking(self.close())

    def __reduce__(self) -> tuple[Any, ...]:
        # A function that a notebook sends to a worker takes its globals along, and `agent` is one.
        return _restore, (reference.refer(self._session),)

    def __repr__(self) -> str:
        return "<codemode agent: start with `await agent.mcp.list()`>"


def _restore(referred: reference.Reference) -> Agent:
    restored = Agent.__new__(Agent)
    restored._build_on(reference.follow(referred))
    return restored


def session_of(owner: Agent | Mcp | McpServer | Servers | ServerHandle) -> Session:
    """Return the session behind a public object, for our other packages."""
    return owner._session


agent = Agent()
