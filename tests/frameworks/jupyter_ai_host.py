"""`jupyter_ai_host.py CODE`, in Jupyter AI's environment: does what its agent would, short of a model.

It reads .jupyter/mcp_settings.json as Jupyter AI does, starts that server with this environment's older `mcp`, and
prints what the cell gave.
"""

import asyncio
import sys
from pathlib import Path

from acp.schema import McpServerStdio
from jupyter_ai_persona_manager.mcp_server_models import McpSettings
from mcp import ClientSession, StdioServerParameters
from mcp.client.stdio import stdio_client


async def main(code):
    [entry] = McpSettings.model_validate_json(Path(".jupyter/mcp_settings.json").read_text()).mcp_servers
    server = McpServerStdio(**entry.model_dump())
    env = {variable.name: variable.value for variable in server.env}
    parameters = StdioServerParameters(command=server.command, args=server.args, env=env)
    async with stdio_client(parameters) as streams, ClientSession(*streams) as session:
        await session.initialize()
        assert "agent.notebook" in str(await session.list_tools())
        print((await session.call_tool("execute", {"code": code})).content[0].text)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
