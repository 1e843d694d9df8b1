"""Daemons, stored listings and folders end when they have no use, and not before."""

import json
import shutil
import subprocess

import pytest

from codemode import McpInputRequiredError, McpPermissionError
from support.notebook import Notebook
from support.project import BIN, alive, eventually
from support.servers import guarded, unruly
from support.system import kill


@pytest.fixture
def brief(monkeypatch):
    monkeypatch.setenv("CODEMODE_DAEMON_IDLE_MS", "300")


def other_config(project, name, servers=None):
    config = project.root / name / "mcp.json"
    config.parent.mkdir()
    config.write_text(json.dumps({"mcpServers": servers or {}}))
    return config


def daemons(project):
    return {status["configPath"]: status["pid"] for status in project.json("daemon", "status", "--all")}


def test_only_a_daemon_that_started_by_itself_and_has_no_use_leaves(project, brief):
    with guarded() as web:
        kept = {name: other_config(project, name, {"s": unruly(), "web": {"url": web.url}}) for name in "abcd"}
        project.cli("--config", kept["a"], "daemon", "start")
        project.agent(config=kept["b"]).sync.mcp.list()
        project.cli("--config", kept["c"], "call", "s.pid")
        with project.agent(config=kept["d"]) as signing_in:
            signing_in.sync.servers["web"].sign_in(open_browser=False)
        # It is the last to be used, so the others have had as long.
        project.write({"s": unruly(idleMs=100)}).cli("call", "s.pid")
        eventually(lambda: project.daemon_pid is None)
        assert daemons(project).keys() == set(map(str, kept.values()))
    assert "nothing has used it" in project.cli("daemon", "logs").stdout


def test_a_question_outlasts_the_idle_time(project, brief):
    with project.write({"s": unruly(idleMs=100)}).agent() as agent, pytest.raises(McpInputRequiredError):
        agent.sync.mcp.s.order("tea")
    project.cli("--config", other_config(project, "unused"), "servers", "list")
    eventually(lambda: len(daemons(project)) < 2)
    assert project.json("daemon", "status")["calls"] == 1


def test_a_wrong_idle_time_is_named(project):
    error = project.write({}).cli("servers", "list", code=3, env={"CODEMODE_DAEMON_IDLE_MS": "5m"}).stderr
    assert "CODEMODE_DAEMON_IDLE_MS is '5m'" in error


def test_daemons_are_listed_and_an_unused_one_leaves_with_its_folder(project):
    assert daemons(project) == {} and "None" in project.cli("daemon", "status", "--all").stdout
    used, unused = (other_config(project, name, {"s": unruly()}) for name in ("used", "unused"))
    project.agent(config=used).sync.mcp.list()
    project.cli("--config", unused, "daemon", "start")
    server = int(project.cli("--config", unused, "call", "s.pid").stdout)
    listed, table = daemons(project), project.cli("daemon", "status", "--all").stdout
    assert len(listed) == 2 and all(config in table and str(pid) in table for config, pid in listed.items())
    for config in (used, unused):
        shutil.rmtree(config.parent)
    eventually(lambda: not alive(listed[str(unused)]))
    assert list(daemons(project)) == [str(used)] and not alive(server)


@pytest.mark.parametrize("blocking", [False, True])
async def test_closing_an_agent_starts_no_daemon(project, blocking):
    agent = project.write({}).agent(servers={"mine": unruly()})
    agent.sync.mcp.mine.pid() if blocking else await agent.mcp.mine.pid()
    project.stop_daemon()
    agent.sync.close() if blocking else await agent.close()
    assert project.daemon_pid is None


def test_a_cell_that_calls_nothing_starts_no_daemon(project):
    with Notebook(project.write({"s": unruly()})) as notebook:
        assert notebook.run("await agent.mcp.s.pid(); agent.sync.mcp.s.pid()").value
        # Killed, it leaves its socket behind.
        kill(daemon := project.daemon_pid)
        eventually(lambda: not alive(daemon))
        assert [notebook.run("import time; time.sleep(0.5); 1").value for _ in range(3)] == ["1"] * 3
    assert project.cli("daemon", "logs").stdout.count(" serves ") == 1


@pytest.mark.parametrize("running", [True, False], ids=["while it runs", "between daemons"])
def test_a_removed_server_leaves_only_its_pins(project, running):
    def stored_bytes():
        return sum(file.stat().st_size for file in project.home.rglob("state.db*"))

    tools = project.root / "tools.json"
    tools.write_text(json.dumps([{"name": f"t{number}", "description": "x" * 4000} for number in range(500)]))
    kept = {"kept": unruly()}
    project.write({**kept, "large": unruly("--tools", tools), "pinned": unruly(pin=True)}).cli("tools", "pin")
    project.cli("tools", "list", "large")
    project.cli("tools", "list", "kept")
    eventually(lambda: stored_bytes() > 2e6)
    if not running:
        project.stop_daemon()
    project.write(kept).cli("daemon", "start")
    eventually(lambda: stored_bytes() < 5e5)
    assert [log.name for log in project.home.glob("state/daemons/*/logs/*")] == ["kept.log"]
    project.stop_daemon()
    tools.write_text(json.dumps([{"name": "added"}]))
    agent = project.write({**kept, "pinned": unruly("--tools", tools, pin=True)}).agent().sync
    assert agent.mcp.list().servers[0].tool_count
    assert agent.mcp.pinned.echo("still pinned").text == "still pinned"
    with pytest.raises(McpPermissionError):
        agent.mcp.pinned.added()


@pytest.mark.parametrize("config", [None, "{"], ids=["missing", "broken"])
def test_a_config_that_cannot_be_read_costs_no_listing(project, config):
    project.write({"s": unruly()}).cli("tools", "list", "s")
    project.config.write_text(config) if config else project.config.unlink()
    project.cli("servers", "list", code=None)
    project.stop_daemon()
    assert project.write({"s": unruly()}).agent().sync.mcp.list().servers[0].tool_count


@pytest.mark.parametrize("ending", ["stop", "kill", "edit"])
def test_a_server_has_time_to_save(project, ledger, ending):
    agent = project.write({"s": ledger.server("--save-for", 1)}).agent().sync
    server = int(agent.mcp.s.pid().text)
    if ending == "kill":
        kill(project.daemon_pid)
    else:
        project.stop_daemon() if ending == "stop" else project.write({})
    eventually(lambda: not alive(server))
    assert ledger.lines("saved") == ["saved"]


def test_a_shape_seen_just_before_a_stop_is_kept(project):
    agent = project.write({"s": unruly()}).agent().sync
    agent.mcp.s.echo('{"rare_key": 1}')
    project.stop_daemon()
    assert "rare_key" in agent.describe("s.echo")


def test_the_folders_of_a_killed_serve_are_removed_by_the_next(project):
    temporary = project.root / "tmp"
    temporary.mkdir()
    env = project.write({}).env | {"TMPDIR": str(temporary)}

    def serve():
        before = set(temporary.iterdir())
        process = subprocess.Popen([BIN / "codemode", "serve"], stdin=subprocess.PIPE, env=env, cwd=project.folder)
        return process, eventually(lambda: {it for it in temporary.glob("codemode*") if it not in before})

    (living, its_folders), (killed, abandoned) = serve(), serve()
    with living, killed:
        killed.kill()
        killed.wait()
        following, its_own = serve()
        with following:
            assert abandoned and set(temporary.glob("codemode*")) == its_folders | its_own
    assert not list(temporary.glob("codemode*"))
