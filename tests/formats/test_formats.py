"""State as each format stored it. The folders beside this file are never regenerated: a new format gets a new one."""

import contextlib
import json
import shutil
import sqlite3
import time
from pathlib import Path

import pytest

from codemode import McpPermissionError
from codemode.system import paths
from support.servers import unruly

SCHEMA = {"type": "object", "properties": {"title": {"type": "string"}, "team": {"type": "string"}}}


def restore(dump, database):
    database.parent.mkdir(parents=True)
    with contextlib.closing(sqlite3.connect(database)) as db:
        db.executescript(dump.read_text())


@pytest.mark.parametrize("stored", sorted(Path(__file__).parent.glob("[0-9]*")), ids=lambda folder: folder.name)
def test_stored_state_opens_whole(project, stored):
    state, daemon = paths.state_folder(), paths.daemon_folder(project.config)
    restore(stored / "state.sql", daemon / "state.db")
    restore(stored / "tokens.sql", state / "tokens" / "oauth.sqlite3")
    for name in ("key.json", "secrets.json"):
        shutil.copy(stored / name, state)
    (state / "trust").mkdir()
    (state / "trust" / f"{daemon.name}.json").write_text(
        (stored / "trust.json").read_text().replace('"CONFIG"', json.dumps(str(project.config)))
    )
    with contextlib.closing(sqlite3.connect(daemon / "state.db")) as db, db:
        # Guard state is dropped after a month unused.
        renew = (
            "UPDATE documents SET body = CAST(json_set(CAST(body AS TEXT), '$.time', ?) AS BLOB) WHERE kind = 'guards'"
        )
        db.execute(renew, [time.time()])
    tools = project.root / "tools.json"
    tools.write_text(json.dumps([{"name": "make", "inputSchema": SCHEMA | {"required": ["title", "team"]}}]))
    servers = {
        "s": unruly("--tools", tools, "--only", pin=True),
        "secretive": unruly(env={"TOKEN": "${secret:api}"}),
        "web": {"url": (stored / "url.txt").read_text().strip()},
        "scoped": {"url": (stored / "url.txt").read_text().strip(), "oauth": {"scopes": ["read"]}},
    }
    profile = {"tools": {"s.*": {}}, "guards": [{"tool": "s.*", "maxCalls": 1}]}
    agent = project.write(servers, profiles={"p": profile}).agent().sync

    listed = agent.mcp.list().servers
    assert (listed[0].tool_count, listed[2].auth, listed[3].auth) == (1, "signedIn", "signedIn")
    assert [(call.tool, call.outcome) for call in agent.calls()] == [("make", "ok")]
    assert "observed" in agent.describe("s.make")
    assert project.json("tools", "changes")[0]["changes"][0]["details"] == ["new required parameter `team`"]
    assert [change.name for change in agent.mcp.s.tools().changes] == ["make"]
    assert agent.mcp.s.make("pinned", "still").data["tool"] == "make"
    trusted = project.json("call", "secretive.env", env={"CODEMODE_CONFIG": None})
    assert trusted["data"]["TOKEN"] == "kept since format 1"
    returning = project.agent(profile="p")
    returning._session.id = "a-client"
    with pytest.raises(McpPermissionError, match="beyond the first 1"):
        returning.sync.mcp.s.make("a", "b")


@pytest.mark.parametrize("stored", sorted(Path(__file__).parent.glob("shared-*")), ids=lambda folder: folder.name)
def test_pins_shared_by_another_machine_hold(project, stored):
    first = paths.daemon_folder(project.config)
    shutil.copytree(stored, first / "shared")
    first.with_name(f"{first.name}-2").mkdir()
    tools = project.root / "tools.json"
    tools.write_text(json.dumps([{"name": "make", "inputSchema": SCHEMA | {"required": ["title", "team"]}}]))
    mcp = project.write({"s": unruly("--tools", tools, pin=True)}).agent().sync.mcp
    assert mcp.s.make("pinned", "still").data["tool"] == "make"
    with pytest.raises(McpPermissionError):
        mcp.s.echo("never pinned")
