"""What `codemode doctor` can tell about a config without starting any server."""

import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from codemode.base.masking import Secrets, masked
from codemode.base.text import inert
from codemode.config.commands import check_command
from codemode.config.document import load_document
from codemode.config.find import FoundConfig
from codemode.config.importing import lift_secrets
from codemode.config.launch import Launch, project_folder, resolve_launch
from codemode.config.models import Broken, ServerEntry, Settings
from codemode.config.placeholders import EntryError
from codemode.config.read import Reading, read_config, read_servers
from codemode.config.trust import distrust, is_users_or_trusted
from codemode.errors import McpConfigError, McpPermissionError
from codemode.system import commands
from codemode.values import Finding, Level

_INSTALL = {"npx": "Node.js", "node": "Node.js", "uvx": "uv", "uv": "uv", "docker": "Docker", "bunx": "Bun"}
# These say where a launcher finds the server's code, not what the server may touch.
_LAUNCHER_OPTIONS = ("--directory", "--project", "--from", "--prefix", "--with-editable")
_RUN_ELSEWHERE = ("docker", "podman", "ssh", "kubectl", "wsl")
_SCRIPT_SUFFIXES = (".py", ".js", ".mjs", ".cjs", ".ts", ".mts", ".rb", ".php", ".sh", ".jar", ".dll")
_STAND_IN = "0"

_Verdicts = Iterator[tuple[Level, str]]
_Confine = Callable[[str, Launch, Path], str | None]


def check_config(
    found: FoundConfig,
    environ: Mapping[str, str],
    secret_names: Collection[str] | None,
    confine: _Confine = lambda *_: None,
) -> Iterator[Finding]:
    """Yield the findings about a config and each of its servers. `secret_names` is None where they cannot be known.

    `confine` raises McpConfigError if a server's sandbox cannot be built, and otherwise may return a warning.
    """
    path = found.path
    try:
        document = load_document(path)
        if document is None:
            level: Level = "problem" if found.named_but_missing else "warning"
            yield Finding(level, "config", f"There is no {path}. Run `codemode init` or `codemode servers import`.")
            return
        config = read_config(path)
    except McpConfigError as error:
        yield Finding("problem", "config", str(error))
        return
    yield Finding("ok", "config", f"{path}, with {len(config.servers)} server{'' if len(config.servers) == 1 else 's'}")
    yield from (Finding("warning", "config", notice) for notice in config.notices)
    for name, profile in config.settings.profiles.items():
        if isinstance(profile, Broken):
            yield Finding("problem", f"profile {name}", profile.message)
    for source in dict.fromkeys(config.sources.values() or [path]):
        if source != path and not is_users_or_trusted(source):
            yield Finding("problem", "trust", str(distrust(source, inherited=True)))
        file = load_document(source)
        for name, reading in read_servers(source, file.parse_as_typed() if file else {}, []).items():
            if config.sources.get(name, path) == source:
                merged = replace(reading, checked=config.servers.get(name, reading.checked))
                for level, text in _check_server(name, merged, config.settings, source, environ, secret_names, confine):
                    yield Finding(level, f"server {name}", text)


def _check_server(
    name: str,
    reading: Reading,
    settings: Settings,
    path: Path,
    environ: Mapping[str, str],
    secret_names: Collection[str] | None,
    confine: _Confine,
) -> _Verdicts:
    """Yield the findings about one server: its entry, its program or address, its sandbox, and plain-text tokens."""
    entry = reading.checked
    if isinstance(entry, Broken):
        yield "problem", entry.message
        return
    if entry.disabled:
        yield "note", "Disabled, and not checked."
        return

    def stand_in(secret: str) -> str | None:
        # Only the daemon sees a secret's value. This one passes wherever a secret may stand, even as a whole URL.
        value = "https://secret.invalid" if entry.url == f"${{secret:{secret}}}" else _STAND_IN
        return value if secret_names is None or secret in secret_names else None

    try:
        launch = resolve_launch(name, entry, project_folder(path), environ, stand_in)
    except McpConfigError as error:
        yield "problem", inert(error.problem) if isinstance(error, EntryError) else str(error)
    else:
        if launch.command:
            for level, text in _check_program(name, entry, launch, settings, path):
                yield level, _masked(text, launch)
        else:
            yield "ok", "Its address is complete."
        if launch.sandbox:
            try:
                warning = confine(name, launch, project_folder(path))
                yield ("warning", warning) if warning else ("ok", "Its sandbox can be built.")
            except McpConfigError as error:
                yield "problem", _masked(str(error), launch)
    if reading.translation.timeout_reading:
        yield "note", reading.translation.timeout_reading
    if lift_secrets(name, reading.translation.entry, ())[1]:
        fix = "Run `codemode secrets set NAME`, and write ${secret:NAME} in its place."
        yield "warning", f"Its entry seems to hold a token in plain text. {fix}"


def _masked(text: str, launch: Launch) -> str:
    secrets = Secrets()
    secrets.add(launch.secrets - {_STAND_IN})
    return masked(text, secrets)


def _check_program(name: str, entry: ServerEntry, launch: Launch, settings: Settings, config: Path) -> _Verdicts:
    """Yield whether a server's program can be found, is allowed and has its script, and whether it could edit the
    config.
    """
    variable = re.match(r"(\w+)=", launch.command or "")
    command, search_path = launch.command or "", launch.env.get("PATH", os.defpath)
    program = commands.find_program(command, search_path)
    if not os.path.isdir(launch.cwd):
        yield "problem", f"Its `cwd`, {launch.cwd}, is not a folder. Create it, or correct the path."
    elif program is None and variable:
        yield "problem", f"Its `command` starts by setting {variable[1]}, as only a shell can. Move that to `env`."
    elif program is None and commands.is_path(command):
        yield "problem", f"{command} is not an executable file. Correct `command`. {commands.HOW_TO_MAKE_EXECUTABLE}."
    elif program is None:
        fix = f"Install {_INSTALL.get(command, 'it')}, or give its full path."
        yield "problem", f"`{command}` is not on the PATH ({search_path}). {fix}"
    else:
        try:
            check_command(name, launch, settings.allow_commands)
        except McpPermissionError as error:
            yield "problem", str(error)
        else:
            script = _missing_script(launch)
            if script:
                yield "problem", f"Its script, {script}, does not exist. Correct `args` or `cwd`, or build it."
            else:
                yield "ok", f"Runs {program}"
    may_write_anywhere = entry.effect != "read_only" and not launch.sandbox
    folder = _folder_holding(config, launch) if may_write_anywhere else None
    if folder:
        fix = "Give it a folder below that, or keep the config elsewhere."
        yield (
            "warning",
            f"It is given {folder}, so it may be able to write {config.name} and change what is allowed. {fix}",
        )


def _missing_script(launch: Launch) -> Path | None:
    """Return the file that the command is to run, if it names one that is not there."""
    # These look for the file in a place of their own: another folder, a container or another machine.
    if Path(launch.command or "").name in _RUN_ELSEWHERE or any(
        arg.startswith(_LAUNCHER_OPTIONS) for arg in launch.args
    ):
        return None
    # Only the first argument that is not an option or a launcher's verb. Later ones are the server's own.
    first = next((arg for arg in launch.args if not arg.startswith("-") and arg not in ("run", "python")), "")
    is_package = Path(launch.command or "").name in ("npx", "uvx", "bunx") or "-m" in launch.args
    if is_package or "://" in first or not first.endswith(_SCRIPT_SUFFIXES):
        return None
    script = Path(launch.cwd, first)
    return None if os.path.exists(script) else script


def _folder_holding(config: Path, launch: Launch) -> Path | None:
    """Return a folder among a server's arguments that contains the config, so that the server could edit it.

    It is also found in `--root=DIR` or a volume's `DIR:/data`.
    """
    for before, arg in zip(("", *launch.args), launch.args, strict=False):
        if (
            before in _LAUNCHER_OPTIONS
            or arg.startswith(_LAUNCHER_OPTIONS)
            or arg.endswith((":ro", ",ro", ",readonly"))
        ):
            continue
        for part in filter(None, re.split(r"[=,]", arg)):
            named = Path(os.path.realpath(Path(launch.cwd, part.partition(":")[0] or part)))
            if any(place.is_relative_to(named) for place in (config, config.resolve())):
                return named
    return None
