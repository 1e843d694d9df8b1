import asyncio
import json
import subprocess
import sys

import psutil
import pytest

from codemode import (
    McpArgumentError,
    McpConnectionError,
    McpInputRequiredError,
    McpProtocolError,
    McpTimeoutError,
    McpToolError,
)
from support.servers import unruly
from support.system import WINDOWS, freeze, kill, thaw

MIB = 2**20


@pytest.fixture
def server(configure, ledger):
    return configure({"s": ledger.server()}).mcp.s


async def test_a_write_that_ends_in_a_crash_is_never_repeated(server, ledger):
    with pytest.raises(McpConnectionError, match=r"(?s)code 7.*may have run.*out of memory") as lost:
        await server.write("one", then="die")
    assert (lost.value.outcome_unknown, lost.value.server, lost.value.tool) == (True, "s", "write")
    assert (await server.echo("back")).text == "back"
    assert ledger.lines("write") == ["write one"]


async def test_only_a_read_only_servers_call_is_retried_and_only_once(configure, ledger):
    server = configure({"s": ledger.server(effect="read_only")}).mcp.s
    assert (await server.write("a", then="die once")).text == "a"
    with pytest.raises(McpConnectionError, match="tried twice"):
        await server.write("b", then="die")
    assert ledger.lines("write") == ["write a", "write a", "write b", "write b"]


async def test_a_crash_is_noticed_though_a_grandchild_holds_stdout(configure):
    with pytest.raises(McpConnectionError, match="code 7"):
        await configure({"s": unruly("--grandchild")}).mcp.s.write("x", then="die")


async def test_progress_extends_the_timeout(server):
    seen = []
    result = await server.work(
        {"seconds": 2, "every": 0.1}, {"timeoutMs": 1000, "on_progress": lambda *p: seen.append(p)}
    )
    assert result.text == "done"
    assert seen == [(step, 20, f"step {step}") for step in range(1, 21)]


async def test_a_silent_call_times_out_and_is_cancelled_on_the_server(server, ledger):
    with pytest.raises(TimeoutError, match=r"0\.2 s.*timeout_ms") as late:
        await server.work.with_options(timeout_ms=200)(60)
    assert isinstance(late.value, McpTimeoutError) and late.value.outcome_unknown
    ledger.wait_for("cancelled")


async def test_progress_does_not_extend_a_call_past_max_total(configure):
    with pytest.raises(McpTimeoutError, match="maxTotalMs"):
        await configure({"s": unruly(maxTotalMs=300)}).mcp.s.work(60, 0.02)


async def test_cancelling_the_task_cancels_the_call(server, ledger):
    task = asyncio.ensure_future(server.work(60))
    await asyncio.to_thread(ledger.wait_for, "working")
    task.cancel()
    await asyncio.to_thread(ledger.wait_for, "cancelled")
    assert task.cancelled()


async def test_cancelling_many_calls_starts_none_of_those_that_queue(configure, ledger):
    mcp = configure({"s": ledger.server(maxConcurrent=1)}).mcp
    await mcp.s.pid()
    calls = asyncio.gather(mcp.s.work(60), *(mcp.s.write(str(row)) for row in range(5000)))
    await asyncio.to_thread(ledger.wait_for, "working")
    calls.cancel()
    await asyncio.gather(calls, return_exceptions=True)
    await mcp.s.write("afterwards")
    assert ledger.lines("write") == ["write afterwards"]


@pytest.mark.parametrize("slow", ["server", "daemon"])
async def test_a_call_that_is_cancelled_before_it_could_be_written_is_never_sent(
    configure, shared_project, ledger, slow
):
    mcp = configure({"s": ledger.server()}).mcp
    server = int((await mcp.s.pid()).text)
    freeze(pid := server if slow == "server" else shared_project.daemon_pid)
    try:
        calls = asyncio.gather(*(mcp.s.write(str(row), then="x" * MIB) for row in range(8)))
        await (asyncio.ensure_future(mcp.list()) if slow == "server" else asyncio.sleep(0))
        calls.cancel()
        await asyncio.gather(calls, return_exceptions=True)
        if slow == "server":
            await mcp.list()
    finally:
        thaw(pid)
    await mcp.s.write("afterwards")
    # On Windows the daemon is reached by TCP, whose buffers take a few of these calls before the cancellation.
    taken = 4 if WINDOWS and slow == "daemon" else 1
    assert set(ledger.lines("write")) <= {*(f"write {row}" for row in range(taken)), "write afterwards"}


async def test_a_call_is_not_retried_once_its_server_is_no_longer_read_only(configure, shared_project, ledger):
    mcp = configure({"s": ledger.server(effect="read_only")}).mcp
    running = asyncio.ensure_future(mcp.s.hold("x"))
    await asyncio.to_thread(ledger.wait_for, "holding")
    await configure({"s": ledger.server()}).mcp.list()
    kill(ledger.pids()[0])
    with pytest.raises(McpConnectionError, match="may have run"):
        await running
    assert ledger.lines("holding") == ["holding x"]


async def test_a_progress_callback_that_raises_ends_the_call(server, ledger):
    async def refuse(*_):
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        await server.work.with_options(on_progress=refuse)(60, 0.01)
    ledger.wait_for("cancelled")


def test_a_dead_client_cancels_its_call(server, ledger):
    with subprocess.Popen([sys.executable, "-c", "import codemode; codemode.agent.sync.mcp.s.work(60)"]) as client:
        ledger.wait_for("working")
        client.kill()
    ledger.wait_for("cancelled")


async def test_large_messages_pass_intact(server):
    assert (await server.big(7 * MIB, "€")).text == "€" * 7 * MIB
    argument = "é🙂" * MIB
    assert (await server.echo(argument)).text == argument


async def get_a_result(server):
    await server.big(MIB)


async def get_an_error(server):
    with pytest.raises(McpProtocolError):
        await server.rpc_error("x" * MIB)


async def answer_a_question(server):
    with pytest.raises(McpInputRequiredError) as question:
        await server.order("x" * (MIB // 2))
    await question.value.retry({question.value.requests[0].id: {"action": "decline"}})


@pytest.mark.parametrize("call", [get_a_result, get_an_error, answer_a_question])
async def test_the_daemon_lets_go_of_the_messages_of_a_call_that_has_ended(project, call):
    server = project.write({"s": unruly()}).agent().mcp.s
    for _ in range(10):
        await call(server)
    daemon = psutil.Process(project.daemon_pid)
    before = daemon.memory_info().rss
    for _ in range(50):
        await call(server)
    assert daemon.memory_info().rss - before < 25 * MIB


async def test_messages_past_the_limit_are_refused_and_harm_nothing(server):
    pid = (await server.pid()).text
    with pytest.raises(McpProtocolError, match="128 MiB"):
        await server.raw('{"content": [{"type": "text", "text": "*"}]}', 129 * MIB)
    with pytest.raises(McpArgumentError, match="128 MiB"):
        await server.echo("x" * 129 * MIB)
    assert (await server.pid()).text == pid


@pytest.mark.parametrize(
    "result",
    [
        "[]",
        "null",
        '{"content": 5}',
        "{broken",
        *('{"structuredContent": %s}' % ("[" * n + "]" * n) for n in (130, 10**5)),
    ],
    ids=lambda result: f"{result[:14]} {len(result)}",
)
async def test_an_invalid_reply_fails_that_call_alone(configure, result):
    server = configure({"s": unruly()}).mcp.s
    pid = (await server.pid()).text
    with pytest.raises(McpProtocolError):
        await server.raw(result)
    assert (await server.pid()).text == pid


@pytest.mark.parametrize(
    ("result", "data"),
    [
        ("{}", ""),
        ('{"content": [{"type": "hologram"}, {"type": "text", "text": "a"}, {"type": "text", "text": "b"}]}', "a\nb"),
        ('{"content": [{"type": "text", "text": "half \\ud83d"}]}', "half \ufffd"),
        ('{"content": [{"type": "text", "text": "caf\xe9"}]}', "caf\ufffd"),
        ('{"structuredContent": {"result": [NaN, 12345678901234567890123]}}', [None, 12345678901234567890123]),
        ('{"content": [{"type": "text", "text": " [1, 2]"}]}', [1, 2]),
        ('{"content": [{"type": "text", "text": "42"}]}', "42"),
    ],
)
async def test_a_sloppy_reply_is_read_as_well_as_it_can_be(configure, result, data):
    assert (await configure({"s": unruly()}).mcp.s.raw(result)).data == data


async def test_errors_keep_what_the_server_said(server):
    with pytest.raises(McpToolError) as failed:
        await server.fail()
    error = failed.value
    assert (str(error), error.content[0]["text"], error.structuredContent) == ("it broke", "it broke", {"code": 42})
    with pytest.raises(McpProtocolError, match="no such thing") as refused:
        await server.rpc_error()
    assert refused.value.code == -32005


async def test_a_result_that_breaks_its_schema_comes_with_a_warning(server, capsys):
    assert (await server.count(1)).data == {"count": 1}
    assert capsys.readouterr().err == ""
    assert (await server.count("many")).data == {"count": "many"}
    assert "does not fit its own output schema: `count`" in capsys.readouterr().err


async def test_many_gathered_calls_each_get_their_own_reply(server):
    results = await asyncio.gather(*(server.echo(str(number)) for number in range(1000)))
    assert [int(result.text) for result in results] == list(range(1000))


async def test_slow_calls_all_run_at_once(server, ledger):
    held = asyncio.gather(*(server.hold("all") for _ in range(300)))
    await asyncio.to_thread(ledger.wait_for, "holding", 300)
    await server.release("all")
    assert len(await held) == 300


@pytest.mark.parametrize("era", ["--legacy", "--modern"])
async def test_a_task_is_called_like_any_tool(configure, ledger, era):
    server, seen = configure({"s": ledger.server(era)}).mcp.s, []
    result = await server.research.with_options(on_progress=lambda *report: seen.append(report[2]))(polls=2)
    assert (result.text, seen) == ("findings", ["starting", "1 to go", "0 to go"])
    running = asyncio.Event()
    task = asyncio.ensure_future(server.research.with_options(on_progress=lambda *_: running.set())(polls=10**6))
    await running.wait()
    task.cancel()
    await asyncio.to_thread(ledger.wait_for, "task cancelled")


@pytest.mark.parametrize(
    ("ending", "kind", "words"),
    [
        ({"status": "failed", "error": {"code": -32001, "message": "no funds"}}, McpProtocolError, "no funds"),
        ({"status": "cancelled", "statusMessage": "by an admin"}, McpToolError, "ended as cancelled: by an admin"),
    ],
)
async def test_a_task_that_ends_badly_says_how(configure, ending, kind, words):
    with pytest.raises(kind, match=words):
        await configure({"s": unruly("--modern")}).mcp.s.research(polls=0, ending=json.dumps(ending))


async def test_a_servers_own_requests_are_answered(server):
    assert (await server.request_of_ours("ping")).data == {"reply": {}}
    assert (await server.request_of_ours("sampling/createMessage")).data["reply"]["code"] == -32601


async def test_a_json_log_line_with_the_calls_id_is_not_its_reply(server):
    assert (await server.chatter()).text == "done"


async def test_an_output_schema_that_cannot_be_read_does_not_cost_the_result(configure, tmp_path):
    (tmp_path / "tools.json").write_text(json.dumps([{"name": "raw", "outputSchema": {"$id": 5}}]))
    server = configure({"s": unruly("--only", "--tools", tmp_path / "tools.json")}).mcp.s
    assert (await server.raw(result='{"structuredContent": {"a": 1}}')).data == {"a": 1}
