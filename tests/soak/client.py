"""One client. It logs each call before making it and again when it ends, so its log survives its being killed."""

import asyncio
import random
import re
import time

from codemode import McpError, McpInputRequiredError, agent
from support.endings import EVENTS, error, result

AT_ONCE = 4
TIMEOUT_MS = 1500
# A call's clock starts when it is sent. Before that come the daemon's start, a connection and a listing.
DEADLINE_S = 60
PAUSE_AFTER_FAILURE_S = 0.05


# Each either proves that the tool did not run, or proves nothing. These servers never lose their session: a 404 after
# a write, just as that happens, is the one ending that no client can tell from a refusal.
ODD_ENDINGS = [
    *({"status": status} for status in (200, 202, 204, 302, 400, 404, 408, 500, 502, 504)),
    *({"status": status, "unread": True} for status in (403, 413, 415)),
    {"status": 429, "unread": True, "headers": {"Retry-After": "0"}},
    {"status": 400, "body": error(None, "No such session")},
    {"status": 500, "body": error("ID")},
    {"status": 200, "body": result("ID", {"content": []})[:-5]},
    {"status": 200, "body": result(10**9, {"content": []})},
    {"status": 200, "type": EVENTS},
    {"hang_up": True},
]
SERVERS = {"web": 3, "session": 5, "odd": 0.5, "oddmodern": 0.5, "paced": 1, "asking": 0.2, "a": 30, "b": 30, "c": 30}


async def one_call(row, server, dice):
    if server == "asking":
        try:
            return (await agent.mcp.asking.order(row)).data["item"]
        except McpInputRequiredError as question:
            return (await question.retry({question.requests[0].id: {"action": "decline"}})).data["item"]
    arguments, kind = {"row": row}, dice.random()
    if server.startswith("odd"):
        arguments["ending"] = dice.choice(ODD_ENDINGS)
    elif server in "abc" and kind < 0.0003:
        arguments["then"] = "die"
    elif server in "abc" and kind > 0.999:
        large = await agent.mcp[server].big(5_000_000 // len(row), row)
        assert large.text == row * (5_000_000 // len(row)), "a large result came cut, or was another's"
    retries = dice.choice((0, 0, 1, 2)) if server in "abc" else 0
    return (await agent.mcp[server].write(arguments, {"timeout_ms": TIMEOUT_MS, "retries": retries})).text


async def outcome_of(row, server, dice):
    call = asyncio.ensure_future(one_call(row, server, dice))
    if dice.random() < 0.02:
        asyncio.get_running_loop().call_later(dice.random() / 200, call.cancel)
    await asyncio.wait([call], timeout=DEADLINE_S)
    if not call.done():
        call.cancel()
        return "late"
    if call.cancelled():
        return "cancelled"
    problem = call.exception()
    if problem is None:
        return "ok" if call.result() == row else "misdelivered"
    if not isinstance(problem, McpError) or type(problem) is McpError:
        return f"untyped:{problem!r}".replace(" ", "_")
    await asyncio.sleep(PAUSE_AFTER_FAILURE_S)
    if getattr(problem, "outcome_unknown", False):
        return "unknown"
    return f"failed:{type(problem).__name__}:" + "_".join(re.findall("[A-Za-z]+", str(problem))[:9])


async def main(name, calls, seed, log_path):
    numbers = iter(range(calls))
    with open(log_path, "a", buffering=1) as log:

        async def work():
            for number in numbers:
                row, began = f"{name}-{number}", time.time()
                [server] = (dice := random.Random(f"{seed} {row}")).choices(list(SERVERS), SERVERS.values())
                log.write(f"{row} began 0 {server} {began}\n")
                log.write(f"{row} {await outcome_of(row, server, dice)} {time.time() - began:.3f} {server} {began}\n")

        await asyncio.gather(*(work() for _ in range(AT_ONCE)))
