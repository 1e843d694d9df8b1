"""What a job remembers."""

import asyncio
import os
import random
import subprocess
import sys
from collections import Counter

import pytest

from codemode import Agent, McpArgumentError, McpConfigError, McpError, McpInputRequiredError, McpPermissionError
from support.project import alive, eventually
from support.system import INTERRUPTIBLE, full_disk, is_private, kill, press_ctrl_c

SCRIPT = """
import asyncio, sys, codemode
hold = sys.argv[3] == "hold"
rows = [{"customer": it, "hold": hold and 4 <= it < 8} for it in range(int(sys.argv[2]))]
results = asyncio.run(codemode.agent.mcp.crm.charge.map(rows, 4, True, job=sys.argv[1]))
print(*results.states)
"""


def start(project, name, rows, how="hold"):
    command = [sys.executable, "-c", SCRIPT, name, str(rows), how]
    return subprocess.Popen(command, env=project.env, stdout=subprocess.PIPE, text=True)


async def test_a_second_run_does_only_what_is_left(agent, ledger, name):
    async with agent.job(name) as job:
        first = await asyncio.gather(*(agent.mcp.crm.charge(it) for it in (1, 2, 2)))
        with pytest.raises(McpError):
            await agent.mcp.crm.charge(3, busy=1)
    assert job.counts == {"remembered": 0, "sent": 3, "failed": 1, "unknown": 0}
    async with agent.job(name) as job:
        await agent.mcp.crm.charge(busy=1, customer=3)
        second = [await agent.mcp.crm.charge(customer=it) for it in (2, 1, 2, 2)]
    assert (job.counts.remembered, job.counts.sent) == (3, 2) and ledger.charged() == [1, 2, 2, 2, 3]
    assert sorted(it.text for it in first) == sorted(it.text for it in second[:3])
    await agent.mcp.crm.charge(1)
    assert ledger.charged().count(1) == 2


def test_an_unknown_write_is_named_and_sent_again_only_after_retry(agent, ledger, shared_project, name):
    def run():
        with agent.sync.job(name) as job, pytest.raises(McpError) as raised:
            agent.sync.mcp.crm.charge(7, then="die")
        assert raised.value.outcome_unknown and job.counts.unknown == 1
        return str(raised.value)

    run()
    assert "jobs retry" in run() and ledger.charged() == [7]
    assert '"customer": 7' in shared_project.cli("jobs", "show", name).stdout
    assert next(it for it in shared_project.json("jobs", "list") if it["name"] == name)["unknown"] == 1
    shared_project.cli("jobs", "retry", name)
    run()
    assert ledger.charged() == [7, 7]
    shared_project.cli("jobs", "remove", name)
    assert "no job" in shared_project.cli("jobs", "show", name, code=2).stderr


async def test_a_run_that_writes_other_things_is_told_so(agent, name, capsys):
    for customer in (1, 2):
        async with agent.job(name):
            await agent.mcp.crm.charge(customer)
    assert "left out" in capsys.readouterr().err


async def test_one_run_of_a_name_at_a_time_and_each_profile_has_its_own(configure, shared_project, ledger, name):
    agent = configure({"crm": ledger.crm()}, profiles={"p": {"tools": {"crm.*": {}}}})
    async with agent.job(name):
        await agent.mcp.crm.charge(1)
        for other in (agent, shared_project.agent()):
            with pytest.raises(McpArgumentError, match="running already"):
                await other.mcp.crm.charge.map([1], job=name) if other is not agent else await other.job(
                    name
                ).__aenter__()
        await shared_project.agent(profile="p").mcp.crm.charge.map([1], job=name)
    assert ledger.charged() == [1, 1]
    assert all(map(is_private, shared_project.home.rglob("jobs/*")))


async def test_a_task_that_outlives_its_job_sends_nothing(agent, ledger, name):
    async with agent.job(name):

        async def later():
            await gate.wait()
            await agent.mcp.crm.charge(1)

        gate, late = asyncio.Event(), asyncio.create_task(later())
    gate.set()
    with pytest.raises(McpArgumentError, match="has ended"):
        await late
    assert not ledger.charged()


async def test_guards_hold_and_a_remembered_answer_needs_no_approval(configure, shared_project, ledger, name):
    guards = [{"tool": "crm.charge", "maxCalls": 2}]
    configure({"crm": ledger.crm()}, profiles={"p": {"tools": {"crm.*": {}}, "guards": guards}})
    charge = shared_project.agent(profile="p").mcp.crm.charge
    for _ in range(2):
        results = await charge.map([1, 2, 3], 1, True, job=name)
        assert results.states == ["done", "done", "failed"] and isinstance(results[2], McpPermissionError)
    configure({"crm": ledger.crm()}, profiles={"p": {"tools": {"crm.enrich": {}}}})
    assert (await charge.map([{"customer": 1}], 1, True, job=name)).states == ["failed"]


async def test_bound_arguments_and_labels_hold_for_a_remembered_answer(configure, shared_project, ledger, name):
    def write(country):
        tools = {"crm.enrich": {"bind": {"country": country}}, "crm.charge": {}}
        guards = [{"tool": "crm.charge", "after": "src:mcp"}]
        configure({"crm": ledger.crm()}, profiles={"p": {"tools": tools, "guards": guards}})

    for country, remembered in (("DE", 0), ("DE", 1), ("FR", 0)):
        write(country)
        async with Agent(profile="p") as agent, agent.job(name) as job:
            assert (await agent.mcp.crm.enrich(1)).data["country"] == country
            with pytest.raises(McpPermissionError):
                await agent.mcp.crm.charge(1)
        assert job.counts.remembered == remembered
    assert not ledger.charged()


async def test_an_answered_question_is_not_asked_again(configure, ledger, name):
    agent = configure({"s": ledger.server()})
    async with agent.job(name) as job:
        with pytest.raises(McpInputRequiredError) as raised:
            await agent.mcp.s.order("tea")
        first = await raised.value.retry(
            {raised.value.requests[0].id: {"action": "accept", "content": {"size": "small"}}}
        )
    assert job.counts.sent == 1
    async with agent.job(name):
        assert (await agent.mcp.s.order("tea")).data == first.data
    assert ledger.lines("order") == ["order tea"]


def test_a_killed_client_loses_nothing(agent, ledger, shared_project, name):
    with start(shared_project, name, 12) as client:
        ledger.wait_for("charge", 8)
        client.kill()
    with start(shared_project, name, 12) as client:
        agent.sync.mcp.crm.release()
        assert client.stdout.read().split() == ["done"] * 12
    assert ledger.charged() == list(range(12))


def test_a_killed_daemon_leaves_only_the_calls_under_way_unknown(project, ledger):
    project.write({"crm": ledger.crm()})
    with start(project, "j", 12) as client:
        ledger.wait_for("charge", 8)
        kill(project.daemon_pid)
        expected = ["done"] * 4 + ["unknown"] * 4 + ["done"] * 4
        assert client.stdout.read().split() == expected
    with start(project, "j", 12) as client:
        assert client.stdout.read().split() == expected
    assert ledger.charged() == list(range(12))
    assert sorted(it["arguments"]["customer"] for it in project.json("jobs", "show", "j")["unknownCalls"]) == [
        4,
        5,
        6,
        7,
    ]


def test_ctrl_c_lets_the_calls_under_way_finish(agent, ledger, shared_project):
    source = SCRIPT.replace("job=sys.argv[1]", "").replace("asyncio.run(codemode.agent.", "codemode.agent.sync.")
    source = source.replace("results = ", "try: ").replace("))\nprint(*", ")\nexcept KeyboardInterrupt as e: print(*e.")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "env": shared_project.env}
    with subprocess.Popen([sys.executable, "-c", source, "", "12", "hold"], **pipes, **INTERRUPTIBLE) as client:
        ledger.wait_for("charge", 8)
        press_ctrl_c(client)
        assert "4 calls under way" in client.stderr.readline()
        agent.sync.mcp.crm.release()
        assert client.stdout.read().split() == ["done"] * 8 + ["notSent"] * 4


def test_a_job_can_be_removed_from_a_full_disk(project, ledger):
    agent = project.write({"crm": ledger.crm()}).agent().sync
    agent.mcp.crm.charge.map([1, 2], job="old")
    with full_disk(project.daemon_pid):
        project.cli("jobs", "remove", "old")
    assert agent.jobs.list() == [] and not list(project.home.rglob("jobs/*"))


def test_a_full_disk_sends_nothing(project, ledger):
    agent = project.write({"crm": ledger.crm()}).agent().sync
    with agent.job("j"):
        agent.mcp.crm.charge(1)
        with full_disk(project.daemon_pid), pytest.raises(McpConfigError, match="Free some space") as raised:
            agent.mcp.crm.charge(2)
    assert ledger.charged() == [1] and not raised.value.outcome_unknown
    agent.mcp.crm.charge.map([1, 2], job="j")
    assert ledger.charged() == [1, 2]


@pytest.mark.parametrize("seed", range(int(os.environ.get("KILL_SEEDS", 2))))
def test_no_death_makes_a_write_run_twice(project, ledger, seed):
    chance, rows = random.Random(seed), 120
    project.write({"crm": ledger.crm("--delay", 0.01)})
    victims = chance.sample(["client", "client", "daemon", "server"], 4)
    for victim in victims:
        target = len(ledger.charged()) + chance.randint(1, 15)
        with start(project, "j", rows, "go") as client:
            eventually(lambda: len(ledger.charged()) >= target or client.poll() is not None)  # noqa: B023
            pid = {"client": client.pid, "server": ledger.pids()[-1]}
            kill(project.daemon_pid if victim == "daemon" else pid[victim])
            client.kill()
        if victim == "server":
            eventually(lambda: not alive(pid["server"]))  # noqa: B023
        # Under Wine, a killed process's connections outlast it by a moment.
        eventually(lambda: not any(job.running for job in project.agent().sync.jobs.list()))
    with start(project, "j", rows, "go") as client:
        states = client.stdout.read().split()
    charged = Counter(ledger.charged())
    assert max(charged.values()) == 1 and len(states) == rows
    assert all(charged[row] == 1 for row, state in enumerate(states) if state != "unknown")
    # Four were under way at each of the two deaths that can lose a reply.
    assert set(states) <= {"done", "unknown"} and states.count("unknown") <= 8
