"""Servers that depart from the specification, or use its rarer parts."""

import time

import pytest

from codemode import McpAuthRequiredError, McpConnectionError, McpError, McpProtocolError, McpTimeoutError, McpToolError
from support.endings import ending_server
from support.project import eventually
from support.quirky import Response, error, quirky_server, result, said
from support.servers import npm


@pytest.fixture
def web():
    with quirky_server() as server:
        yield server


@pytest.fixture
def reach(configure, web):
    return lambda **entry: configure({"s": {"url": web.url, **entry}}).sync


@pytest.mark.parametrize("status", [200, 400, 500])
@pytest.mark.parametrize(
    ("refuses", "taken"),
    [
        (lambda it: it["capabilities"].get("elicitation"), ("2025-11-25", {"elicitation": {}})),
        (lambda it: it["capabilities"], ("2025-11-25", {})),
        (lambda it: it["protocolVersion"] != "2024-11-05", ("2024-11-05", {})),
    ],
)
def test_a_strict_server_gets_the_richest_greeting_that_it_takes_and_that_is_remembered(
    reach, web, status, refuses, taken
):
    def quirk(it):
        refusal = Response(status, error(it.id, "Unrecognized field"), (("Mcp-Session-Id", "none"),))
        return refusal if it.method == "initialize" and refuses(it.params) else None

    web.quirk = quirk
    agent = reach()
    assert agent.mcp.s.work().text == "done"
    web.requests.clear()
    agent.servers["s"].restart()
    assert [(it.params["protocolVersion"], it.params["capabilities"]) for it in web.seen("initialize")] == [taken]


def test_one_fault_in_the_handshake_costs_no_capability(reach, web):
    web.quirk = lambda it: Response(500) if it.method == "initialize" and len(web.seen("initialize")) == 1 else None
    reach().mcp.s.work()
    assert web.seen("initialize")[-1].params["capabilities"] == {"elicitation": {"form": {}, "url": {}}}


@pytest.mark.parametrize("header", ["Authorization", "X-Api-Key"])
@pytest.mark.parametrize("status", [401, 403])
def test_a_gateway_that_denies_only_the_probe(reach, web, status, header):
    web.quirk = lambda it: Response(status) if it.method == "server/discover" else None
    agent = reach(headers={header: "key"})
    assert (agent.mcp.s.work().text, agent.mcp.list().servers[0].auth) == ("done", "notRequired")


def test_one_version_can_be_chosen_and_no_other_is_accepted(reach, web):
    assert reach(protocol="2025-03-26").servers["s"].info().protocol_version == "2025-03-26"
    assert not web.seen("server/discover")
    web.quirk = lambda it: {"protocolVersion": "2024-11-05"} if it.method == "initialize" else None
    with pytest.raises(McpProtocolError, match="answered 2025-06-18 with 2024-11-05"):
        reach(protocol="2025-06-18").mcp.s.work()


@pytest.mark.parametrize(
    ("status", "has_id", "heals_at_once"),
    [
        (400, False, True),
        (401, False, True),
        (403, False, True),
        (410, False, True),
        (400, True, False),
        (401, True, False),
        (200, True, False),
        (500, False, False),
    ],
)
def test_a_session_that_dies_in_any_manner_is_replaced(reach, web, capsys, status, has_id, heals_at_once):
    agent = reach()
    agent.mcp.s.work()

    def forget(it):
        refusal = Response(status, error(it.id if has_id else None, "Server not initialized"))
        return refusal if it.headers["Mcp-Session-Id"] == "1" else None

    web.quirk = forget
    if not heals_at_once:
        with pytest.raises(McpError):
            agent.mcp.s.work()
    assert agent.mcp.s.work().text == "done"
    assert (web.sessions, web.ran, agent.mcp.list().servers[0].auth) == (2, 2, "notRequired")
    assert "state it kept in the old one was reset" in capsys.readouterr().err


@pytest.mark.parametrize(("status", "has_id"), [(503, False), (502, False), (412, False), (200, True), (200, False)])
def test_any_refusal_that_a_new_session_cures_is_cured(reach, web, capsys, status, has_id):
    server = reach().mcp.s
    server.work()

    def forget(request):
        refusal = Response(status, error(request.id if has_id else None, "No such worker"))
        return refusal if request.headers["Mcp-Session-Id"] == "1" else None

    web.quirk = forget
    with pytest.raises(McpError):
        server.work()
    assert server.work().text == "done"
    # The refused call may have run, so it was not sent again.
    assert (len(web.seen("tools/call")), web.ran) == (3, 2)
    assert "state it kept in the old one was reset" in capsys.readouterr().err


OTHER_ENDS = {
    "a page": lambda request: Response(200, "<h1>Sign in</h1>"),
    "a redirect": lambda request: Response(302, headers=(("Location", "/start"),)),
    "no reply": lambda request: Response(202),
    "other JSON": lambda request: Response(200, {"ok": False}),
    "broken JSON": lambda request: Response(200, "{", (("Content-Type", "application/json"),)),
    "an empty stream": lambda request: Response(200, "", (("Content-Type", "text/event-stream"),)),
    "half a body": lambda request: Response(200, {}, (("Content-Length", 99),)),
    "no such method": lambda request: Response(200, error(request.id, "Method not found", -32601)),
}


@pytest.mark.parametrize("end", OTHER_ENDS)
def test_so_is_any_other_failure(reach, web, end):
    server = reach().mcp.s
    server.work()
    web.quirk = lambda request: OTHER_ENDS[end](request) if request.headers["Mcp-Session-Id"] == "1" else None
    with pytest.raises(McpError):
        server.work()
    assert server.work().text == "done"
    assert (len(web.seen("tools/call")), web.ran) == (3, 2)


@pytest.mark.parametrize("still_greets", [False, True])
def test_an_outage_does_not_cost_the_session(reach, web, still_greets):
    server = reach().mcp.s
    server.work()
    web.quirk = lambda request: None if still_greets and request.method == "initialize" else Response(503)
    for _ in range(2):
        with pytest.raises(McpConnectionError, match="503"):
            server.work()
    web.quirk = lambda request: None
    server.work()
    assert web.seen("tools/call")[-1].headers["Mcp-Session-Id"] == "1"


@pytest.mark.parametrize("status", [200, 401, 403, 500, 503])
def test_one_refused_call_does_not_cost_the_session(reach, web, status):
    server = reach(oauth=False).mcp.s
    server.work()
    web.quirk = lambda it: Response(status, error(it.id, "Bad session_date")) if it.method == "tools/call" else None
    with pytest.raises(McpError):
        server.work()
    web.quirk = lambda it: None
    assert (server.work().text, web.sessions) == ("done", 1)


def test_a_key_that_is_withdrawn_is_not_taken_for_a_lost_session(reach, web):
    server = reach(headers={"Authorization": "Bearer old-key"}).mcp.s
    server.work()
    web.quirk = lambda it: Response(401)
    with pytest.raises(McpAuthRequiredError, match="`Authorization` header was refused"):
        server.work()


@pytest.mark.parametrize("status", [502, 503, 504])
def test_a_gateways_page_does_not_blame_the_url(reach, web, status):
    server = reach().mcp.s
    server.work()
    web.quirk = lambda it: Response(status, "<h1>Down</h1>")
    with pytest.raises(McpConnectionError, match="Try again later") as failed:
        server.work()
    assert "url" not in str(failed.value)


@pytest.mark.parametrize("status", [301, 302])
def test_a_redirect_to_a_trailing_slash_is_learnt_before_any_write(reach, web, status):
    web.quirk = lambda it: Response(status, headers=(("Location", "/mcp/"),)) if it.path == "/mcp" else None
    assert reach().mcp.s.work().text == "done"
    assert [it.path for it in web.seen("tools/call")] == ["/mcp/"]


@pytest.mark.parametrize(
    ("second_page", "names"),
    [
        (lambda it: {"tools": [{"name": "b"}]}, ["a", "b"]),
        (lambda it: {"tools": [{"name": "a"}], "nextCursor": ""}, ["a"]),
        (lambda it: Response(200, error(it.id, "Invalid cursor", -32602)), ["a"]),
    ],
)
def test_an_empty_cursor_is_followed(reach, web, second_page, names):
    def quirk(it):
        if it.method != "tools/list":
            return None
        return second_page(it) if "cursor" in it.params else {"tools": [{"name": "a"}], "nextCursor": ""}

    web.quirk = quirk
    assert [tool.name for tool in reach().mcp.s.tools().tools] == names


def test_replies_in_rarer_forms(reach, web):
    server = reach().mcp.s

    def answered(answer):
        web.quirk = lambda it: answer(it) if it.method == "tools/call" else None
        return server.work()

    log = {"jsonrpc": "2.0", "method": "notifications/message", "params": {}}
    assert answered(lambda it: Response(200, [log, result(it, said("batched"))])).text == "batched"
    marked = '\ufeff{"jsonrpc": "2.0", "id": %d, "result": {"content": []}}'
    assert answered(lambda it: Response(200, marked % it.id, (("Content-Type", "application/json"),))).text == ""
    with pytest.raises(McpProtocolError, match="`resultType` 'partial'") as unknown:
        answered(lambda it: said("half") | {"resultType": "partial"})
    assert unknown.value.outcome_unknown
    with pytest.raises(McpToolError, match="No such row"):
        embedded = {"type": "resource", "resource": {"uri": "error://1", "text": "No such row"}}
        answered(lambda it: {"isError": True, "content": [embedded]})


@pytest.mark.parametrize(("ttl_ms", "is_stale"), [(1, True), (60_000, False)])
def test_a_listing_is_made_again_once_it_is_stale(reach, web, ttl_ms, is_stale):
    web.modern = True
    web.quirk = lambda it: {"tools": [{"name": "work"}], "ttlMs": ttl_ms} if it.method == "tools/list" else None
    server = reach().mcp.s
    server.work()
    # A short-lived listing may go stale even within one call, so the exact count varies.
    before = len(web.seen("tools/list"))
    # Longer than a tick of Windows' clock.
    time.sleep(0.02)
    server.work()
    assert (len(web.seen("tools/list")) > before) == is_stale


def test_a_tool_for_the_servers_own_app_is_not_offered_to_a_model(shared_project, web):
    tools = [{"name": name, "_meta": {"ui": {"visibility": name.split("_")}}} for name in ("app", "app_model")]
    web.quirk = lambda it: {"tools": tools} if it.method == "tools/list" else None
    shared_project.write({"s": {"url": web.url}}, profiles={"p": {"tools": {"s.*": {}}}})
    agent = shared_project.agent().sync
    assert [it["name"] for it in agent.toolset("s").definitions("anthropic")] == ["mcp__s__app_model"]
    assert agent.mcp.s.app().text == "done"
    with pytest.raises(McpError, match="has no tool"):
        shared_project.agent(profile="p").sync.mcp.s.app()


def task_that(web, interval_ms, polls, fault=None):
    """Make `work` a modern task that is unchanged for `polls` polls. Returns the times of the polls."""
    times, state = [], {"taskId": "t", "status": "working", "pollIntervalMs": interval_ms}

    def quirk(it):
        if it.method == "tools/call":
            return state | {"resultType": "task"}
        if it.method != "tasks/get":
            return None
        times.append(time.monotonic())
        if fault and len(times) == 2:
            return fault
        return state if len(times) < polls else state | {"status": "completed", "result": said("found")}

    web.modern, web.quirk = True, quirk
    return times


def test_a_task_outlives_the_timeout_and_a_failed_poll_at_the_pace_that_it_asks_for(reach, web):
    times = task_that(web, 700, 3, fault=Response(503))
    assert reach(timeoutMs=500).mcp.s.work().text == "found"
    assert times[1] - times[0] >= 0.7


@pytest.mark.parametrize(("entry", "options"), [({"maxTotalMs": 300}, {}), ({}, {"timeout_ms": 300})])
def test_a_task_without_news_ends_at_the_total_or_at_the_callers_own_timeout(reach, web, entry, options):
    task_that(web, 10, 10**9)
    with pytest.raises(McpTimeoutError):
        reach(**entry).mcp.s.work.with_options(**options)()
    eventually(lambda: web.seen("tasks/cancel"))


def test_a_legacy_task_reports_progress_under_the_token_of_its_call(reach, web):
    def quirk(it):
        if it.method == "tools/list":
            return {"tools": [{"name": "work", "execution": {"taskSupport": "required"}}]}
        if it.method == "tools/call":
            return {"task": {"taskId": "t", "status": "working", "pollInterval": 60_000}}
        if it.method != "tasks/result":
            return None
        if len(web.seen("tasks/result")) == 1:
            return Response(504)
        params = {
            "progressToken": web.seen("tools/call")[0].params["_meta"]["progressToken"],
            "progress": 3,
            "total": 4,
        }
        return Response(200, [{"method": "notifications/progress", "params": params}, result(it, said("found"))])

    web.quirk, seen = quirk, []
    assert reach().mcp.s.work.with_options(on_progress=lambda *report: seen.append(report[:2]))().text == "found"
    assert (3, 4) in seen


def test_a_modern_server_is_given_the_roots_without_asking_anybody(reach, web, shared_project):
    def quirk(it):
        if it.method != "tools/call":
            return None
        if answers := it.params.get("inputResponses"):
            return said(answers["where"]["roots"][0]["uri"])
        return {"resultType": "input_required", "inputRequests": {"where": {"method": "roots/list"}}}

    web.modern, web.quirk = True, quirk
    assert reach(roots=["."]).mcp.s.work().text == shared_project.folder.as_uri()
    with pytest.raises(McpProtocolError, match='"roots"'):
        reach().mcp.s.work()


def test_the_filesystem_server_takes_its_folders_from_roots(configure, tmp_path):
    (folder := tmp_path / "my données").mkdir()
    (folder / "a.txt").write_text("seen")
    server = configure({"s": npm("filesystem", roots=[str(folder)])}).sync.mcp.s
    assert server.read_text_file(path=str(folder / "a.txt")).text == "seen"


@pytest.mark.parametrize("kind", ["text/plain; charset=UTF-8", "text/html", "application/json-rpc"])
def test_a_reply_under_the_wrong_content_type_is_read(reach, web, kind):
    def quirk(it):
        usual = result(it, said("read")) if it.method == "tools/call" else "Accepted"
        return Response(200, usual, (("Content-Type", kind),)) if it.method == "tools/call" or it.id is None else None

    web.quirk = quirk
    assert reach().mcp.s.work().text == "read"


@pytest.mark.parametrize(("wrapped", "data"), [(said("[1]"), [1]), ({"rows": 2}, {"rows": 2}), ("plain", "plain")])
def test_a_server_from_before_the_first_release_of_the_protocol(reach, web, wrapped, data):
    answers = {"initialize": {"protocolVersion": "2024-10-07"}, "tools/call": {"toolResult": wrapped}}
    web.quirk = lambda it: answers.get(it.method)
    assert reach().mcp.s.work().data == data


def test_blocks_of_made_up_types_do_not_pass_for_an_empty_result(reach, web):
    server = reach().mcp.s
    web.quirk = lambda it: {"content": [{"type": "json", "json": {"a": 1}}]} if it.method == "tools/call" else None
    assert server.work().data == {"a": 1}
    web.quirk = lambda it: {"content": [{"type": "error", "text": "Bad number"}]} if it.method == "tools/call" else None
    with pytest.raises(McpToolError, match="Bad number"):
        server.work()


@pytest.mark.parametrize("origin", ["", "http://0.0.0.0:9", "http://localhost:9"])
@pytest.mark.parametrize("prefix", ["", "/api/v1"])
def test_an_event_stream_behind_a_proxy_that_the_server_does_not_know_of(configure, origin, prefix):
    with ending_server() as server:
        server.origin, server.prefix = origin, prefix
        mcp = configure({"s": {"url": f"{server.url}{prefix}/sse", "type": "sse"}}).sync.mcp
        assert mcp.s.write(row="a").text == "a"
        assert server.ledger == ["a"]
