"""The table in docs/delivery.md: each way in which a request can end, against a server that keeps a ledger."""

import asyncio
import json
import subprocess
import sys

import pytest

from codemode import McpConnectionError, McpError, McpInputRequiredError, McpProtocolError
from support.endings import EVENTS, ending_server, error, result
from support.project import BIN
from support.system import INTERRUPTIBLE, freeze, kill, press_ctrl_c

ANSWERED, UNKNOWN, NOT_SENT = "answered", "unknown", "not sent"
DONE = {"content": [{"type": "text", "text": "done"}]}

ON_ANY_HTTP = {
    **{f"{status}, its error": ({"status": status, "body": error("ID")}, ANSWERED) for status in (400, 403, 404, 422)},
    "401, its error": ({"status": 401, "body": error("ID")}, ANSWERED),
    "400, its error, and the session ends": ({"status": 400, "body": error("ID"), "forget": True}, ANSWERED),
    "400, an error without id": ({"status": 400, "body": error(None, "No such session")}, UNKNOWN),
    **{f"bare {status}": ({"status": status, "body": "session"}, UNKNOWN) for status in (400, 404, 408, 409, 422)},
    **{f"{status}": ({"status": status}, UNKNOWN) for status in (302, 500, 502, 503, 504)},
    "500, its error": ({"status": 500, "body": error("ID")}, UNKNOWN),
    **{f"{status}": ({"status": status, "unread": True}, NOT_SENT) for status in (401, 403, 405, 413, 415, 429)},
    "429, its error": ({"status": 429, "body": error("ID"), "unread": True}, NOT_SENT),
    "hangs up": ({"hang_up": True}, UNKNOWN),
    "202, and nothing more": ({"status": 202}, UNKNOWN),
}
ON_STREAMABLE_HTTP = {
    "its error": ({"status": 200, "body": error("ID")}, ANSWERED),
    "a header mismatch that a new listing does not explain": (
        {"status": 400, "body": error("ID", code=-32020)},
        ANSWERED,
    ),
    "a tool error": ({"status": 200, "body": result("ID", DONE | {"isError": True})}, ANSWERED),
    "an empty 200": ({"status": 200}, UNKNOWN),
    "204": ({"status": 204}, UNKNOWN),
    "a page": ({"status": 200, "body": "<p>Thanks", "type": "text/html"}, UNKNOWN),
    "cut JSON": ({"status": 200, "body": result("ID", DONE)[:-5]}, UNKNOWN),
    "a short body": ({"status": 200, "body": "{", "headers": {"Content-Length": 99}}, UNKNOWN),
    "another's reply": ({"status": 200, "body": result(10**6, DONE)}, UNKNOWN),
    "an error without id": ({"status": 200, "body": error(None)}, UNKNOWN),
    "no result": ({"status": 200, "body": '{"jsonrpc": "2.0", "id": "ID"}'}, UNKNOWN),
    "a result that is none": ({"status": 200, "body": result("ID", {"content": 5})}, UNKNOWN),
    "an empty stream": ({"status": 200, "type": EVENTS}, UNKNOWN),
    "a cut event": ({"status": 200, "type": EVENTS, "body": f"data: {result('ID', DONE)[:-5]}\n\n"}, UNKNOWN),
}
ON_SSE = {
    "its error": ({"status": 202, "stream": error("ID")}, ANSWERED),
    "a cut event": ({"status": 202, "stream": result("ID", DONE)[:-5]}, UNKNOWN),
    "the stream ends": ({"status": 202, "stream": None}, UNKNOWN),
}
OVER_HTTP = [
    pytest.param(kind, *case, id=f"{kind}: {name}")
    for kind, cases in (("legacy", ON_STREAMABLE_HTTP), ("modern", ON_STREAMABLE_HTTP), ("sse", ON_SSE))
    for name, case in (ON_ANY_HTTP | cases).items()
]


@pytest.fixture
def web():
    with ending_server() as server:
        yield server


def entry(web, kind, **more):
    return {"url": f"{web.url}/{kind}", "type": "sse" if kind == "sse" else "http", "oauth": False, **more}


def check_report(agent, failed, proof):
    assert failed.outcome_unknown == (proof == UNKNOWN)
    assert ("may have run" in str(failed)) == (proof == UNKNOWN)
    assert agent.calls()[-1].outcome == ("unknown" if proof == UNKNOWN else "error")


@pytest.mark.parametrize(("kind", "ending", "proof"), OVER_HTTP)
def test_an_ending_over_http_is_reported_as_what_it_proves(configure, web, kind, ending, proof):
    agent = configure({"s": entry(web, kind)}).sync
    waits = (kind, ending) == ("sse", {"status": 202})
    with pytest.raises(McpError) as failed:
        agent.mcp.s.write.with_options(timeout_ms=200 if waits else None)(ending=ending, row="once")
    check_report(agent, failed.value, proof)
    assert (web.received, web.ledger) == (["once"], [] if proof == NOT_SENT else ["once"])
    if proof == ANSWERED and "session_date" in str(ending):
        assert "Invalid params: session_date" in str(failed.value)
    assert agent.mcp.s.write(row="next").text == "next"


@pytest.mark.parametrize("kind", ["legacy", "sse"])
@pytest.mark.parametrize("status", [400, 404])
def test_a_call_that_a_forgotten_session_turned_away_goes_to_a_new_one(configure, web, kind, status):
    server = configure({"s": entry(web, kind)}).sync.mcp.s
    server.write(row="first")
    web.session, web.forgotten = 2, (status, False)
    assert server.write(row="second").text == "second"
    assert web.ledger == ["first", "second"]


def test_a_forgotten_session_that_answers_by_id_fails_one_call_and_is_mended_for_the_next(configure, web):
    server = configure({"s": entry(web, "legacy")}).sync.mcp.s
    server.write(row="first")
    web.session, web.forgotten = 2, (404, True)
    with pytest.raises(McpProtocolError, match="Unknown"):
        server.write(row="second")
    server.write(row="third")
    web.session = 3
    assert server.tools().tools and web.ledger == ["first", "third"]


def test_a_reply_may_follow_a_202_on_the_servers_own_stream(configure, web):
    server = configure({"s": entry(web, "listening")}).sync.mcp.s
    assert server.write(ending={"status": 202, "stream": result("ID", DONE)}).text == "done"


def test_a_server_that_is_gone_got_nothing(configure):
    with ending_server() as web:
        agent = configure({"s": entry(web, "modern")}).sync
        agent.mcp.s.write(row="first")
    with pytest.raises(McpConnectionError) as failed:
        agent.mcp.s.write(row="second")
    check_report(agent, failed.value, NOT_SENT)


ON_STDIO = {
    "its error": ("rpc_error", {}, ANSWERED),
    "a tool error": ("fail", {}, ANSWERED),
    "exits": ("write", {"row": "a", "then": "die"}, UNKNOWN),
    "silence": ("work", {"seconds": 60}, UNKNOWN),
    **{text: ("raw", {"result": text}, UNKNOWN) for text in ("null", "[]", "{broken", '{"content": [5]}')},
    "a task without id": ("raw", {"result": '{"resultType": "task"}'}, UNKNOWN),
}


@pytest.mark.parametrize("era", ["--legacy", "--modern"])
@pytest.mark.parametrize(("tool", "arguments", "proof"), ON_STDIO.values(), ids=ON_STDIO)
def test_an_ending_on_stdio_is_reported_as_what_it_proves(configure, ledger, era, tool, arguments, proof):
    agent = configure({"s": ledger.server(era, "--calls")}).sync
    with pytest.raises(McpError) as failed:
        agent.mcp.s.call(tool, arguments, {"timeout_ms": 300 if tool == "work" else None})
    check_report(agent, failed.value, proof)
    ledger.wait_for("call ")
    assert ledger.lines("call ") == [f"call {tool}"]


@pytest.mark.parametrize("era", ["--legacy", "--modern"])
def test_a_task_that_the_server_loses_may_have_run(configure, ledger, era):
    agent = configure({"s": ledger.server(era, "--calls")}).sync
    with pytest.raises(McpProtocolError, match="No such task") as failed:
        agent.mcp.s.research(polls=-1)
    check_report(agent, failed.value, UNKNOWN)
    assert ledger.lines("call ") == ["call research"]


async def test_a_request_that_a_dying_server_never_read_goes_to_its_successor(configure, ledger):
    mcp = configure({"s": ledger.server()}).mcp
    freeze(pid := int((await mcp.s.pid()).text))
    call = asyncio.ensure_future(mcp.s.write("a"))
    await asyncio.ensure_future(mcp.list())
    kill(pid)
    assert (await call).text == "a" and ledger.lines("write") == ["write a"]


def decline(asked):
    return asked.value.retry({asked.value.requests[0].id: {"action": "decline"}})


def test_a_tool_whose_server_dies_during_its_question_is_not_started_again(configure, ledger):
    agent = configure({"s": ledger.server()}).sync
    with pytest.raises(McpInputRequiredError) as asked:
        agent.mcp.s.order("tea")
    agent.servers["s"].restart()
    with pytest.raises(McpConnectionError) as failed:
        decline(asked)
    check_report(agent, failed.value, UNKNOWN)
    assert ledger.lines("order") == ["order tea"]


def test_words_about_request_state_do_not_start_a_tool_again(configure, ledger):
    with pytest.raises(McpInputRequiredError) as asked:
        configure({"s": ledger.server("--modern")}).sync.mcp.s.bake(error="Could not save the request state")
    with pytest.raises(McpProtocolError, match="Could not save"):
        decline(asked)
    assert ledger.lines("write") == ["write cake"]


def test_json_says_that_a_call_may_have_run(configure, shared_project, web):
    configure({"s": entry(web, "legacy")})
    for ending, unknown in (({"status": 200}, True), ({"status": 404, "body": error("ID")}, False)):
        printed = shared_project.json("call", "s.write", "--args", json.dumps({"ending": ending}), code=3)
        assert printed["outcomeUnknown"] is unknown


SCRIPT = "from codemode import agent; import asyncio; "


@pytest.mark.parametrize(
    "command",
    [
        [sys.executable, "-c", SCRIPT + "agent.sync.mcp.s.work(60)"],
        [sys.executable, "-c", SCRIPT + "asyncio.run(agent.mcp.s.work(60))"],
        [BIN / "codemode", "call", "s.work", "seconds=60", "--json"],
        [BIN / "codemode", "run", "-c", "await agent.mcp.s.work(60)"],
        [BIN / "codemode", "run", "-c", "import asyncio; await asyncio.gather(*map(agent.mcp.s.work, [60, 60]))"],
    ],
    ids=["blocking", "asyncio", "call", "cell", "gather"],
)
def test_an_interrupted_call_says_that_it_may_have_run(configure, ledger, command):
    configure({"s": ledger.server()})
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **INTERRUPTIBLE
    ) as process:
        ledger.wait_for("working")
        press_ctrl_c(process)
        printed, said = process.communicate()
    assert said.count("may have run") == 1 and "s.work" in said
    assert "--json" not in command or json.loads(printed)["outcomeUnknown"]
