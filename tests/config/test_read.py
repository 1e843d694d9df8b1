import json
import os
from pathlib import Path

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from codemode.config import json_schema
from codemode.config.document import Document
from codemode.config.launch import resolve_launch
from codemode.config.models import Broken, Profile, ServerEntry
from codemode.config.read import read_config, read_document, read_entry
from codemode.config.translate import keys_of
from codemode.errors import McpConfigError
from support.system import WINDOWS

ROOT = Path(__file__).parents[2]
EXAMPLE = (ROOT / "mcp.json.example").read_text()


def read(content, name="mcp.json"):
    return read_document(Document(Path("/project", name), content if isinstance(content, str) else json.dumps(content)))


def entry(raw, name="mcp.json"):
    return read({"mcpServers": {"s": raw}}, name).servers["s"]


def test_a_missing_file_has_no_servers(tmp_path):
    assert read_config(tmp_path / "mcp.json").servers == {}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_the_example_reads_the_same_however_it_was_saved(tmp_path, encoding, newline):
    text = "// Mine /* not a block\n" + EXAMPLE.replace("true\n", "true, /* for now */\n")
    (tmp_path / "mcp.json").write_bytes(text.replace("\n", newline).encode(encoding))
    config = read_config(tmp_path / "mcp.json")
    assert config == read(EXAMPLE)
    assert config.notices == []
    assert config.servers["tracker"].url == "https://tracker.example.com/mcp"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('{\n "mcpServers": {\n  "a": {"command": "x"}\n  "b": {}}}', "line 4, column 3: expected a comma"),
        ('{"mcpServers": {"a": {"command": "x', "line 1, column 34: this string has no closing quote"),
        ('{"mcpServers": {', "the file ends before this is closed"),
        ('{"mcpServers": {"a": {"command": "grep", "args": ["\\d+"]}}}', "column 52: a backslash"),
        ("```json\n{}\n```", "Markdown code fence"),
        ('{"mcpServers": \u201cx\u201d}', "curly"),
        ("{} {}", "more text after"),
        ("", "the file is empty"),
        ("[]", "does not hold an object"),
        ("[" * 5000, "128 deep"),
        ('{"mcpServers": [{"command": "x"}]}', "must map each server's name"),
        ('{"mcpServers": {"command": "x"}}', "must map each server's name"),
        ('{"name": "app", "scripts": {"test": "pytest"}}', "lists no MCP servers"),
        ('{"mcpServer": {"a": {"command": "x"}}}', "Did you mean `mcpServers`"),
        ('{"codemode": {"allowComands": []}}', "Did you mean `allowCommands`"),
        ('{"mcpServers": {}, "codeMode": {"allowCommands": []}}', "Did you mean `codemode`"),
        ('{"mcpServers": {}, "allowCommands": []}', 'Move it under "codemode"'),
    ],
    ids=lambda value: value[:30],
)
def test_a_wrong_file_says_where_and_why(text, said):
    with pytest.raises(McpConfigError) as caught:
        read(text)
    assert said in str(caught.value)


def test_files_that_cannot_be_a_config_are_refused(tmp_path):
    (tmp_path / "big.json").write_text("{}" + " " * 4 * 1024 * 1024)
    (tmp_path / "latin.json").write_bytes(b'{\n"caf\xe9": {}}')
    (tmp_path / "bad.toml").write_text("[mcp_servers.a]\ncommand = \n")
    (os.mkdir if WINDOWS else os.mkfifo)(tmp_path / "pipe")
    for name, said in {
        "big.json": "4 MiB",
        "latin.json": "line 2, column 5",
        "bad.toml": "line 2",
        "pipe": "not a file",
    }.items():
        with pytest.raises(McpConfigError, match=said):
            read_config(tmp_path / name)


@pytest.mark.parametrize(
    ("raw", "said"),
    [
        ({}, "no `command`"),
        ("npx hunter2", "should be an object"),
        ({"comand": "x"}, "Did you mean `command`"),
        ({"command": "x", "url": "https://a.example/?key=hunter2"}, "both"),
        ({"command": "x", "type": "sse"}, "needs a `url`"),
        ({"command": "x", "args": "--token hunter2"}, "`args` should be a list"),
        ({"command": "x", "env": {"TOKEN": ["hunter2"]}}, "`env.TOKEN`"),
        ({"command": "x", "timeoutMs": 0}, "`timeoutMs`"),
        ({"command": "x", "timeoutMs": True}, "should be a number"),
        ({"command": "x", "timeoutMs": float("nan")}, "`timeoutMs` should be an ordinary number, not NaN"),
        ({"command": "x", "timeout": "soon"}, "`timeout` should be a number"),
        ({"command": "x", "effect": "idempotent"}, '"idempotent"'),
        ({"url": "https://a.example", "runs": "sandbox"}, "needs a `command`"),
        ({"command": "x", "sandbox": {"read": ["."]}}, "would run unconfined"),
        ({"command": "x", "runs": "sandbox", "sandbox": {"netwrok": True}}, "Did you mean `network`"),
        ({"command": "x", "tools": {"denny": ["drop"]}}, "Did you mean `deny`"),
        ({"url": "https://a.example", "serverUrl": "https://hunter2.example"}, "given twice"),
    ],
)
def test_a_wrong_entry_fails_alone_and_shows_no_value(raw, said):
    servers = read({"mcpServers": {"bad": raw, "good": {"command": "y"}}}).servers
    assert servers["good"].command == "y"
    assert said in servers["bad"].message
    assert "hunter2" not in servers["bad"].message
    with pytest.raises(McpConfigError, match="`bad`"):
        read_entry("bad", raw)


def test_a_slip_in_a_profile_breaks_that_profile():
    profiles = {"bad": {"guards": [{"lable": "x", "action": "deny"}]}, "good": {"tools": {"a.b": {"as": "c"}}}}
    read_profiles = read({"codemode": {"profiles": profiles}}).settings.profiles
    assert "`guards[0].lable` is not a setting. Did you mean `label`" in read_profiles["bad"].message
    assert isinstance(read_profiles["good"], Profile)
    assert read_profiles["good"].tools["a.b"].as_ == "c"


def test_what_has_no_effect_gets_a_notice():
    config = read("""{"mcpServers": {
        "a": {"command": "x", "timeout_ms": 5, "disabld": true, "headers": {"A": "b"}, "autoApprove": ["t"]},
        "b": {"command": "first"},
        "b": {"command": "second"}},
      "c": {"command": "astray"}, "theme": "dark"}""")
    expected = [
        "line 4: `b` is given twice",
        "`c` stands outside",
        "`theme` at the top",
        "read as `timeoutMs`",
        "mean `disabled`",
        "`headers` has no",
    ]
    assert [part in notice for part, notice in zip(expected, config.notices, strict=True)] == [True] * 6
    assert (config.servers["a"].timeout_ms, config.servers["b"].command) == (5, "second")


@pytest.mark.parametrize(
    ("file", "timeout", "milliseconds"),
    [
        ("mcp.json", 3600, 3_600_000),
        ("mcp.json", 3601, 3601),
        (".mcp.json", 2000, 2000),
        (".gemini/settings.json", 2000, 2000),
        ("cline_mcp_settings.json", 7200, 7_200_000),
        (".roo/mcp.json", 7200, 7_200_000),
    ],
)
def test_a_bare_timeout_is_read_as_its_client_means_it(file, timeout, milliseconds):
    assert entry({"command": "x", "timeout": timeout}, file).timeout_ms == milliseconds


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        (
            {"servers": {"s": {"command": "x", "env": {"N": 1, "B": True}}}},
            {"command": "x", "env": {"N": "1", "B": "true"}},
        ),
        ({"mcp": {"servers": {"s": {"command": "x"}}}, "editor.tabSize": 2}, {"command": "x"}),
        ({"s": {"serverUrl": "https://h"}}, {"url": "https://h"}),
        ({"mcpServers": {"s": {"url": "https://h", "type": "streamable-http"}}}, {"url": "https://h", "type": "http"}),
        (
            {
                "mcpServers": {
                    "s": {"command": "x", "tools": {"deny": ["a"]}, "disabledTools": ["b"], "alwaysAllow": ["c"]}
                }
            },
            {"command": "x", "tools": {"deny": ["a", "b"]}},
        ),
        (
            {"mcpServers": {"s": {"url": "https://h", "headers": {"K": "$KEY"}}, "t": {"httpUrl": "https://i"}}},
            {"url": "https://h", "headers": {"K": "${KEY}"}},
        ),
        (
            {"mcpServers": {"s": {"command": "x", "args": ["$1 $A $b"], "env": {"K": "$KEY"}, "includeTools": ["a"]}}},
            {"command": "x", "args": ["$1 ${A} ${b:-$b}"], "env": {"K": "${KEY}"}, "tools": {"allow": ["a"]}},
        ),
        (
            {
                "mcp": {
                    "s": {"type": "local", "command": ["x", "y"], "environment": {"K": "{env:KEY}"}, "enabled": False}
                }
            },
            {"command": "x", "args": ["y"], "type": "stdio", "env": {"K": "${KEY}"}, "disabled": True},
        ),
        (
            {"mcp": {"s": {"type": "remote", "url": "https://h", "oauth": False}}},
            {"url": "https://h", "oauth": {"enabled": False}},
        ),
        (
            {"mcp": {"s": {"command": ["x"], "environment": {"K": "{file:./key}"}, "timeout": 5000}}},
            {"command": "x", "env": {"K": "${file:./key}"}, "listTimeoutMs": 5000},
        ),
        (
            {"mcp": {"s": {"command": ["x"], "timeout": 40_000}}},
            {"command": "x", "listTimeoutMs": 40_000, "connectTimeoutMs": 40_000},
        ),
        (
            {
                "mcpServers": {
                    "s": {"url": "https://h", "auth": {"CLIENT_ID": "a", "CLIENT_SECRET": "b", "scopes": ["c"]}}
                }
            },
            {"url": "https://h", "oauth": {"clientId": "a", "clientSecret": "b", "scopes": ["c"]}},
        ),
        (
            {"s": {"url": "https://h", "command": "", "args": [], "env": {}, "active": False, "oauthScopes": ["a"]}},
            {"url": "https://h", "disabled": True, "oauth": {"scopes": ["a"]}},
        ),
        ({"mcpServers": {"s": {"transport": {"type": "stdio", "command": "x"}}}}, {"type": "stdio", "command": "x"}),
        ({"context_servers": {"s": {"command": {"path": "x", "args": ["y"]}}}}, {"command": "x", "args": ["y"]}),
        (
            {"projects": {"/app": {"mcpServers": {"s": {"url": "https://h", "oauth": {"scopes": "a b"}}}}}},
            {"url": "https://h", "oauth": {"scopes": ["a", "b"]}},
        ),
    ],
)
def test_other_clients_files_mean_what_they_mean_there(theirs, ours):
    config = read(theirs, "theirs.json")
    assert (config.servers["s"], config.notices) == (ServerEntry.model_validate(ours), [])


@pytest.mark.parametrize(("kind", "kept"), [("remote", (None, "https://h")), ("local", ("x", None))])
def test_the_type_decides_between_a_command_and_a_url(kind, kept):
    config = read({"mcp": {"s": {"type": kind, "command": ["x", "y"], "url": "https://h"}}}, "opencode.json")
    assert (config.servers["s"].command, config.servers["s"].url) == kept
    assert len(config.notices) == 1


def test_numbers_reach_a_server_as_typed_and_a_bound_argument_as_a_number():
    config = read("""{"mcpServers": {"s": {"command": "x", "timeoutMs": 1e3, "args": [3.10, 1e3, 0x1F, +1, 8, "3.10"]}},
        "codemode": {"profiles": {"p": {"tools": {"s.t": {"bind": {"price": 1.50}}}}}}}""")
    assert (config.servers["s"].args, config.servers["s"].timeout_ms) == (
        ["3.10", "1e3", "0x1F", "+1", "8", "3.10"],
        1000,
    )
    assert config.settings.profiles["p"].tools["s.t"].bind == {"price": 1.5}


def test_codex_toml():
    text = """
        [mcp_servers.local]
        command = "x"
        startup_timeout_sec = 2.5
        tool_timeout_sec = 45
        enabled_tools = ["a"]
        env_vars = ["REGION", { name = "ZONE", source = "local" }]
        args = ["--python", 3.10]
        tools.a.approval_mode = "prompt"
        tools.b.approval_mode = "approve"
        [mcp_servers.remote]
        url = "https://h"
        scopes = ["read"]
        oauth_resource = "api://h"
        oauth.client_id = "app"
        bearer_token_env_var = "KEY"
        http_headers = { X-Team = "core" }
        env_http_headers = { X-Org = "ORG" }
    """
    config = read(text, "config.toml")
    local, remote = config.servers.values()
    [notice] = config.notices
    assert "`tools.a.approval_mode` has no effect" in notice and local.args == ["--python", "3.10"]
    assert (remote.oauth.scopes, remote.oauth.resource, remote.oauth.client_id) == (["read"], "api://h", "app")
    assert (local.connect_timeout_ms, local.timeout_ms, local.tools.allow) == (2500, 45_000, ["a"])
    assert local.inherit_env == ["REGION", "ZONE"]
    assert remote.headers == {"Authorization": "Bearer ${KEY}", "X-Team": "core", "X-Org": "${ORG}"}


def test_an_entry_pasted_from_gemini_leaves_its_neighbours_alone():
    servers = read(
        {"mcpServers": {"a": {"httpUrl": "https://h"}, "b": {"url": "https://i", "headers": {"K": "$x"}}}}
    ).servers
    assert (servers["a"].type, servers["b"].type, servers["b"].headers) == ("http", None, {"K": "$x"})


def test_the_json_schema_is_current_and_fits_the_example():
    assert json_schema.SCHEMA_FILE.read_text() == json_schema.generate(), "Run python -m codemode.config.json_schema"
    validator = jsonschema.Draft202012Validator(json.loads(json_schema.generate()))
    validator.validate(json.loads(EXAMPLE))
    assert not validator.is_valid({"mcpServers": {"a": {"command": "x", "effect": "none"}}})
    assert not validator.is_valid({"codemode": {"profiles": {"p": {"gaurds": []}}}})


KEYS = st.sampled_from(
    [*keys_of(ServerEntry), "timeout", "enabled", "httpUrl", "path", "deny", "disabledTools", "scopes"]
)
LEAVES = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.sampled_from(["", "x", "${", "${A}", "a 'b", "http://["])
)
VALUES = st.recursive(
    LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3), max_leaves=5
)


@settings(max_examples=200)
@given(st.sampled_from([{}, {"command": "x"}, {"url": "http://h"}]), st.dictionaries(KEYS, VALUES, max_size=3))
def test_any_entry_launches_or_fails_alone(base, extra):
    servers = read({"mcpServers": {"odd": base | extra, "good": {"command": "y"}}}).servers
    assert servers["good"].command == "y"
    if not isinstance(servers["odd"], Broken):
        try:
            launch = resolve_launch("odd", servers["odd"], Path("/project"), {}, lambda name: None)
            assert launch.command or launch.url
        except McpConfigError as error:
            assert error.server == "odd"


def test_a_half_written_file_always_gives_its_place():
    for length in range(len(EXAMPLE.rstrip())):
        with pytest.raises(McpConfigError, match=r"line \d+, column \d+"):
            read(EXAMPLE[:length])
