"""The same rows on DBOS with SQLite: a workflow for each row, under the row's id, and a step for each write.

It runs in an environment of its own, and exits with 0 once every workflow has finished.
"""

import asyncio
import os
import sys

from dbos import DBOS, SetWorkflowID
from mcp import Client, StdioServerParameters

rows, database, *server = sys.argv[1:]
DBOS(config={"name": "rows", "system_database_url": f"sqlite:///{database}", "log_level": "ERROR"})
clients = []


@DBOS.step()
async def write(row, step):
    try:
        await clients[0].call_tool("write", {"row": row, "step": step})
    except Exception:
        # The server is gone. The next process starts another, and DBOS recovers the workflows that were pending.
        os._exit(1)


@DBOS.workflow()
async def onboard(row):
    for step in ("account", "invoice", "mail"):
        await write(row, step)


async def work(queue):
    for row in queue:
        with SetWorkflowID(f"row-{row}"):
            handle = await DBOS.start_workflow_async(onboard, row)
        await handle.get_result()


async def main():
    async with Client(StdioServerParameters(command=server[0], args=server[1:])) as client:
        clients.append(client)
        DBOS.launch()
        finished = await DBOS.list_workflows_async(status="SUCCESS", load_input=False, load_output=False)
        known = {workflow.workflow_id for workflow in finished}
        queue = (row for row in range(int(rows)) if f"row-{row}" not in known)
        await asyncio.gather(*(work(queue) for _ in range(8)))
        os._exit(0)


asyncio.run(main())
