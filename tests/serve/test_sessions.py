"""`serve --session`, and what `serve` tells a model."""

import asyncio
import base64
import subprocess
import sys
from pathlib import Path

import msgspec
import psutil
import pytest

from codemode.repl.finding import roster
from codemode.serve.options import CellOptions
from codemode.serve.sessions import SessionInfo, folder_of, list_sessions
from codemode.system import paths
from codemode.system.locks import locked_folder
from codemode.values import CatalogEntry, McpTool
from support.hosts import execute, over_stdio, text_of
from support.ledger import Ledger
from support.project import alive, eventually
from support.servers import npm
from support.system import kill


@pytest.fixture(scope="module")
def ledger(shared_project):
    return Ledger(shared_project.root / "ledger")


@pytest.fixture(scope="module")
def project(shared_project, ledger):
    servers = {
        "crm": ledger.crm(),
        "everything": npm("everything"),
        "docs": {"command": "uvx", "args": ["a-reader"], "disabled": True},
    }
    yield shared_project.write(servers, profiles={"narrow": {"tools": {"crm.enrich": {}, "everything.echo": {}}}})
    for session in shared_project.json("sessions", "list"):
        shared_project.cli("sessions", "stop", session["name"])


async def test_a_session_outlives_its_connections_and_leaves_nothing(project, ledger):
    options = "--session", "a/b", "--reply-after", "0.5"
    async with over_stdio(*options) as client:
        assert client.instructions.endswith("Servers: crm, everything.") and not ledger.lines("start")
        assert "kernel is new" in await execute(client, "x = 41\nopen('kept', 'w').write('a,b')")
        await client.call_tool("execute", {"code": "x += 1\nawait agent.mcp.crm.charge(1, hold=True)"})
        await asyncio.to_thread(ledger.wait_for, "charge 1")
    async with over_stdio(*options, mode="legacy") as client:
        assert "crm (enrich, charge" in (await client.list_tools()).tools[0].description
        stopped = await client.call_tool("wait", {"stop": True})
        assert "variables are kept" in text_of(stopped) and not stopped.is_error
        assert await execute(client, "x") == "42"
        sent = await client.call_tool("execute", {"code": "agent.send_file('kept')"})
        [file] = (await client.read_resource(sent.content[1].resource.uri)).contents
        assert base64.b64decode(file.blob) == b"a,b" and "Sent to the user: kept" in text_of(sent)

        project.cli("tools", "list", "everything")
        await project.agent().servers["everything"].disconnect()
        found = text_of(await client.call_tool("search", {"query": "architecture document\nweather of a city"}))
        assert '.read_resource("demo://resource/static/document/architecture.md")' in found and '"city": ...' in found
        assert "agent.send_file(" in text_of(await client.call_tool("search", {"query": "a file to download"}))
        overview = text_of(await client.call_tool("search", {"query": "zyzzyva"}))
        assert "No tool matches" in overview and "crm (5 tools)" in overview and "agent.job" in overview
    assert "runs with no --profile" in project.cli("serve", *options, "--profile", "narrow", code=2).stderr
    [session] = project.json("sessions", "list")
    family = [session["pid"], *(it.pid for it in psutil.Process(session["pid"]).children(recursive=True))]
    project.cli("sessions", "stop", "a/b")
    eventually(lambda: not any(map(alive, family)))
    assert not Path(session["workdir"]).exists() and not list(project.home.glob("**/sessions/*/*"))


async def test_a_session_ends_when_idle_and_a_killed_one_is_replaced(project):
    options = "--session", "brief", "--idle-after", "0.5", "--profile", "narrow"
    async with over_stdio(*options) as client:
        assert 'read_resource("demo' not in text_of(
            await client.call_tool("search", {"query": "architecture document"})
        )
        [killed] = project.json("sessions", "list")
        kill(killed["pid"])
    async with over_stdio(*options):
        [session] = project.json("sessions", "list")
    eventually(lambda: not alive(session["pid"]))
    assert not any(Path(it["workdir"]).exists() for it in (killed, session)) and not project.json("sessions", "list")


def test_a_session_that_cannot_start_says_why(project):
    assert "Did you mean `narrow`" in project.cli("serve", "--session", "x", "--profile", "narow", code=2).stderr


@pytest.mark.parametrize("count", [1, 5, 12, 30, 5000])
def test_the_list_of_servers_fits_its_room(count):
    tools = [McpTool(f"a_long_name_{number}") for number in range(50)]
    entries = [CatalogEntry(f"server{number}", "Words.\nMore. " * number, tools) for number in range(count)]
    text = roster(entries, 250)
    named = text.count("server")
    assert len(text) <= 250 and named >= min(count, 20) and (named == count or f"and {count - named} more" in text)


def test_a_stray_file_is_no_session_and_a_held_folder_is_not_taken(project):
    folder = folder_of(project.folder / "mcp.json", "ending")
    info = SessionInfo(1, "ending", CellOptions(None, None, "off", None, None, 1, 1))
    with locked_folder(paths.private_folder(folder)):
        command = [sys.executable, "-m", "codemode.serve.session_process", folder]
        started = subprocess.run(command, input=msgspec.json.encode(info), capture_output=True)
        assert b"has not yet ended" in started.stdout + started.stderr and folder.exists()
    (stray := folder.with_name(".DS_Store")).touch()
    assert "ending" not in [it.name for it in list_sessions(project.folder / "mcp.json")] and not folder.exists()
    stray.unlink()
