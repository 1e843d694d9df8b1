"""A server on the official Python SDK, which speaks both eras. With the argument "http", it listens on $PORT."""

import os
import sys

import anyio
from mcp.server.mcpserver import Context, MCPServer
from mcp.types import ElicitRequest, ElicitRequestFormParams, ElicitRequestURLParams, InputRequiredResult
from pydantic import BaseModel

server = MCPServer("modern", version="2.0", instructions="A modern server.", log_level="ERROR")
events = []


def form(message, field):
    schema = {"type": "object", "properties": {field: {"type": "string"}}, "required": [field]}
    return ElicitRequest(params=ElicitRequestFormParams(message=message, requested_schema=schema))


@server.tool()
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool()
def pid() -> int:
    return os.getpid()


@server.tool()
def history() -> list[str]:
    return events


@server.tool()
async def work(ctx: Context, steps: int, seconds: float) -> str:
    try:
        for step in range(steps):
            await ctx.report_progress(step + 1, steps)
            await anyio.sleep(seconds / steps)
    except anyio.get_cancelled_exc_class():
        events.append("cancelled")
        raise
    return "done"


@server.tool()
def book(ctx: Context, city: str) -> str | InputRequiredResult:
    """Two rounds of questions that share one key, with a round that has none between them."""
    state, responses = ctx.request_state, ctx.input_responses or {}
    if state is None:
        events.append(f"book {city}")
        return InputRequiredResult(input_requests={"q": form(f"Which day in {city}?", "day")}, request_state="day")
    if state == "day":
        if responses["q"].action != "accept":
            return responses["q"].action
        return InputRequiredResult(request_state=f"pause {responses['q'].content['day']}")
    if state.startswith("pause"):
        page = ElicitRequest(params=ElicitRequestURLParams(message="Pay", url="https://shop.example/pay"))
        questions = {"q": form("Whose name?", "name"), "pay": page}
        return InputRequiredResult(input_requests=questions, request_state=f"name {state.split()[1]}")
    return f"{responses['q'].content['name']} in {city} on {state.split()[1]}"


class Name(BaseModel):
    name: str


@server.tool()
async def old_style(ctx: Context) -> str:
    return (await ctx.elicit("Your name?", Name)).data.name


@server.tool()
async def grow(ctx: Context) -> str:
    server.remove_tool("add")

    @server.tool()
    def add(a: int, b: int, team: str) -> int:
        """Add two numbers."""
        return a + b

    await ctx.notify_tools_changed()
    return "grown"


@server.resource("note://today")
def today() -> str:
    return "Buy tea"


@server.resource("diary://{day}")
def diary(day: str, ctx: Context) -> str | InputRequiredResult:
    if not ctx.input_responses:
        return InputRequiredResult(input_requests={"q": form("Password?", "word")})
    return f"{day}: {ctx.input_responses['q'].content['word']}"


@server.prompt()
def greet(name: str, ctx: Context) -> str | InputRequiredResult:
    if not ctx.input_responses:
        return InputRequiredResult(input_requests={"q": form("Tone?", "tone")})
    return f"Greet {name} {ctx.input_responses['q'].content['tone']}"


if __name__ == "__main__":
    if sys.argv[1:] == ["http"]:
        server.run("streamable-http", host="127.0.0.1", port=int(os.environ["PORT"]))
    else:
        server.run()
