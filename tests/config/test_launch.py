from pathlib import Path

import pytest

from codemode.config.launch import project_folder, resolve_launch
from codemode.config.read import read_entry
from codemode.errors import McpConfigError
from support.system import python_program

ENVIRON = {"PATH": "/bin", "HOME": "/home/someone", "USER": "someone-else", "PRIVATE": "not for servers", "EMPTY": ""}


def launch(raw, folder=Path("/my project"), **variables):
    return resolve_launch("s", read_entry("s", raw), folder, ENVIRON | variables, {"key": "opensesame"}.get)


def test_a_server_gets_the_basics_and_what_its_entry_names():
    found = launch({"command": "x", "env": {"A": "${B}", "USER": None}, "inheritEnv": ["C", "D"]}, B="b", C="c")
    assert found.env == {"PATH": "/bin", "HOME": "/home/someone", "A": "b", "C": "c"}
    assert found.variables == {"B": "b", "C": "c", "D": None}


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("${env:USER}", "someone-else"),
        ("${EMPTY}", ""),
        ("${EMPTY:-d}", "d"),
        ("${UNSET:-}", ""),
        ("${UNSET:-${USER}}", "someone-else"),
        ("${workspaceFolder}${/}a", str(Path("/my project/a"))),
        ("${userHome}", "/home/someone"),
        ("~/a", "/home/someone/a"),
        ("${secret:key}+${input:key}", "opensesame+opensesame"),
        ("$USER ${1} ${f%.*} a~", "$USER ${1} ${f%.*} a~"),
        ("$${USER}", "${USER}"),
        ("${TRICK}", "${secret:key}"),
    ],
)
def test_placeholders(written, meant):
    assert launch({"command": "x", "args": [written]}, TRICK="${secret:key}").args == (meant,)


@pytest.mark.parametrize(
    ("raw", "said"),
    [
        ({"command": "x", "env": {"A": "${NOPE}"}}, "`env.A` needs the variable NOPE"),
        ({"url": "https://h", "headers": {"K": "${input:api}"}}, "codemode secrets set api"),
        ({"command": "x", "envFile": "none.env"}, "none.env, which does not exist"),
        ({"command": "x 'y"}, "unclosed quote"),
        ({"command": "${EMPTY}"}, "is empty"),
        ({"url": "h/mcp?key=opensesame"}, "not a web address"),
        ({"url": "https://h", "headers": {"K": "opensesame\nX: y"}}, "line break"),
    ],
)
def test_what_cannot_be_filled_in_is_named(raw, said):
    with pytest.raises(McpConfigError, match=said) as caught:
        launch(raw)
    assert "opensesame" not in str(caught.value)


def test_a_command_line_is_split_unless_it_is_a_program(tmp_path):
    program = python_program(tmp_path / "my server", "")
    assert launch({"command": "./my server"}, tmp_path).command == str(program.with_suffix(""))
    assert launch({"command": "my server", "args": ["a"]}).command == "my server"
    split = launch({"command": "python ${workspaceFolder}/s.py 'a b'"})
    assert (split.command, split.args) == ("python", (f"{Path('/my project')}/s.py", "a b"))


def test_an_env_file_is_part_of_the_launch(tmp_path):
    file = tmp_path / ".env"
    raw = {"command": "x", "envFile": ".env", "args": ["${REGION}"], "env": {"MODE": "own"}}
    file.write_text('\ufeffexport REGION=eu\r\nMODE=file # note\r\nKEY="first value"\r\n', encoding="utf-8")
    first = launch(raw, tmp_path)
    assert (first.args, first.env["MODE"], first.files, first.secrets) == (("eu",), "own", (file,), {"first value"})
    assert launch(raw, tmp_path, UNRELATED="1") == first
    file.write_text("REGION=eu\nKEY=second\n")
    assert launch(raw, tmp_path) != first
    file.write_text("REGION=eu\nKEY='open\n")
    with pytest.raises(McpConfigError, match="line 2"):
        launch(raw, tmp_path)


def test_an_env_file_fills_in_variables_as_python_dotenv_does(tmp_path):
    text = "HOST=db\nURL=postgres://${HOST}/${NAME}${UNSET}?${ABSENT:-x}\nHOST=${HOST}2\nPRICE=$5\n"
    (tmp_path / ".env").write_text(text)
    started = launch({"command": "x", "envFile": ".env"}, tmp_path, NAME="app", HOST="mine")
    assert [started.env[name] for name in ("URL", "HOST", "PRICE")] == ["postgres://db/app?x", "db2", "$5"]
    assert started.variables["NAME"] == "app"


def test_a_value_in_single_quotes_stays_as_it_is(tmp_path):
    (tmp_path / ".env").write_text("export PASSWORD = 'pa${ss}word'\n")
    assert launch({"command": "x", "envFile": ".env"}, tmp_path).env["PASSWORD"] == "pa${ss}word"


def test_roots_may_be_written_as_the_protocol_has_them(tmp_path):
    assert launch({"command": "x", "roots": [{"uri": tmp_path.as_uri(), "name": "here"}]}).roots == (tmp_path,)


def test_a_files_text_is_filled_in_watched_and_masked(tmp_path):
    raw = {"command": "x", "args": ["${file:0:3}"], "env": {"A": "${file:./token.txt}"}}
    with pytest.raises(McpConfigError, match=r"`env.A` needs .*token.txt"):
        launch(raw, tmp_path)
    (tmp_path / "token.txt").write_text("hunter2\n")
    started = launch(raw, tmp_path)
    assert (started.env["A"], started.args, started.files) == ("hunter2", ("${file:0:3}",), (tmp_path / "token.txt",))
    assert "hunter2" in started.secrets


def test_secrets_are_told_from_harmless_values():
    env = {"API_TOKEN": "t0ken", "DB": "postgres://app:pa%24s@db/app", "LOG": "debug", "WHO": "${USER}", "X": "${V}"}
    args = ["--api-key", "k3y-one", "--password=two2", "--header", "Authorization: Bearer three", "--root", "${HOME}"]
    harmless = {"KEY_FILE": "id.pem", "MAX_TOKENS": "4096", "SESSION_TTL": "3600"}
    local = launch({"command": "x", "args": args, "env": env | harmless}, V="from a variable")
    assert local.secrets == {"t0ken", "pa%24s", "pa$s", "from a variable", "k3y-one", "two2", "three"}
    remote = launch(
        {
            "url": "https://h/s/a1b2c3d4e5f6a7b8c9/mcp?token=four&format=json",
            "headers": {"Authorization": "Bearer five", "Accept": "application/json"},
            "oauth": {"clientId": "${USER}", "clientSecret": "${secret:key}"},
        }
    )
    assert remote.secrets == {"a1b2c3d4e5f6a7b8c9", "four", "five", "Bearer five", "opensesame"}
    assert (remote.oauth.client_id, remote.oauth.client_secret) == ("someone-else", "opensesame")
    assert "five" not in repr(remote)


def test_a_short_number_is_a_secret_unless_its_name_is_that_of_an_amount():
    assert launch({"command": "x", "env": {"API_KEY": "123456", "TOKEN_LIMIT": "8000"}}).secrets == {"123456"}


def test_an_editors_folder_is_not_the_project():
    assert (
        project_folder(Path("/app/.vscode/mcp.json"))
        == project_folder(Path("/app/mcp.json"))
        == Path("/app").absolute()
    )
