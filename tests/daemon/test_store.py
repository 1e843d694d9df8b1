import contextlib
import sqlite3

import pytest

from codemode import McpPermissionError
from codemode.system import paths
from support.servers import unruly
from support.system import full_disk


@pytest.fixture
def database(project):
    project.write({"s": unruly(), "pinned": unruly(pin=True)}).cli("tools", "pin")
    project.stop_daemon()
    return paths.daemon_folder(project.config) / "state.db"


def test_a_damaged_database_is_kept_aside_and_pins_fail_closed(project, database, capsys):
    database.write_bytes(b"not a database" * 1000)
    mcp = project.agent().sync.mcp
    assert mcp.s.echo("hi").text == "hi"
    assert "damaged" in capsys.readouterr().err
    assert [kept.read_bytes()[:3] for kept in database.parent.glob("state.db.damaged-*")] == [b"not"]
    with pytest.raises(McpPermissionError):
        mcp.pinned.echo("hi")


def test_a_newer_database_is_left_untouched(project, database):
    with contextlib.closing(sqlite3.connect(database)) as db:
        db.execute("PRAGMA user_version = 99")
    before = database.read_bytes()
    called = project.cli("call", "s.echo", "text=hi")
    assert called.stdout == "hi\n" and "newer codemode" in called.stderr
    assert "could not be saved" in project.cli("tools", "pin", code=2).stderr
    project.stop_daemon()
    assert database.read_bytes() == before


def test_a_full_disk_is_reported_and_nothing_is_lost(project, database, capsys):
    agent = project.agent().sync
    project.cli("secrets", "set", "kept", stdin="a value")
    with full_disk(project.daemon_pid):
        assert agent.mcp.s.echo("hi").text == agent.mcp.pinned.echo("hi").text == "hi"
        assert len(agent.calls()) == 2 and "Could not write" in capsys.readouterr().err
        assert "unchanged" in project.cli("secrets", "set", "new", stdin="a value", code=2).stderr
    project.stop_daemon()
    assert len(agent.calls()) == 2 and project.json("secrets", "list") == ["kept"]
