import asyncio
import json

import pytest

from codemode import McpInputRequiredError, McpPermissionError, McpToolError
from codemode.wire import operations as ops
from support.project import eventually
from support.servers import unruly
from support.system import kill


@pytest.fixture
def guarded(shared_project, ledger):
    def make(*guards):
        servers = {"s": ledger.server(), "web": unruly(labels=["untrusted"])}
        tools = {"s.*": {}, "web.*": {}, "s.write": {"as": "save", "labels": ["writes"]}}
        return shared_project.write(servers, profiles={"p": {"tools": tools, "guards": guards}}).agent(profile="p")

    return make


def waiting_approval(project):
    [approval] = eventually(lambda: project.json("approvals", "list"))
    return approval


@pytest.mark.parametrize("subject", [{"label": "destructive"}, {"tool": "s.write"}, {"tool": "*.wr*"}])
def test_a_guard_denies_by_label_or_original_name(guarded, ledger, subject):
    agent = guarded({**subject, "action": "ask"}, {**subject, "action": "deny", "message": "Not from here"}).sync
    with pytest.raises(McpPermissionError, match="Not from here"):
        agent.mcp.s.save("a")
    assert agent.mcp.s.echo("hi").labels == ["src:mcp"] and ledger.lines("write") == []
    assert [(it.tool, it.outcome, it.decision) for it in agent.calls()] == [
        ("save", "refused", "denied"),
        ("echo", "ok", "allowed"),
    ]


@pytest.mark.parametrize("pattern", ["docs.create", "docs.*", "*.docs.create", "my.*.docs.create", "my.wiki.docs.*"])
def test_a_guard_holds_where_names_have_dots(shared_project, tmp_path_factory, pattern):
    tools = tmp_path_factory.getbasetemp() / "dotted.json"
    tools.write_text(json.dumps([{"name": "docs.create"}]))
    profiles = {"p": {"tools": {"*": {}}, "guards": [{"tool": pattern}]}}
    mcp = shared_project.write({"my.wiki": unruly("--tools", tools)}, profiles=profiles).agent(profile="p").sync.mcp
    with pytest.raises(McpPermissionError, match="guard"):
        mcp["my.wiki"]["docs.create"]()
    assert mcp["my.wiki"].echo("hi").text == "hi"


@pytest.mark.parametrize(
    ("guard", "meant"),
    [
        ({"after": "untrused"}, "untrusted"),
        ({"label": "write"}, "writes"),
        ({"tool": "webb.*"}, "web"),
        ({"tool": "web"}, "web.*"),
        ({"tool": "s.save"}, "s.write"),
    ],
)
def test_a_guard_that_a_slip_leaves_idle_gets_a_notice(guarded, capsys, guard, meant):
    guarded(guard).sync.mcp.list()
    assert f"Did you mean `{meant}`?" in capsys.readouterr().err


async def test_an_approval_does_not_outweigh_an_edit_made_while_it_waited(guarded, shared_project, ledger):
    call = asyncio.ensure_future(guarded({"label": "writes", "action": "ask"}).mcp.s.save("a"))
    owner = shared_project.agent()._session
    while not (waiting := await owner.request(ops.ListApprovals())):
        assert not call.done()
    guarded({"label": "writes", "action": "deny"})
    await owner.request(ops.Approve(waiting[0].id, True))
    with pytest.raises(McpPermissionError, match="guard"):
        await call
    assert ledger.lines("write") == []


@pytest.mark.parametrize("action", ["deny", "ask"])
async def test_a_queued_call_meets_a_guard_that_was_added_while_it_waited(shared_project, ledger, action):
    def configure(*guards):
        profile = {"tools": {"s.*": {}}, "guards": guards}
        return shared_project.write({"s": ledger.server(maxConcurrent=1)}, profiles={"p": profile})

    mcp = configure().agent(profile="p").mcp
    await mcp.s.write("early")
    slow = asyncio.ensure_future(mcp.s.work(60))
    await asyncio.to_thread(ledger.wait_for, "working")
    queued = asyncio.ensure_future(mcp.s.write("late"))
    await asyncio.ensure_future(mcp.list())
    configure({"tool": "s.write", "action": action})
    slow.cancel()
    if action == "ask":
        approval = await asyncio.to_thread(waiting_approval, shared_project)
        assert (await mcp.s.echo("the slot is free meanwhile")).text
        shared_project.cli("approvals", "deny", approval["id"])
    with pytest.raises(McpPermissionError):
        await queued
    assert ledger.lines("write") == ["write early"]


async def test_neither_a_queue_nor_a_save_changes_which_calls_are_beyond_max_calls(shared_project, ledger):
    profile = {"tools": {"s.*": {}}, "guards": [{"maxCalls": 5, "action": "ask"}]}
    mcp = shared_project.write({"s": ledger.server(maxConcurrent=1)}, profiles={"p": profile}).agent(profile="p").mcp
    slow = asyncio.ensure_future(mcp.s.work(60))
    await asyncio.to_thread(ledger.wait_for, "working")
    calls = [asyncio.ensure_future(mcp.s.write(str(row))) for row in range(7)]
    await asyncio.to_thread(eventually, lambda: len(shared_project.json("approvals", "list")) == 3)
    shared_project.config.write_text(shared_project.config.read_text() + "\n")
    slow.cancel()
    await asyncio.to_thread(ledger.wait_for, "write", 4)
    assert len(shared_project.json("approvals", "list")) == 3
    for call in calls:
        call.cancel()
    await asyncio.to_thread(eventually, lambda: not shared_project.json("approvals", "list"))
    assert len(ledger.lines("write")) == 4


def test_after_applies_from_anything_received_and_outlives_the_daemon(guarded, shared_project):
    mcp = guarded({"label": "writes", "after": "untrusted", "action": "deny"}).sync.mcp
    mcp.s.save("before")
    with pytest.raises(McpToolError):
        mcp.web.fail("An error can carry instructions too")
    with pytest.raises(McpPermissionError, match="untrusted"):
        mcp.s.save("after")
    shared_project.agent(profile="p").sync.mcp.s.save("another client")
    with pytest.raises(McpInputRequiredError) as asked:
        mcp.web.order("tea")
    answering = shared_project.agent(profile="p").sync.mcp
    answering.web.order({"item": "tea"}, {"input_responses": {asked.value.requests[0].id: {"action": "decline"}}})
    kill(shared_project.daemon_pid)
    for client in (mcp, answering):
        client.list()
        with pytest.raises(McpPermissionError):
            client.s.save("after a crash")


async def test_max_calls_is_exact_under_gather(guarded, ledger):
    mcp = guarded(
        {"tool": "s.*", "maxCalls": 25, "action": "deny"}, {"tool": "s.*", "maxCalls": 50, "action": "ask"}
    ).mcp
    results = await asyncio.gather(*(mcp.s.save(str(row)) for row in range(100)), return_exceptions=True)
    assert sum(isinstance(it, McpPermissionError) for it in results) == 75 and len(ledger.lines("write")) == 25


async def test_an_approval_is_asked_once_outside_the_client_with_the_clock_stopped(guarded, shared_project, capsys):
    agent = guarded({"tool": "s.order", "action": "ask", "message": "Spends money"})
    call = asyncio.ensure_future(agent.mcp.s.order.with_options(timeout_ms=1500)("tea", "1"))
    approval = await asyncio.to_thread(waiting_approval, shared_project)
    assert (approval["tool"], approval["arguments"], approval["reason"]) == (
        "order",
        {"item": "tea", "rounds": 1},
        "Spends money",
    )
    with pytest.raises(McpPermissionError):
        await agent._session.request(ops.Approve(approval["id"], True))
    await agent.mcp.s.work(1.6)
    assert approval["id"] in (await asyncio.to_thread(shared_project.cli, "approvals", "list")).stdout
    await asyncio.to_thread(shared_project.cli, "approvals", "allow", approval["id"])
    with pytest.raises(McpInputRequiredError) as asked:
        await call
    await asked.value.retry({asked.value.requests[0].id: {"action": "decline"}})
    assert [(it.outcome, it.decision) for it in await agent.calls()] == [("ok", "approved"), ("ok", "allowed")]
    told = capsys.readouterr().err
    assert "waits for approval" in told and approval["id"] not in told


async def test_a_call_that_is_not_approved_does_not_run(guarded, shared_project, ledger):
    mcp = guarded({"label": "writes", "action": "ask"}).mcp
    call = asyncio.ensure_future(mcp.s.save("a"))
    approval = await asyncio.to_thread(waiting_approval, shared_project)
    await asyncio.to_thread(shared_project.cli, "approvals", "deny", approval["id"])
    with pytest.raises(McpPermissionError, match="not approved"):
        await call
    call = asyncio.ensure_future(mcp.s.save("b"))
    approval = await asyncio.to_thread(waiting_approval, shared_project)
    call.cancel()
    await asyncio.to_thread(eventually, lambda: not shared_project.json("approvals", "list"))
    shared_project.cli("approvals", "allow", approval["id"], code=2)
    assert ledger.lines("write") == []
