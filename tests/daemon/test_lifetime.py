import asyncio
import socket
import subprocess
import sys

import psutil
import pytest

from codemode import McpConnectionError
from codemode.system import paths
from codemode.system.sockets import dial_daemon
from codemode.wire.frames import Head, frame_start
from support.project import Project, alive, eventually
from support.servers import unruly
from support.system import WINDOWS, freeze, is_private, kill, thaw

pytestmark = pytest.mark.cold
CALL = "from codemode import agent; print(agent.sync.mcp.s.pid().text)"


def test_twenty_cold_clients_share_one_daemon_and_one_server(project, ledger):
    project.write({"s": ledger.server()})
    clients = [subprocess.Popen([sys.executable, "-c", CALL], stdout=subprocess.PIPE, text=True) for _ in range(20)]
    assert {int(client.communicate()[0]) for client in clients} == set(ledger.pids())
    assert len(ledger.pids()) == 1
    assert project.cli("daemon", "logs").stdout.count(" serves ") == 1


def test_a_second_daemon_gives_way_to_one_that_listens(project):
    project.write({}).cli("daemon", "start")
    first = project.daemon_pid
    second = project.run([sys.executable, "-m", "codemode_daemon", project.config])
    assert (second.stderr, project.daemon_pid) == ("", first)


async def test_a_killed_daemon_takes_its_servers_along_and_is_replaced(project, ledger):
    agent = project.write({"s": ledger.server("--grandchild")}).agent()
    holding = asyncio.ensure_future(agent.mcp.s.hold("x"))
    await asyncio.to_thread(ledger.wait_for, "holding")
    old = [*ledger.pids(), *ledger.pids("child")]
    kill(project.daemon_pid)
    with pytest.raises(McpConnectionError, match="may have run") as lost:
        await holding
    assert lost.value.outcome_unknown
    assert (await agent.mcp.s.echo("again")).text == "again"
    assert not any(map(alive, old))
    assert ledger.lines("holding") == ["holding x"]


def test_a_blocking_client_carries_on_after_the_daemon_stops(project):
    agent = project.write({"s": unruly()}).agent().sync
    first = agent.mcp.s.pid().text
    project.cli("daemon", "stop")
    assert not alive(int(first))
    assert agent.mcp.s.pid().text != first


def test_a_frozen_daemon_can_be_stopped(project, monkeypatch):
    monkeypatch.setattr("codemode.client.control._ANSWER_S", 0.2)
    server = int(project.write({"s": unruly()}).agent().sync.mcp.s.pid().text)
    daemon = project.daemon_pid
    freeze(daemon)
    project.stop_daemon()
    assert not alive(daemon) and not alive(server)


@pytest.mark.parametrize("blocking", [False, True])
async def test_a_frozen_daemon_is_told_from_a_slow_server(project, monkeypatch, blocking):
    for module in ("link", "async_link"):
        monkeypatch.setattr(f"codemode.client.transport.{module}.SILENCE_S", 2.5)
    agent = project.write({"s": unruly()}).agent()

    async def work(seconds):
        return agent.sync.mcp.s.work(seconds) if blocking else await agent.mcp.s.work(seconds)

    assert (await work(3)).text == "done"
    freeze(daemon := project.daemon_pid)
    try:
        with pytest.raises(McpConnectionError, match=r"stopped answering.*may have run.*daemon stop") as lost:
            await work(0)
    finally:
        thaw(daemon)
    assert lost.value.outcome_unknown and (await work(0)).text == "done"


def test_a_notice_on_a_reply_that_came_too_late_is_still_given(project, capsys):
    agent = project.write({"s": unruly()}).agent()
    agent.sync.mcp.list()
    project.config.write_text("{")
    link = agent._session.links._idle[0]
    link.post("notices", None)
    link.socket.recv(1, socket.MSG_PEEK)
    agent.sync.calls()
    assert "last good config" in capsys.readouterr().err


def test_a_daemon_that_cannot_start_gives_the_reason_and_its_log(project):
    project.write({})
    paths.daemon_log(project.config).mkdir(parents=True)
    error = project.cli("servers", "list", code=3).stderr
    assert ("Permission denied" if WINDOWS else "Is a directory") in error
    assert f"Its log is {paths.daemon_log(project.config)}" in error
    paths.daemon_log(project.config).rmdir()


def test_a_home_that_cannot_be_written_is_named(project):
    (project.root / "file").touch()
    error = project.cli("servers", "list", code=3, env={"CODEMODE_HOME": str(project.root / "file" / "home")}).stderr
    assert "set CODEMODE_HOME" in error and "Traceback" not in error


def test_the_daemon_leaves_when_its_socket_is_removed(project):
    server = int(project.write({"s": unruly()}).agent().sync.mcp.s.pid().text)
    daemon, address = project.daemon_pid, paths.daemon_socket(project.config)
    assert is_private(address.parent)
    address.unlink()
    eventually(lambda: not alive(daemon) and not alive(server))


def test_a_very_long_state_path_and_a_stderr_without_descriptor_work(tmp_path):
    deep = tmp_path / ("d" * 120) / ("e" * 120)
    deep.mkdir(parents=True)
    with Project(deep).active() as project:
        project.write({"s": unruly()})
        assert project.python(f"import io, sys; sys.stderr = io.StringIO(); {CALL}").stdout.strip().isdigit()


@pytest.mark.parametrize("rubbish", [b"GET / HTTP/1.1\r\n\r\n", b"\0\0\0\3\0\0\0\0abc", b"\xff" * 64])
def test_a_client_that_sends_rubbish_is_dropped_alone(configure, shared_project, rubbish):
    agent = configure({"s": unruly()}).sync
    agent.mcp.list()
    with dial_daemon(shared_project.config) as raw:
        raw.sendall(rubbish)
        assert raw.recv(1) == b""
    assert agent.mcp.s.echo("fine").text == "fine"


def test_a_client_that_stops_reading_costs_bounded_memory(project):
    agent = project.write({"s": unruly()}).agent()
    agent.sync.mcp.s.echo("warm")
    daemon = psutil.Process(project.daemon_pid)
    before = daemon.memory_info().rss
    deaf = project.agent()._session
    link = deaf._open(deaf.config)

    def ask(number, size):
        link.socket.sendall(frame_start(Head(number, "call", {"server": "s", "tool": "big", "named": {"size": size}})))

    # Until results pile up, the daemon reads far ahead, and a flood could end before the server has answered.
    ask(9, 20_000_000)
    eventually(lambda: len(link.socket.recv(4096, socket.MSG_PEEK)) == 4096)
    link.socket.settimeout(1)
    with pytest.raises(TimeoutError):
        for number in range(10, 50_000):
            ask(number, 100_000)
    assert agent.sync.mcp.s.echo("served").text == "served"
    assert daemon.memory_info().rss - before < 300e6
    link.close()
