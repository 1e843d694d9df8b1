"""Finds the servers in a config's data, and tells which client wrote it."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

from codemode.base.names import near, suggestion
from codemode.config.dialects import DIALECTS, OURS, SECTIONS, Dialect
from codemode.config.document import EXPECTED
from codemode.config.models import Settings
from codemode.errors import McpConfigError

_NOT_SERVERS = ("codemode", "inputs")
_ADDRESS_KEYS = ("command", "url", "serverUrl", "httpUrl")


class NoServersError(McpConfigError):
    """The file is about something else."""


@dataclass(frozen=True)
class Section:
    """An object that maps names to entries. `keys` lead to it from the top of the file."""

    keys: tuple[str, ...]
    entries: dict[str, Any]

    @property
    def project(self) -> str | None:
        """The folder that these servers belong to, in a file that covers several."""
        return self.keys[1] if self.keys[:1] == ("projects",) else None


def is_comment(key: str) -> bool:
    return key.startswith(("//", "#", "$", "_comment"))


def _is_entry(value: object) -> bool:
    return isinstance(value, dict) and any(isinstance(value.get(key), str | list) for key in _ADDRESS_KEYS)


def _entries(section: dict[str, Any]) -> dict[str, Any]:
    return {name: raw for name, raw in section.items() if isinstance(raw, dict) or not is_comment(name)}


def find_sections(path: Path, data: dict[str, Any]) -> list[Section]:
    """Find every section of `data` that lists servers. Raises if the file is about something else."""
    projects = data.get("projects")
    per_project = [("projects", folder, "mcpServers") for folder in projects] if isinstance(projects, dict) else []
    found: list[Section] = []
    for keys in (*SECTIONS, *per_project):
        value: Any = data
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        if value is None or (keys == ("mcp",) and not _lists_servers(value)):
            continue
        if _is_entry(value) and keys != ("mcpServers",):
            continue  # A server that happens to be called "mcp" or "servers".
        if not isinstance(value, dict) or _is_entry(value):
            raise McpConfigError(f"{path}: `{'.'.join(keys)}` must map each server's name to its entry. {EXPECTED}")
        found.append(Section(keys, _entries(value)))
    return found or _unwrapped(path, data)


def _lists_servers(value: object) -> bool:
    # VS Code and Gemini keep other things under "mcp".
    return isinstance(value, dict) and "servers" not in value and all(isinstance(v, dict) for v in value.values())


def _unwrapped(path: Path, data: dict[str, Any]) -> list[Section]:
    """Treat a file with no `mcpServers` key as a bare list of servers, if it looks like one.

    Raises if it has other data.
    """
    rest = {key: value for key, value in _entries(data).items() if key not in _NOT_SERVERS}
    if any(_is_entry(value) for value in rest.values()):
        return [Section((), {name: raw for name, raw in rest.items() if isinstance(raw, dict)})]
    if all(value is None for value in rest.values()):
        return []
    typo = next((key for key in rest if near(key, ["mcpServers"])), None)
    hint = f" Did you mean `mcpServers` for `{typo}`?" if typo else ""
    raise NoServersError(f"{path} lists no MCP servers. {EXPECTED}{hint}")


def stray_entries(data: dict[str, Any], sections: list[Section]) -> list[str]:
    """List the servers that a misplaced bracket left beside the list of servers."""
    return [key for key, value in data.items() if _is_entry(value)] if all(s.keys for s in sections) else []


def idle_settings(path: Path, data: dict[str, Any], sections: list[Section], dialect: Dialect) -> Iterator[str]:
    """Yield a notice for each top-level setting that has no effect, though its writer may expect one."""
    for key in dialect.unfollowed:
        outer, _, inner = key.partition(".")
        if outer in data and (not inner or (isinstance(data[outer], dict) and inner in data[outer])):
            yield f"`{key}` in {path} has no effect in codemode."
    is_ours = "codemode" in data or (dialect is OURS and path.name == "mcp.json") or path.name == ".mcp.json"
    known = {*_NOT_SERVERS, *(keys[0] for keys in SECTIONS), "projects"}
    settings = [spec.alias or name for name, spec in Settings.model_fields.items()]
    is_wrapped = all(section.keys for section in sections)
    for key, value in data.items() if is_ours else ():
        if not (key in known or is_comment(key) or _is_entry(value) or (isinstance(value, dict) and not is_wrapped)):
            hint = ' Move it under "codemode".' if key in settings else suggestion(key, ["mcpServers", "codemode"])
            yield f"`{key}` at the top of {path} is not a setting, and has no effect.{hint}"


def recognise(path: Path, data: dict[str, Any], sections: list[Section]) -> Dialect:
    """Tell which client wrote a file: by its path, else by the keys in it. The default is codemode's own dialect."""
    for dialect in DIALECTS:
        for file in dialect.files:
            parts = PurePath(file.removeprefix("~/").removeprefix("%/")).parts
            # Names that several clients use need their folder too.
            telling = parts[-2:] if parts[-1] in ("mcp.json", "settings.json", "config.toml") else parts[-1:]
            if path.parts[-len(telling) :] == telling:
                return dialect
    top_keys = {section.keys[0] for section in sections if len(section.keys) == 1}
    entry_keys = {key for s in sections for raw in s.entries.values() if isinstance(raw, dict) for key in raw}
    # One entry pasted into our own file must not change how its neighbours are read.
    if path.name == "mcp.json" or "codemode" in data:
        entry_keys = set()
    return next((d for d in DIALECTS if top_keys & set(d.top_keys) or entry_keys & set(d.entry_keys)), OURS)
