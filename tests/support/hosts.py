"""Hosts of `codemode serve`, on the official client."""

import contextlib
import os
import re
import subprocess

import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from support.project import BIN


def over_stdio(*options, **client_options):
    server = StdioServerParameters(command=str(BIN / "codemode"), args=["serve", *options], env=dict(os.environ))
    return Client(server, **client_options)


@contextlib.asynccontextmanager
async def over_http(url, token, **client_options):
    headers = {"Authorization": f"Bearer {token}"}
    async with (
        httpx2.AsyncClient(headers=headers, timeout=200, trust_env=False, verify=False) as http,
        Client(streamable_http_client(url, http_client=http), **client_options) as client,
    ):
        yield client


@contextlib.contextmanager
def http_server(project, *options):
    """Gives its process, which has the `url`."""
    command = [BIN / "codemode", "serve", "--http", "0", *map(str, options)]
    with subprocess.Popen(command, env=project.env, stderr=subprocess.PIPE, text=True) as process:
        try:
            said = ""
            while "Serving on" not in (line := process.stderr.readline()):
                said += line
                assert line, said
            process.url = line.split()[-1]
            yield process
        finally:
            process.terminate()
            said = process.communicate(timeout=60)[1]
        assert "Traceback" not in said and process.returncode == 0, said


def text_of(result):
    return "\n".join(getattr(block, "text", "") for block in result.content)


def cell_of(text):
    """The arguments of `wait` that a reply asks for."""
    named = re.search(r"cell=(\d+)", text)
    return {"cell": int(named[1])} if named else {}


async def execute(client, code):
    """All that a cell says, waiting for its end."""
    said = [text_of(await client.call_tool("execute", {"code": code}))]
    while "still running" in said[-1]:
        said.append(text_of(await client.call_tool("wait", cell_of(said[-1]))))
    return "\n".join(said)
