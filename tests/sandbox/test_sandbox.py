"""Each promise of the sandbox, tried on files, sockets and servers that these tests set up."""

import asyncio
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import psutil
import pytest

from codemode import McpConfigError, Repl
from codemode.system import paths
from support.office import lines, office, shared_repl
from support.project import alive, eventually

pytestmark = pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bubblewrap")

PROFILE = {
    "tools": {
        "office.record": {"bind": {"book": "guarded"}, "labels": ["writes"]},
        "office.list_tickets": {"labels": ["untrusted"]},
        "office.measure": {},
        "office.order": {},
    },
    "guards": [
        {"label": "writes", "after": "untrusted", "action": "ask", "message": "A write after reading tickets"},
        {"tool": "office.order", "action": "ask"},
        {"tool": "office.measure", "maxCalls": 3, "action": "deny"},
    ],
}


@pytest.fixture(scope="module")
def project(shared_project):
    root = shared_project.root
    for name, text in {"keys/.env": "TOKEN=kept-from-cells", "data/table.csv": "1,2", "private/diary": "x"}.items():
        (root / name).parent.mkdir()
        (root / name).write_text(text)
    limits = {"read": [str(root / "data")], "memoryMb": 700, "maxProcesses": 40}
    servers = {"office": office(root, envFile=str(root / "keys" / ".env"))}
    return shared_project.write(servers, profiles={"desk": PROFILE}, sandbox=limits)


@pytest.fixture(scope="module")
def asked():
    return []


@pytest.fixture(scope="module")
def cells(project, asked):
    async def on_approval(request):
        asked.append(request)
        if request.arguments.get("entry") == "unanswered":
            await asyncio.Event().wait()
        if request.arguments.get("entry") == "slow":
            await asyncio.sleep(1.5)
        return request.arguments.get("entry") != "refused"

    options = {"profile": "desk", "workdir": project.root / "work", "on_approval": on_approval}
    with mock.patch.dict(os.environ, HOST_ONLY="1"), shared_repl(**options) as cells:
        assert cells.repl.sandboxed
        cells.text("import asyncio, os, socket, subprocess, sys")
        yield cells


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("open('sales.csv')", "sees only its working folder"),
        ("!cat ~/sales.csv", "sees only its working folder"),
        ("%pip install left-pad", "nothing can be installed"),
    ],
)
def test_a_cell_that_meets_a_wall_is_told_why(cells, code, cause):
    cell = cells.run(code)
    assert cause in (cell.error.traceback if cell.error else cell.text) and "Retrying" not in cell.text


def test_there_is_no_network(cells):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert cells.error(f"socket.create_connection({listener.getsockname()})").name == "ConnectionRefusedError"
    assert cells.text("import psutil\n[name for name, it in psutil.net_if_stats().items() if it.isup]") == "['lo']"


def test_the_hosts_variables_and_processes_are_not_there(cells):
    assert cells.text("os.environ.get('HOST_ONLY'), os.environ.get('CODEMODE_HOME')") == "(None, None)"
    assert cells.text("b'HOST_ONLY' in open('/proc/1/environ', 'rb').read(), len(psutil.pids())") == "(False, 2)"
    assert cells.text("print(*[line for line in open('/proc/self/status') if 'CapEff' in line])").endswith("0" * 16)


def test_the_config_secrets_state_and_other_files_do_not_exist(cells, project):
    hidden = [project.config, project.root / "keys/.env", project.root / "private/diary", paths.state_folder()]
    hidden.append(paths.daemon_socket(project.config))
    assert all(path.exists() for path in hidden)
    assert cells.text(f"[path for path in {list(map(str, hidden))} if os.path.exists(path)]") == "[]"


def test_only_the_workdir_is_written(cells, project):
    cells.text("open('result.txt', 'w').write('done')")
    assert lines(project.root / "work" / "result.txt") == ["done"]
    assert cells.text(f"print(open('{project.root}/data/table.csv').read())") == "1,2"
    assert "Read-only" in cells.error(f"open('{project.root}/data/table.csv', 'w')").message
    assert cells.text("[os.access(it, os.W_OK) for it in ('/', sys.prefix + '/lib', '/run/codemode')]").count("F") == 3
    cells.run(f"open('{project.root}/stray', 'w').close()")
    assert not (project.root / "stray").exists()


@pytest.mark.parametrize(
    "code",
    [
        "await agent.connect(sys.executable)",
        "await agent.servers['office'].logs()",
        "await agent.servers['office'].sign_in()",
        "await agent.servers['office'].restart()",
        "await agent.mcp.reload()",
        *(
            f"from codemode.wire.operations import *; await agent._session.request({op})"
            for op in (
                "ListSecrets()",
                "ListApprovals()",
                "Approve('a', True)",
                "Host()",
                "AnswerTicket('a')",
                "Stop()",
            )
        ),
    ],
)
def test_the_socket_offers_no_control(cells, code):
    assert cells.error(code).name == "McpPermissionError"


def test_a_new_agent_in_the_cell_has_the_same_profile(cells):
    assert cells.error("from codemode import Agent\nawait Agent().mcp['office'].photo()").name == "McpNotFoundError"
    assert cells.text("await agent.search('picture')") == "[]"


def test_an_approval_is_answered_outside_with_the_final_arguments(cells, project, asked):
    cells.text("await agent.mcp.office.record('free')\nawait agent.mcp.office.list_tickets()")
    assert asked == []
    cell = cells.run("await agent.mcp.office.record('refused')")
    assert cell.error.name == "McpPermissionError" and asked[0].id not in json.dumps(cell.to_dict())
    assert (asked[0].server, asked[0].tool, asked[0].reason) == ("office", "record", "A write after reading tickets")
    assert asked[0].arguments == {"entry": "refused", "book": "guarded"}
    assert cells.run("await agent.mcp.office.record('slow')", timeout_ms=1400).ok
    assert lines(project.root / "guarded") == ["free", "slow"]


def test_the_command_line_can_answer_before_the_callback_does(cells, project, asked):
    async def deny_meanwhile():
        running = asyncio.create_task(cells.repl.run("await agent.mcp.office.record('unanswered')"))
        await asyncio.to_thread(eventually, lambda: asked[-1].arguments["entry"] == "unanswered")
        await asyncio.to_thread(project.cli, "approvals", "deny", asked[-1].id)
        return await running

    assert cells.wait(deny_meanwhile()).error.name == "McpPermissionError"
    # Were the callback still waited for, the clock would stay stopped and this would never end.
    assert cells.error("await asyncio.Event().wait()", timeout_ms=100).name == "TimeoutError"


def test_a_call_with_questions_is_approved_once(cells, asked):
    asked.clear()
    cells.error("await agent.mcp.office.order('tea')")
    cells.text("await _question.retry({_question.requests[0].id: {'action': 'decline'}})")
    assert len(asked) == 1


def test_a_timeout_interrupts_inside_the_sandbox(cells):
    assert "variables are kept" in cells.error("while True: pass", timeout_ms=200).message


def test_memory_is_limited_for_one_process_and_for_all(cells):
    assert cells.error("bytearray(800 * 2**20)").name == "MemoryError"
    child = "import time; data = b'x' * 250 * 2**20; time.sleep(60)"
    error = cells.error(f"[p.wait() for p in [subprocess.Popen([sys.executable, '-c', {child!r}]) for _ in range(3)]]")
    assert "memory limit of 700 MB" in error.message


def test_processes_are_limited(cells):
    error = cells.error("import subprocess\nfor _ in range(60): subprocess.Popen(['sleep', '60'])")
    assert "limit of 40 processes" in error.message if os.getuid() == 0 else error.name == "BlockingIOError"
    cells.wait(cells.repl.reset())


def test_guards_remember_across_a_new_kernel_and_a_new_daemon(cells, project, asked):
    cells.wait(cells.repl.reset())
    cells.text("await agent.mcp.office.list_tickets()\nawait agent.mcp.office.measure('a')")
    cells.wait(cells.repl.reset())
    project.stop_daemon()
    asked.clear()
    cell = cells.run("await agent.mcp.office.measure.map([{'text': 'a'}] * 5, return_exceptions=True)")
    assert sorted(call.outcome for call in cell.calls) == ["ok"] * 2 + ["refused"] * 3
    assert cells.error("await agent.mcp.office.record('refused')").name == "McpPermissionError" and len(asked) == 1


def test_an_env_file_that_appears_in_the_workdir_stops_the_sandbox(cells, project):
    cells.text("import subprocess\n_ = subprocess.Popen(['sleep', '60'], start_new_session=True)")
    inside = [child.pid for child in psutil.Process(cells.repl._runner.workspace.kernel.pid).children(recursive=True)]
    config = project.config.read_text()
    project.config.write_text(config.replace("keys/.env", "work/.env"))
    try:
        assert "would expose an env file" in cells.error("1").message
    finally:
        project.config.write_text(config)
    eventually(lambda: not any(map(alive, inside)))


async def refusal(**options):
    with pytest.raises(McpConfigError) as raised:
        async with Repl(**options):
            pass
    return str(raised.value)


@pytest.mark.parametrize("workdir", ["project", "keys", "home", "home/state/inner", ".", "link"])
async def test_a_workdir_that_holds_something_protected_is_refused(project, workdir):
    if workdir == "link":
        (project.root / "link").symlink_to(project.folder)
    assert "would expose" in await refusal(workdir=project.root / workdir)


async def test_links_through_the_workdir_are_refused(project, tmp_path):
    (tmp_path / "mcp.json").symlink_to(project.config)
    assert "would expose the config" in await refusal(config=tmp_path / "mcp.json", workdir=tmp_path)
    assert "through a link" in await refusal(workdir=tmp_path, transcript=tmp_path / "mcp.json")


@pytest.mark.parametrize(
    ("name", "encoding", "text"),
    [
        ("config.toml", "utf-8", '[mcp_servers.s]\ncommand = "x"\nenv_file = "work/.env"'),
        ("mcp.json", "utf-16", '{"mcpServers": {"s": {"command": "x", "envfile": "work/.env"}}}'),
    ],
)
async def test_an_env_file_is_protected_however_the_config_is_written(project, tmp_path, name, encoding, text):
    (tmp_path / name).write_text(text, encoding)
    assert "would expose an env file" in await refusal(config=tmp_path / name, workdir=tmp_path / "work")


async def test_a_readable_path_is_under_the_same_rule(project, tmp_path):
    (tmp_path / "mcp.json").write_text(json.dumps({"codemode": {"sandbox": {"read": ["."]}}}))
    assert "readable path" in await refusal(config=tmp_path / "mcp.json")


async def test_without_bubblewrap_on_refuses_and_auto_says_so(project, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "bubblewrap is not installed" in await refusal(sandbox="on")
    async with Repl() as repl:
        assert not repl.sandboxed
    assert "No sandbox: bubblewrap is not installed" in capsys.readouterr().err


def is_closed(path):
    return not path.stat().st_mode & 0o001


def openings(folders):
    """Mounts that, in a private namespace, let anyone reach `folders` though they lie in root's home."""
    # A mount keeps its folder's mode, so a closed one, as `mktemp -d` makes, is mounted entry by entry.
    wanted = {it for folder in folders for it in (folder.iterdir() if is_closed(folder) else [folder]) if it.exists()}
    closed = {up for it in wanted for up in it.parents if is_closed(up)}
    covers = [word for up in sorted(closed) for word in ("--tmpfs", up)]
    inside = [it for it in sorted(wanted) if closed & set(it.parents)]
    return covers + [word for it in inside for word in ("--perms", "0755", "--dir", it.parent, "--ro-bind", it, it)]


# Only root can become somebody else. For anyone else, the tests above have been an ordinary user's already.
if sys.platform == "linux" and os.getuid() == 0:

    @pytest.mark.skipif(is_closed(Path(__file__).parent), reason="the checkout's umask lets only root read it")
    def test_all_of_this_holds_for_an_ordinary_user():
        needed = {Path(sys.prefix).resolve(), Path(sys.base_prefix).resolve(), Path(__file__).resolve().parents[2]}
        with tempfile.TemporaryDirectory(dir="/tmp") as home:
            os.chown(home, 65534, 65534)
            command = ["bwrap", "--dev-bind", "/", "/", "--cap-add", "ALL", *openings(needed), "--chdir", home]
            command += ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "--inh-caps=-all"]
            command += [
                sys.executable,
                "-m",
                "pytest",
                "-q",
                "-p",
                "no:cacheprovider",
                f"--basetemp={home}/t",
                # What the daemon decides does not depend on who runs it.
                "-k=not (approv or guards or command_line or offers_no_control)",
                __file__,
            ]
            env = {"PATH": "/usr/bin:/bin", "HOME": home, "CI": "1"}
            done = subprocess.run(command, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
