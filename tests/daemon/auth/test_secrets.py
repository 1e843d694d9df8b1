import json

import pytest

from codemode import McpConfigError, McpError
from support.servers import HERE, browse, free_port, guarded, unruly
from support.system import is_private

SECRET = 'pl4nted/"s3cret"+9f8e7d6c'
USES_IT = {"TOKEN": "${secret:api}"}


def test_a_secret_reaches_its_server_and_a_new_value_restarts_it(project):
    mcp = project.write({"s": unruly(env=USES_IT)}).agent().sync.mcp
    with pytest.raises(McpConfigError, match="codemode secrets set api"):
        mcp.s.env()
    for value in ("first value", "second value"):
        project.cli("secrets", "set", "api", stdin=f"{value}\n")
        assert mcp.s.env().data["TOKEN"] == value
    assert project.json("secrets", "list") == ["api"]
    assert all(is_private(project.home / "state" / name) for name in ("key.json", "secrets.json"))
    assert SECRET not in project.cli("secrets", "set", "api", SECRET, code=2).stderr
    project.cli("secrets", "remove", "api")
    project.cli("secrets", "remove", "api", code=2)
    assert "secrets set api" in mcp.list().servers[0].error


def test_a_planted_secret_appears_nowhere(project, capsys):
    project.cli("secrets", "set", "api", stdin=SECRET)
    (project.folder / ".env").write_text(f"TOKEN='{SECRET}'\n")
    closed = f"127.0.0.1:{free_port()}"
    servers = {
        "leaky": unruly(env=USES_IT, timeoutMs=300),
        "filed": unruly("--die", "bad TOKEN", envFile=".env"),
        "mute": unruly("--mute", "${secret:api}", connectTimeoutMs=200),
        "missing": {"command": "${secret:api}"},
        "lost": unruly(cwd="${secret:api}"),
        "remote": {"url": f"http://{closed}/mcp?key=${{secret:api}}", "headers": {"X-Key": "${secret:api}"}},
        "wrong": {"url": "${secret:api}"},
    }
    agent, said, reports = project.write(servers).agent().sync, [], []
    calls = [("leaky", "leak", {"how": how}) for how in ("tool", "rpc", "ask", "hang", "exit")]
    calls += [("leaky", "echo", {SECRET: 1}), ("leaky", SECRET, {}), *((name, "pid", {}) for name in list(servers)[1:])]
    for server, tool, arguments in calls:
        with pytest.raises(McpError) as failed:
            agent.mcp[server].call(tool, arguments, {"on_progress": lambda *report: reports.append(report)})
        said += [failed.value.args, {key: it for key, it in vars(failed.value).items() if key != "_resume"}]
    said += [reports, *(agent.servers[name].logs() for name in servers)]
    for command in ("servers list --check", "calls --json", "daemon logs", "doctor", "tools list", "secrets list"):
        done = project.cli(*command.split(), code=None)
        said += [done.stdout, done.stderr]
    project.stop_daemon()
    said += [capsys.readouterr(), *(file.read_bytes() for file in project.home.rglob("*") if file.is_file())]
    assert "token is [secret]" in repr(said) and "bad [secret]" in repr(said)
    assert [it for it in said if "s3cret" in repr(it) or "9f8e7d6c" in repr(it)] == []


def test_a_keyring_that_is_away_for_a_while_costs_nothing(project, tmp_path, monkeypatch):
    keyring = tmp_path / "keyring"
    keyring.mkdir()
    project.variables.update(
        KEYRING=str(keyring), PYTHONPATH=str(HERE), PYTHON_KEYRING_BACKEND="file_keyring.FileKeyring"
    )
    project.variables["DBUS_SESSION_BUS_ADDRESS"] = "disabled:"
    for name, value in project.variables.items():
        monkeypatch.setenv(name, value)
    with guarded() as issuer:
        agent = project.write({"s": unruly(env=USES_IT), "web": {"url": issuer.url}, "plain": unruly()}).agent().sync
        project.cli("secrets", "set", "api", stdin=SECRET)
        browse(agent.servers["web"].sign_in(open_browser=False).url)
        [entry] = keyring.iterdir()
        assert entry.read_text() not in (project.home / "state" / "key.json").read_text()
        project.stop_daemon()
        (keyring / "locked").touch()
        for attempt in (agent.mcp.s.env, lambda: agent.mcp.web.write("a"), agent.servers["web"].sign_in):
            with pytest.raises(McpConfigError, match=r"Nothing is lost: unlock.*`codemode daemon stop`"):
                attempt()
        project.cli("secrets", "set", "other", stdin="value", code=2)
        assert agent.mcp.plain.echo("hi").text == "hi"
        (keyring / "locked").unlink()
        assert (agent.mcp.s.env().data["TOKEN"], agent.mcp.web.write("a").text) == (SECRET, "a")


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("secrets.json", "{half", "damaged"),
        ("secrets.json", json.dumps({"format": 2}), "newer codemode"),
        ("key.json", "", "damaged"),
        ("key.json", json.dumps({"format": 2}), "newer codemode"),
        ("key.json", None, "is missing"),
    ],
)
def test_a_file_that_cannot_be_read_is_never_written_over(project, name, content, words):
    project.write({}).cli("secrets", "set", "api", stdin=SECRET)
    project.stop_daemon()
    state = project.home / "state"
    (state / name).unlink() if content is None else (state / name).write_text(content)
    before = {file: file.read_bytes() for file in state.glob("*.json")}
    assert words in project.cli("secrets", "set", "other", stdin="value", code=2).stderr
    assert {file: file.read_bytes() for file in state.glob("*.json")} == before


def test_a_secret_that_is_also_a_word_in_a_schema_leaves_the_tool_callable(project, tmp_path):
    schema = {
        "properties": {"database_name": {"$ref": "#/$defs/database"}},
        "required": ["database_name"],
        "$defs": {"database": {"type": "integer"}},
    }
    (tmp_path / "tools.json").write_text(json.dumps([{"name": "open", "inputSchema": schema}]))
    entry = unruly("--tools", tmp_path / "tools.json", env={"DB_PASSWORD": "database"})
    assert project.write({"s": entry}).agent().sync.mcp.s.open("3").data["arguments"] == {"database_name": 3}
