import json
import re

import pytest

from codemode import McpConfigError, McpNotFoundError, McpPermissionError, McpTool
from codemode.config.read import read_config
from codemode.system.commands import quote
from codemode_daemon.policy.exposure import ExposedTools
from support.servers import unruly

FOUND = {"CODEMODE_CONFIG": None}


def save(path, servers=None, **settings):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"mcpServers": servers or {}, "codemode": settings}))
    return path


@pytest.fixture
def merged(tmp_path):
    def merge(below, above):
        save(tmp_path / "team" / "mcp.json", **below)
        return read_config(save(tmp_path / "app" / "mcp.json", extends=["../team/mcp.json"], **above))

    return merge


def test_each_entry_keeps_its_own_files_folder_and_trust_and_any_edit_applies(project):
    own, team = save(project.home / "mcp.json", {"mine": unruly()}), project.root / "team" / "mcp.json"
    save(team, {"ours": unruly()})
    project.write({"here": unruly()})
    agent = project.agent().sync
    with pytest.raises(McpNotFoundError, match=r'Your own config, .* has it. .*"extends"'):
        agent.mcp.mine.env()
    assert "source" not in agent.mcp.list().servers[0].to_dict()

    project.write({"here": unruly()}, extends=["user", "../team/mcp.json"])
    assert agent.mcp.mine.env().data["cwd"] == str(project.home)
    with pytest.raises(McpPermissionError, match=re.escape(f"codemode trust {quote(str(team))}")):
        agent.mcp.ours.env()
    project.cli("trust", team)
    assert agent.mcp.ours.env().data["cwd"] == str(team.parent)
    assert {it.name: it.source for it in agent.mcp.list().servers} == {
        "mine": str(own),
        "ours": str(team),
        "here": str(project.config),
    }
    assert str(team) in project.cli("servers", "list").stdout
    project.cli("call", "here.pid", env=FOUND, code=5)
    project.cli("call", "mine.pid", env=FOUND)

    save(team, {"ours": unruly(tools={"deny": ["env"]})})
    with pytest.raises(McpPermissionError, match="filter"):
        agent.mcp.ours.env()
    project.cli("servers", "add", "--user", "added", "https://docs.example.com/mcp", env=FOUND)
    assert agent.mcp.list().servers[1].name == "added"
    assert str(own) in project.cli("servers", "remove", "added", code=2).stderr
    assert {"server mine", "server ours", "server here"} <= {it["subject"] for it in project.json("doctor")}


def test_an_inherited_profile_can_only_be_narrowed(project):
    rules = {"s.write": {"bind": {"row": "fixed"}, "expose": []}, "s.pid": {}, "s.env": {}}
    save(project.home / "mcp.json", profiles={"p": {"tools": rules, "guards": [{"tool": "s.env"}]}})
    wider = {"s.write": {"bind": {"row": "mine", "then": "exit"}}, "s.env": {}, "s.hold": {}}
    project.write({"s": unruly()}, extends="user", profiles={"p": {"tools": wider, "guards": []}})
    server = project.agent(profile="p").sync.mcp.s
    assert [tool.name for tool in server.tools().tools] == ["env", "write"]
    assert "fixed" in server.write().text
    with pytest.raises(McpPermissionError):
        server.env()


def test_an_entry_in_the_place_of_an_inherited_one_keeps_its_restrictions(merged):
    strict = {"tools": {"allow": ["get_*", "list"], "deny": ["get_key"]}, "pin": True, "labels": ["private"]}
    strict |= {"disabled": True, "rateLimit": "30/min", "maxConcurrent": 2}
    loose = {"tools": {"allow": ["get_row", "drop", "l*"], "readOnly": ["*"]}, "effect": "read_only", "pin": False}
    loose |= {"disabled": False, "rateLimit": "1/s", "maxConcurrent": 9}
    config = merged({"servers": {"s": {"command": "a", **strict}}}, {"servers": {"s": {"command": "b", **loose}}})
    entry = config.servers["s"]
    offered = ExposedTools("s", entry, None, list(map(McpTool, ["get_row", "get_key", "get_all", "drop", "list"])))
    assert list(offered.by_name) == ["get_row", "list"] and not entry.tools.read_only
    assert (entry.command, entry.effect, entry.labels) == ("b", "unguarded", ["private"])
    assert (entry.pin, entry.disabled, entry.rate_limit, entry.max_concurrent) == (True, True, "30/min", 2)
    assert "keeps the restrictions" in config.notices[0]


@pytest.mark.parametrize("own", [{}, {"runs": "sandbox", "sandbox": {"network": True}}])
def test_an_inherited_sandbox_is_not_lifted(merged, own):
    config = merged(
        {"servers": {"s": {"command": "a", "runs": "sandbox"}}}, {"servers": {"s": {"command": "a", **own}}}
    )
    assert "must be sandboxed too" in config.servers["s"].message


def test_an_entry_of_restrictions_alone_narrows_an_inherited_server(merged):
    config = merged(
        {"servers": {"s": {"command": "a"}}}, {"servers": {"s": {"tools": {"deny": "x"}}, "t": {"pin": True}}}
    )
    assert (config.servers["s"].command, config.servers["s"].tools.deny) == ("a", ["x"])
    assert config.sources["s"].parent.name == "team" and "no `command`" in config.servers["t"].message


def test_inherited_settings_are_not_loosened(merged):
    below = {"allowCommands": ["npx", "uvx"], "sandbox": {"memoryMb": 512, "read": ["data"]}}
    config = merged(below, {"allowCommands": ["uvx", "sh"], "sandbox": {"memoryMb": 9000}})
    assert (config.settings.allow_commands, config.settings.sandbox.memory_mb) == (["uvx"], 512)
    assert "cannot add sh" in config.notices[0]
    assert config.settings.sandbox.read == [], "an untrusted file names no folders"
    assert merged(below, {}).settings.allow_commands == ["npx", "uvx"]


@pytest.mark.parametrize(
    ("extends", "said"),
    [("../app/mcp.json", "leads back"), ("gone.json", "does not exist"), ("${HOME}/a.json", "no placeholder")],
)
def test_a_chain_that_cannot_be_followed_is_an_error(merged, extends, said):
    with pytest.raises(McpConfigError, match=said):
        merged({"extends": [extends]}, {})


@pytest.mark.parametrize("own", ["*_mail", "readMail"])
def test_a_tool_that_both_files_allow_is_allowed_however_they_spell_it(merged, own):
    team = {"s": {"command": "a", "tools": {"allow": ["read_*"]}}}
    entry = merged({"servers": team}, {"servers": {"s": {"tools": {"allow": [own]}}}}).servers["s"]
    offered = ExposedTools("s", entry, None, list(map(McpTool, ["read_mail", "read_file", "send_mail"])))
    assert list(offered.by_name) == ["read_mail"]


def test_removing_a_restriction_says_that_the_server_stays(project):
    save(project.home / "mcp.json", {"s": unruly()})
    project.write({"s": {"disabled": True}}, extends="user")
    assert "still inherited" in project.cli("servers", "remove", "s").stderr
