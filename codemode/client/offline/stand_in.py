"""Answers operations other than calls in the daemon's place, from some tools' definitions."""

from collections.abc import Iterable
from typing import Any

import msgspec

from codemode.client.offline.lines import Definitions, spelt
from codemode.client.offline.local_jobs import OF_A_JOB, OF_A_RUN
from codemode.client.offline.rules import Rules
from codemode.contracts.contract import NO_CONTRACT
from codemode.errors import McpNotFoundError
from codemode.values import CatalogEntry, McpServersResult, McpServerStatus, McpToolsResult, SearchResult, ServerSummary
from codemode.wire import operations as ops
from codemode.wire.frames import Frame, Head, Kind

# Nothing is sent, so there is nothing to approve or take back.
_NEEDLESS = (ops.ApprovePlan, ops.WithdrawBatch, ops.FetchNotices, ops.Goodbye, ops.CheckQuestion)


def rules_of(chain: Iterable[object]) -> Rules | None:
    """Return the rules of the fake or replay that is already in the chain, so that a new one shares its jobs."""
    candidates = (getattr(link, "rules", None) for link in chain)
    return next((rules for rules in candidates if isinstance(rules, Rules)), None)


def reply(data: Any, body: bytes = b"") -> Frame:
    return Head(0, Kind.RESULT, msgspec.to_builtins(data)), body


def answer_from(definitions: Definitions, source: str, op: ops.Op[Any], rules: Rules) -> Frame:
    """Answer an operation from the definitions. Raises McpNotFoundError, naming `source`, if it would need a server."""
    if isinstance(op, _NEEDLESS):
        return reply(None)
    if isinstance(op, OF_A_RUN | OF_A_JOB | ops.ListJobs):
        return reply(rules.jobs.answer(op))
    if isinstance(op, ops.JudgeRetry):
        rules.verdicts[op.ticket] = op.retry
        return reply(None)
    entries = {name: CatalogEntry(name, tools=list(tools.values())) for name, tools in definitions.items()}
    server = spelt(getattr(op, "server", None) or "", entries)
    if server and server not in entries:
        raise McpNotFoundError(f"There is no server `{server}` in {source}. No real server was asked.", server=server)
    match op:
        case ops.ListServers() | ops.Reload():
            statuses = [
                McpServerStatus(name, "stdio", "idle", "notRequired", None, len(tools), False)
                for name, tools in definitions.items()
            ]
            return reply(McpServersResult(source, None, statuses))
        case ops.ReadCatalog():
            return reply([entries[server]] if server else list(entries.values()))
        case ops.ListTools():
            return reply(McpToolsResult(ServerSummary(server), list(definitions[server].values()), []))
        case ops.GetTool() if tool := definitions[server].get(spelt(op.tool, definitions[server])):
            return reply(CatalogEntry(server, tools=[tool]))
        case ops.GetContract():
            return reply(NO_CONTRACT.under_option(op.option, server, spelt(op.tool, definitions[server])))
        case ops.Search():
            from codemode.schema.signature import hit_for

            wanted = " ".join(op.queries).lower().split()
            found = [(entry, tool) for entry in entries.values() for tool in entry.tools or ()]
            hits = [
                hit_for(entry, tool)
                for entry, tool in found
                if any(word in f"{tool.name} {tool.description}".lower() for word in wanted)
            ]
            return reply(SearchResult(hits[: op.limit * len(op.queries)], {}))
        case ops.AwaitChange():
            raise McpNotFoundError(
                f"{op.uri} cannot be watched, since nothing changes in {source}. No real server was asked. "
                "Use `read_resource`.",
                server=server,
            )
        case ops.Mask():
            return reply(op.values)
        case ops.ReadJournal() | ops.NameSkills():
            return reply([])
    raise McpNotFoundError(
        f"`{op.kind}` cannot be answered from {source}. No real server was asked.", server=server or None
    )
