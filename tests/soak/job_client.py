"""A client that runs jobs, each again and again until it is finished. Killed, it starts with the one that it was in."""

import asyncio
import contextlib
import random
import warnings
from pathlib import Path

from codemode import McpError, McpFailureWarning, agent
from codemode.client.agent import session_of
from codemode.wire.operations import ShowJob

MOST_RUNS = 300
# By a row's number modulo 200. These rows are written, and then answered as if they had not been.
BAD_ENDINGS = {7: "doubt", 108: "look failed"}


def texts_of(rows, results):
    """By row, the text of each result that is done."""
    pairs = zip(rows, results, strict=True)
    return {row["row"]: result.text for row, result in pairs if hasattr(result, "text") and not result.failure}


async def as_a_map(job, write, rows):
    return texts_of(rows, await write.map(rows, 32, return_exceptions=True, job=job, retries=2))


async def as_a_keyed_map(job, write, rows):
    """Each run has the rows in another order, and has edited a tenth of them."""
    edited = [{"then": f"edit {random.randrange(5)}"} | row if random.random() < 0.1 else row for row in rows]
    random.shuffle(edited)
    return texts_of(edited, await write.map(edited, 32, return_exceptions=True, job=job, key="row"))


async def as_keyed_functions(job, write, rows):
    async def write_row(row):
        return (await write(row["row"], row.get("then", ""))).text

    edited = [row | {"note": random.randrange(5)} for row in random.sample(rows, len(rows))]
    results = await agent.map(write_row, edited, key="row", concurrency=32, return_exceptions=True, job=job)
    endings = zip(edited, results, results.states, strict=True)
    return {row["row"]: text for row, text, state in endings if state == "done"}


async def as_a_block(job, write, rows):
    async with agent.job(job):
        return texts_of(rows, await asyncio.gather(*map(write, rows), return_exceptions=True))


async def as_a_plan(job, write, rows):
    async with agent.plan() as plan:
        await write.map(rows, 1)
    try:
        return texts_of(rows, await plan.apply(job=job))
    except McpError as error:
        results = getattr(error, "results", None)
        if results is None:
            raise
    for _ in rows:
        with contextlib.suppress(McpError):
            return texts_of(rows, await results.resume())
    return texts_of(rows, results)


WAYS = [as_a_plan, as_a_block, as_a_keyed_map, as_keyed_functions, as_a_map, as_a_keyed_map, as_a_map, as_a_map]


def rows_for(job, count):
    endings = ({"then": BAD_ENDINGS[at % 200]} if at % 200 in BAD_ENDINGS else {} for at in range(count))
    return [{"row": f"{job}-{at}", **ending} for at, ending in enumerate(endings)]


async def finish(job, number, size):
    """Each row's outcome. A job is finished once every row that is not done is one that it names as unknown.

    It is run at least twice, so that a rerun always has its chance to repeat a write.
    """
    way = WAYS[number % len(WAYS)]
    rows = rows_for(job, size // 10 if way is as_a_plan else size)
    names = [row["row"] for row in rows]
    write = agent.mcp["abc"[number % 3]].write.with_options(timeout_ms=1500)
    for run in range(MOST_RUNS):
        with contextlib.suppress(McpError):
            texts = await way(job, write, rows)
            unknown = {call.arguments["row"] for call in (await session_of(agent).request(ShowJob(job))).unknown_calls}
            if run > 0 and unknown == set(names) - texts.keys():
                return {
                    name: "unknown" if name in unknown else "ok" if texts[name] == name else "misdelivered"
                    for name in names
                }
        await asyncio.sleep(0.2 if run else 0)
    return dict.fromkeys(names, "unfinished")


async def main(name, calls, seed, log_path):
    warnings.simplefilter("ignore", McpFailureWarning)
    log = Path(log_path)
    log.touch()
    # A job's lines are written at once, and a kill cannot cut one write.
    finished = [line.split("-")[1] for line in log.read_text().splitlines()]
    done, number = len(finished), len(set(finished))
    while done < calls:
        outcomes = await finish(f"{name}-{number}", number, min(1000, max(calls // 8, 10)))
        with log.open("ab", buffering=0) as file:
            file.write("".join(f"{row} {outcome} 0 job 0\n" for row, outcome in outcomes.items()).encode())
        done, number = done + len(outcomes), number + 1
