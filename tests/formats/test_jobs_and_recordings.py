"""Jobs and recordings as each format stored them. The samples are never regenerated: a new format gets a new one."""

import contextlib
import sqlite3
from pathlib import Path

import pytest

from codemode import Agent, McpError, McpJobError, McpToolError
from codemode.system import paths

HERE = Path(__file__).parent


def restore(project, ledger, dumps):
    """Put the jobs in place. The server is started as it was when they ran, since a job notices any other."""
    support = HERE.parent / "support"
    (project.folder / "crm.py").write_text(
        f"import runpy, sys; sys.path.append({str(support)!r}); sys.argv += ['--ledger', {str(ledger.path)!r}]\n"
        f"runpy.run_path({str(support / 'crm_server.py')!r}, run_name='__main__')",
        encoding="utf-8",
    )
    project.write({"crm": {"command": "python", "args": ["crm.py"]}})
    (folder := paths.config_state(project.config) / "jobs").mkdir(parents=True)
    for dump in dumps:
        with contextlib.closing(sqlite3.connect(folder / f"{dump.stem}.db")) as db:
            db.executescript(dump.read_text())


@pytest.mark.parametrize("dump", sorted(HERE.glob("jobs-*/*.sql")), ids=lambda path: path.parent.name)
def test_a_stored_job_remembers_all_its_calls(project, ledger, dump):
    restore(project, ledger, [dump])
    with Agent() as agent, agent.sync.job("march") as job:
        crm = agent.sync.mcp.crm
        assert crm.enrich(id=1, country="Österreich").data == {"id": 1, "size": 10, "country": "Österreich"}
        assert crm.charge(1).data["receipt"] != crm.charge(1).data["receipt"]
        with pytest.raises(McpToolError):
            crm.enrich(-1)
        with pytest.raises(McpError, match="never heard how it ended"):
            crm.charge(2, then="die")
    assert job.counts == {"remembered": 3, "sent": 0, "failed": 1, "unknown": 1} and not ledger.charged()


def test_the_maps_that_the_second_release_stored_resume(project, ledger):
    restore(project, ledger, HERE.glob("jobs-1/maps/*.sql"))
    charge = project.agent().sync.mcp.crm.charge
    finished = charge.map(range(6), job="finished")
    assert [result.data["receipt"].partition("-")[0] for result in finished] == [f"r{row}" for row in range(6)]
    assert not ledger.charged()
    rows = [{"customer": 11}, {"customer": 12, "busy": 1}, {"customer": 13, "then": "die"}, {"customer": 14}]
    assert charge.map(rows, 1, True, job="stopped").states == ["done", "failed", "unknown", "done"]
    assert charge.map(rows, 1, True, job="stopped").states == ["done", "done", "unknown", "done"]
    assert ledger.charged() == [12, 14]


def test_a_stored_recurring_job_keeps_its_state_and_rows(project, ledger):
    restore(project, ledger, HERE.glob("jobs-2/rows/*.sql"))
    agent = project.agent().sync

    def step(row):
        return {"receipt": agent.mcp.crm.charge(row["id"]).data["receipt"], "token": agent.once("token", lambda: "new")}

    with agent.job("nightly", recurring=True) as job:
        results = agent.map(step, [{"id": 10}, {"id": 9}, {"id": 8}], key="id")
    assert job.state == {"last": 7} and [row["token"] for row in results] == ["new", "first", "first"]
    assert ledger.charged() == [10]


def test_a_stored_manifest_tells_of_a_lost_job(project, ledger):
    restore(project, ledger, [])
    [dump] = HERE.glob("jobs-2/rows/*.sql")
    (manifests := paths.state_folder() / "job-manifests").mkdir()
    stored = (dump.parent / "manifest.json").read_bytes()
    (manifests / f"{paths.digest(project.config)}-{dump.stem}.json").write_bytes(stored)
    with pytest.raises(McpJobError, match="2 writes"):
        project.agent().sync.mcp.crm.charge.map([8], job="nightly")
    assert not ledger.charged()


@pytest.mark.parametrize("recording", sorted(HERE.glob("recording-*/*.jsonl")), ids=lambda path: path.parent.name)
def test_a_stored_recording_replays(recording):
    agent = Agent()
    with agent.replay(recording):
        crm = agent.sync.mcp.crm
        assert crm.enrich(1, "Österreich").data == {"id": 1, "size": 10, "country": "Österreich"}
        assert crm.charge(1).data["receipt"] != crm.charge(1).data["receipt"]
        with pytest.raises(McpToolError, match="no such company"):
            crm.enrich(-1)
        with pytest.raises(McpError) as raised:
            crm.charge(2, then="die")
    assert raised.value.outcome_unknown
