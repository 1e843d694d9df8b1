"""The fixed context of code mode: what a model reads in every conversation, before its first call."""

from __future__ import annotations

from typing import Any, NamedTuple

from codemode.values import McpTool

# The list of servers stands twice, in the instructions and in `search`. With it, all of this is under 2,600 characters.
ROSTER_CHARS = 180

_SEARCH = """Find tools, resources, prompts and skills. \
Give keywords, one need a line; `server.tool` or `server` for details; nothing for an overview."""

_EXECUTE = """Run Python in a persistent kernel, with `agent` and top-level `await`. `search` first.

tool = agent.mcp.<server>.<tool>; r = await tool(key=value)  # may raise McpToolError
r.text; r.data  # JSON parsed, else the text
r.parse(); r.to_frame()  # values or a DataFrame, also from CSV or tables
df = (await tool.pages(key=value)).to_frame()  # all rows; one call may be one page
rs = await tool.map(rows)  # dicts or a frame of arguments, 8 at once; rs.to_frame()
await tool.map(rows, job="name")  # bulk writes: a rerun sends only what is left
await agent.map(async_fn, rows, key="id", job="name")  # several calls a row
async with agent.job("name"): ...  # for any calls
async with agent.plan() as p: ...  # collects writes; then print(p); await p.apply()
(await agent.servers["s"].read_resource(uri))[0].text
agent.view_image(r); agent.send_file(path)  # to you; to the user
"""

_NOTEBOOK = """nb = agent.notebook  # the user's variables: await nb.list(), nb.get("df"), nb.put(name=value)
The user approves each write; a map or a plan at once.
"""

_OUTPUT = """
You see only prints and the last expression, up to 10,000 characters: filter in the cell. \
Lines before an error have run: do not repeat their writes."""

_SCRATCH = " The working folder is temporary, and not the servers' or the user's."
_KEPT = " Files in the working folder are kept."
_SLOW_CELLS = " A slow cell returns early: call `wait`, never resend it."


class Setting(NamedTuple):
    """The facts about where cells run that change what a model is told."""

    keeps_files: bool
    beside_notebook: bool = False
    # A slow cell returns early, so there are `wait` and `reset`.
    returns_early: bool = False
    numbers_cells: bool = False


def instructions(roster: str) -> str:
    return f"`search` for tools, then call them from Python in `execute`. {roster}".strip()


def definitions(setting: Setting, roster: str) -> list[McpTool]:
    """Define `search` and `execute`; and, where a slow cell returns early, `wait` and `reset`."""
    execute = [
        _EXECUTE,
        _NOTEBOOK if setting.beside_notebook else "",
        _OUTPUT,
        _KEPT if setting.keeps_files else _SCRATCH,
        _SLOW_CELLS if setting.returns_early else "",
    ]
    tools = [
        _tool("search", f"{_SEARCH} {roster}".strip(), {"query": "string"}),
        _tool("execute", "".join(execute), {"code": "string"}, required=["code"]),
    ]
    if setting.returns_early:
        of_wait = {"stop": "boolean"} | ({"cell": "integer"} if setting.numbers_cells else {})
        tools.append(_tool("wait", "Get more of a running cell. `stop` interrupts it, keeping variables.", of_wait))
        tools.append(_tool("reset", "Restart the kernel, losing variables.", {}))
    return tools


def _tool(name: str, description: str, properties: dict[str, str], **more: Any) -> McpTool:
    schema = {"type": "object", "properties": {key: {"type": kind} for key, kind in properties.items()}, **more}
    return McpTool(name, None, description, schema, None, {"readOnlyHint": True} if name == "search" else None)
