import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from codemode.config.document import Document
from codemode.config.edit import Editor, editing
from codemode.config.importing import lift_secrets
from codemode.config.launch import resolve_launch
from codemode.config.read import read_config, read_entry
from codemode.config.trust import is_trusted
from codemode.errors import McpConfigError, McpNotFoundError

BEFORE = """\
// Ours
{
    "mcpServers": {
        // Needs the VPN
        "z": {"command": "z", "env": {"K": "${KEY:-}"}} // slow
    },
    "codemode": {}
}
"""
AFTER = """\
// Ours
{
    "mcpServers": {
        // Needs the VPN
        "z": {"command": "z", "env": {"K": "${KEY:-}"}}, // slow
        "a": {
            "command": "a",
            "args": ["1", "é"]
        }
    },
    "codemode": {}
}
"""


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setenv("CODEMODE_HOME", str(tmp_path / "home"))
    return tmp_path / "project" / "mcp.json"


@pytest.mark.parametrize(("newline", "encoding"), [("\n", "utf-8"), ("\r\n", "utf-8-sig")])
def test_an_edit_changes_only_its_own_text(tmp_path, path, newline, encoding):
    target = tmp_path / "real.json"
    target.write_bytes(BEFORE.replace("\n", newline).encode(encoding))
    target.chmod(0o640)
    path.parent.mkdir()
    path.symlink_to(target)
    with editing(path) as editor:
        editor.add("a", {"command": "a", "args": ["1", "é"]})
    assert target.read_bytes() == AFTER.replace("\n", newline).encode(encoding)
    with editing(path) as editor:
        editor.remove("a")
    assert target.read_bytes() == BEFORE.replace("\n", newline).encode(encoding)
    assert (path.is_symlink(), target.stat().st_mode & 0o777, is_trusted(path)) == (True, 0o640, False)


def test_writers_at_the_same_time_lose_nothing(path):
    def add(number):
        with editing(path) as editor:
            editor.add(f"s{number}", {"command": "x"})

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(add, range(16)))
    assert len(json.loads(path.read_text())["mcpServers"]) == 16
    assert is_trusted(path)
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    ("text", "change", "said"),
    [
        (BEFORE, lambda editor: editor.add("z", {"command": "x"}), "already has"),
        (BEFORE, lambda editor: editor.remove("Z"), "Did you mean `z`"),
        (BEFORE, lambda editor: editor.add("a", {"command": "\udcff"}), "not valid"),
        (BEFORE[:60], lambda editor: editor.add("a", {"command": "x"}), "line 3"),
        ('{"name": "app"}', lambda editor: editor.add("a", {"command": "x"}), "lists no MCP servers"),
    ],
    ids=["taken", "unknown", "not text", "half-written", "another file"],
)
def test_a_refused_edit_leaves_the_file_alone(path, text, change, said):
    path.parent.mkdir()
    path.write_text(text)
    with pytest.raises((McpConfigError, McpNotFoundError), match=said), editing(path) as editor:
        change(editor)
    assert path.read_text() == text


@pytest.mark.parametrize(
    "text", ["", "// Soon", "{}", '{"servers": {}}', '{"b": {"command": "b"}}', '{"mcpServers": null}']
)
def test_a_server_goes_where_the_file_keeps_them(path, text):
    path.parent.mkdir()
    path.write_text(text)
    with editing(path) as editor:
        editor.add("a", {"command": "a"})
    config = read_config(path)
    assert (config.servers["a"].command, config.notices) == ("a", [])


NAMES = st.text('ab"\\/{},: é\n', min_size=1, max_size=3).map("s{}".format)
GAPS = st.sampled_from(["", " ", "\n", "\r\n\t", ' /* note } " */ ', " // note, {\n"])


@settings(max_examples=200)
@given(st.lists(NAMES, unique=True, max_size=3), st.lists(NAMES, max_size=4), st.booleans(), st.data())
def test_any_edits_of_any_layout_keep_order_and_comments(names, toggled, trailing_comma, data):
    def gap():
        return data.draw(GAPS)

    expected = {name: {"command": "// }"} for name in names}
    members = ",".join(f'{gap()}{json.dumps(name)}: {{"command": "// }}"}}{gap()}' for name in names)
    text = f'{gap()}{{{gap()}"mcpServers":{gap()}{{{members}{"," if names and trailing_comma else ""}{gap()}}}{gap()}}}'
    editor = Editor(Document(Path("mcp.json"), text))
    for name in toggled:
        if expected.pop(name, None):
            editor.remove(name)
        else:
            expected[name] = {"command": name, "args": ["${A}"]}
            editor.add(name, expected[name])
    assert list(editor.document.parse()["mcpServers"].items()) == list(expected.items())
    assert editor.document.text.count("note") == text.count("note")


@pytest.mark.parametrize(
    "entry",
    [
        {"command": "x --token tok-one", "env": {"API_KEY": "tok-two", "PORT": 1, "B": "${TOKEN}", "U": None}},
        {"command": "x", "args": ["--api-key=tok-one", "postgres://app:tok-two@db/app"]},
        {"url": "https://h/mcp?key=tok-one", "headers": {"Authorization": "Bearer tok-two"}},
        {"url": "https://h/mcp", "headers": {"X-Api-Key": "tok-one"}, "oauth": {"clientSecret": "tok-two"}},
    ],
)
def test_lifting_tokens_out_changes_nothing_that_a_server_sees(entry):
    lifted, secrets = lift_secrets("my.server", entry, taken={"my-server-token"})
    assert "tok-" not in json.dumps(lifted)
    assert sorted(secrets.values()) == ["tok-one", "tok-two"]
    assert "my-server-token" not in secrets
    before, after = (
        resolve_launch("s", read_entry("s", e), Path("/"), {"TOKEN": "t"}, secrets.get) for e in (entry, lifted)
    )
    assert before == after
