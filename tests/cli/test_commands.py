import json
import shlex

import pexpect
import pytest

from support.project import BIN, alive
from support.servers import unruly


@pytest.fixture
def cli(shared_project):
    return shared_project.write({"s": unruly(), "s.dotted": unruly(), "dead": unruly("--die", "no key")}).cli


def test_servers_list_is_a_table_or_the_python_value(cli, shared_project):
    checked = cli("servers", "list", "--check", code=3).stdout
    assert checked.split("\n")[0].split() == ["SERVER", "TRANSPORT", "STATUS", "SIGN-IN", "TOOLS"]
    assert checked.split("\n")[1].split()[:3] == ["s", "stdio", "connected"] and "no key" in checked
    assert shared_project.json("servers", "list") == shared_project.agent().sync.mcp.list().to_dict()
    assert shared_project.json("reload")["configError"] is None
    cli("servers", "restart", "s")
    assert cli("servers", "logs", "s").stdout.count("started, pid") == 2


def test_call_keeps_text_as_text_and_converts_the_rest(cli, shared_project):
    for text in ("007", "1234567890.123450", "a=b", "true", "$(id)"):
        assert cli("call", "s.echo", f"text={text}").stdout == f"{text}\n"
    assert cli("call", "s.echo", "text=\x1b[2Jé\x9b").stdout == "é\\x9b\n"
    exact = cli("call", "s.echo", "text=\x1b[2Jé\x9b", "--json").stdout
    assert json.loads(exact)["text"] == "\x1b[2Jé\x9b" and exact.replace("\n", "").isprintable()
    assert cli("call", "s.echo", "text=a\r\nb\r\n").stdout == "a\nb\n"
    assert cli("call", "s.dotted.big", "size=3").stdout == "xxx\n"
    assert shared_project.json("call", "s.big", "letter=y", "--args", "-", stdin='{"size": 2}')["text"] == "yy"


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        ("call s.fail", 1, "it broke"),
        ("call s.echo", 2, "echo(text: str)"),
        ("call s.ecko", 2, "Did you mean `echo`"),
        ("call echo", 2, "SERVER.TOOL"),
        ("call s echo text=hi", 2, "Expected SERVER.TOOL"),
        ("call s.echo hi", 2, "key=value"),
        ('call s.echo {"text":"hi"}', 2, "with --args"),
        ("call s.echo --timezone UTC", 2, "timezone=VALUE"),
        ("servers list --config mcp.json", 2, "before the command"),
        ("call s.echo --args [1", 2, "not valid JSON"),
        ("servers add -- python server.py", 2, "Give the server a name"),
        ("sevrers", 2, "Did you mean `servers`"),
        ("call dead.pid", 3, "no key"),
        ("call s.rpc_error", 3, "-32005"),
        ("call s.work seconds=60 --timeout-ms 100", 3, "--timeout-ms"),
    ],
)
def test_a_failure_has_its_exit_code_and_no_traceback(cli, arguments, code, words):
    done = cli(*arguments.split(), code=code)
    assert done.stdout == "" and words in done.stderr and "Traceback" not in done.stderr


def test_under_json_a_failure_is_data_too(cli, shared_project):
    failed = shared_project.json("call", "s.fail", code=1)
    assert (failed["error"], failed["message"], failed["structuredContent"]) == (
        "McpToolError",
        "it broke",
        {"code": 42},
    )
    assert shared_project.json("call", "s.echo", "--args", "{bad", code=2)["error"] == "McpArgumentError"
    lost = shared_project.json("call", "s.write", "row=a", "then=die", code=3)
    assert (lost["server"], lost["tool"], lost["outcomeUnknown"], lost["exitCode"]) == ("s", "write", True, 7)


def test_the_printed_flag_answers_a_question(cli):
    flags = shlex.split(cli("call", "s.order", "item=tea", code=4).stderr.splitlines()[-1])
    assert json.loads(cli("call", "s.order", "item=tea", *flags).stdout)["answers"][0]["content"]["size"] == "small"


def test_under_json_a_question_has_no_python_in_it(cli, shared_project):
    asked = shared_project.json("call", "s.order", "item=tea", code=4)
    assert asked["message"] == "s.order asks: Which size of tea? (1)"


def test_a_question_left_unanswered_on_a_terminal_can_be_answered_by_flag(cli, shared_project):
    arguments = ["call", "s.order", "item=tea"]
    with pexpect.spawn(str(BIN / "codemode"), arguments, env=shared_project.env, encoding="utf-8") as terminal:
        terminal.expect(r"size.*: $")
        terminal.sendeof()
        flags = shlex.split(terminal.read().splitlines()[-1])
    assert terminal.exitstatus == 4
    assert "small" in cli(*arguments, *flags).stdout


def test_tools_are_listed_and_shown(cli, shared_project):
    everything = cli("tools", "list")
    assert "s.dotted.echo" in everything.stdout and "Say it back" in everything.stdout and "no key" in everything.stderr
    assert shared_project.json("tools", "list", "s")["server"]["implementation"] == {"name": "unruly", "version": "1.0"}
    assert "text: str" in cli("tools", "show", "s.echo").stdout
    assert "agent.mcp.s.echo(text: str)" in cli("tools", "search", "say", "it", "back").stdout
    assert shared_project.json("tools", "show", "s.rpcError")["name"] == "rpc_error"


def test_a_config_that_is_missing_or_broken_does_not_pass_for_an_empty_one(project):
    assert "does not exist" in project.cli("servers", "list").stderr
    assert "does not exist" in project.cli("call", "s.pid", code=2).stderr
    assert str(project.config) in project.cli("servers", "list", "--check", code=2).stderr
    assert "problem config" in project.cli("doctor", code=2).stdout
    project.stop_daemon()
    project.config.write_text("{")
    for command in (["tools", "list", "--json"], ["tools", "search", "echo", "--json"], ["stubs"]):
        assert project.cli(*command, code=2).stdout == ""
    assert not list(project.folder.glob("*.pyi"))


def test_an_untrusted_config_does_not_pass_for_an_empty_one(project):
    project.write({"s": unruly()})
    for command in ("servers list --check", "tools list --json", "tools search echo", "stubs", "call s.pid"):
        refused = project.cli(*command.split(), env={"CODEMODE_CONFIG": None}, code=5)
        assert refused.stdout == "" and "`codemode trust`" in refused.stderr
    assert not list(project.folder.glob("*.pyi"))


def test_daemon_commands(project):
    assert project.json("daemon", "status")["running"] is False
    project.cli("daemon", "start")
    assert project.json("daemon", "status")["pid"] == project.daemon_pid is not None
    assert "Running" in project.cli("daemon", "status").stdout
    assert "Stopped" in project.cli("daemon", "stop").stderr and "Not running" in project.cli("daemon", "stop").stderr


def test_every_daemon_can_be_stopped_at_once(project):
    configs = [project.config, project.root / "gone" / "mcp.json"]
    pids = []
    for config in configs:
        project.cli("--config", config, "daemon", "start")
        pids.append(project.json("--config", config, "daemon", "status")["pid"])
    said = project.cli("daemon", "stop", "--all").stderr
    assert all(str(config) in said for config in configs) and not any(map(alive, pids))


def test_a_terminal_is_asked_for_trust_and_gets_no_escapes(project):
    variables = project.write({"s": unruly()}).env
    del variables["CODEMODE_CONFIG"]
    arguments = ["call", "s.echo", "text=\x1b]0;title\x07\x1b[31mred\x9b"]
    with pexpect.spawn(
        str(BIN / "codemode"), arguments, env=variables, cwd=project.folder, encoding="utf-8"
    ) as terminal:
        terminal.expect("Trust it")
        terminal.sendline("y")
        shown = terminal.read()
    assert "red\\x9b" in shown and "\x1b" not in shown
    project.cli("call", "s.pid", env={"CODEMODE_CONFIG": None})


def test_a_result_that_looks_like_a_failure_warns_without_a_line_of_python(project, ledger):
    project.write({"bank": ledger.bank()})
    ledger.plan_endings({1: [{"result": "Error: the pool is closed"}]})
    stderr = project.cli("call", "bank.charge", "customer=1").stderr
    assert "warning: bank.charge gave a result that looks like a failure" in stderr and ".py:" not in stderr
