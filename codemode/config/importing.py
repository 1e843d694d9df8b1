"""Finds other clients' files, and turns their servers into entries that work from ours."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from codemode.base.limits import MAX_MESSAGE_BYTES
from codemode.base.names import fold, suggestion
from codemode.config import sensitive
from codemode.config.dialects import DIALECTS, Dialect
from codemode.config.document import load_document
from codemode.config.launch import project_folder
from codemode.config.models import Broken, ServerEntry
from codemode.config.read import read_servers
from codemode.errors import McpConfigError
from codemode.system import commands
from codemode.system.desktop import settings_folders

_RELATIVE_FILE = re.compile(r"(?<!\$)\$\{file:(?![/~\d+?=\s-])")
_WORKSPACE = re.compile(r"(?<!\$)\$\{workspace(?:Folder|Root)\}")


@dataclass
class Found:
    """One server in another file. `entry` is None where it cannot be imported, and `problem` then says why."""

    name: str
    source: Path
    entry: dict[str, Any] | None
    problem: str | None = None
    notices: list[str] = field(default_factory=list)


def _places_of(file: str, dialect: Dialect, project: Path) -> list[Path]:
    """Return where a client's file may be, given its path as the dialect spells it."""
    if file.startswith("%/"):
        usual_folder, *others = settings_folders()
        return [usual_folder / file[2:], *(other / file[2:] for other in others if (other / file[2:]).is_file())]
    variable, usual = dialect.moved_by or ("", "")
    moved = os.environ.get(variable)
    if moved and file.startswith(f"{usual}/"):
        file = moved + file.removeprefix(usual)
    return [project / Path(file).expanduser()]


def _places(dialects: Iterable[Dialect], project: Path) -> list[Path]:
    """Return where clients keep their files. The project's come first, so that its entry for a name wins."""
    files = sorted(
        ((file, client) for client in dialects for file in client.files), key=lambda pair: pair[0][0] in "~%"
    )
    return list(dict.fromkeys(place for file, dialect in files for place in _places_of(file, dialect, project)))


def find_sources(wanted: str | None, project: Path) -> list[Path]:
    """Return the files of one client, or of all; or the one file that `wanted` names."""
    if wanted and Path(wanted).expanduser().is_file():
        return [Path(wanted).expanduser().absolute()]
    dialects = [
        d for d in DIALECTS if not wanted or fold(wanted) in (fold(d.name), fold(d.title), d.name.split("-")[0])
    ]
    if wanted and not dialects:
        names = [dialect.name for dialect in DIALECTS]
        hint = suggestion(wanted, names) or f" The clients are {', '.join(names)}."
        raise McpConfigError(f"`{wanted}` is neither a file nor a client that codemode knows.{hint}")
    places = _places(dialects, project)
    found = [path for path in places if path.is_file()]
    if wanted and not found:
        raise McpConfigError(f"Found none of {', '.join(map(str, places))}. Name the file itself.")
    return found


def read_source(source: Path, project: Path, target_folder: Path) -> list[Found]:
    """Read the servers in another client's file, with their paths adjusted to work from `target_folder`."""
    # Claude Code keeps its history in the same file, which so grows past the limit for a config.
    document = load_document(source, MAX_MESSAGE_BYTES)
    readings = read_servers(source, document.parse_as_typed(), [], within=project) if document else {}
    is_users_own = source in _places(DIALECTS, Path(os.devnull))
    found = []
    for name, reading in readings.items():
        if isinstance(reading.checked, Broken):
            found.append(Found(name, source, None, reading.checked.message))
            continue
        entry = reading.translation.entry
        if _is_codemode_serve(reading.checked):
            found.append(Found(name, source, None, "it is codemode itself"))
            continue
        folder = project_folder(source)
        if folder.resolve() != target_folder.resolve():
            entry = _replaced(entry, _RELATIVE_FILE, f"${{file:{folder}/")
            if not is_users_own:
                entry = anchored(_replaced(entry, _WORKSPACE, str(folder)), folder)
        found.append(Found(name, source, entry, notices=reading.translation.notices))
    return found


def _is_codemode_serve(entry: ServerEntry) -> bool:
    words = [os.path.basename(word).removesuffix(".exe") for word in (*(entry.command or "").split(), *entry.args)]
    return "codemode" in words and "serve" in words[words.index("codemode") :]


def _replaced(value: Any, pattern: re.Pattern[str], text: str) -> Any:
    """Replace `pattern` with `text` in every string inside a value."""
    if isinstance(value, dict):
        return {key: _replaced(item, pattern, text) for key, item in value.items()}
    if isinstance(value, list):
        return [_replaced(item, pattern, text) for item in value]
    return pattern.sub(lambda _: text, value) if isinstance(value, str) else value


def anchored(entry: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Rewrite an entry so that its relative paths still start at `folder` when it moves to another config."""

    def is_relative(text: str) -> bool:
        return bool(text) and not text.startswith(("/", "~", "$")) and not os.path.isabs(text)

    def is_path(word: str) -> bool:
        return is_relative(word) and (word.startswith(".") or os.path.exists(folder / word))

    moved = dict(entry)
    command = moved.get("command", "")
    words = [*command.split()[1:], *moved.get("args", []), *moved.get("env", {}).values()]
    if commands.is_path(command) and is_relative(command) and (folder / command).is_file():
        moved["command"] = str(folder / command)
    if any(is_path(str(word)) for word in words) or moved.get("command", "").startswith("."):
        moved.setdefault("cwd", ".")
    for key in ("cwd", "envFile"):
        if is_relative(moved.get(key, "")):
            moved[key] = str(folder / moved[key])

    def rooted(paths: Any) -> list[str]:
        listed = [paths] if isinstance(paths, str) else paths
        return [os.path.normpath(folder / path) if is_relative(path) and "://" not in path else path for path in listed]

    if "roots" in moved:
        moved["roots"] = rooted(moved["roots"])
    if "sandbox" in moved:
        moved["sandbox"] = {
            key: value if key == "network" else rooted(value) for key, value in moved["sandbox"].items()
        }
    return moved


def lift_secrets(server: str, entry: dict[str, Any], taken: Collection[str]) -> tuple[dict[str, Any], dict[str, str]]:
    """Replace each literal token in an entry with `${secret:name}`. Return the entry, and the tokens by name.

    No name in `taken` is used.
    """
    secrets: dict[str, str] = {}

    def name_for(token: str, hint: str) -> str:
        stem = "-".join(re.findall(r"[a-z0-9]+", f"{server} {hint}".lower()))[:60] or "token"
        names = (stem if number == 1 else f"{stem}-{number}" for number in range(1, len(taken) + len(secrets) + 2))
        name = next((name for name, known in secrets.items() if known == token), None)
        name = name or next(name for name in names if name not in taken and name not in secrets)
        secrets[name] = token
        return f"${{secret:{name}}}"

    def lift(value: Any, hint: str, tokens: Iterable[str]) -> Any:
        literal = sorted(
            {token for token in tokens if "${" not in token and token in str(value)}, key=len, reverse=True
        )
        if not literal:
            return value
        # A URL's password is often its user's name too, which is no secret.
        places = (f"(?<=:){re.escape(t)}(?=@)" if f":{t}@" in str(value) else re.escape(t) for t in literal)
        return re.sub("|".join(places), lambda match: name_for(match[0], hint), str(value))

    lifted = dict(entry)
    for key in ("env", "headers"):
        if key in entry:
            lifted[key] = {name: lift(value, name, _in_pair(name, value)) for name, value in entry[key].items()}
    line = [*entry.get("command", "").split(), *map(str, entry.get("args", []))]
    tokens = [token.strip("\"'") for token in sensitive.in_arguments(line)]
    if "command" in entry:
        lifted["command"] = lift(entry["command"], "token", tokens)
    if "args" in entry:
        lifted["args"] = [lift(arg, "token", tokens) for arg in entry["args"]]
    if "url" in entry:
        lifted["url"] = lift(entry["url"], "url key", sensitive.in_urls(entry["url"]))
    oauth = entry.get("oauth")
    secret = oauth.get("clientSecret") if isinstance(oauth, dict) else None
    if isinstance(oauth, dict) and secret:
        lifted["oauth"] = {**oauth, "clientSecret": lift(secret, "client secret", [secret])}
    return lifted, secrets


def _in_pair(name: str, value: object) -> Iterator[str]:
    return iter(()) if value is None or isinstance(value, bool) else sensitive.in_setting(name, str(value))
