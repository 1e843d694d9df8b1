"""Servers, tools and changes as tables."""

import json
from collections import Counter
from collections.abc import Sequence

from codemode.base.names import RESERVED_ON_SERVER
from codemode.base.text import count_of, one_line
from codemode.display.markup import BAD, BUSY, GOOD, MONO, MUTED, Bundle, Piece, TableCell, bundle, line, link, table
from codemode.schema.python_parameters import read_parameters
from codemode.schema.signature import accessors, hints
from codemode.values import McpServersResult, McpServerStatus, McpTool, McpToolChange, McpToolsResult, ToolCall

_STATUS_COLOURS = {"connected": GOOD, "connecting": BUSY, "error": BAD}
_SIGN_IN = {"notRequired": "", "signedOut": "signed out", "signingIn": "signing in", "signedIn": "signed in"}
_CHANGE_COLOURS = {"added": GOOD, "changed": BUSY, "removed": BAD}
_MAX_PLANNED_SHOWN = 50
MAX_RECORDS_SHOWN = 50


def view(value: McpServersResult | McpToolsResult | McpToolChange) -> Bundle:
    if isinstance(value, McpToolsResult):
        return tools(value.server.name, value.tools, value.changes)
    return servers(value) if isinstance(value, McpServersResult) else bundle(_changes([value]))


def message(text: str, url: str | None = None) -> Bundle:
    return bundle(line(text), *([link(url)] if url else []))


def servers(result: McpServersResult) -> Bundle:
    """Draw the table of servers, with any error in the config."""
    pieces = [line(result.config_error, f"color:{BAD}")] if result.config_error else []
    if not result.servers:
        hint = f"No servers in {result.config_path}. Add one: %codemode servers add NAME -- COMMAND"
        return bundle(*pieces, line(hint))
    rows = [_server_row(server) for server in result.servers]
    pieces.append(table(("Server", "Status", "Transport", "Tools", "Sign-in", "Problem"), rows))
    return bundle(*pieces, line(result.config_path, f"{MUTED};font-size:.85em"))


def _server_row(server: McpServerStatus) -> list[TableCell]:
    colour = _STATUS_COLOURS.get(server.status)
    return [
        TableCell(server.name, MONO),
        TableCell("disabled" if server.disabled else server.status, f"color:{colour}" if colour else MUTED),
        TableCell(server.transport),
        TableCell("" if server.tool_count is None else str(server.tool_count)),
        TableCell(_SIGN_IN[server.auth]),
        TableCell(server.error or ""),
    ]


def tools(server: str, listed: Sequence[McpTool], changes: Sequence[McpToolChange] = ()) -> Bundle:
    """Draw the table of a server's tools, and what has changed since the last listing."""
    pieces = [line(f"{server}: {len(listed):,} tool{'' if len(listed) == 1 else 's'}", "font-weight:600")]
    if listed:
        spelt = accessors([tool.name for tool in listed], RESERVED_ON_SERVER)
        pieces.append(table(("Tool", "Hints", "Description"), [_tool_row(tool, spelt[tool.name]) for tool in listed]))
    if changes:
        pieces += [line("Changed since the last listing", "font-weight:600"), _changes(changes)]
    return bundle(*pieces)


def _tool_row(tool: McpTool, accessor: str) -> list[TableCell]:
    """Build a tool's table row: a short signature, its hints, and a summary."""
    names = [(p.identifier or p.name) + ("" if p.required else "=…") for p in read_parameters(tool).listed]
    shown = ", ".join(names if len(names) <= 5 else [*names[:4], "…"])
    summary = (tool.description or tool.title or "").strip().split("\n\n")[0]
    effects = hints(tool)
    return [
        TableCell(f"{accessor.removeprefix('.')}({shown})", MONO),
        TableCell(", ".join(effects), f"white-space:nowrap;{f'color:{BAD}' if 'destructive' in effects else MUTED}"),
        TableCell(one_line(summary, 160)),
    ]


def _changes(changes: Sequence[McpToolChange]) -> Piece:
    """Draw the table of changes to a server's tools."""
    rows = [
        [
            TableCell(change.name, MONO),
            TableCell(change.change, f"color:{_CHANGE_COLOURS[change.change]}"),
            TableCell("; ".join(change.details)),
            TableCell("breaking" if change.breaking else "", f"color:{BAD}"),
        ]
        for change in changes
    ]
    return table(("Tool", "Change", "Details", "Effect"), rows)


def plan(calls: Sequence[ToolCall], states: Sequence[str] | None) -> Bundle:
    """Draw a plan's calls as a table. `states` is None until it has been applied."""
    if not calls:
        return message("The plan is empty: nothing would be written.")
    counts = Counter(f"{call.server}.{call.tool}" for call in calls)
    heading = f"{count_of(len(calls), 'planned call')}: "
    heading += ", ".join(f"{count:,} of {name}" for name, count in counts.items())
    rows = [
        [
            TableCell(str(index), MUTED),
            TableCell(f"{call.server}.{call.tool}", MONO),
            TableCell(one_line(json.dumps(call.arguments, ensure_ascii=False), 300), MONO),
            TableCell(states[index] if states else "planned"),
        ]
        for index, call in enumerate(calls[:_MAX_PLANNED_SHOWN])
    ]
    after = "`.to_frame()` has them in full."
    if len(calls) > len(rows):
        after = f"… and {len(calls) - len(rows):,} more. {after}"
    if not states:
        after += " Nothing is written until `.apply()`."
    return bundle(line(heading, "font-weight:600"), table(("", "Tool", "Arguments", "State"), rows), line(after, MUTED))


def records(headings: Sequence[str], rows: Sequence[Sequence[str]], total: int) -> Bundle:
    """Draw the first `rows` of `total` records as a table."""
    if not total:
        return message("There are none.")
    cells = [[TableCell(one_line(text, 120)) for text in row] for row in rows]
    more = [line(f"… and {total - len(rows):,} more. `.to_frame()` has them all.", MUTED)] if total > len(rows) else []
    return bundle(table(headings, cells), *more)
