"""A server for the notebook's tests: awkward names, a long form, and calls that can be watched."""

import asyncio
import base64
import json
from typing import Annotated, Literal

from mcp import types
from mcp.server.mcpserver import Context, Elicit, Image, MCPServer, Resolve
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import BaseModel, Field

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
server = MCPServer("studio")
seen = {"rows": [], "running": 0, "most": 0}


class Frame(BaseModel):
    width: int
    wood: str = "oak"


@server.tool(name="paint-wall")
async def paint(
    colour: Literal["red", "green"],
    finishes: list[Literal["matt", "gloss"]] | None = None,
    frame: Frame | None = None,
    dry: bool = False,
) -> str:
    """Paint the wall."""
    return colour


@server.tool(name="call")
async def reserved_name() -> str:
    return "called"


@server.tool()
async def row(ctx: Context, n: int, note: str = "none", steps: int = 0) -> str:
    """Row 13 fails. A negative row reports progress, and waits to be cancelled."""
    seen["rows"].append(n)
    seen["running"] += 1
    seen["most"] = max(seen["most"], seen["running"])
    try:
        for step in range(steps):
            await ctx.report_progress(step + 1, steps)
        await asyncio.sleep(0.001)
        if n < 0:
            await ctx.report_progress(1, 2, "halfway")
            await asyncio.Event().wait()
    finally:
        seen["running"] -= 1
    if n == 13:
        raise ToolError("Unlucky \x1b[2Jrow")
    return f"{n} {note}"


@server.tool()
async def tally() -> str:
    """Once no row is running: the rows since the last tally, and the most that ran at once."""
    while seen["running"]:
        await asyncio.sleep(0.01)
    report = json.dumps([sorted(seen["rows"]), seen["most"]])
    seen.update(rows=[], most=0)
    return report


@server.tool()
async def picture() -> Image:
    return Image(data=base64.b64decode(PIXEL), format="png")


class Sitter(BaseModel):
    name: str
    age: int = Field(ge=0)
    pose: Literal["Seated", "Standing"]
    smile: bool = True
    email: str = Field("studio@example.com", json_schema_extra={"format": "email"})


def ask_sitter() -> Elicit[Sitter]:
    return Elicit("Who is sitting?", Sitter)


@server.tool()
async def portrait(sitter: Annotated[Sitter, Resolve(ask_sitter)]) -> str:
    return repr(sitter)


@server.tool()
async def pay(ctx: Context) -> str | types.InputRequiredResult:
    if ctx.input_responses:
        return ctx.input_responses["pay"].action
    page = types.ElicitRequestURLParams(message="Pay here.", url="https://pay.example.com/1")
    return types.InputRequiredResult(input_requests={"pay": types.ElicitRequest(params=page)})


async def old_easel(height: int = 1) -> str:
    return "old"


async def new_easel(height: int, team: str) -> str:
    return "new"


server.add_tool(old_easel, name="easel")


@server.tool()
async def replace_easel(ctx: Context) -> str:
    server.remove_tool("easel")
    server.add_tool(new_easel, name="easel")
    await ctx.notify_tools_changed()
    return "replaced"


server.run()
