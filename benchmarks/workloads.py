"""The timed loops, the same for every client. As a script, they run fastmcp's client in its own environment."""

import asyncio
import json
import sys
import time


async def one_by_one(call, tool, arguments, count):
    samples = []
    for _ in range(count):
        began = time.perf_counter()
        await call(tool, arguments)
        samples.append(time.perf_counter() - began)
    return samples


async def gathered(call, tool, arguments, count):
    began = time.perf_counter()
    await asyncio.gather(*(call(tool, arguments) for _ in range(count)))
    return [time.perf_counter() - began]


async def serve_fastmcp(entry):
    from fastmcp import Client
    from fastmcp.client.transports import StdioTransport

    async with Client(entry.get("url") or StdioTransport(entry["command"], entry["args"])) as client:
        while line := await asyncio.to_thread(sys.stdin.readline):
            workload, *arguments = json.loads(line)
            print(json.dumps(await globals()[workload](client.call_tool, *arguments)), flush=True)


if __name__ == "__main__":
    asyncio.run(serve_fastmcp(json.loads(sys.argv[1])))
