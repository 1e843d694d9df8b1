import json

import pytest

from codemode import McpArgumentError, McpNotFoundError, McpProtocolError
from support.project import eventually
from support.servers import modern, unruly


def tool(name, *required, **properties):
    properties = {key: {"type": "string"} for key in required} | properties
    return {"name": name, "inputSchema": {"type": "object", "properties": properties, "required": list(required)}}


@pytest.fixture
def offer(tmp_path, configure):
    """Set the tools of a server that is new to the daemon. The first use returns the server."""
    path, name = tmp_path / "tools.json", tmp_path.name

    def set_tools(*tools):
        first = not path.exists()
        path.write_text(json.dumps(tools))
        return configure({name: unruly("--tools", path, "--only")}).sync.mcp[name] if first else None

    return set_tools


def summary(listing):
    return [(change.name, change.change, change.details, change.breaking) for change in listing.changes]


@pytest.mark.parametrize("announce", [False, True])
def test_an_unlocked_tool_is_found_on_the_next_line(configure, ledger, announce):
    server = configure({"s": ledger.server()}).sync.mcp.s
    server.unlock(announce)
    assert server.hidden().data["tool"] == "hidden"


def test_calls_do_not_list_again(configure, ledger):
    server = configure({"s": ledger.server()}).sync.mcp.s
    for _ in range(5):
        server.pid()
    assert ledger.lines("list") == ["list"]


def test_arguments_that_the_cached_schema_rejects_are_checked_afresh(offer):
    server = offer(tool("make", "title"))
    server.make(title="a")
    offer(tool("make", "title", "team"))
    assert server.make(title="a", team="b").data["arguments"] == {"title": "a", "team": "b"}
    with pytest.raises(McpArgumentError, match=r"needs `team`.*\n.*make\(title: str, team: str\)"):
        server.make(title="a")


def test_changes_are_exact_and_survive_a_daemon_restart(offer, shared_project):
    server = offer(tool("kept", "a"), tool("make", "title"), tool("old"))
    assert server.tools().changes == []
    offer(tool("make", "title"), tool("old"), tool("kept", "a"))
    assert server.tools().changes == []
    shared_project.stop_daemon()
    offer(tool("new"), tool("make", "title", "team"), tool("kept", "a"))
    newcomer = shared_project.agent().sync.mcp[server.name]
    newcomer.kept("internal refreshes use up nothing")
    assert summary(newcomer.tools()) == [
        ("make", "changed", ["new required parameter `team`"], True),
        ("new", "added", [], False),
        ("old", "removed", [], True),
    ]
    assert newcomer.tools().changes == []
    for _ in range(2):
        [dated] = shared_project.json("tools", "changes", server.name)
        assert dated["time"].startswith("20") and len(dated["changes"]) == 3


def test_each_client_has_its_own_changes(offer, shared_project):
    mine = offer(tool("a"))
    yours = shared_project.agent().sync.mcp[mine.name]
    mine.tools()
    yours.tools()
    offer(tool("a"), tool("b"))
    assert summary(mine.tools()) == summary(yours.tools()) == [("b", "added", [], False)]
    assert shared_project.agent().sync.mcp[mine.name].tools().changes == []


def test_a_modern_servers_announcement_reaches_those_who_used_the_tool(configure, capsys):
    server = configure({"modern": modern()}).sync.mcp.modern
    server.add(1, 2)
    server.grow()
    eventually(lambda: server.pid() and "modern.add changed: new required parameter `team`" in capsys.readouterr().err)


@pytest.mark.parametrize("pages", ["3", "loop"])
def test_each_tool_is_listed_once(configure, pages):
    mcp = configure({"paged": unruly("--pages", pages), "plain": unruly()}).sync.mcp
    assert sorted(it.name for it in mcp.paged.tools().tools) == sorted(it.name for it in mcp.plain.tools().tools)


def test_a_malformed_definition_spoils_nothing(offer):
    deep = json.loads('{"a":' * 200 + "1" + "}" * 200)
    schemas = [{}, None, "text", {"properties": [], "required": 5}, {"properties": {"x": 7}}, {"$ref": "#"}, deep]
    broken = [{"name": f"t{n}", "inputSchema": schema, "description": 5} for n, schema in enumerate(schemas)]
    server = offer(tool("fine"), None, {"description": "nameless"}, *broken)
    assert [it.name for it in server.tools().tools] == ["fine", *(it["name"] for it in broken)]
    for it in broken:
        assert server[it["name"]](x=1).data["arguments"] == {"x": 1}


def test_too_many_tools_are_refused(offer):
    with pytest.raises(McpProtocolError, match="10,000"):
        offer(*({"name": f"t{number}"} for number in range(10_001))).tools()


def test_every_name_is_reachable_and_none_is_guessed(offer):
    names = ["get-user", "get_user", "docs.create", "import", "2fa", "call", "tools", "name", "get-sum", "_private"]
    server = offer(*map(tool, names))
    assert [server[name]().data["tool"] for name in names] == names
    aliases = {
        "get_user": "get_user",
        "docs_create": "docs.create",
        "import_": "import",
        "getSum": "get-sum",
        "_2fa": "2fa",
    }
    assert {alias: getattr(server, alias)().data["tool"] for alias in aliases} == aliases
    assert server.call("call").data["tool"] == "call"
    with pytest.raises(McpNotFoundError, match="could mean `get-user` or `get_user`"):
        server.getUser()
    with pytest.raises(McpNotFoundError, match="Did you mean `get-sum`"):
        server.get_sun()


def test_awkward_parameters_are_sent_correctly(offer):
    server = offer(tool("t", "from", "self", "cik-A", timeout_ms={"type": "integer"}))
    sent = server.t(from_="a", self="b", cik_a="007", timeout_ms="5").data["arguments"]
    assert sent == {"from": "a", "self": "b", "cik-A": "007", "timeout_ms": 5}
    with pytest.raises(McpArgumentError, match="Did you mean `timeout_ms`"):
        server.t("a", "b", "c", timeot_ms=1)
    assert server.t({"anything": "3"}, {"check": False}).data["arguments"] == {"anything": "3"}


def test_search_looks_again_when_a_name_is_given_to_another_server(configure, tmp_path):
    assert configure({"renamed": unruly()}).sync.search("say it back")[0].name == "echo"
    (tmp_path / "tools.json").write_text(json.dumps([tool("whistle")]))
    agent = configure({"renamed": unruly("--tools", tmp_path / "tools.json", "--only")})
    assert [hit.name for hit in agent.sync.search("whistle", "say it back")] == ["whistle"]


def test_a_server_without_tools_says_so(offer):
    with pytest.raises(McpNotFoundError, match="offers no tools"):
        offer().anything()
