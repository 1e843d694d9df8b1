"""All the users of one `serve --http`, at once. Each cell writes, and reports all that it can see of anyone."""

import asyncio
import json
import re
from pathlib import Path

from support.hosts import execute, over_http

CELL = """
import asyncio, json, os
me = globals().setdefault("me", {name!r})
open(me, "w").close()
rows = [f"{{me}}-{{it}}" for it in range({start}, {end})]
results = await agent.mcp.{server}.write.with_options(timeout_ms=1500).map(rows, 4, return_exceptions=True)
# A daemon that stops turns away all the rows that are left.
for _ in range(3):
    if "notSent" in results.states:
        await asyncio.sleep(1)
        try:
            await results.resume()
        except McpError:
            pass
texts = [getattr(it, "text", row) for row, it in zip(rows, results)]
states = results.states if texts == rows else ["misdelivered"] * len(rows)
seen = {{me, *os.listdir()}}
try:
    seen |= {{it.user for it in await agent.calls()}}
except McpError:
    pass
print("REPORT", json.dumps([sorted(seen), states]))
"""
OUTCOMES = {"done": "ok", "failed": "failed:in_a_cell"}
ROWS = 100


async def one_user(url, name, token, calls, log):
    number = int(name[1:])
    async with over_http(url, token, mode="legacy" if number % 2 else "auto") as client:
        for start in range(0, calls, ROWS):
            code = CELL.format(name=name, start=start, end=min(start + ROWS, calls), server="abc"[number % 3])
            # A cell fails only before its first write, as when there is no config yet. Else the audit finds rows twice.
            for _ in range(300):
                if report := re.search("REPORT (.*)", said := await execute(client, code)):
                    break
                await asyncio.sleep(0.2)
            assert report, said
            seen, states = json.loads(report[1])
            for at, state in enumerate(states, start):
                log.write(f"{name}-{at} {OUTCOMES.get(state, state) if seen == [name] else 'crossed'} 0 user 0\n")


async def main(name, calls, seed, log_path):
    url, tokens = json.loads(Path(log_path).with_name("users.json").read_text())
    with open(log_path, "a", buffering=1) as log:
        await asyncio.gather(*(one_user(url, *user, -(-calls // len(tokens)), log) for user in tokens.items()))
