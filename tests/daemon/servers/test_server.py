import asyncio
import threading

import pytest

from codemode import McpConnectionError, McpNotFoundError, McpPermissionError, McpProtocolError, McpTimeoutError
from support.project import alive, eventually
from support.servers import unruly
from support.system import kill, python_program


def status_of(agent, name="s"):
    return next(server for server in agent.sync.mcp.list().servers if server.name == name)


def test_listing_starts_nothing(configure, ledger):
    agent = configure({"fresh": ledger.server()})
    assert status_of(agent, "fresh").to_dict() == {
        "name": "fresh",
        "transport": "stdio",
        "status": "idle",
        "auth": "notRequired",
        "error": None,
        "toolCount": None,
        "disabled": False,
    }
    assert ledger.lines() == []
    count = len(agent.sync.mcp.fresh.tools().tools)
    assert (status_of(agent, "fresh").status, status_of(agent, "fresh").toolCount) == ("connected", count)


def test_a_server_that_exits_at_start_is_quoted_with_its_code(configure, ledger):
    agent = configure({"s": ledger.server("--die", "missing API key", "--grandchild")})
    with pytest.raises(McpConnectionError, match=r"(?s)code 3.*missing API key") as failed:
        agent.sync.mcp.s.pid()
    error = failed.value
    assert (error.exit_code, error.stderr, error.outcome_unknown, error.server) == (3, "missing API key", False, "s")
    assert status_of(agent).status == "error" and "missing API key" in status_of(agent).error
    assert ledger.pids("child") and not any(map(alive, ledger.pids("child")))


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ({"command": "no-such-program"}, "not on PATH .*(/bin|Scripts)"),
        ({"command": "./no-such-program"}, "does not exist"),
        ({"command": "./mcp.json"}, "not executable"),
        (unruly(cwd="nowhere"), "`cwd`, .*nowhere, is not a folder"),
    ],
)
def test_what_is_missing_is_named(configure, entry, words):
    with pytest.raises(McpConnectionError, match=words):
        configure({"s": entry}).sync.mcp.s.pid()


async def test_a_server_that_hangs_at_start_holds_up_nobody_else(configure, ledger):
    agent = configure({"s": ledger.server("--mute", connectTimeoutMs=1000), "ok": unruly()})
    hanging = asyncio.ensure_future(agent.mcp.s.pid())
    assert (await agent.mcp.ok.echo("hi")).text == "hi"
    with pytest.raises(McpTimeoutError, match="connectTimeoutMs") as late:
        await hanging
    assert not late.value.outcome_unknown
    assert status_of(agent).status == "error" and not any(map(alive, ledger.pids()))


def test_a_server_that_keeps_crashing_is_left_alone_until_restarted(configure, ledger):
    agent = configure({"s": ledger.server("--die", "boom", protocol="legacy")}).sync
    for _ in range(20):
        with pytest.raises(McpConnectionError, match="boom") as failed:
            agent.mcp.s.pid()
    assert "left alone" in str(failed.value)
    starts = len(ledger.pids())
    assert starts <= 6
    with pytest.raises(McpConnectionError):
        agent.servers["s"].restart()
    assert len(ledger.pids()) == starts + 1


async def test_a_server_that_died_between_calls_is_started_once(configure, ledger):
    mcp = configure({"s": ledger.server()}).mcp
    pid = int((await mcp.s.pid()).text)
    kill(pid)
    # Until it is gone it can still take a call out of the pipe, which then rightly counts as "may have run".
    eventually(lambda: not alive(pid))
    results = await asyncio.gather(*(mcp.s.write(str(row)) for row in range(30)), return_exceptions=True)
    assert [result.text for result in results] == [str(row) for row in range(30)]
    assert len(ledger.pids()) == 2 and len(ledger.lines("write")) == 30


@pytest.mark.parametrize("probe", ["error", "silent", "exit"])
def test_an_old_server_is_probed_only_once(configure, shared_project, ledger, probe):
    mcp = configure({"s": ledger.server("--probe", probe)}).sync.mcp
    assert mcp.s.echo("hi").text == "hi"
    shared_project.stop_daemon()
    assert mcp.s.echo("hi").text == "hi"
    assert ledger.lines("probe") == ["probe"]


@pytest.mark.parametrize("probe", ["error", "silent"])
def test_a_refused_handshake_is_quoted(configure, probe):
    agent = configure({"s": unruly("--probe", probe, "--refuse", "licence expired")})
    with pytest.raises(McpProtocolError, match="licence expired") as refused:
        agent.sync.mcp.s.pid()
    assert refused.value.code == -32000 and "licence expired" in status_of(agent).error


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        (unruly("--version", "2001-01-01"), "speaks protocol 2001-01-01"),
        (unruly(protocol="modern"), 'Method not found.*set "protocol" to "auto"'),
    ],
)
def test_a_protocol_that_does_not_fit_is_named(configure, entry, words):
    with pytest.raises(McpProtocolError, match=words):
        configure({"s": entry}).sync.mcp.s.pid()


def test_noise_goes_to_a_log_of_limited_size(configure, shared_project):
    agent = configure({"noisy": unruly("--noisy")}).sync
    assert agent.mcp.noisy.echo("hi").text == "hi"
    assert "noise" in agent.servers["noisy"].logs()
    assert 0 < sum(log.stat().st_size for log in shared_project.home.rglob("noisy.log*")) < 2.5 * 2**20


def test_info_ping_restart_and_disconnect(configure):
    agent = configure({"s": unruly(), "dead": unruly("--die", "no")}).sync
    server = agent.servers["s"]
    info = server.info()
    assert (info.name, info.version, info.instructions, info.protocolVersion) == (
        "unruly",
        "1.0",
        "Mind out.",
        "2025-11-25",
    )
    assert server.ping() is True and agent.servers["dead"].ping() is False
    first = agent.mcp.s.pid().text
    server.restart()
    second = agent.mcp.s.pid().text
    server.disconnect()
    server.disconnect()
    assert first != second and not alive(int(first)) and not alive(int(second))
    assert agent.mcp.s.echo("back").text == "back"
    assert [resource.uri for resource in server.resources()] == ["note://0", "note://1", "note://2"]
    assert server.prompts() == []


async def test_an_idle_server_is_stopped_but_never_in_mid_call(configure):
    agent = configure({"s": unruly(idleMs=200)})
    assert (await agent.mcp.s.work(0.6)).text == "done"
    pid = int((await agent.mcp.s.pid()).text)
    eventually(lambda: not alive(pid))
    assert status_of(agent).status == "idle"
    assert (await agent.mcp.s.echo("back")).text == "back"


async def test_calls_beyond_max_concurrent_queue_with_their_clocks_stopped(configure, ledger):
    agent = configure({"s": ledger.server(maxConcurrent=1)})
    slow = asyncio.ensure_future(agent.mcp.s.work(2))
    await asyncio.to_thread(ledger.wait_for, "working")
    await agent.mcp.s.echo.with_options(timeout_ms=1500)("queued")
    assert [(call.tool, call.outcome) for call in await agent.calls(2)] == [("work", "ok"), ("echo", "ok")]
    await slow


async def test_a_queued_call_obeys_an_edit_made_while_it_waited(configure, shared_project, ledger):
    mcp = configure({"s": ledger.server(maxConcurrent=1)}).mcp
    slow = asyncio.ensure_future(mcp.s.work(60))
    await asyncio.to_thread(ledger.wait_for, "working")
    queued = asyncio.ensure_future(mcp.s.write("late"))
    await asyncio.ensure_future(mcp.list())
    shared_project.write({"s": ledger.server(maxConcurrent=1, tools={"deny": ["write"]})})
    slow.cancel()
    with pytest.raises(McpPermissionError):
        await queued
    assert ledger.lines("write") == []


async def test_private_servers_are_one_clients_own_and_end_with_it(configure, shared_project):
    other = configure({})
    async with shared_project.agent(servers={"own": unruly()}) as mine:
        connected = await mine.connect(unruly()["command"], *unruly()["args"])
        by_line = await mine.connect(" ".join([unruly()["command"], *unruly()["args"]]))
        pids = [int((await server.pid()).text) for server in (mine.mcp.own, connected, by_line)]
        assert len(set(pids)) == 3 and (await other.mcp.list()).servers == []
        await mine.servers[by_line.name].disconnect()
        await mine.servers[by_line.name].disconnect()
        assert not alive(pids[2])
        with pytest.raises(McpNotFoundError):
            await by_line.pid()
    assert not any(map(alive, pids))


def test_a_private_server_is_named_after_its_package_and_never_another_argument(configure, tmp_path):
    command = [unruly()["command"], *unruly()["args"]]
    runner = python_program(tmp_path / "npx", f"import subprocess; subprocess.run({command!r})")
    agent = configure({}).sync
    assert agent.connect(runner, "-y", "@scope/some-server@1.2", "hunter2").name == "some_server"
    assert agent.connect(f"{runner} some-server").name == "some_server_2"
    assert agent.connect(runner, "--token", "hunter2", "some-server").name == "npx"


def test_private_servers_outlive_loops_and_threads_but_not_the_process(configure, shared_project):
    configure({})
    mine, pids = shared_project.agent(servers={"own": unruly()}), []

    async def ask():
        pids.append((await mine.mcp.own.pid()).text)

    asyncio.run(ask())
    thread = threading.Thread(target=lambda: asyncio.run(ask()))
    thread.start()
    thread.join()
    asyncio.run(ask())
    assert pids == [mine.sync.mcp.own.pid().text] * 3
    script = f"import codemode; print(codemode.Agent(servers={{'p': {unruly()}}}).sync.mcp.p.pid().text)"
    orphan = int(shared_project.python(script).stdout)
    eventually(lambda: not alive(orphan))
