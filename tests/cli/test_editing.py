import json
import sys

import pytest

from support.servers import unruly
from support.system import home_variables

TOKEN = "tok-5ecret-value"


@pytest.fixture
def project(project, tmp_path):
    """No config is named, and the home folder is empty."""
    home = tmp_path / "user"
    project.variables |= {"CODEMODE_CONFIG": "", **home_variables(home), "XDG_CONFIG_HOME": str(home / ".config")}
    return project


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(data))


def servers_in(path):
    return json.loads(path.read_text())["mcpServers"]


def test_from_nothing_to_a_call_and_back(project):
    project.cli("init")
    assert "exists already" in project.cli("init", code=2).stderr
    project.cli("servers", "add", "shop", "--env", "A=${B:-c}", "--", sys.executable, "-u", *unruly()["args"])
    project.cli("servers", "add", "web", "https://example.com/mcp", "--header", "X-Key: ${secret:k}")
    assert servers_in(project.config) == {
        "shop": {"command": sys.executable, "args": ["-u", *unruly()["args"]], "env": {"A": "${B:-c}"}},
        "web": {"url": "https://example.com/mcp", "headers": {"X-Key": "${secret:k}"}},
    }
    assert "Dracula" in project.cli("call", "shop.echo", "text=Dracula").stdout
    assert "--replace" in project.cli("servers", "add", "shop", "--", "other", code=2).stderr
    project.cli("servers", "remove", "shop")
    assert "shop" in project.cli("call", "shop.echo", "text=Dracula", code=2).stderr


@pytest.mark.parametrize("options", [[], ["--env", "A=1"]])
def test_a_command_is_not_taken_for_the_name(project, options):
    assert "Give the server a name" in project.cli("servers", "add", *options, "--", "npx", "shop", code=2).stderr
    assert not (project.home / "mcp.json").exists()


def test_import_finds_other_clients_and_moves_their_tokens(project, tmp_path):
    home = tmp_path / "user"
    guarded = f"import os, sys; assert os.environ['API_TOKEN'] == {TOKEN[::-1]!r}[::-1]; "
    guarded += f"import subprocess; subprocess.run({[sys.executable, *unruly()['args']]!r})"
    shop = {"command": sys.executable, "args": ["-c", guarded], "env": {"API_TOKEN": TOKEN}}
    write(home / ".cursor" / "mcp.json", {"mcpServers": {"shop": shop, "mine": {"command": "theirs"}, "bad": {}}})
    projects = {
        str(project.folder): {"mcpServers": {"here": {"command": "x"}}},
        "/other": {"mcpServers": {"no": unruly()}},
    }
    everywhere = {"here": {"command": "overridden"}, "local": {"command": "overridden"}}
    write(home / ".claude.json", {"mcpServers": everywhere, "projects": projects})
    ourselves = {"command": "/venv/bin/codemode", "args": ["--config", "mcp.json", "serve"]}
    write(project.folder / ".cursor" / "mcp.json", {"mcpServers": {"codemode": ourselves, "local": {"command": "y"}}})
    write(project.folder / ".vscode" / "settings.json", {"editor.tabSize": 2})
    project.cli("servers", "add", "mine", "--", "ours")
    config = project.home / "mcp.json"
    planned = project.cli("servers", "import", "--dry-run")
    assert list(servers_in(config)) == ["mine"]
    assert "--replace" in planned.stdout and "it is codemode itself" in planned.stdout
    done = project.cli("servers", "import")
    assert done.stdout == planned.stdout
    assert TOKEN not in done.stdout + done.stderr + config.read_text()
    assert {name: entry["command"] for name, entry in servers_in(config).items()} == {
        "mine": "ours",
        "here": "x",
        "local": "y",
        "shop": sys.executable,
    }
    assert "Dracula" in project.cli("call", "shop.echo", "text=Dracula").stdout
    assert "Did you mean `cursor`" in project.cli("servers", "import", "cursr", code=2).stderr


def test_import_keeps_where_relative_paths_lead(project, tmp_path):
    other = tmp_path / "other"
    write(other / ".vscode" / "mcp.json", {"servers": {"s": {"command": "x", "args": ["./a", "${workspaceFolder}/b"]}}})
    project.cli("--config", "new.json", "servers", "import", other / ".vscode" / "mcp.json")
    assert servers_in(project.folder / "new.json")["s"] == {
        "command": "x",
        "args": ["./a", f"{other}/b"],
        "cwd": str(other),
    }


def test_adding_from_a_subfolder_keeps_where_paths_lead_and_placeholders(project):
    below = project.write().folder / "below"
    below.mkdir()
    (below / "s.py").touch()
    project.cli("servers", "add", "s", "--", "python", "s.py", "${workspaceFolder}", cwd=below)
    assert servers_in(project.config)["s"] == {
        "command": "python",
        "args": ["s.py", "${workspaceFolder}"],
        "cwd": str(below),
    }


def test_doctor_names_each_problem_and_its_fix(project):
    python = {"command": sys.executable}
    servers = {
        "fine": python | {"timeout": 90},
        "missing": {"command": "no-such-program"},
        "unset": python | {"env": {"A": "${NOT_SET_ANYWHERE}"}},
        "locked": {"url": "https://example.com", "headers": {"K": "${secret:key}"}},
        "exposed": python | {"args": ["."], "env": {"API_TOKEN": TOKEN}},
        "unlisted": {"command": "codemode"},
        "pasted": {"command": f"API_TOKEN={TOKEN} python server.py"},
    }
    write(project.config, {"mcpServers": servers, "codemode": {"allowCommands": [sys.executable]}})
    report = project.cli("doctor", code=2).stdout
    for part in (
        "note    server fine: `timeout`: 90 was read as 90 s",
        "problem server missing: `no-such-program` is not on the PATH",
        "problem server unset: `env.A` needs the variable NOT_SET_ANYWHERE",
        "problem server pasted: Its `command` starts by setting API_TOKEN",
        "codemode secrets set key",
        "may be able to write mcp.json",
        "token in plain text",
        "`allowCommands`",
        "`codemode trust`",
    ):
        assert part in report
    assert TOKEN not in report
    write(project.config, {"mcpServers": {"fine": python}})
    project.cli("kernel", "install")
    spec = json.loads((project.root / "jupyter" / "kernels" / "codemode" / "kernel.json").read_text())
    assert spec["argv"][:4] == [sys.executable, "-P", "-m", "codemode_kernel"]
    findings = json.loads(project.cli("--config", "mcp.json", "doctor", "--json").stdout)
    # Only Linux has a sandbox, and elsewhere a note says so.
    levels = {"ok"} if sys.platform == "linux" else {"ok", "note"}
    assert {finding["level"] for finding in findings} == levels
