"""How time and the daemon's memory grow with the work, and what a flood does to another client."""

import asyncio
import json
import statistics
import subprocess
import sys

import psutil

from benchmarks.measure import peak_mb, seconds
from benchmarks.workloads import one_by_one
from support.servers import npm, unruly

FLOOD = """
import asyncio
from codemode import agent

async def flood():
    await agent.mcp.s.echo("start")
    print(flush=True)
    for _ in range(5):
        await asyncio.gather(*(agent.mcp.s.echo("flood") for _ in range(10_000)))

asyncio.run(flood())
"""


def servers(project, count):
    agent = project.write({f"s{number}": unruly() for number in range(count)}).agent()
    return lambda: asyncio.gather(*(agent.mcp[f"s{number}"].pid() for number in range(count)))


def tools(project, count):
    schema = {"type": "object", "properties": {f"p{n}": {"type": "string", "description": "x" * 60} for n in range(5)}}
    listed = [{"name": f"tool{number}", "description": "y" * 200, "inputSchema": schema} for number in range(count)]
    (project.root / "tools.json").write_text(json.dumps(listed))
    return project.write({"s": unruly("--tools", project.root / "tools.json", "--only")}).agent().mcp.s.tools


def clients(project, count):
    agents = [project.write({"s": npm("everything")}).agent() for _ in range(count)]
    agents[0].sync.mcp.s.echo("start")
    return lambda: asyncio.gather(*(one_by_one(agent.mcp.s.call, "echo", {"message": "hi"}, 100) for agent in agents))


def megabytes(project, count):
    server = project.write({"s": unruly()}).agent()
    server.sync.mcp.s.pid()
    return lambda: server.mcp.s.big(count * 1_000_000)


async def sample(project, prepare, count):
    """On a new daemon, so that its peak is this work's."""
    project.stop_daemon()
    for state in project.home.rglob("state.db*"):
        state.unlink()
    work = prepare(project, count)
    project.agent().sync.mcp.list()
    pid = project.daemon_pid
    before = psutil.Process(pid).memory_info().rss / 1e6
    taken = await seconds(work())
    # Reading the journal makes the daemon write what it has, which is part of the work's memory.
    await project.agent().calls(1)
    return taken, peak_mb(pid) - before, peak_mb(pid)


async def main(project):
    for prepare, few in ((servers, 10), (tools, 500), (clients, 5), (megabytes, 2)):
        runs = [[await sample(project, prepare, count) for count in (few, 10 * few)] for _ in range(3)]
        small, large = (
            [statistics.median(values) for values in zip(*side, strict=True)] for side in zip(*runs, strict=True)
        )
        print(
            f"{few} to {10 * few} {prepare.__name__}: {small[0] * 1000:.0f} to {large[0] * 1000:.0f} ms "
            f"({large[0] / small[0]:.1f}x); the daemon grows by {small[1]:.1f} and {large[1]:.1f} MB, "
            f"to a peak of {large[2]:.0f} MB",
            flush=True,
        )
    call, during = project.write({"s": npm("everything")}).agent().mcp.s.call, []
    alone = await one_by_one(call, "echo", {"message": "hi"}, 300)
    with subprocess.Popen([sys.executable, "-c", FLOOD], stdout=subprocess.PIPE) as flood:
        flood.stdout.readline()
        while flood.poll() is None:
            during += await one_by_one(call, "echo", {"message": "hi"}, 1)
            await asyncio.sleep(0.01)
    print(
        f"One echo beside floods of 10,000 to the same server: median {statistics.median(during) * 1000:.1f} ms, "
        f"slowest {max(during) * 1000:.0f} ms; alone, {statistics.median(alone) * 1000:.2f} ms"
    )
