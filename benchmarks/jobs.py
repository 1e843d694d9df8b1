"""Many calls: the pace under a rate limit, retries against one that is not known, and how a job grows."""

import asyncio
import bisect
import itertools
import statistics
import sys
import time

from benchmarks.measure import peak_mb, seconds
from codemode import Agent
from support.ledger import Ledger
from support.servers import crm_over_http, npm

CLIENT = """
import asyncio, codemode
asyncio.run(codemode.agent.mcp.crm.enrich.map(range(400), 16))
"""


async def paced(project):
    ledger = Ledger(project.root / "paced")
    project.write({"crm": ledger.crm(rateLimit="100/s")})
    clients = [await asyncio.create_subprocess_exec(sys.executable, "-c", CLIENT) for _ in range(4)]
    assert await asyncio.gather(*(it.wait() for it in clients)) == [0] * 4
    times = sorted(float(line.split()[2]) for line in ledger.lines("enrich"))
    gaps = statistics.quantiles([(b - a) * 1000 for a, b in itertools.pairwise(times)], n=20)
    most = max(bisect.bisect_left(times, it + 1) - index for index, it in enumerate(times))
    print(
        f"100/s, four clients      {(len(times) - 1) / (times[-1] - times[0]):.1f} a second; at most {most} in any; "
        f"nine gaps in ten from {gaps[0]:.1f} to {gaps[-1]:.1f} ms"
    )


async def turned_away(project, how, ledger, entry):
    project.write({"crm": entry})
    async with Agent() as agent:
        began = time.perf_counter()
        results = await agent.mcp.crm.enrich.map(range(2000), 32, True, retries=5)
        taken = time.perf_counter() - began
    refused, done = len(ledger.lines("refused")), results.states.count("done")
    print(f"retries=5, {how:<13} {done:,} of 2,000 done in {taken:.1f} s; {refused / (refused + done):.1%} turned away")


async def growth(project, label, run):
    project.write({"everything": npm("everything")})
    taken, peaks = [], []
    for count in (20_000, 200_000):
        async with Agent() as agent:
            await agent.mcp.everything.echo("warm")
            rows = [f"row {it}" for it in range(count)]
            taken.append(await seconds(run(agent, rows)))
            peaks.append(peak_mb(project.daemon_pid))
        project.stop_daemon()
    print(
        f"{label:<9} of 20,000, 200,000 {taken[0]:.1f} s, {taken[1]:.1f} s "
        f"({taken[1] / taken[0]:.1f}x); the daemon's peak {peaks[0]:.0f}, {peaks[1]:.0f} MB"
    )


async def limits(project):
    await paced(project)
    ledger = Ledger(project.root / "tool error")
    await turned_away(project, "a tool error", ledger, ledger.crm("--limit", 100))
    ledger = Ledger(project.root / "429")
    with crm_over_http("--ledger", ledger.path, "--limit", 100) as url:
        await turned_away(project, "HTTP 429", ledger, {"url": url})


def as_rows_of_a_function(agent, rows):
    async def echo(row):
        return (await agent.mcp.everything.echo(row)).text

    return agent.map(echo, rows, key=str, concurrency=64, job=f"function {len(rows)}")


async def growths(project):
    await growth(project, "map", lambda agent, rows: agent.mcp.everything.echo.map(rows, 64))
    await growth(project, "A job", lambda agent, rows: agent.mcp.everything.echo.map(rows, 64, job=f"job {len(rows)}"))
    await growth(project, "agent.map", as_rows_of_a_function)
