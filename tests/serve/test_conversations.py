"""Conversations that share a kernel share its variables, and nothing else."""

import asyncio
import contextlib
import textwrap

import ipykernel
import mcp_types as types
import pytest

from codemode.serve.users import Users
from support.hosts import cell_of, execute, http_server, over_http, over_stdio, text_of
from support.ledger import Ledger

CAREFUL = {"tools": {"crm.*": {}}, "guards": [{"tool": "crm.charge", "action": "ask"}]}
OPTIONS = "--reply-after", "0.2", "--sandbox", "off", "--profile", "careful"


@pytest.fixture(scope="module")
def project(shared_project):
    crm = Ledger(shared_project.root / "ledger").crm()
    yield shared_project.write({"crm": crm}, profiles={"careful": CAREFUL})
    shared_project.cli("sessions", "stop", "both", code=None)


@pytest.fixture(scope="module")
def connect(project):
    token = Users(project.config).add("twice", None)
    with http_server(project, *OPTIONS, "--ready-kernels", 0) as server:

        def connect(way, **options):
            if way == "session":
                return over_stdio("--session", "both", *OPTIONS, **options)
            return over_http(server.url, token, mode=way, **options)

        yield connect


class Talk:
    def __init__(self):
        self.asked = []

    async def answer(self, context, params):
        self.asked.append(params.message)
        return types.ElicitResult(action="accept", content={})

    async def call(self, tool, **arguments):
        return text_of(await self.client.call_tool(tool, arguments))

    async def ending(self, **which):
        while "still running" in (said := await self.call("wait", **which)):
            pass
        return said


@contextlib.asynccontextmanager
async def talking(connect, way):
    talk = Talk()
    async with connect(way, elicitation_callback=talk.answer) as talk.client:
        yield talk


def after(gate):
    return f"import asyncio, os\nwhile not os.path.exists({str(gate)!r}): await asyncio.sleep(0.01)"


@pytest.mark.parametrize("ways", ["auto auto", "auto legacy", "legacy auto", "legacy legacy", "session session"])
async def test_nothing_crosses_but_the_variables(connect, tmp_path, ways):
    first, second = ways.split()
    slow = f"{after(tmp_path / 'go')}\nmine = 7\nawait agent.mcp.crm.charge(1)\nprint('balance of one')"
    async with talking(connect, first) as one, talking(connect, second) as two:
        ones = cell_of(await one.call("execute", code=slow))
        assert "No cell is running" in await two.call("wait", stop=True)
        assert "not reset" in await two.call("reset")
        assert "was not run" in await two.call("execute", code=slow)
        twos = cell_of(await two.call("execute", code="mine * 6"))
        (tmp_path / "go").touch()
        # Only the second is there when the approval is wanted.
        for _ in range(3):
            assert "queued" in await two.call("wait", **twos)
        assert await one.ending(**ones) == "balance of one"
        assert await two.ending(**twos) == "42"
        assert (len(one.asked), two.asked) == (1, [])
        assert "nothing more to report" in await one.call("wait", **ones)


@pytest.mark.skipif(ipykernel.version_info < (7,), reason="ipykernel 6 gives late output to the cell that runs")
async def test_late_output_and_files_go_to_their_own_conversation(connect, tmp_path):
    waiting = textwrap.indent(after(tmp_path / "go"), "    ")
    late = f"async def late():\n{waiting}\n    print('late')"
    async with talking(connect, "legacy") as one, talking(connect, "legacy") as two:
        await execute(one.client, f"import asyncio\n{late}\ntask = asyncio.create_task(late())")
        await execute(one.client, "open('f.txt', 'w').write('x'); agent.send_file('f.txt')")
        (tmp_path / "go").touch()
        assert "late" not in await execute(two.client, "await task; import sys; sys.stdout.flush()")
        assert "late" in await execute(one.client, "pass")
        assert [len((await talk.client.list_resources()).resources) for talk in (one, two)] == [1, 0]


async def test_a_cell_is_fetched_by_its_number_on_any_connection(connect, tmp_path):
    async with talking(connect, "auto") as talk:
        code = f"{after(tmp_path / 'go')}\n'mine'"
        which = cell_of(await talk.call("execute", code=code))
        assert "still running" in await talk.call("wait")
    (tmp_path / "go").touch()
    async with talking(connect, "auto") as again:
        assert await again.ending(**which) == "'mine'"


async def test_a_running_cell_reports_its_progress(connect, project):
    code = "await agent.mcp.crm.charge.map([{'customer': 5}, {'customer': 6, 'hold': True}], concurrency=1)"
    async with talking(connect, "legacy") as talk:
        said = await talk.call("execute", code=code)
        async with asyncio.timeout(60):
            while "[Progress: crm.charge.map 1/2" not in said:
                said = await talk.call("wait")
        await project.agent().mcp.crm.release()
        await talk.ending()


async def test_after_a_restart_wait_says_that_the_cell_was_killed_and_names_its_job(project, tmp_path):
    users = Users(project.config)
    mine, anothers = users.add("restarted", None), users.add("another", None)
    options = "--reply-after", "0.2", "--sandbox", "off", "--ready-kernels", 0, "--drain", 0
    code = "async with agent.job('dues'):\n    print(await agent.mcp.crm.charge(30))\n    await asyncio.sleep(99)"
    with http_server(project, *options) as server:
        async with over_http(server.url, mine) as client:
            said = text_of(await client.call_tool("execute", {"code": f"import asyncio\n{code}"}))
            while "r30" not in said:
                said = text_of(await client.call_tool("wait", cell_of(said)))
    with http_server(project, *options) as server:
        async with over_http(server.url, mine) as client, over_http(server.url, anothers) as other:
            told = text_of(await client.call_tool("wait", cell_of(said)))
            assert "it was killed, and its job (`dues`) is unfinished" in told
            assert "dues" not in text_of(await other.call_tool("wait", cell_of(said)))
    async with over_stdio("--sandbox", "off") as client:
        assert "it was killed" in text_of(await client.call_tool("wait", {}))
