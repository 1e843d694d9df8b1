"""A restriction restricts, or says that it does not."""

import asyncio
import json

import pytest

from codemode import McpConnectionError, McpNotFoundError, McpPermissionError
from support.servers import unruly
from support.system import full_disk

SCHEMA = {"type": "object", "properties": {"owner": {"type": "string"}}}
HINTS = {
    "get-env": {"readOnlyHint": True},
    "add_comment": {"readOnlyHint": False, "destructiveHint": False},
    "delete_repo": {"readOnlyHint": False},
    "deleteFile": {"destructiveHint": True},
    "search": {"title": "Search"},
    "undelete_all": None,
}


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    path = tmp_path_factory.mktemp("hub") / "tools.json"
    path.write_text(json.dumps([{"name": k, "inputSchema": SCHEMA, "annotations": v} for k, v in HINTS.items()]))
    return lambda **entry: unruly("--tools", path, "--only", **entry)


@pytest.fixture
def under(shared_project):
    return lambda servers, **profile: shared_project.write(servers, profiles={"p": profile}).agent(profile="p").sync


def refused(server):
    def is_refused(name):
        try:
            server[name]()
        except (McpPermissionError, McpNotFoundError):
            return True
        return False

    return set(filter(is_refused, HINTS))


@pytest.mark.parametrize(
    ("guard", "entry", "expected"),
    [
        ({"label": "destructive"}, {}, {"delete_repo", "deleteFile"}),
        ({"label": "destructive"}, {"tools": {"readOnly": ["delete*"]}}, {"deleteFile"}),
        ({"may": "destroy"}, {}, {"delete_repo", "deleteFile", "search", "undelete_all"}),
        ({"may": "destroy"}, {"tools": {"readOnly": ["A.Search"]}}, {"delete_repo", "deleteFile", "undelete_all"}),
        ({"may": "write"}, {}, set(HINTS) - {"get-env"}),
        ({"may": "write", "tool": "add_*"}, {}, {"add_comment"}),
        ({"may": "write"}, {"effect": "read_only"}, set()),
    ],
)
def test_what_a_tool_may_do_follows_the_protocols_defaults(under, hub, guard, entry, expected):
    agent = under({"a": hub(**entry)}, tools={"a.*": {}}, guards=[guard])
    assert refused(agent.mcp.a) == expected
    assert agent.servers["a"].resources() and agent.servers["a"].read_resource("note://0")


@pytest.mark.parametrize("guard", [{"label": "destructive", "message": "Not here"}, {"may": "destroy"}])
def test_a_refusal_that_rests_on_a_default_says_so_and_how_to_allow_it(under, hub, guard):
    with pytest.raises(McpPermissionError, match=r"protocol's default.*destructiveHint: false.*tools\.readOnly"):
        under({"a": hub()}, tools={"a.*": {}}, guards=[guard]).mcp.a.delete_repo()


def test_tools_that_a_guard_on_destructive_misses_are_counted(under, hub, shared_project, capsys):
    under({"a": hub()}, tools={"a.*": {}}, guards=[{"label": "destructive"}]).mcp.a.search()
    for said in (capsys.readouterr().err, shared_project.cli("doctor").stdout):
        assert "misses 2 tools of `a`" in said and '"may": "destroy"' in said


@pytest.mark.parametrize(
    ("pattern", "meant"),
    [
        *(
            (pattern, {"delete_repo", "deleteFile"})
            for pattern in ("delete_*", "a.delete_*", "*.delete_*", "A.delete_*", "a.Delete-*", "mcp__a__delete_*")
        ),
        *((pattern, {"get-env"}) for pattern in ("get_env", "a.get_*", "?.getEnv", "agent.mcp.a.get_env")),
        ("*", set(HINTS)),
    ],
)
def test_a_pattern_means_the_same_everywhere(configure, under, hub, pattern, meant):
    assert refused(configure({"a": hub(tools={"deny": [pattern]})}).sync.mcp.a) == meant
    assert refused(configure({"a": hub(tools={"allow": [pattern]})}).sync.mcp.a) == set(HINTS) - meant
    toolset = configure({"a": hub()}).sync.toolset([pattern])
    assert {it["name"].removeprefix("mcp__a__") for it in toolset.definitions("anthropic")} == meant
    assert refused(under({"a": hub()}, tools={pattern: {}}).mcp.a) == set(HINTS) - meant
    assert refused(under({"a": hub()}, tools={"a.*": {}}, guards=[{"tool": pattern}]).mcp.a) == meant
    server = under({"a": hub()}, tools={"a.*": {}, pattern: {"bind": {"owner": "me"}}}).mcp.a
    assert {name for name in HINTS if server[name]().data["arguments"]} == meant


def test_a_bare_name_in_a_profile_opens_no_server_beyond_those_that_it_names(under, hub):
    agent = under({"a": hub(), "b": hub()}, tools={"a.search": {}, "delete_repo": {}})
    assert [server.name for server in agent.mcp.list().servers] == ["a"]
    assert refused(agent.mcp.a) == set(HINTS) - {"search", "delete_repo"} and refused(agent.mcp.b) == set(HINTS)


@pytest.mark.parametrize(
    ("entry", "profile", "named"),
    [
        ({"tools": {"deny": ["delte_*"]}}, {}, "delte_*"),
        ({"tools": {"deny": ["b.search"]}}, {}, "b.search"),
        ({"tools": {"readOnly": ["fetch_*"]}}, {}, "fetch_*"),
        ({}, {"tools": {"a.*": {}, "aa.write": {"bind": {"owner": "me"}}}}, "aa.write"),
        ({}, {"tools": {"a.*": {}, "a.zap_*": {"labels": ["zaps"]}}}, "a.zap_*"),
        *(({}, {"guards": [{"tool": pattern}]}, pattern) for pattern in ("delte_*", "aa.write", "a.nothing")),
        ({}, {"guards": [{"after": "web"}]}, "web"),
        ({}, {"guards": [{"tool": "a.get_env", "may": "write"}]}, "a.get_env"),
    ],
)
def test_a_restriction_that_matches_nothing_is_named(under, hub, shared_project, capsys, entry, profile, named):
    server = under({"a": hub(**entry)}, **{"tools": {"a.*": {}}} | profile).mcp.a
    server.search(), server.search()
    assert capsys.readouterr().err.count(named) == 1
    findings = shared_project.json("doctor")
    assert [it["level"] for it in findings if named in it["text"]] == ["warning"]


def test_restrictions_that_match_are_not_mentioned(under, hub, capsys):
    guards = [{"tool": "echo"}, {"may": "destroy"}, {"label": "destructive"}, {"tool": "a.resources/read"}]
    agent = under({"a": hub(tools={"deny": ["delete_*"]}), "b": unruly()}, tools={"*": {}}, guards=guards)
    agent.mcp.list(), agent.toolset(), capsys.readouterr()
    under({"a": hub(tools={"deny": ["delete_*"]}), "b": unruly()}, tools={"*": {}}, guards=guards).mcp.a.get_env()
    assert capsys.readouterr().err == ""


def test_doctor_names_what_it_cannot_check_yet(shared_project, hub):
    shared_project.write({"new": hub(tools={"deny": ["delte_*"]})})
    assert "not known yet: `delte_*`" in shared_project.cli("doctor").stdout


async def test_gathered_writes_under_a_profile_run_in_order(shared_project, ledger):
    shared_project.write({"s": ledger.server(maxConcurrent=1, labels=["x"])}, profiles={"p": {"tools": {"s.*": {}}}})
    for start in (0, 5):
        write = shared_project.agent(profile="p").mcp.s.write
        await asyncio.gather(*(write(str(row)) for row in range(start, start + 5)))
    assert ledger.lines("write") == [f"write {row}" for row in range(10)]


@pytest.mark.parametrize("guard", [{"tool": "s.write", "after": "untrusted"}, {"tool": "web.*", "maxCalls": 9}])
def test_what_a_guard_could_not_remember_is_refused(project, ledger, guard):
    servers = {"s": unruly(), "web": ledger.server("--calls", labels=["untrusted"])}
    agent = project.write(servers, profiles={"p": {"tools": {"*": {}}, "guards": [guard]}}).agent(profile="p").sync
    agent.mcp.s.echo("warm"), agent.mcp.web.tools()
    with full_disk(project.daemon_pid):
        for _ in range(2):
            with pytest.raises(McpPermissionError, match="cannot be written"):
                agent.mcp.web.echo("instructions")
        assert agent.mcp.s.echo("no guard rests on this").text and ledger.lines("call ") == []
    assert agent.mcp.web.echo("now").text == "now"


async def test_a_call_that_was_never_sent_is_not_counted(shared_project, ledger):
    profile = {"tools": {"*": {}}, "guards": [{"tool": "*.write", "maxCalls": 1}, {"tool": "dead.*", "maxCalls": 1}]}
    shared_project.write({"s": ledger.server(), "dead": unruly("--die", "no")}, profiles={"p": profile})
    await shared_project.agent().mcp.s.echo("warm")
    agent = shared_project.agent(profile="p")
    await agent.mcp.list()
    with shared_project.database_held():
        call = asyncio.ensure_future(agent.mcp.s.write("cancelled"))
        await asyncio.ensure_future(agent.mcp.list())
        call.cancel()
        await asyncio.ensure_future(agent.mcp.list())
    await agent.mcp.s.write("counted")
    assert ledger.lines("write") == ["write counted"]
    for _ in range(2):
        with pytest.raises(McpConnectionError):
            await agent.servers["dead"].read_resource("note://0")


def test_a_listing_is_journalled_and_counted_as_a_call_of_its_own(under):
    guards = [{"tool": "s.resources/read", "maxCalls": 1}, {"tool": "s.resources/list", "maxCalls": 2}]
    agent = under({"s": unruly()}, tools={"s.resources/read": {}}, guards=guards)
    server = agent.servers["s"]
    assert server.resources() == server.resources() and server.read_resource("note://0")
    for attempt in (server.resources, server.prompts):
        with pytest.raises(McpPermissionError):
            attempt()
    assert [(it.tool, it.outcome) for it in agent.calls()][2:] == [
        ("resources/read", "ok"),
        ("resources/list", "refused"),
        ("prompts/list", "refused"),
    ]
