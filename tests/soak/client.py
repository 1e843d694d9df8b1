"""One client. It logs each call before making it and again when it ends, so its log survives its being killed."""

import asyncio
import random
import re
import time

from codemode import McpError, McpInputRequiredError, agent

AT_ONCE = 4
TIMEOUT_MS = 1500
# A call's clock starts when it is sent. Before that come the daemon's start, a connection and a listing.
DEADLINE_S = 60
PAUSE_AFTER_FAILURE_S = 0.05


async def one_call(row, dice):
    kind = dice.random()
    server = "web" if kind < 0.03 else "session" if kind < 0.08 else dice.choice(["a", "b", "c"])
    if kind > 0.998:
        try:
            return (await agent.mcp.asking.order(row)).data["item"]
        except McpInputRequiredError as error:
            return (await error.retry({error.requests[0].id: {"action": "decline"}})).data["item"]
    fate = {"then": "die"} if 0.5 < kind < 0.5003 else {}
    return (await agent.mcp[server].write({"row": row, **fate}, {"timeout_ms": TIMEOUT_MS})).text


async def outcome_of(row, dice):
    call = asyncio.ensure_future(one_call(row, dice))
    if dice.random() < 0.02:
        asyncio.get_running_loop().call_later(dice.random() / 200, call.cancel)
    await asyncio.wait([call], timeout=DEADLINE_S)
    if not call.done():
        call.cancel()
        return "late"
    if call.cancelled():
        return "cancelled"
    error = call.exception()
    if error is None:
        return "ok" if call.result() == row else "misdelivered"
    if not isinstance(error, McpError) or type(error) is McpError:
        return f"untyped:{error!r}".replace(" ", "_")
    await asyncio.sleep(PAUSE_AFTER_FAILURE_S)
    if getattr(error, "outcome_unknown", False):
        return "unknown"
    return f"failed:{type(error).__name__}:" + "_".join(re.findall("[A-Za-z]+", str(error))[:9])


async def main(name, calls, seed, log_path):
    numbers = iter(range(calls))
    with open(log_path, "a", buffering=1) as log:

        async def work():
            for number in numbers:
                row, began = f"{name}-{number}", time.monotonic()
                log.write(f"{row} began 0\n")
                log.write(
                    f"{row} {await outcome_of(row, random.Random(f'{seed} {row}'))} {time.monotonic() - began:.3f}\n"
                )

        await asyncio.gather(*(work() for _ in range(AT_ONCE)))
