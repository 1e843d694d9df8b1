"""Counts the characters that an agent reads, with `codemode serve` and with every definition loaded.

    python benchmarks/context.py CATALOG_FOLDER

The folder is the one that benchmarks/search.py takes. Each of its servers is played by this script, which lists the
real definitions and answers every call with the same 2,000 characters. No model is involved.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

RESULT = "x" * 2000


def play_server(definitions: Path) -> None:
    results = {
        "initialize": {
            "protocolVersion": "2025-11-25",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "stand-in", "version": "1"},
        },
        "tools/list": {"tools": json.loads(definitions.read_text())},
        "tools/call": {"content": [{"type": "text", "text": RESULT}]},
    }
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            result = results.get(request["method"], {})
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)


def compact(value: object) -> int:
    return len(json.dumps(value, separators=(",", ":"), ensure_ascii=False))


async def read(client, tool: str, **arguments: str) -> str:
    result = await client.call_tool(tool, arguments)
    text = "".join(block.text for block in result.content)
    if result.is_error:
        sys.exit(f"{tool} failed: {text}")
    return text


async def scripted_task(client, task: dict, servers: dict) -> dict[str, int]:
    """Search for all the steps, read the full description of each tool needed, and chain them in one cell."""
    owners = {tool["name"]: server for server, tools in servers.items() for tool in tools}
    needed = [(owners[name], name) for name in task["tools"] if name in owners]
    hits = await read(client, "search", query="\n".join(task["steps"]))
    # For a tool that the search missed, the agent pays for the overview and for the list of that tool's server.
    missed = {server for server, name in needed if f".{name.replace('-', '_')}(" not in hits}
    browsed = [await read(client, "search", query=query) for query in ("", *sorted(missed))] if missed else []
    described = [await read(client, "search", query=f"{server}.{name}") for server, name in needed]
    calls = [f"r = await agent.mcp[{server!r}][{name!r}]({{}}, {{'check': False}})" for server, name in needed]
    printed = await read(client, "execute", code="\n".join([*calls, "print(r.text)"]))
    return {
        "search": len(hits),
        "browsing after a miss": sum(map(len, browsed)),
        "descriptions": sum(map(len, described)),
        "the last result": len(printed),
        "calls": len(needed),
    }


async def measure(servers: dict, tasks: list[dict], config: Path) -> None:
    from mcp import Client, StdioServerParameters

    arguments = ["-m", "codemode", "--config", str(config), "serve"]
    async with Client(StdioServerParameters(command=sys.executable, args=arguments, env=dict(os.environ))) as client:
        listed = (await client.list_tools()).tools
        ours = compact([tool.model_dump(by_alias=True, exclude_none=True) for tool in listed])
        if "unavailable" in (overview := await read(client, "search")):
            sys.exit(overview)
        runs = [await scripted_task(client, task, servers) for task in tasks]
    theirs = compact([tool for tools in servers.values() for tool in tools])
    calls = [run.pop("calls") for run in runs]
    totals = [ours + sum(run.values()) for run in runs]
    direct = theirs + statistics.mean(calls) * len(RESULT)
    print(f"{sum(map(len, servers.values()))} tools, {len(servers)} servers, {len(tasks)} tasks; in characters")
    print(f"up front:    serve {ours:>7,}   every definition {theirs:>9,}")
    print(f"a mean task: serve {statistics.mean(totals):>7,.0f}   every definition {direct:>9,.0f}")
    for part in runs[0]:
        print(f"    {part:<22}{statistics.mean(run[part] for run in runs):>7,.0f}")
    print(f"the dearest task with serve: {max(totals):,}")


def time_search(tasks: list[dict], config: Path) -> None:
    from codemode import Agent

    times_ms = []
    with Agent(config) as agent:
        for task in tasks:
            started = time.perf_counter()
            agent.sync.search(task["question"], limit=10)
            times_ms.append((time.perf_counter() - started) * 1000)
    print(f"agent.search through the daemon, ten hits: median {statistics.median(times_ms):.1f} ms")


def main(folder: Path) -> None:
    import asyncio

    servers = json.loads((folder / "tools.json").read_text())
    tasks = json.loads((folder / "tasks.json").read_text())
    with tempfile.TemporaryDirectory() as home:
        os.environ["CODEMODE_HOME"] = home
        entries = {}
        for number, (name, tools) in enumerate(servers.items()):
            definitions = Path(home, f"{number}.json")
            definitions.write_text(json.dumps(tools))
            arguments = ["-S", os.path.abspath(__file__), "--play", str(definitions)]
            entries[name] = {"command": sys.executable, "args": arguments, "protocol": "legacy"}
        config = Path(home, "mcp.json")
        config.write_text(json.dumps({"mcpServers": entries}))
        try:
            asyncio.run(measure(servers, tasks, config))
            time_search(tasks, config)
        finally:
            stop = [sys.executable, "-m", "codemode", "--config", config, "daemon", "stop"]
            subprocess.run(stop, capture_output=True)


if __name__ == "__main__":
    if len(sys.argv) == 3 and sys.argv[1] == "--play":
        play_server(Path(sys.argv[2]))
    elif len(sys.argv) == 2:
        main(Path(sys.argv[1]))
    else:
        sys.exit(__doc__)
