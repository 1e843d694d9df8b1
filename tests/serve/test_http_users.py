"""`serve --http`."""

import asyncio
import contextlib
import json
import socket

import httpx2
import mcp_types as types
import psutil
import pytest

from codemode.agents.embedded import EmbeddedServer
from codemode.serve.token_deadlines import TokenDeadlines
from codemode.serve.users import Users
from support.hosts import execute, http_server, over_http, text_of
from support.ledger import Ledger
from support.project import alive, eventually
from support.system import WINDOWS, terminate

CAREFUL = {"tools": {"crm.charge": {}}, "guards": [{"tool": "crm.charge", "action": "ask"}]}
ONCE = {"tools": {"crm.*": {}}, "guards": [{"tool": "crm.enrich", "maxCalls": 1}]}
PAGE = "https://app.example"
# As the operator writes each, and as a browser sends it.
OTHER_PAGES = {
    "https://Mixed.Example": "https://mixed.example",
    "https://copied.example/": "https://copied.example",
    "http://dev.example:*": "http://dev.example:5173",
    "moz-extension://*": "moz-extension://0b9c",
}
HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "raw", "version": "1"}}


@pytest.fixture(scope="module")
def ledger(shared_project):
    return Ledger(shared_project.root / "ledger")


@pytest.fixture(scope="module")
def project(shared_project, ledger):
    return shared_project.write({"crm": ledger.crm()}, profiles={"careful": CAREFUL, "once": ONCE})


@pytest.fixture(scope="module")
def server(project):
    origins = [word for origin in (PAGE, *OTHER_PAGES) for word in ("--allow-origin", origin)]
    with http_server(project, "--ready-kernels", 1, *origins) as process:
        yield process


def add(project, name, profile=None):
    return Users(project.config).add(name, profile)


def post(url, token, headers=(), method="initialize", params=HELLO):
    sent = {"Accept": "application/json, text/event-stream", "Authorization": f"Bearer {token}", **dict(headers)}
    body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    return httpx2.post(url, json=body, headers=sent, trust_env=False, verify=False)


def health(server):
    return httpx2.get(server.url.replace("/mcp", "/health"), trust_env=False, verify=False).status_code


def test_only_a_user_gets_in_and_only_by_an_allowed_name(project, server):
    token = project.cli("users", "add", "first").stdout.removesuffix("\n")
    assert token not in next(project.home.rglob("users.json")).read_text() + project.cli("users", "list").stdout
    assert "already" in project.cli("users", "add", "first", code=2).stderr
    assert "Did you mean" in project.cli("users", "add", "second", "--profile", "carful", code=2).stderr
    assert server.url.startswith("http://127.0.0.1:") and health(server) == 200
    opened = post(server.url, token)
    assert opened.status_code == 200 and "Servers: crm" in opened.text
    for wrong, headers, status in [
        ("x", {}, 401),
        (token, {"Authorization": token}, 401),
        (token, {"Host": "elsewhere.example"}, 421),
        (token, {"Origin": "https://elsewhere.example"}, 403),
        (add(project, "other"), {"Mcp-Session-Id": opened.headers["Mcp-Session-Id"]}, 404),
    ]:
        assert post(server.url, wrong, headers).status_code == status
    project.cli("users", "remove", "first")
    assert post(server.url, token).status_code == 401


async def test_users_have_nothing_in_common(project, server, ledger):
    ann, bo = add(project, "ann", "once"), add(project, "bo", "once")
    job = "async with agent.job('same') as job:\n    await agent.mcp.crm.charge(7)\nprint(job)"
    skill = "def mine():\n    'Finds unicorns.'\nawait agent.skills.save(mine)"
    async with over_http(server.url, ann) as modern, over_http(server.url, bo, mode="legacy") as legacy:
        assert modern.protocol_version > legacy.protocol_version
        text = await execute(modern, f"x = 1\nopen('f', 'w').close()\nawait agent.mcp.crm.enrich(1)\n{job}\n{skill}")
        assert "1 sent" in text and "kernel is new" in text
        assert "NameError" in await execute(legacy, "x")
        assert "[] [] []" in await execute(
            legacy, "import os\nprint(os.listdir(), await agent.calls(), await agent.skills.list())"
        )
        assert "1 sent" in await execute(legacy, f"await agent.mcp.crm.enrich(1)\n{job}")
        assert "no skill" in await execute(legacy, "agent.skills.mine()")
        assert "observed" not in text_of(await legacy.call_tool("search", {"query": "crm.charge"}))
        assert "skills.mine" not in text_of(await legacy.call_tool("search", {"query": "find unicorns"}))
    async with over_http(server.url, ann, mode="legacy") as again:
        assert "1 remembered" in await execute(again, f"assert x\n{job}")
        assert "refused by a guard" in await execute(again, "await agent.mcp.crm.enrich(1)")
    assert ledger.charged().count(7) == 2
    assert [(it["tool"], it["job"]) for it in project.json("calls", "--user", "bo")] == [
        ("enrich", None),
        ("charge", "same"),
    ]
    assert project.json("jobs", "show", "same", "--user", "bo", "--profile", "once")["done"] == 1


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_one_yes_can_cover_a_map(project, server, mode):
    asked = []

    async def answer(context, params):
        asked.append(params.message)
        return types.ElicitResult(action="accept", content={"rest_of_cell": True})

    async with over_http(server.url, add(project, mode, "careful"), mode=mode, elicitation_callback=answer) as client:
        for count in (1, 2):
            assert "20" in await execute(client, "len(await agent.mcp.crm.charge.map(range(100, 120)))")
            assert len(asked) == count


async def test_kernels_are_capped_expire_and_end_with_their_user(project, ledger):
    def kernels():
        found = []
        # On Windows, the server's own process is the child of a launcher.
        for child in psutil.Process(server.pid).children(recursive=WINDOWS):
            with contextlib.suppress(psutil.Error):
                if "codemode_kernel" in child.cmdline():
                    found.append(child.pid)
        return found

    first, second = add(project, "cap1", "once"), add(project, "cap2")
    with http_server(
        project, "--max-kernels", 1, "--ready-kernels", 0, "--idle-after", 1, "--reply-after", 0.2
    ) as server:
        async with over_http(server.url, first) as one, over_http(server.url, second) as two:
            await one.call_tool("execute", {"code": "await agent.mcp.crm.enrich(55)\nwhile True: pass"})
            await asyncio.to_thread(ledger.wait_for, "enrich 55")
            assert "All 1 kernels" in await execute(two, "1")
            await one.call_tool("wait", {"stop": True})
            await asyncio.to_thread(eventually, lambda: not kernels())
            text = await execute(one, "await agent.mcp.crm.enrich(56)")
            assert "kernel is new" in text and "refused by a guard" in text
            await one.call_tool("execute", {"code": "while True: pass"})
            [kernel] = kernels()
            Users(project.config).remove("cap1")
            await asyncio.to_thread(eventually, lambda: not alive(kernel))


async def test_sigterm_lets_a_running_cell_finish(project, ledger):
    with http_server(project, "--ready-kernels", 0) as server:
        async with over_http(server.url, add(project, "drained")) as client:
            await client.list_tools()
            running = asyncio.ensure_future(execute(client, "await agent.mcp.crm.charge(900, hold=True)"))
            await asyncio.to_thread(ledger.wait_for, "charge 900")
            terminate(server)
            await asyncio.to_thread(eventually, lambda: health(server) == 503)
            assert "shutting down" in await execute(client, "1")
            await project.agent().mcp.crm.release()
            assert "r900" in await running
        assert await asyncio.to_thread(server.wait, 30) == 0


def test_it_does_not_run_unconfined_by_itself(project):
    done = project.cli("serve", "--http", "0", env={"PATH": str(project.folder)}, code=2)
    assert "bubblewrap is not installed" in done.stderr


def test_a_damaged_list_lets_nobody_in(project, server):
    token, file = add(project, "patient"), next(project.home.rglob("users.json"))
    whole = file.read_text()
    file.write_text(json.dumps({"format": 2}))
    assert post(server.url, token).status_code == 503 and "newer" in project.cli("users", "add", "x", code=2).stderr
    file.write_text(whole)
    assert post(server.url, token).status_code == 200


def test_a_browser_of_an_allowed_origin_passes_its_preflight(project, server):
    asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization, mcp-name"}

    def preflight(origin):
        return httpx2.options(server.url, headers={"Origin": origin, **asking}, trust_env=False, verify=False)

    assert "authorization" in preflight(PAGE).headers["Access-Control-Allow-Headers"]
    assert "Access-Control-Allow-Origin" not in preflight("https://elsewhere.example").headers
    for origin in OTHER_PAGES.values():
        assert preflight(origin).headers.get("Access-Control-Allow-Origin") == origin
    opened = post(server.url, add(project, "browser"), {"Origin": PAGE})
    assert (opened.status_code, opened.headers["Access-Control-Allow-Origin"]) == (200, PAGE)
    assert "Mcp-Session-Id" in opened.headers["Access-Control-Expose-Headers"]


@pytest.mark.parametrize(
    "sent", [b"", b"POST /mcp HTTP/1.1\r\nHo", b"POST /mcp HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\n{"]
)
async def test_a_connection_that_shows_no_token_is_closed(monkeypatch, sent):
    async def never_answers(scope, receive, send):
        while (await receive())["type"] != "http.disconnect":
            pass

    monkeypatch.setattr("codemode.serve.token_deadlines._TOKEN_DEADLINE_S", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = EmbeddedServer(never_answers, http=TokenDeadlines().protocol(), lifespan="off")
        serving = asyncio.create_task(server.serve([listener]))
        reader, writer = await asyncio.open_connection(*listener.getsockname())
        writer.write(sent)
        assert await asyncio.wait_for(reader.read(), 30) == b""
        server.should_exit = True
        await serving
