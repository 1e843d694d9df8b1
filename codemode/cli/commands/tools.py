"""`codemode tools`."""

import click
import msgspec

from codemode.cli.arguments import split_tool
from codemode.cli.output import (
    ask_daemon,
    json_option,
    note,
    open_agent,
    open_trusted_agent,
    print_json,
    print_table,
    refuse_broken_config,
    say,
)
from codemode.values import CatalogEntry, McpTool, McpToolChange, McpToolsResult, ServerSummary
from codemode.wire import operations as ops


@click.group()
def tools() -> None:
    """List, read and search tools."""


@tools.command("list")
@click.argument("server", required=False)
@json_option
def list_tools(server: str | None, as_json: bool) -> None:
    """List the tools of one server, afresh, or of all."""
    agent = open_trusted_agent()
    if server is None:
        entries = ask_daemon(agent, ops.ReadCatalog(discover=True))
        if not entries:
            refuse_broken_config(agent)
        for entry in entries:
            if entry.tools is None:
                note(f"{entry.name}: {entry.error}")
        results = [_as_result(entry) for entry in entries if entry.tools is not None]
    else:
        results = [agent.sync.mcp[server].tools()]
    if as_json:
        print_json(results if server is None else results[0])
        return
    rows = [(f"{result.server.name}.{tool.name}", _summary(tool)) for result in results for tool in result.tools]
    print_table(("TOOL", "DESCRIPTION"), rows, "No tools.")
    if changes := [change for result in results for change in result.changes]:
        note("\nSince the last listing:\n" + _describe(changes))


def _as_result(entry: CatalogEntry) -> McpToolsResult:
    return McpToolsResult(ServerSummary(entry.name, entry.implementation, entry.instructions), entry.tools or [], [])


def _summary(tool: McpTool) -> str:
    return (tool.description.strip() or tool.title or "").partition("\n")[0]


def _describe(changes: list[McpToolChange]) -> str:
    lines = []
    for change in changes:
        lines.append(f"  {change.change:8}{change.name}{' (breaking)' if change.breaking else ''}")
        lines += [f"            {detail}" for detail in change.details]
    return "\n".join(lines)


@tools.command()
@click.argument("tool", metavar="SERVER.TOOL")
@json_option
def show(tool: str, as_json: bool) -> None:
    """Show a tool's signature, parameters and result."""
    from codemode.schema.signature import describe_tool

    agent = open_agent()
    server, name = split_tool(agent, tool)
    entry = ask_daemon(agent, ops.GetTool(server, name))
    [found] = entry.tools or []
    clauses = ask_daemon(agent, ops.GetContract(entry.name, found.name)).clauses
    if as_json:
        print_json(found.to_dict() | ({"contract": msgspec.to_builtins(clauses)} if clauses else {}))
        return
    say(describe_tool(entry.name, found, entry.observed.get(found.name)))
    for clause in clauses:
        origin = "shipped with codemode" if clause.source == "shipped" else "from the config"
        say(f"\nContract, {origin}: {msgspec.json.encode({clause.pattern: clause.terms}).decode()}")


@tools.command()
@click.argument("queries", metavar="QUERY...", nargs=-1, required=True)
@click.option("--limit", type=click.IntRange(1), default=10, show_default=True, help="Hits for each query.")
@json_option
def search(queries: tuple[str, ...], limit: int, as_json: bool) -> None:
    """Find tools by what they do. Bare words make one query; quote several phrases to search for each."""
    phrases = queries if any(" " in query for query in queries) else (" ".join(queries),)
    agent = open_trusted_agent()
    hits = agent.sync.search(*phrases, limit=limit)
    if not hits:
        refuse_broken_config(agent)
    if as_json:
        print_json(hits)
    elif hits:
        say("\n".join(map(repr, hits)))
    else:
        note("No tool matches. Try other words, or `codemode tools list`.")


@tools.command()
@click.argument("server", required=False)
@json_option
def changes(server: str | None, as_json: bool) -> None:
    """Show the latest change to each server's tools."""
    dated = ask_daemon(open_agent(), ops.ListChanges(server))
    if as_json:
        print_json(dated)
    elif dated:
        say("\n\n".join(f"{latest.server}, {latest.time}\n{_describe(latest.changes)}" for latest in dated))
    else:
        note("No changes have been seen.")


@tools.command()
@click.argument("server", required=False)
@json_option
def pin(server: str | None, as_json: bool) -> None:
    """Accept a server's tools as they are now; without SERVER, those of each with "pin": true."""
    pinned = ask_daemon(open_agent(), ops.Pin(server))
    if as_json:
        print_json(pinned)
        return
    for result in pinned:
        say(f"Pinned {len(result.tools)} tools of {result.server.name}.\n{_describe(result.changes)}".rstrip())
    if not pinned:
        note('No server has "pin": true.')
