import asyncio
import json

import pytest

from codemode import McpConfigError, McpNotFoundError, McpPermissionError
from support.project import alive, eventually
from support.servers import unruly
from support.system import WINE, let_others_write


def text_of(**servers):
    return json.dumps({"mcpServers": servers})


def test_every_way_of_saving_applies_on_the_very_next_call(project):
    mcp = project.agent().sync.mcp
    assert mcp.list().servers == [] and mcp.list().config_error is None
    target = project.root / "elsewhere.json"

    def through_a_link(text):
        project.config.unlink()
        target.write_text(text)
        project.config.symlink_to(target)

    def by_rename(text):
        target.write_text(text)
        target.replace(project.config)

    ways = [project.config.write_text, project.config.write_text, by_rename]
    # Wine makes no symbolic links.
    if not WINE:
        ways += [through_a_link, target.write_text]
    for number, save in enumerate(ways):
        save(text_of(s=unruly(env={"N": str(number)})))
        assert mcp.s.env().data["N"] == str(number)


def test_a_half_written_file_keeps_the_last_good_config(configure, shared_project, capsys):
    mcp = configure({"s": unruly()}).sync.mcp
    pid = mcp.s.pid().text
    shared_project.config.write_text('{\n  "mcpServers": {"s": }')
    assert mcp.s.pid().text == pid
    assert capsys.readouterr().err.count("last good config") == 1
    assert "line 2" in mcp.list().config_error and "column" in mcp.list().config_error
    with pytest.raises(McpConfigError, match="line 2"):
        mcp.new.pid()
    shared_project.config.write_text("")
    assert mcp.s.pid().text == pid
    shared_project.write({"s": unruly()})
    assert (mcp.list().config_error, mcp.s.pid().text) == (None, pid)


def test_a_file_that_is_moved_away_and_back_restarts_nothing(configure, shared_project):
    mcp = configure({"s": unruly()}).sync.mcp
    pid = mcp.s.pid().text
    shared_project.config.rename(shared_project.root / "backup")
    assert mcp.list().servers == []
    (shared_project.root / "backup").rename(shared_project.config)
    assert mcp.s.pid().text == pid


def test_only_a_changed_launch_restarts_a_server(configure, shared_project):
    mcp = configure({"kept": unruly(), "tuned": unruly(), "edited": unruly()}).sync.mcp
    before = {name: mcp[name].pid().text for name in ("kept", "tuned", "edited")}
    shared_project.write({"new": unruly(), "kept": unruly(), "tuned": unruly(timeoutMs=5000), "edited": unruly("--x")})
    assert [name for name, pid in before.items() if mcp[name].pid().text != pid] == ["edited"]
    assert not alive(int(before["edited"]))


async def test_the_old_process_finishes_its_calls_while_the_new_one_serves(configure, shared_project):
    mcp = configure({"s": unruly()}).mcp
    old, started = int((await mcp.s.pid()).text), asyncio.Event()
    slow = asyncio.ensure_future(mcp.s.work.with_options(on_progress=lambda *_: started.set())(1, 0.05))
    await started.wait()
    shared_project.write({"s": unruly("--edited")})
    assert int((await mcp.s.pid()).text) != old
    assert (await slow).text == "done"
    eventually(lambda: not alive(old))


@pytest.mark.parametrize("change", ["remove", "edit", "disable", "stop"])
def test_no_descendant_outlives_its_server(configure, shared_project, ledger, change):
    configure({"s": ledger.server("--grandchild")}).sync.mcp.s.pid()
    family = [*ledger.pids(), *ledger.pids("child")]
    assert len(family) == 3
    entries = {"remove": {}, "edit": {"s": unruly()}, "disable": {"s": ledger.server("--grandchild", disabled=True)}}
    # No request follows, so this is the watcher's doing.
    shared_project.stop_daemon() if change == "stop" else shared_project.write(entries[change])
    eventually(lambda: not any(map(alive, family)))


def test_a_wrong_entry_fails_alone(configure):
    entries = {"ok": unruly(), "typed": unruly(timeoutMs="soon"), "unset": unruly("${NO_SUCH_THING}")}
    mcp = configure(entries | {"off": unruly(disabled=True)}).sync.mcp
    assert mcp.ok.echo("hi").text == "hi"
    statuses = {server.name: server for server in mcp.list().servers}
    for name, cause in (("typed", "timeoutMs"), ("unset", "NO_SUCH_THING")):
        assert statuses[name].status == "error" and cause in statuses[name].error
        with pytest.raises(McpConfigError, match=cause):
            mcp[name].pid()
    assert statuses["off"].disabled
    with pytest.raises(McpConfigError, match="disabled"):
        mcp.off.pid()
    with pytest.raises(McpNotFoundError, match="Did you mean `typed`"):
        mcp.typd.pid()


def test_a_near_miss_of_a_setting_gets_a_notice(configure, capsys):
    configure({"s": unruly(maxConcurent=1)}).sync.mcp.list()
    assert "maxConcurrent" in capsys.readouterr().err


def test_variables_come_from_the_client_that_starts_the_server(configure, shared_project, monkeypatch, capsys):
    mcp = configure({"s": unruly(env={"WHO": "${WHO}", "D": "${UNSET:-x}"}, inheritEnv=["EXTRA"])}).sync.mcp
    mcp.list()
    for name in ("WHO", "EXTRA", "UNRELATED"):
        monkeypatch.setenv(name, "first")
    seen = mcp.s.env().data
    assert (seen["WHO"], seen["EXTRA"], seen["D"], seen["cwd"]) == ("first", "first", "x", str(shared_project.folder))
    assert "UNRELATED" not in seen and "CODEMODE_HOME" not in seen
    monkeypatch.setenv("WHO", "second")
    assert mcp.s.env().data["WHO"] == mcp.s.env().data["WHO"] == "first"
    assert capsys.readouterr().err.count("another value of WHO") == 1
    mcp.reload()
    pid = mcp.s.pid().text
    assert mcp.s.env().data["WHO"] == "second"
    monkeypatch.setenv("LANG", "another")
    mcp.reload()
    assert mcp.s.pid().text == pid


def test_an_edited_env_file_restarts_its_server(configure, shared_project):
    env_file = shared_project.folder / ".env"
    env_file.write_text("COLOUR=red\n")
    mcp = configure({"s": unruly(envFile=".env")}).sync.mcp
    assert mcp.s.env().data["COLOUR"] == "red"
    env_file.write_text("COLOUR=blue\n")
    assert mcp.s.env().data["COLOUR"] == "blue"


def test_a_found_config_starts_nothing_until_it_is_trusted(project, ledger, monkeypatch):
    del project.variables["CODEMODE_CONFIG"]
    monkeypatch.delenv("CODEMODE_CONFIG")
    (project.folder / "deep").mkdir()
    monkeypatch.chdir(project.folder / "deep")
    mcp = project.agent(config=None).sync.mcp
    assert mcp.list().config_path == str(project.home / "mcp.json")
    monkeypatch.chdir(project.root)
    project.write({"s": ledger.server()})
    assert "codemode trust" in mcp.list().servers[0].error
    with pytest.raises(McpPermissionError, match="codemode trust"):
        mcp.s.pid()
    project.cli("call", "s.pid", code=5)
    project.cli("servers", "list", "--check", code=5)
    assert ledger.lines() == []
    project.cli("trust")
    project.write({"s": ledger.server("--edited")})
    assert mcp.s.echo("hi").text == "hi"


def test_a_config_that_others_can_write_is_skipped(project):
    let_others_write(project.write({"s": unruly()}).config)
    listed = project.cli("servers", "list", "--json", env={"CODEMODE_CONFIG": None})
    assert json.loads(listed.stdout)["servers"] == []
    assert "other users can write to it" in listed.stderr
