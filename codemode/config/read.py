"""Reads a config file of any dialect. A wrong entry or profile fails alone; a wrong file raises."""

import contextlib
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from codemode.base.names import near, suggestion
from codemode.base.patterns import Names, Pattern
from codemode.config.dialects import OURS, Dialect
from codemode.config.document import Document, load_document
from codemode.config.extends import RESTRICTING_KEYS, read_extended
from codemode.config.launch import project_folder
from codemode.config.models import (
    Broken,
    Config,
    Confinement,
    Guard,
    Profile,
    Sandbox,
    ServerEntry,
    Settings,
    ToolFilter,
    ToolRule,
)
from codemode.config.sections import find_sections, idle_settings, recognise, stray_entries
from codemode.config.switches import apply_switches, settings_in
from codemode.config.translate import Translation, keys_of, translate
from codemode.errors import McpConfigError

_STRICT_KEYS = [
    key for model in (Settings, Sandbox, Profile, ToolRule, Guard, ToolFilter, Confinement) for key in keys_of(model)
]
_IN_JSON_TERMS = {
    "dict_type": "should be an object",
    "model_type": "should be an object",
    "list_type": "should be a list",
}


@dataclass(frozen=True)
class Reading:
    """One server of a file: what it says in our keys, and what that comes to."""

    checked: ServerEntry | Broken
    translation: Translation = field(default_factory=Translation)
    project: str | None = None
    narrowing: ServerEntry | None = None


def read_config(path: Path, on_file: Callable[[Path], object] = lambda path: None) -> Config:
    """Read the config at `path`, merged over those that it extends. `on_file` is called with each of those first."""
    return _with_warnings(read_extended(path, _read_file, on_file))


def read_document(document: Document) -> Config:
    """Return one file's config, without what it extends."""
    return _with_warnings(_read_alone(document))


def _read_file(path: Path) -> Config | None:
    document = load_document(path)
    return _read_alone(document) if document else None


def _read_alone(document: Document) -> Config:
    """Read one file's servers and settings into a Config, with notices about anything doubtful."""
    data = document.parse_as_typed()
    settings = _read_settings(document.path, data)
    notices = document.repeats()
    readings = read_servers(document.path, data, notices)
    for name, reading in readings.items():
        notices += [f"Server `{name}`: {notice}" for notice in reading.translation.notices]
    servers = {name: reading.checked for name, reading in readings.items()}
    return Config(
        servers, settings, notices, {name: server.narrowing for name, server in readings.items() if server.narrowing}
    )


def _with_warnings(config: Config) -> Config:
    """Add a notice for each likely typo in the config's profiles."""
    for name, profile in config.settings.profiles.items():
        if isinstance(profile, Profile):
            config.notices.extend(f"Profile `{name}`: {warning}" for warning in _typo_warnings(profile, config.servers))
    return config


def _typo_warnings(profile: Profile, servers: dict[str, ServerEntry | Broken]) -> Iterator[str]:
    """Yield a warning for each typo in a guard that shows before any server has been listed."""
    labels = [
        "src:mcp",
        "destructive",
        *(label for rules in profile.layers for rule in rules.values() for label in rule.labels),
    ]
    labels += [label for entry in servers.values() if isinstance(entry, ServerEntry) for label in entry.labels]
    meant = {name: f"{name}.*" for name in servers}
    for pattern, rule in profile.tools.items():
        if rule.as_ and not pattern.endswith(f".{rule.as_}"):
            meant |= {rule.as_: pattern} | {f"{s}.{rule.as_}": pattern for s in servers if pattern.startswith(f"{s}.")}
    for guard in profile.guards:
        for label in (guard.label, guard.after):
            if label and label not in labels:
                hint = suggestion(label, labels) or " Put it in the `labels` of a server or a rule."
                yield f"a guard names the label `{label}`, which nothing in this file has.{hint}"
        tool = guard.tool or ""
        head, dot, _ = tool.partition(".")
        if tool in meant:
            yield f"a guard takes SERVER.TOOL by its original name, not `{tool}`. Did you mean `{meant[tool]}`?"
        elif dot and not Pattern(tool, Names(servers)).by_server:
            hint = suggestion(head, servers)
            if hint:
                yield f"a guard names `{tool}`, but there is no server `{head}`.{hint}"


def read_servers(
    path: Path, data: dict[str, Any], notices: list[str], within: Path | None = None
) -> dict[str, Reading]:
    """Read the servers in `data`, without those that the other client's settings turn off.

    With `within`, those that the file keeps for other projects are left out, and the user's own settings count too.
    """
    sections = find_sections(path, data)
    dialect = recognise(path, data, sections)
    notices += [
        f"`{name}` stands outside the list of servers in {path}, and is ignored. Check the brackets before it."
        for name in stray_entries(data, sections)
    ]
    notices += idle_settings(path, data, sections, dialect)
    readings: dict[str, Reading] = {}
    if within:
        # For its own project, a project's entry overrides the user's, and an inner project's an outer one's.
        sections = sorted(sections, key=lambda section: -len(section.project or ""))
    for section in sections:
        if within and section.project and not within.is_relative_to(section.project):
            continue
        for name, raw in section.entries.items():
            if name in readings:
                notices.append(f"Server `{name}` is listed again under `{'.'.join(section.keys)}`; the first counts.")
            else:
                readings[name] = _read(name, raw, dialect, section.project)
    folder = project_folder(path)
    # A file that covers several projects, or lies in the home folder, serves whichever project it is used in.
    is_shared = "projects" in data or any(path == Path(file).expanduser() for file in dialect.files if file[0] == "~")
    project = within if is_shared else folder
    folders = [folder, project or folder, Path.home()] if within else [folder]
    unread: list[str] = []
    files = {path: data} | settings_in(folders, dialect, path, unread)
    for name, reading in readings.items():
        if isinstance(reading.checked, ServerEntry):
            reading.translation.notices += unread
            place = project or (Path(reading.project) if reading.project else None)
            entry = apply_switches(name, reading.checked, reading.translation, files, dialect, place)
            readings[name] = replace(reading, checked=entry)
    return readings


def read_entry(name: str, raw: object) -> ServerEntry:
    """Read one server's entry. Raises McpConfigError if it is wrong."""
    checked = _read(name, raw, OURS).checked
    if isinstance(checked, Broken):
        raise McpConfigError(checked.message, server=name)
    return checked


def _read(name: str, raw: object, dialect: Dialect, project: str | None = None) -> Reading:
    """Translate and validate one entry. A wrong one gives a Broken, rather than raising."""
    translation = Translation()
    try:
        if not name.strip():
            raise ValueError("its name is empty")
        translation = translate(raw, dialect)
        if project and "command" in translation.entry:
            translation.entry.setdefault("cwd", project)
        return Reading(ServerEntry.model_validate(translation.entry), translation, project)
    except ValueError as error:
        remote = isinstance(raw, dict) and "command" not in raw and any("url" in str(key).lower() for key in raw)
        message = " ".join([f"The entry of server `{name}` is wrong: {_explain(error)}", *translation.notices])
        return Reading(Broken(message, "http" if remote else "stdio"), narrowing=_as_narrowing(translation))


def _as_narrowing(translation: Translation) -> ServerEntry | None:
    """Read an entry that has only restrictions, with a stand-in for its command. None for any other entry."""
    if translation.entry and translation.entry.keys() <= RESTRICTING_KEYS and not translation.notices:
        with contextlib.suppress(ValueError):
            return ServerEntry.model_validate({"command": "-", **translation.entry})
    return None


def _read_settings(path: Path, data: dict[str, Any]) -> Settings:
    """Read the "codemode" key. A typo in it is an error, since ignoring it could lift a restriction."""
    for key, value in data.items():
        if key == "allowCommands":
            raise McpConfigError(f'{path}: `allowCommands` has no effect at the top. Move it under "codemode".')
        if (
            key != "codemode"
            and near(key, ["codemode"])
            and isinstance(value, dict)
            and value.keys() & keys_of(Settings)
        ):
            raise McpConfigError(f"{path}: `{key}` is not a setting. Did you mean `codemode`?")
    raw = data.get("codemode")
    if isinstance(raw, dict) and isinstance(raw.get("profiles"), dict):
        raw = {**raw, "profiles": {name: _read_profile(name, profile) for name, profile in raw["profiles"].items()}}
    try:
        return Settings.model_validate({} if raw is None else raw)
    except ValidationError as error:
        raise McpConfigError(f'{path}: the "codemode" settings are wrong: {_explain(error)}') from None


def _read_profile(name: str, raw: object) -> Profile | Broken:
    try:
        return Profile.model_validate(raw)
    except ValidationError as error:
        return Broken(f"Profile `{name}` is wrong: {_explain(error)}")


def _explain(error: ValueError) -> str:
    """Write up to five validation problems as sentences."""
    problems = (
        [_problem(detail) for detail in error.errors()[:5]] if isinstance(error, ValidationError) else [str(error)]
    )
    return " ".join(problem if problem.endswith((".", "?")) else f"{problem}." for problem in problems)


def _problem(detail: ErrorDetails) -> str:
    """Put one of pydantic's validation errors into words, without quoting a value that may be a secret."""
    where = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in detail["loc"]).lstrip(".")
    if detail["type"] == "extra_forbidden":
        return f"`{where}` is not a setting.{suggestion(str(detail['loc'][-1]), _STRICT_KEYS)}"
    ours = detail["ctx"]["error"] if detail["type"] == "value_error" else _IN_JSON_TERMS.get(detail["type"])
    cause = str(ours or detail["msg"].removeprefix("Input "))
    # Only a choice among fixed words is quoted. Any other value might be a secret.
    if detail["type"] == "literal_error" and isinstance(detail["input"], str):
        cause = f"is {json.dumps(detail['input'][:40])}, but {cause}"
    return f"`{where}` {cause}" if where else cause
