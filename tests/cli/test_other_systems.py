"""Homes, locales and platforms that differ from a plain Linux desktop."""

import json
import sys

import pytest

from codemode.config.importing import find_sources
from support.servers import unruly
from support.system import let_others_write

FOUND = {"CODEMODE_CONFIG": None}


@pytest.mark.parametrize("made_by", ["init", "hand"])
def test_in_a_folder_that_others_can_write_to_commands_act_on_the_file_in_sight(project, made_by):
    let_others_write(project.folder)
    if made_by == "hand":
        let_others_write(project.write().config)
        assert "run `codemode trust`" in project.cli("servers", "add", "s", "--", "x", env=FOUND, code=2).stderr
    assert "Other users can write" in project.cli("init" if made_by == "init" else "trust", env=FOUND).stderr
    project.cli("servers", "add", "s", "--", "x", env=FOUND)
    assert list(json.loads(project.config.read_text())["mcpServers"]) == ["s"]
    assert not (project.home / "mcp.json").exists()


def test_accented_values_arrive_in_the_c_locale(project):
    project.write({"s": unruly(env={"CITY": "Zürich", "MINE": "${PLACE}"})})
    plain = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0", "PLACE": "Genève"}
    source = "from codemode import agent; print(agent.sync.mcp.s.env().text)"
    seen = json.loads(project.python(source, env=plain).stdout)
    assert (seen["CITY"], seen["MINE"]) == ("Zürich", "Genève")


@pytest.mark.parametrize(
    ("client", "file"),
    [
        ("claude-desktop", "Library/Application Support/Claude/claude_desktop_config.json"),
        ("opencode", "xdg/opencode/opencode.json"),
        ("codex", "moved/config.toml"),
    ],
)
def test_on_macos_each_clients_files_are_looked_for_where_it_keeps_them(tmp_path, monkeypatch, client, file):
    monkeypatch.setattr(sys, "platform", "darwin")
    for name, folder in {"HOME": "", "USERPROFILE": "", "XDG_CONFIG_HOME": "xdg", "CODEX_HOME": "moved"}.items():
        monkeypatch.setenv(name, str(tmp_path / folder))
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).touch()
    assert find_sources(client, tmp_path / "project") == [tmp_path / file]


@pytest.mark.parametrize(
    ("client", "file"),
    [
        ("claude-desktop", "Roaming/Claude/claude_desktop_config.json"),
        ("claude-desktop", "Local/Packages/Claude_x/LocalCache/Roaming/Claude/claude_desktop_config.json"),
        ("vscode", "Roaming/Code/User/mcp.json"),
        ("zed", "Roaming/Zed/settings.json"),
    ],
)
def test_and_so_they_are_on_windows(tmp_path, monkeypatch, client, file):
    monkeypatch.setattr(sys, "platform", "win32")
    for name, folder in {"HOME": "", "USERPROFILE": "", "APPDATA": "Roaming", "LOCALAPPDATA": "Local"}.items():
        monkeypatch.setenv(name, str(tmp_path / folder))
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).touch()
    assert find_sources(client, tmp_path / "project") == [tmp_path / file]
