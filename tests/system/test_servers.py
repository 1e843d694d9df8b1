"""Starting and ending servers, on whichever system this is."""

import json
import os
import shutil
import subprocess
import sys

import psutil
import pytest

from codemode.system import commands
from codemode.system.processes import ServerProcess
from support.project import Project, alive, eventually
from support.servers import NODE_MODULES, npm, unruly
from support.system import WINDOWS, kill, python_program

AWKWARD = [
    "",
    "a b",
    "a&b|c",
    "<(x)>",
    "^",
    '"',
    'a"&b',
    "%PATH%",
    "100%",
    "!OS!",
    "C:\\a b\\",
    '{"a": "b c"}',
    "ü日本",
]
# With `cmd /c`, the variable is meant.
AWKWARD_FOR_CMD = [word for word in AWKWARD if word != "%PATH%"]
WAYS = [[], ["cmd", "/c"]] if WINDOWS else [[]]


def entry(*words, **more):
    return {"command": str(words[0]), "args": list(map(str, words[1:])), **more}


def close(process):
    for stream in (process.stdin, process.stdout, process.stderr):
        stream.close()


@pytest.mark.parametrize("prefix", WAYS, ids=" ".join)
def test_arguments_arrive_as_they_are_through_a_script_on_the_path(project, prefix):
    (folder := project.root / "My Tools (ü)").mkdir()
    python_program(folder / "tool", "import json, sys; json.dump(sys.argv[1:], open('seen.json', 'w'))")
    words = AWKWARD_FOR_CMD if prefix else AWKWARD
    path = f"{folder}{os.pathsep}{os.environ['PATH']}"
    project.write({"s": entry(*prefix, "tool", *words, env={"PATH": path})}).cli("tools", "list", "s", code=3)
    assert json.loads((project.folder / "seen.json").read_text()) == words


@pytest.mark.parametrize("prefix", WAYS, ids=" ".join)
def test_a_server_starts_through_npx_and_ends_with_a_killed_daemon(project, prefix):
    npm("everything")
    words = [*prefix, "npx", "--offline", "-y", "@modelcontextprotocol/server-everything"]
    agent = project.write({"s": entry(*words, cwd=str(NODE_MODULES.parent))}).agent().sync
    assert agent.mcp.s.echo("Grüße, 世界").text == "Echo: Grüße, 世界"
    family = psutil.Process(project.daemon_pid).children(recursive=True)
    assert sum("node" in member.exe() for member in family) >= 2
    kill(project.daemon_pid)
    eventually(lambda: not any(alive(member.pid) for member in family))


@pytest.mark.parametrize("prefix", WAYS, ids=" ".join)
def test_a_server_starts_through_uvx(project, prefix):
    assert shutil.which("uvx")
    words = [*prefix, "uvx", "--python", sys.executable, "mcp-server-time==2026.10.19", "--local-timezone=UTC"]
    inherited = [name for name in os.environ if name.startswith("UV_")]
    agent = project.write({"s": entry(*words, inheritEnv=inherited)}).agent().sync
    assert "Europe/Paris" in agent.mcp.s.get_current_time("Europe/Paris").text


def test_paths_may_have_spaces_and_any_letters(tmp_path):
    (root := tmp_path / "Zoë's 日本 & co").mkdir()
    with Project(root).active() as project:
        project.write({"s": unruly(env={"HERE": "${workspaceFolder}"})})
        assert json.loads(project.cli("call", "s.env").stdout)["HERE"] == str(project.folder)
        assert str(project.config) in project.cli("daemon", "status").stdout
        assert project.cli("run", "-c", "print((await agent.mcp.s.echo('日本')).text)").stdout == "日本\n"


def test_what_a_server_never_read_is_counted(tmp_path):
    source = "import os, time; os.read(0, 3); open('has read', 'w'); time.sleep(60)"
    process = ServerProcess([sys.executable, "-c", source], str(tmp_path), os.environ)
    send = process.stdin.send if WINDOWS else process.stdin.write
    send(b"0123456789")
    eventually((tmp_path / "has read").exists)
    assert process.end() == (0 if sys.platform == "darwin" else 7)
    process.popen.wait()
    close(process)


@pytest.mark.parametrize("word", [*AWKWARD, "it's", "#"])
def test_a_quoted_word_is_split_as_itself(word):
    assert commands.split(f"x {commands.quote(word)}", comments=True) == ["x", word]


def test_a_daemon_outlives_the_kernel_that_started_it(project):
    project.write({"s": unruly()})
    server = int(project.cli("run", "-c", "print((await agent.mcp.s.pid()).text)").stdout)
    assert int(project.cli("call", "s.pid").stdout) == server


def test_a_detached_process_can_start_afresh_as_it_does_on_macos(tmp_path):
    source = "import sys; from codemode.system import detaching as d; print(end='.', flush=True); "
    source += "sys.platform = 'darwin'; d.detach(); print(sys.argv[1], input())"
    done = subprocess.run([sys.executable, "-c", source, "a b"], input="c", capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("..a b c\n", "")


def test_where_there_is_no_sandbox_it_is_refused_or_its_absence_is_said(project):
    project.write({"s": unruly(runs="sandbox")})
    assert "it needs Linux" in project.cli("call", "s.pid", code=2).stderr
    assert "it needs Linux" in project.cli("serve", "--sandbox", "on", code=2).stderr
    assert "Agents' cells would run unconfined" in project.cli("doctor", code=None).stdout
