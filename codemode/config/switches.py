"""What other clients turn off outside a server's entry: whole servers, or some of their tools."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from codemode.base.limits import MAX_MESSAGE_BYTES
from codemode.config.dialects import SECTIONS, Dialect
from codemode.config.document import load_document
from codemode.config.models import ServerEntry
from codemode.config.translate import NOBODY_IS_ASKED, Translation
from codemode.errors import McpConfigError

# A client's settings, by file.
Files = dict[Path, dict[str, Any]]


@dataclass(frozen=True)
class _Switch:
    """A setting, and what it leaves of a server. With no tool allowed, the server is off."""

    key: str
    allow: Sequence[str] | None = ()
    deny: Sequence[str] = ()


def settings_in(folders: Sequence[Path], dialect: Dialect, config: Path, notices: list[str]) -> Files:
    """Read the settings files under `folders`, other than `config`, in which the client may turn servers off."""
    files = {}
    for path in dict.fromkeys(folder / name for folder in folders for name in dialect.switch_files):
        try:
            document = None if path == config else load_document(path, MAX_MESSAGE_BYTES)
            if document and not document.is_blank:
                files[path] = document.parse()
        except McpConfigError as error:
            notices.append(f"cannot tell whether {dialect.title} has it turned off: {error}")
    return files


def apply_switches(
    name: str, entry: ServerEntry, translation: Translation, files: Files, dialect: Dialect, project: Path | None
) -> ServerEntry:
    """Return the entry without what `files` turn off in `project`, or in any project if that is None.

    `translation` gets the same changes, and notices about them.
    """
    for path, data in files.items():
        switches = [
            *_gemini(name, data, path),
            *_claude_code(name, entry, data, project),
            *_vscode(data),
            *(_opencode(name, data) if dialect.name == "opencode" else ()),
            *_overrides(name, data),
        ]
        for switch in switches:
            if not entry.disabled and (switch.deny or switch.allow is not None):
                what = _restrict(translation, entry, switch)
                translation.notices.append(f"`{switch.key}` in {path} turns {what} off.")
                entry = ServerEntry.model_validate(translation.entry)
        for key in () if entry.disabled else _asking(name, data, dialect):
            translation.notices.append(f"`{key}` in {path} {NOBODY_IS_ASKED}")
    return entry


def _asking(name: str, data: dict[str, Any], dialect: Dialect) -> Iterator[str]:
    """Yield the settings under which the client asks a person before it calls some of this server's tools."""
    whole = _in_tool_names(name)
    if any(
        pattern == f"mcp__{whole}" or _after(f"mcp__{whole}__", pattern)
        for pattern in _words(_at(data, "permissions.ask"))
    ):
        yield "permissions.ask"
    stated = data.get("permission")
    rules = stated if isinstance(stated, dict) else {"*": stated}
    if dialect.name == "opencode" and any(
        action == "ask" and _after(f"{whole}_", key) for key, action in rules.items()
    ):
        yield "permission"


def _restrict(translation: Translation, entry: ServerEntry, switch: _Switch) -> str:
    """Apply one switch to the translated entry, and return words for what it turned off."""
    if switch.allow is not None and not switch.allow:
        translation.entry["disabled"] = True
        return "it"
    lists = [list(patterns) for patterns in (entry.tools.allow, switch.allow) if patterns is not None]
    # Of two lists, only the patterns that both cover.
    allow = [
        pattern
        for own in lists
        for pattern in own
        if all(any(fnmatchcase(pattern, wider) for wider in other) for other in lists)
    ]
    deny = list(dict.fromkeys([*entry.tools.deny, *switch.deny]))
    others = {key: value for key, value in translation.entry.get("tools", {}).items() if key not in ("allow", "deny")}
    translation.entry["tools"] = (
        others | ({"allow": list(dict.fromkeys(allow))} if lists else {}) | ({"deny": deny} if deny else {})
    )
    return "some of its tools"


def _at(data: Any, key: str) -> Any:
    for step in key.split("."):
        data = data.get(step) if isinstance(data, dict) else None
    return data


def _words(value: Any) -> list[str]:
    return [word for word in (value if isinstance(value, list) else [value]) if isinstance(word, str)]


def _after(prefix: str, pattern: str) -> list[str]:
    """Return the patterns for what may follow `prefix` in a name that matches `pattern`: `x*` after `xy_` gives `*`."""
    heads = {pattern[:at]: pattern[at - pattern[:at].endswith("*") :] for at in range(1, len(pattern) + 1)}
    rests = [rest for head, rest in heads.items() if rest and fnmatchcase(prefix, head)]
    return ["*"] if any(not rest.strip("*") for rest in rests) else list(dict.fromkeys(rests))


def _denial(key: str, patterns: Sequence[str], whole: str, prefix: str) -> _Switch:
    """Work out what a list of denied patterns turns off: the whole server, or some of its tools.

    `whole` is the client's name for the server, and `prefix` starts each tool's.
    """
    deny = [rest for pattern in patterns for rest in (["*"] if pattern == whole else _after(prefix, pattern))]
    return _Switch(key) if "*" in deny else _Switch(key, None, deny)


def _gemini(name: str, data: dict[str, Any], path: Path) -> Iterator[_Switch]:
    """Yield the switches in Gemini CLI's settings that turn off this server, or some of its tools."""
    own = name.strip().lower()
    for key in ("mcp.excluded", "excludeMCPServers"):
        if own in (word.strip().lower() for word in _words(_at(data, key))):
            yield _Switch(key)
    for key in ("mcp.allowed", "allowMCPServers"):
        # To Gemini, an empty list is no limit.
        allowed = _words(_at(data, key))
        if allowed and own not in (word.strip().lower() for word in allowed):
            yield _Switch(key)
    if _at(data, "admin.mcp.enabled") is False:
        yield _Switch("admin.mcp.enabled")
    if path.name == "mcp-server-enablement.json" and _at(data.get(own), "enabled") is False:
        yield _Switch(f"{own}.enabled")
    for key in ("tools.exclude", "excludeTools"):
        for prefix in (f"{name}__", f"mcp_{name}_"):
            yield _denial(key, _words(_at(data, key)), prefix.rstrip("_"), prefix)


def _claude_code(name: str, entry: ServerEntry, data: dict[str, Any], project: Path | None) -> Iterator[_Switch]:
    """Yield the switches in Claude Code's settings that turn off this server, or some of its tools."""
    projects = data["projects"] if isinstance(data.get("projects"), dict) else {}
    for place in (data, *(own for folder, own in projects.items() if not project or project.is_relative_to(folder))):
        yield from (
            _Switch(key) for key in ("disabledMcpServers", "disabledMcpjsonServers") if name in _words(_at(place, key))
        )
    denied = data.get("deniedMcpServers")
    if isinstance(denied, list) and any(_names(rule, name, entry) for rule in denied):
        yield _Switch("deniedMcpServers")
    allowed = data.get("allowedMcpServers")
    if isinstance(allowed, list):
        # Once any rule gives an address of this server's kind, a name is not enough.
        by_address = [rule for rule in allowed if _at(rule, "serverUrl" if entry.url else "serverCommand")]
        if not any(_names(rule, name, entry) for rule in by_address or allowed):
            yield _Switch("allowedMcpServers")
    whole = f"mcp__{_in_tool_names(name)}"
    yield _denial("permissions.deny", _words(_at(data, "permissions.deny")), whole, f"{whole}__")


def _names(rule: Any, name: str, entry: ServerEntry) -> bool:
    """Return whether one of Claude Code's rules is about this server, by its URL, name or command."""
    url = _at(rule, "serverUrl")
    if entry.url and isinstance(url, str):
        return fnmatchcase(entry.url.lower(), url.lower())
    return bool(name == _at(rule, "serverName") or [entry.command, *entry.args] == _at(rule, "serverCommand"))


def _in_tool_names(server: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", server)


def _vscode(data: dict[str, Any]) -> Iterator[_Switch]:
    for key, off in (("chat.mcp.access", "none"), ("chat.mcp.enabled", False)):
        if data.get(key) == off:
            yield _Switch(key)


def _opencode(name: str, data: dict[str, Any]) -> Iterator[_Switch]:
    """Read opencode's rules, of which the last match wins. Where our filter cannot say as much, a tool stays off."""
    for key in ("tools", "permission"):
        stated = data.get(key)
        rules = stated if isinstance(stated, dict) else {"*": stated}
        allow: list[str] | None = None
        deny: list[str] = []
        for pattern, action in rules.items():
            action = action.get("*") if isinstance(action, dict) else action
            tools = ["*"] if pattern == name else _after(f"{_in_tool_names(name)}_", pattern)
            is_off = action in (False, "deny")
            if action is None:
                continue
            if tools == ["*"]:
                allow, deny = [] if is_off else None, []
            elif is_off:
                deny += tools
            else:
                allow, deny = None if allow is None else allow + tools, [tool for tool in deny if tool not in tools]
        yield _Switch(key, allow, deny)


def _overrides(name: str, data: dict[str, Any]) -> Iterator[_Switch]:
    """Find the entries that only say `"enabled": false`, which turn off a server in the client's other file."""
    for key in map(".".join, SECTIONS):
        entries = _at(data, key)
        if isinstance(entries, dict) and entries.get(name) == {"enabled": False}:
            yield _Switch(f"{key}.{name}.enabled")
