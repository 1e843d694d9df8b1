"""Jobs on published servers whose databases fail in mid-job. Each row's state is compared with the database itself."""

import contextlib
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import threading
from collections import Counter
from pathlib import Path

import pytest

from support.databases import Postgres, Redis
from support.notebook import Notebook
from support.project import eventually
from support.servers import npm, pypi
from support.system import kill

pytestmark = [pytest.mark.servers, pytest.mark.filterwarnings("ignore::codemode.McpFailureWarning")]
ROWS = range(200)


def check(states, stored):
    """Nothing is there twice, every `done` is there, and nothing that is `failed` or `notSent` is."""
    counts = Counter(map(int, stored))
    assert max(counts.values()) == 1
    assert [row for row, state in enumerate(states) if state != "unknown" and counts[row] != (state == "done")] == []


def in_two_halves(run, break_it, mend_it, stored):
    """The database fails for four rows in the middle. Returns the states after a second run."""
    run(ROWS[:100])
    break_it()
    broken = run(ROWS[:104]).states
    mend_it()
    assert "done" not in broken[100:]
    check(broken, stored())
    states = run(ROWS).states
    check(states, stored())
    return states


def test_sqlite_is_locked(project, tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "a.db", isolation_level=None)) as db:
        db.execute("create table t(id)")
        write = (
            project.write({"db": pypi("mcp-server-sqlite", "--db-path", tmp_path / "a.db")})
            .agent()
            .sync.mcp.db.write_query
        )
        states = in_two_halves(
            lambda rows: write.map([f"insert into t values ({row})" for row in rows], job="load"),
            lambda: db.execute("begin exclusive"),
            lambda: db.execute("commit"),
            lambda: [row for (row,) in db.execute("select id from t")],
        )
    assert set(states) == {"done"}


def test_postgres_stops_under_calls(project):
    with Postgres() as postgres:
        postgres.query("create table t(id int)")
        sql = project.write({"db": postgres.entry}).agent().sync.mcp.db.execute_sql

        def run(**options):
            rows = [f"insert into t select {row} from pg_sleep(0.02)" for row in ROWS]
            return sql.with_options(**options).map(rows, 4, True, job="load").states

        def restart():
            eventually(lambda: postgres.query("select count(*) > 50 from t") == ["t"], 60)
            postgres.stop()
            postgres.start()

        (restarting := threading.Thread(target=restart)).start()
        first = run()
        restarting.join()
        assert set(first) != {"done"}
        check(first, postgres.query("select id from t"))
        check(run(), postgres.query("select id from t"))
        states = run(
            confirm=lambda arguments: (
                postgres.query(f"select id from t where id = {arguments['sql'].split()[4]}") or None
            )
        )
        assert set(states) == {"done"}
        check(states, postgres.query("select id from t"))


def test_redis_stops(project):
    with Redis() as redis:
        push = project.write({"db": redis.entry}).agent().sync.mcp.db.rpush
        states = in_two_halves(
            lambda rows: push.map([{"name": "t", "value": str(row)} for row in rows], 8, True, job="load"),
            redis.stop,
            redis.start,
            lambda: redis.query("lrange", "t", 0, -1),
        )
    # Its client library may have sent the command before its connection broke, so nothing proves that these failed.
    assert Counter(states) == {"done": 196, "unknown": 4}


@pytest.mark.timeout(600)
def test_a_notebook_that_is_stopped_half_way_agrees_with_postgres_row_for_row(project, monkeypatch):
    monkeypatch.setattr("support.notebook.DEADLINE_S", 300)
    cell = """%%job load
results = await agent.mcp.db.execute_sql.map([f"insert into t values ({row})" for row in range(3000)])
print(*results.states)"""
    with Postgres() as postgres, Notebook(project.write({"db": postgres.entry})) as notebook:
        postgres.query("create table t(id int)")

        def stop():
            eventually(lambda: postgres.query("select count(*) > 1500 from pg_sleep(0.5), t") == ["t"], 300)
            project.cli("daemon", "stop")

        (stopping := threading.Thread(target=stop)).start()
        assert "was stopped" in notebook.run(cell).traceback
        stopping.join()
        check(notebook.run("print(*_results.states)").stream("stdout").split(), postgres.query("select id from t"))
        assert notebook.run(cell).stream("stdout").split() == ["done"] * 3000
        assert sorted(map(int, postgres.query("select id from t"))) == list(range(3000))


def test_the_nightly_sync_over_three_nights(project):
    shutil.copy(Path(__file__).parents[2] / "examples" / "nightly-sync" / "sync.py", project.folder)
    assert len([line for line in (project.folder / "sync.py").read_text().splitlines()[1:] if line.strip()]) <= 15
    out = project.folder / "out"
    (out / "DE").mkdir(parents=True)
    project.write(
        {
            "shop": pypi("mcp-server-sqlite", "--db-path", project.folder / "shop.db"),
            "files": npm("filesystem", out, cwd=str(out)),
        }
    )

    def night(code):
        said = project.run([sys.executable, "sync.py"]).stderr
        project.cli("jobs", "show", "customers", "--check", code=code)
        return said

    with contextlib.closing(sqlite3.connect(project.folder / "shop.db", isolation_level=None)) as db:
        db.execute("create table customers(id primary key, country, name, version)")
        db.executemany("insert into customers values (?, 'DE', 'first', 1)", [(row,) for row in range(1500)])
        with subprocess.Popen([sys.executable, "sync.py"], cwd=project.folder, env=project.env) as crashing:
            eventually(lambda: len(os.listdir(out / "DE")) > 100, 60)
            kill(project.daemon_pid)
            crashing.kill()
        assert "resuming" in night(0)
        db.execute("update customers set name = 'second', version = 2 where id < 3")
        db.execute("insert into customers values (2000, 'DE', 'new', 2), (2001, 'FR', 'no folder', 2)")
        assert "5 sent, 0 remembered, 1 failed" in night(1)
        (out / "FR").mkdir()
        db.execute("update customers set name = 'third', version = 3 where id = 0")
        assert "3 sent, 3 remembered, 0 failed" in night(0)
        expected = dict(db.execute("select id, name from customers"))
    assert {int(path.stem): json.loads(path.read_text())["name"] for path in out.glob("*/*.json")} == expected
