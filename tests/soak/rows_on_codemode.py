"""The rows as a job. It exits with 0 once the job has finished."""

from codemode import agent

STEPS = ("account", "invoice", "mail")


async def find(arguments):
    found = await agent.mcp.steps.find(arguments)
    return found if found.text == "written" else None


async def onboard(row):
    for step in STEPS:
        await agent.mcp.steps.write.with_options(confirm=find)(row=row, step=step)


async def main(rows):
    await agent.map(onboard, range(rows), key=int, job="rows")
