"""A person's real kernel shares, and an agent works beside it through `serve --notebook`."""

import psutil
import pytest

from codemode.client.agent import session_of
from codemode.wire.operations import ListApprovals
from support.hosts import model_of
from support.ledger import Ledger
from support.notebook import Notebook
from support.project import eventually
from support.servers import guarded

SETUP = """import pandas as pd
orders = pd.DataFrame({"customer": [1, 2, 3], "note": ["a", None, "c"]}, index=["x", "y", "z"])
limit, diary, api_token = 5, "private", "t0ps3cr3t"
shared = agent.share("orders", "limit")"""
FOR_EVER = "import asyncio; await asyncio.Event().wait()"


@pytest.fixture(scope="module")
def ledger(shared_project):
    return Ledger(shared_project.root / "ledger")


@pytest.fixture(scope="module")
def project(shared_project, ledger):
    return shared_project.write({"crm": ledger.crm()}, profiles={"free": {"tools": {"crm.*": {}}}})


@pytest.fixture(scope="module")
def kernel(project):
    with Notebook(project) as notebook:
        yield notebook


@pytest.fixture
def person(kernel):
    assert kernel.run(SETUP).reply["status"] == "ok"
    return kernel


@pytest.fixture(scope="module")
def model(project):
    with model_of("--notebook") as model:
        model.run("nb = agent.notebook")
        yield model


def waiting(project, count=1):
    session = session_of(project.agent())
    return eventually(lambda: len(found := session.request_blocking(ListApprovals())) >= count and found)


def test_the_agent_reads_what_is_shared_as_it_is_now_and_puts_results_back(person, model):
    assert "orders: DataFrame, 3 rows: customer (int64), note (" in model.run("await nb.list()")
    person.run("limit = 2")
    model.run("df = await nb.get('orders')\ndf.loc['x', 'customer'] = 9")
    model.run("await nb.put(orders=df.head(agent.sync.notebook.get('limit')), limit=[b'x'])")
    assert person.run("shared['orders'].customer.to_dict(), shared['limit']").value == "({'x': 9, 'y': 2}, [b'x'])"
    assert person.run("orders.customer.tolist(), limit").value == "([1, 2, 3], 2)"
    assert model.run("import os; os.listdir(os.environ['CODEMODE_EXCHANGE'])") == "[]"


@pytest.mark.parametrize("name", ["diary", "In", "agent", "__builtins__", "orders.customer", "../limit", ""])
def test_it_reaches_nothing_else(person, model, name):
    said = model.run(f"await nb.get({name!r})")
    assert "McpNotFoundError" in said and "private" not in said


def test_with_no_names_all_is_shared_that_can_cross_and_is_no_secret(person, model):
    shown = person.run("shared = agent.share()").of("display_data")[0]["data"]["text/plain"]
    assert "Held back, unless you name them: api_token" in shown
    assert model.run("sorted(each.name for each in await nb.list())") == "['diary', 'limit', 'orders']"
    assert "McpNotFoundError" in model.run("await nb.get('In')")
    person.run("shared = agent.share('limit')")
    assert model.run("await nb.list()") == "[limit: int]"


@pytest.mark.parametrize("shows", ["shared", "del shared\nagent.share('diary')"])
def test_a_later_share_takes_back_one_that_only_the_output_history_holds(person, model, shows):
    person.run(shows)
    person.run("kept = agent.share('orders')")
    person.run("shared = agent.share('limit')")
    assert model.run("sorted(each.name for each in await nb.list())") == "['limit', 'orders']"
    person.run("kept.stop()")
    assert model.run("await nb.list()") == "[limit: int]"


def test_a_wrong_name_is_refused_in_the_notebook(person):
    assert "Did you mean `orders`" in person.run("agent.share('order')").traceback
    assert "`pd` is a module" in person.run("agent.share('pd')").traceback
    assert "takes the names" in person.run("agent.share(orders)").traceback


@pytest.mark.parametrize(
    "plant", ["os.symlink('/etc/hostname', path)", "os.mkfifo(path)", "open(path, 'w').write('x')"]
)
def test_a_file_that_is_no_transfer_is_refused(person, model, plant):
    said = model.run(
        "import os; from codemode.wire.people import PutShared\n"
        f"name = os.urandom(16).hex(); path = os.environ['CODEMODE_EXCHANGE'] + '/' + name; {plant}\n"
        "try: await agent._session.request(PutShared(name))\nfinally: os.unlink(path)"
    )
    assert "Error" in said and person.run("list(shared)").value == "[]"


def test_no_other_serve_sees_it(person, project):
    with model_of("--sandbox", "off") as other:
        assert "only for the cells of `codemode serve --notebook`" in other.run("await agent.notebook.get('limit')")


def test_a_write_waits_for_the_person_and_not_for_the_host(person, model, project, ledger):
    assert "10" in model.run("(await agent.mcp.crm.enrich(1)).data['size']")
    for customer, answer in ((1, ["deny", "--reason", "Not that one"]), (2, ["allow"])):
        writing = model.start(f"await agent.mcp.crm.charge({customer})")
        [approval] = waiting(project)
        assert f"approvals allow {approval.id}" in eventually(lambda: person.run("print(shared)").stream("stdout"))
        project.cli("approvals", answer[0], approval.id, *answer[1:])
        assert ("Not that one" in writing.result(60)) == (customer == 1)
    assert ledger.charged() == [2]
    assert [call["approver"] for call in project.json("calls")[-2:]] == ["operator", "operator"]


ROWS = "[{'customer': customer} for customer in range(first, first + 30)]"
# Each ends with the number of rows that were sent.
AS_ONE = {
    "plan": f"async with agent.plan() as plan:\n    await agent.mcp.crm.charge.map({ROWS})\nlen(await plan.apply())",
    "rows": f"len(await agent.mcp.crm.charge.map({ROWS}))",
}


@pytest.mark.parametrize(("way", "first"), [("plan", 1000), ("rows", 2000)])
def test_many_rows_are_one_approval(person, model, project, ledger, way, first):
    writing = model.start(f"first = {first}\n{AS_ONE[way]}")
    [approval] = waiting(project)
    eventually(lambda: "Allow 30 calls of crm.charge?" in person.run("print(shared)").stream("stdout"))
    assert first not in ledger.charged() and "narrow the guard" not in approval.reason
    project.cli("approvals", "allow", approval.id)
    assert writing.result(60).endswith("30") and set(range(first, first + 30)) <= set(ledger.charged())


def test_a_profile_says_otherwise(person, ledger):
    with model_of("--notebook", "--profile", "free", "--sandbox", "off") as trusted:
        assert "r55" in trusted.run("await agent.mcp.crm.charge(await agent.notebook.get('limit') + 50)")


def test_the_person_takes_the_cells_that_worked_as_a_script(person, model, project, ledger):
    model.run("n = await agent.notebook.get('limit')")
    model.run("1 / 0")
    writing = model.start("%%job 'a b'\ntext = '''x\ny'''\nawait agent.mcp.crm.charge(n + 70)")
    project.cli("approvals", "allow", waiting(project)[0].id)
    writing.result(60)
    eventually(lambda: person.run("[cell.ok for cell in shared.cells]").value == "[True, False, True]")
    script = person.run("print(shared.code())").stream("stdout")
    assert "1 / 0" not in script and "# WRITES, and would again: crm.charge\nasync with agent.job('a b'):" in script
    assert person.run(f"{script}\ntext").value == repr("x\ny") and ledger.charged().count(75) == 2


def ended_cells(person, count):
    eventually(lambda: person.run("sum(cell.ok is not None for cell in shared.cells)").value == str(count))
    return person.run("print([(cell.writes, cell.unwritten) for cell in shared.cells])").stream("stdout").strip()


def test_a_call_that_was_never_sent_is_no_write(person, model, project, ledger):
    before = project.config.read_text()
    try:
        with guarded() as issuer:
            project.write({"crm": ledger.crm(), "tracker": {"url": issuer.url}})
            assert "McpAuth" in model.run("await agent.mcp.tracker.write(row='a')")
            assert "McpArgumentError" in model.run("await agent.mcp.crm.charge(**{})")
            assert ended_cells(person, 2) == "[([], [tracker.write]), ([], [crm.charge])]"
    finally:
        project.config.write_text(before)
    shown = person.run("print(shared)").stream("stdout")
    assert "did not write: tracker.write" in shown and "writes:" not in shown


def test_the_script_marks_a_write_that_was_denied_or_remembered(person, model, project):
    in_a_job = "async with agent.job('once'):\n    await agent.mcp.crm.enrich(1)\n    await agent.mcp.crm.charge(81)"
    caught = "try:\n    await agent.mcp.crm.charge(80)\nexcept McpError:\n    pass"
    for code, answer in ((caught, "deny"), (in_a_job, "allow")):
        writing = model.start(code)
        project.cli("approvals", answer, waiting(project)[0].id)
        writing.result(60)
    model.run(in_a_job)
    assert ended_cells(person, 3) == "[([], [crm.charge]), ([crm.charge], []), ([], [crm.charge])]"
    script = person.run("print(shared.code())").stream("stdout")
    assert script.count("# MAY WRITE, though it did not for the agent: crm.charge\n") == 2


def allow_and_hold(model, project, ledger, customer):
    """Start a cell that writes and then never ends, and return once the write has been answered."""
    cell = model.start(f"await agent.mcp.crm.charge({customer})\nawait agent.mcp.crm.enrich({customer})\n{FOR_EVER}")
    project.cli("approvals", "allow", waiting(project)[0].id)
    ledger.wait_for(f"enrich {customer} ")
    return cell


def test_a_cell_that_was_cancelled_still_lists_its_writes(person, model, project, ledger):
    allow_and_hold(model, project, ledger, 82).cancel()
    assert ended_cells(person, 1) == "[([crm.charge], [])]"


def test_the_cell_of_an_agent_that_went_away_lists_its_writes(person, project, ledger):
    with model_of("--notebook", "--reply-after", "0.2") as leaving:
        allow_and_hold(leaving, project, ledger, 83)
        [server] = [each for each in psutil.Process().children() if "--reply-after" in each.cmdline()]
        server.terminate()
        assert ended_cells(person, 1) == "[([crm.charge], [])]"
    assert "of tools that write: crm.charge" in person.run("print(shared.code())").stream("stdout")


def test_a_cell_that_outlives_the_daemon_ends_with_its_writes(person, model, project, ledger):
    cell = model.start("await agent.mcp.crm.charge(84, hold=True)")
    project.cli("approvals", "allow", waiting(project)[0].id)
    ledger.wait_for("charge 84")
    project.stop_daemon()
    assert "may have run" in cell.result(60)
    model.run("1")
    assert ended_cells(person, 2) == "[([crm.charge (1 unknown)], []), ([], [])]"


def test_a_cell_that_outlasts_the_share_is_not_shown_as_running(person, model, project, ledger):
    cell = allow_and_hold(model, project, ledger, 85)
    person.run("shared.stop()")
    cell.cancel()
    model.run("'once the cancelled cell has ended'")
    eventually(lambda: "had not ended when sharing stopped" in person.run("print(shared)").stream("stdout"))
    assert "It may have written" in person.run("print(shared.code())").stream("stdout")


def test_an_indented_cell_does_not_join_the_block_before_it_in_the_script(person, model):
    model.run("turns = 0\nfor _ in range(3):\n    pass")
    assert model.run("\n    turns += 1\n    turns") == "1"
    ended_cells(person, 2)
    script = person.run("print(shared.code())").stream("stdout")
    assert person.run(f"{script}\nturns").value == "1"


def test_a_cell_magic_runs_in_the_middle_of_the_script(person, model):
    model.run("first = 20")
    model.run("%%capture\nsecond = first + 1")
    eventually(lambda: person.run("[cell.ok for cell in shared.cells]").value == "[True, True]")
    script = person.run("print(shared.code())").stream("stdout")
    assert person.run(f"{script}\nsecond").value == "21"


def test_the_person_sees_a_number_that_was_put(person, model):
    model.run("await nb.put(total=10.5, names=['a'])")
    shown = person.run("shared").of("display_data")[0]["data"]["text/plain"]
    assert "['total']: 10.5" in shown and "['names']: list, length 1" in shown


@pytest.mark.parametrize("slip", ["await nb.put('x', 1)", "nb['orders']", "nb.orders"])
def test_a_slip_gets_the_three_forms(person, model, slip):
    assert "`.put(name=value)`" in model.run(slip)


def test_a_busy_notebook_says_so(person, model, tmp_path):
    person.run("import codemode.client.sharing.share as sharing; sharing._BUSY_S = 0.2")

    def meanwhile():
        said.extend([model.run("await nb.get('limit')"), model.run("await nb.put(late=await nb.list() and 1)")])
        (tmp_path / "go").touch()

    said = []
    go = str(tmp_path / "go")
    wait = f"import os, time\nprint('busy', flush=True)\nwhile not os.path.exists({go!r}): time.sleep(0.01)"
    person.run(wait, on={"busy": meanwhile})
    person.run("sharing._BUSY_S = 5")
    assert "busy running a cell" in said[0] and person.run("shared['late']").value == "1"


def test_sharing_outlives_the_daemon(person, model, project):
    project.stop_daemon()
    assert model.run("await nb.get('limit')") == "5"


def test_a_stopped_or_restarted_notebook_gives_a_clear_answer(person, model, project, ledger):
    assert person.run("shared.stop(); shared.stop()").reply["status"] == "ok"
    eventually(lambda: "No notebook is sharing" in model.run("await nb.list()"))
    person.run(SETUP)
    writing = model.start("await agent.mcp.crm.charge(99)")
    waiting(project)
    person.restart()
    assert "closed or restarted before the user answered" in writing.result(60) and 99 not in ledger.charged()
    assert "No notebook is sharing" in model.run("await nb.put(x=1)")


def test_the_host_cannot_allow_a_write_once_sharing_has_stopped(person, model, ledger):
    person.run("shared.stop()")
    eventually(lambda: "No notebook is sharing" in model.run("await agent.notebook.list()"))
    said = model.run("await agent.mcp.crm.charge(98)")
    assert 98 not in ledger.charged() and "McpPermissionError" in said and "agent.share" in said
