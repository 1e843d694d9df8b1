"""Hosts of `codemode serve`, on the official client."""

import contextlib
import os
import re
import subprocess
import sys
from unittest import mock

import anyio.from_thread
import httpx2
import mcp_types as types
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from support.project import BIN
from support.system import WINDOWS, terminate

if WINDOWS:
    # The SDK's Job Object would kill a named session, or a daemon, together with the `serve` that started it.
    mock.patch("mcp.os.win32.utilities._create_job_object", lambda: None).start()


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
    if sys.platform != "linux":
        command += ["--sandbox", "off"]
    with subprocess.Popen(command, env=project.env, stderr=subprocess.PIPE, text=True) as process:
        try:
            said = ""
            while "Serving on" not in (line := process.stderr.readline()):
                said += line
                assert line, said
            process.url = line.split()[-1]
            yield process
        finally:
            terminate(process)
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


class Model:
    """One conversation, driven from tests that are not async. Its host would say yes to anything."""

    def __init__(self, portal, client):
        self._portal, self._client = portal, client

    def start(self, code):
        return self._portal.start_task_soon(execute, self._client, code)

    def run(self, code):
        return self.start(code).result(90)


@contextlib.contextmanager
def model_of(*options):
    async def says_yes(context, params):
        return types.ElicitResult(action="accept", content={})

    with (
        anyio.from_thread.start_blocking_portal() as portal,
        portal.wrap_async_context_manager(over_stdio(*options, elicitation_callback=says_yes)) as client,
    ):
        yield Model(portal, client)
