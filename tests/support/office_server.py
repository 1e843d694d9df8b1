"""A server for agents to work on: python office_server.py FOLDER. Its side effects are files in FOLDER."""

import base64
import json
import sys
from pathlib import Path

import anyio
import mcp_types as types
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.server.mcpserver.utilities.types import Image

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)

folder = Path(sys.argv[1])
server = MCPServer("office", instructions="The tools of a small office.", log_level="ERROR")


@server.tool()
def record(entry: str, book: str = "ledger") -> str:
    """Write an entry in a book."""
    with (folder / book).open("a") as file:
        file.write(entry + "\n")
    return "recorded"


@server.tool(structured_output=False)
def list_tickets() -> str:
    """List the open tickets."""
    return json.dumps([{"title": "Jammed printer", "votes": {"first@example.com": 2}}])


@server.tool(structured_output=False)
def dump(size: int) -> str:
    """Give a text of this many characters."""
    return "d" * size


@server.tool()
def measure(text: str) -> int:
    """Count the characters of a text."""
    return len(text)


@server.tool()
def photo() -> Image:
    """Take a picture of the office."""
    return Image(data=PNG, format="png")


@server.tool()
def fail() -> str:
    """Report an error."""
    raise ToolError("out of toner")


@server.tool()
async def hold(gate: str, ctx: Context) -> str:
    """Report progress, and return once the file `gate` exists."""
    await ctx.report_progress(1, 2, "holding")
    while not (folder / gate).exists():
        await anyio.sleep(0.02)
    return "released"


@server.tool()
def order(item: str, ctx: Context) -> str | types.InputRequiredResult:
    """Order a drink, asking for its size."""
    if answer := (ctx.input_responses or {}).get("size"):
        return f"{answer.content['size']} {item}" if answer.action == "accept" else "nothing"
    form = {"type": "object", "properties": {"size": {"type": "string"}}, "required": ["size"]}
    question = types.ElicitRequestFormParams(message="Which size?", requested_schema=form)
    return types.InputRequiredResult(input_requests={"size": types.ElicitRequest(params=question)})


@server.tool()
def unlock(name: str) -> str:
    """Add a tool, without telling anybody."""
    server.add_tool(lambda: "opened", name=name)
    return "unlocked"


server.run()
