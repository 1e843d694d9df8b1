"""2,000 echoes, 64 at a time: `map`, a job, its second run and a replay, beside the SDK with as many workers."""

import asyncio
import itertools

from mcp import Client, StdioServerParameters

from benchmarks.measure import interleaved, report, seconds
from support.servers import npm

ROWS = [{"message": f"row {number}"} for number in range(2000)]


async def with_workers(call):
    rows = iter(ROWS)

    async def work():
        return [await call("echo", row) for row in rows]

    await asyncio.gather(*(work() for _ in range(64)))


async def main(project):
    entry = npm("everything")
    agent, offline = project.write({"everything": entry}).agent(), project.agent()
    echo, names, recording = agent.mcp.everything.echo, itertools.count(), project.root / "calls.jsonl"
    with agent.record(recording):
        await echo.map(ROWS, 64, job="again")

    async def replay():
        with offline.replay(recording):
            await offline.mcp.everything.echo.map(ROWS, 64)

    def timed(work):
        async def sample():
            return [await seconds(work())]

        return sample

    async with Client(StdioServerParameters(**entry)) as sdk:
        contenders = {
            "SDK": lambda: with_workers(sdk.call_tool),
            "map": lambda: echo.map(ROWS, 64),
            "a job": lambda: echo.map(ROWS, 64, job=f"new {next(names)}"),
            "again": lambda: echo.map(ROWS, 64, job="again"),
            "replay": replay,
        }
        report("2,000 rows", await interleaved({k: timed(v) for k, v in contenders.items()}, 9, 2), "SDK")

    async def one_call(row):
        return (await echo(row)).text

    for work, job in (("agent.map", lambda: None), ("agent.map, as a job", lambda: f"new {next(names)}")):
        contenders = {
            "tool.map": lambda job=job: echo.map(ROWS, 64, job=job()),
            "agent.map": lambda job=job: agent.map(one_call, ROWS, concurrency=64, job=job()),
        }
        report(work, await interleaved({k: timed(v) for k, v in contenders.items()}, 9, 2), "tool.map")
