"""What another client has turned off stays off, whether its file is used as it is or imported."""

import json

import pytest

from codemode import McpError, McpPermissionError
from codemode.config.read import read_config
from support.servers import unruly
from support.system import home_variables

SERVERS = {"kept": unruly(), "x-ray": unruly("--modern")}
LISTED, OPENCODE = {"mcpServers": SERVERS}, {"mcp": SERVERS}
GEMINI, CLAUDE = ".gemini/settings.json", ".claude/settings.local.json"
COMMAND = [SERVERS["x-ray"]["command"], *SERVERS["x-ray"]["args"]]

# The first file lists the servers.
X_RAY_OFF = {
    "gemini excluded": {GEMINI: LISTED | {"mcp": {"excluded": ["X-Ray"], "allowed": []}}},
    "gemini allowed": {GEMINI: LISTED | {"mcp": {"allowed": ["kept"]}}},
    "gemini, older": {GEMINI: LISTED | {"excludeMCPServers": ["x-ray"]}},
    "gemini enablement": {GEMINI: LISTED, ".gemini/mcp-server-enablement.json": {"x-ray": {"enabled": False}}},
    "opencode tools": {"opencode.json": OPENCODE | {"tools": {"x*": False, "write": False}}},
    "opencode, last wins": {"opencode.json": OPENCODE | {"tools": {"*": False, "kept_*": True}}},
    "opencode permission": {"opencode.json": OPENCODE | {"permission": {"*": "ask", "x-ray_*": "deny"}}},
    "claude project": {".claude.json": LISTED | {"projects": {"HERE": {"disabledMcpServers": ["x-ray"]}}}},
    "claude settings": {".mcp.json": LISTED, CLAUDE: {"disabledMcpjsonServers": ["x-ray"]}},
    "claude denied": {".mcp.json": LISTED, CLAUDE: {"deniedMcpServers": [{"serverCommand": COMMAND}]}},
    "claude allowed": {".mcp.json": LISTED, CLAUDE: {"allowedMcpServers": [{"serverName": "kept"}]}},
    "claude permissions": {".mcp.json": LISTED, CLAUDE: {"permissions": {"deny": ["Bash(rm *)", "mcp__x-ray"]}}},
}
WRITE_OFF = {
    "opencode deny": {"opencode.json": OPENCODE | {"tools": {"*_wri*": False}}},
    "opencode allow": {"opencode.json": OPENCODE | {"tools": {"kept*": False, "kept_echo": True}}},
    "claude": {".mcp.json": LISTED, CLAUDE: {"permissions": {"deny": ["mcp__kept__write"]}}},
    "gemini": {GEMINI: LISTED | {"tools": {"exclude": ["mcp_kept_write"]}}},
}


def lay_out(folder, files, project=None):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(json.dumps(content).replace("HERE", (project or folder).as_posix()))
    return folder / next(iter(files))


def imported(project, folder, *source):
    """The entries that `servers import` writes in `folder`, and what it says. The user's home is beside it."""
    target, env = folder / "imported.json", {**home_variables(folder / "user"), "XDG_CONFIG_HOME": None}
    done = project.cli("--config", target, "servers", "import", *source, cwd=folder, env=env)
    return json.loads(target.read_text())["mcpServers"], done.stderr


@pytest.fixture
def using(shared_project):
    """A client of a config. Its daemon is stopped at once, so that they do not pile up."""
    used = []
    yield lambda config: used.append(config) or shared_project.agent(config=config).sync
    for config in used:
        shared_project.cli("--config", config, "daemon", "stop")


@pytest.mark.parametrize("case", X_RAY_OFF)
def test_a_server_is_imported_as_disabled(shared_project, tmp_path, case):
    entries, said = imported(shared_project, tmp_path, lay_out(tmp_path, X_RAY_OFF[case]))
    assert entries == {"kept": SERVERS["kept"], "x-ray": SERVERS["x-ray"] | {"disabled": True}}
    assert "turns it off" in said


@pytest.mark.parametrize("case", ["gemini excluded", "opencode tools", "claude project", "claude settings"])
def test_a_server_stays_off_in_a_file_that_is_used_as_it_is(using, tmp_path, case):
    agent = using(lay_out(tmp_path, X_RAY_OFF[case]))
    assert {server.name: server.disabled for server in agent.mcp.list().servers} == {"kept": False, "x-ray": True}
    with pytest.raises(McpError, match="disabled"):
        agent.mcp.x_ray.echo("a")


@pytest.mark.parametrize("case", WRITE_OFF)
def test_a_tool_stays_off(using, shared_project, tmp_path, case):
    source = lay_out(tmp_path, WRITE_OFF[case])
    agent = using(source)
    assert agent.mcp.kept.echo("a").text == "a"
    with pytest.raises(McpPermissionError):
        agent.mcp.kept.write("a")
    tools = imported(shared_project, tmp_path, source)[0]["kept"]["tools"]
    assert tools in ({"deny": ["write"]}, {"deny": ["*_wri*", "wri*"]}, {"allow": ["echo"]})


@pytest.mark.parametrize(
    ("users", "projects"),
    [
        ({GEMINI: LISTED}, {GEMINI: {"mcp": {"excluded": ["x-ray"]}}}),
        ({".config/opencode/opencode.json": OPENCODE}, {"opencode.json": {"mcp": {"x-ray": {"enabled": False}}}}),
        (
            {
                ".claude.json": {
                    "projects": {
                        "HERE": {"disabledMcpjsonServers": ["x-ray"]},
                        "/other": {"disabledMcpServers": ["kept"]},
                    }
                }
            },
            {".mcp.json": LISTED},
        ),
    ],
    ids=["gemini", "opencode", "claude"],
)
def test_import_reads_the_users_settings_with_the_projects(shared_project, tmp_path, users, projects):
    lay_out(tmp_path / "user", users, tmp_path)
    lay_out(tmp_path, projects)
    entries, _ = imported(shared_project, tmp_path)
    assert {name: entry.get("disabled") for name, entry in entries.items()} == {"kept": None, "x-ray": True}


def test_settings_that_cannot_be_read_are_told(shared_project, tmp_path):
    source = lay_out(tmp_path, {".mcp.json": LISTED, CLAUDE: []})
    assert "cannot tell whether Claude Code has it turned off" in imported(shared_project, tmp_path, source)[1]


@pytest.mark.parametrize(
    "files",
    [
        {".mcp.json": LISTED, CLAUDE: {"permissions": {"ask": ["mcp__kept__write"]}}},
        {"opencode.json": OPENCODE | {"permission": {"kept_write": "ask", "bash": "ask"}}},
    ],
)
def test_a_setting_that_asks_first_is_said_to_have_no_effect(tmp_path, files):
    [notice] = read_config(lay_out(tmp_path, files)).notices
    assert "`kept`" in notice and "nobody is asked first" in notice
