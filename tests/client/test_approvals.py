"""Who is asked about a guarded call, and what the journal says of the answer."""

import asyncio

import pytest

from codemode import McpNotFoundError, McpPermissionError, Repl
from codemode.client.agent import session_of
from codemode.wire.operations import ListApprovals
from codemode.wire.people import AnswerOwnApproval
from support.ledger import Ledger
from support.notebook import Notebook

ASK = {"tool": "crm.charge", "action": "ask"}
PROFILES = {
    "careful": {"tools": {"crm.*": {}}, "guards": [ASK]},
    "strict": {"tools": {"crm.*": {}}, "guards": [ASK, ASK | {"approver": "operator"}]},
}


@pytest.fixture(scope="module")
def ledger(shared_project):
    return Ledger(shared_project.root / "ledger")


@pytest.fixture(scope="module")
def project(shared_project, ledger):
    return shared_project.write({"crm": ledger.crm()}, profiles=PROFILES)


@pytest.fixture(scope="module")
def nb(project):
    with Notebook(project) as notebook:
        notebook.run("import codemode; careful = codemode.Agent(profile='careful'); charge = careful.mcp.crm.charge")
        yield notebook


async def first_waiting(project):
    owner = session_of(project.agent())
    async with asyncio.timeout(30):
        while not (found := await owner.request(ListApprovals())):
            await asyncio.sleep(0.01)
    return found[0]


async def test_an_agent_has_on_approval_as_a_repl_does(project, ledger):
    async def only_even(request):
        await asyncio.sleep(0)
        return request.arguments["customer"] % 2 == 0 or "no"

    agent = project.agent(profile="careful", on_approval=only_even)
    await agent.mcp.crm.charge(2)
    agent.sync.mcp.crm.charge(4)
    with pytest.raises(McpPermissionError, match="The answer was no"):
        await agent.mcp.crm.charge(3)
    results = await agent.mcp.crm.charge.map([5, 6], return_exceptions=True)
    assert isinstance(results[0], McpPermissionError) and ledger.charged() == [2, 4, 6]
    assert {call.approver for call in await agent.calls()} == {"host"}


async def test_without_it_a_script_says_where_to_answer(project, capsys):
    calling = asyncio.ensure_future(project.agent(profile="careful").mcp.crm.charge(10))
    await asyncio.to_thread(project.cli, "approvals", "deny", (await first_waiting(project)).id, "--reason", "Too late")
    with pytest.raises(McpPermissionError, match='The reason given: "Too late"'):
        await calling
    assert "approvals list" in capsys.readouterr().err


async def test_only_the_operator_answers_a_guard_that_names_them(project, ledger, capsys):
    asked = []
    async with Repl(profile="strict", sandbox="off", on_approval=lambda request: asked.append(request) or True) as repl:
        running = asyncio.ensure_future(repl.run("await agent.mcp.crm.charge(20)"))
        approval = await first_waiting(project)
        with pytest.raises(McpNotFoundError):
            await repl._runner.session.request(AnswerOwnApproval(approval.id, True))
        await asyncio.to_thread(project.cli, "approvals", "allow", approval.id)
        [call] = (await running).calls
    assert (asked, call.decision, call.approver) == ([], "approved", "operator")
    assert "waits for the operator" in capsys.readouterr().err


@pytest.mark.parametrize(
    "code",
    [
        "await charge({})",
        "careful.sync.mcp.crm.charge({})",
        "async with codemode.Repl(profile='careful', sandbox='off') as repl:\n"
        "    print(await repl.run('await agent.mcp.crm.charge({})'))",
    ],
)
def test_without_widgets_the_cell_that_waits_has_a_prompt(nb, ledger, code):
    customer = 100 + len(code)
    cell = nb.run(code.format(customer), answers=["perhaps", "y"])
    assert f'"customer": {customer}' in cell.of("display_data")[0]["data"]["text/plain"]
    assert len(cell.prompts) == 2 and customer in ledger.charged()


def test_one_answer_can_cover_the_rest_of_a_notebooks_cell(nb, ledger):
    assert nb.run("len(await charge.map(range(300, 320)))", answers=["cell"]).value == "20"
    assert "The answer was no" in nb.run("await charge(320)", answers=["n"]).traceback


def test_the_answer_to_an_interrupted_prompt_approves_nothing_else(nb, ledger):
    client = nb.client

    def reply(text, prompt):
        client.stdin_channel.send(client.session.msg("input_reply", {"value": text}, prompt["header"]))

    def ends(request):
        while (message := client.get_shell_msg(timeout=60))["parent_header"]["msg_id"] != request:
            pass
        return message["content"]

    first = client.execute("await charge(401)", allow_stdin=True, stop_on_error=False)
    old_prompt = client.get_stdin_msg(timeout=60)
    nb.manager.interrupt_kernel()
    assert ends(first)["ename"] == "KeyboardInterrupt"
    second = client.execute("await charge(402)", allow_stdin=True, stop_on_error=False)
    new_prompt = client.get_stdin_msg(timeout=60)
    reply("y", old_prompt)
    reply("n", new_prompt)
    assert ends(second)["ename"] == "McpPermissionError" and not {401, 402} & set(ledger.charged())
