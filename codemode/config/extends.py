"""Lays a config over those that it extends. It may add servers and restrictions, and never lifts a restriction."""

import os
from collections.abc import Callable
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TypeVar

from codemode.config.find import canonical
from codemode.config.launch import project_folder
from codemode.config.models import (
    Broken,
    Config,
    Confinement,
    InheritedFilter,
    InheritedProfile,
    Profile,
    Sandbox,
    ServerEntry,
    Settings,
    ToolFilter,
)
from codemode.config.placeholders import Expander
from codemode.config.rates import Rate
from codemode.config.trust import is_users_or_trusted
from codemode.errors import McpConfigError
from codemode.system import paths

T = TypeVar("T")
USER = "user"
# All that an entry needs in order to narrow an inherited server.
RESTRICTING_KEYS = {"disabled", "tools", "labels", "pin", "rateLimit", "maxConcurrent"}


def read_extended(path: Path, read_file: Callable[[Path], Config | None], on_file: Callable[[Path], object]) -> Config:
    """Read `path`, and every file that it extends, each once and before those that extend it."""
    own = read_file(path) or Config()
    if not own.settings.extends:
        return own
    layers: dict[str, tuple[Path, Config]] = {}

    def visit(file: Path, config: Config, chain: tuple[str, ...]) -> None:
        chain = (*chain, os.path.realpath(file))
        for spelt in config.settings.extends:
            other = _locate(spelt, file)
            real = os.path.realpath(other)
            if real in chain and not (spelt == USER and real == chain[-1]):
                raise McpConfigError(f"{file} extends {other}, which leads back to it. Remove one `extends`.")
            if real not in layers and real not in chain:
                on_file(other)
                # Having no config of your own is no fault. Going on without any other would drop its restrictions.
                inherited = read_file(other)
                if inherited is None and spelt != USER:
                    raise McpConfigError(f"{file} extends {other}, which does not exist. Correct `extends`.")
                visit(other, _as_inherited(other, inherited or Config()), chain)
        layers[chain[-1]] = file, config

    visit(path, own, ())
    merged = Config()
    for file, config in layers.values():
        merged = _over(merged, config, file)
    return merged


def _locate(spelt: str, file: Path) -> Path:
    """Resolve an `extends` value, as written in `file`, to the path of a config."""
    if spelt == USER:
        return canonical(paths.user_config())
    if "${" in spelt:
        raise McpConfigError(
            f"`extends` in {file} takes no placeholder. Write {spelt} from that file's folder, or `~`."
        )
    return canonical(project_folder(file) / os.path.expanduser(spelt))


def _as_inherited(file: Path, config: Config) -> Config:
    """Prepare an extended file's config: name the file in its notices, and resolve its sandbox's folders from there."""
    folder, sandbox = project_folder(file), config.settings.sandbox
    readable = []
    for spelt in sandbox.read if is_users_or_trusted(file) else ():
        try:
            readable.append(str(folder / Expander("", folder, os.environ, lambda name: None).path(spelt, "read")))
        except McpConfigError:
            readable.append(spelt)  # It fails again, and by name, for whoever builds a sandbox.
    settings = config.settings.model_copy(update={"sandbox": sandbox.model_copy(update={"read": readable})})
    notices = [notice if str(file) in notice else f"In {file}: {notice}" for notice in config.notices]
    return replace(config, settings=settings, notices=notices)


def _over(below: Config, above: Config, file: Path) -> Config:
    """Merge the config of `file` over the one that it inherits. Inherited restrictions all stay."""
    servers, sources, notices = dict(below.servers), dict(below.sources), [*below.notices, *above.notices]
    for name, entry in above.servers.items():
        inherited = servers.get(name)
        if isinstance(inherited, Broken):
            continue  # Its restrictions cannot be told.
        narrowing = above.narrowings.get(name)
        if inherited and narrowing:
            servers[name] = _restricted(inherited, narrowing)
            continue
        servers[name], sources[name] = entry, file
        if inherited and isinstance(entry, ServerEntry):
            servers[name] = replaced = _replacement(entry, inherited, below.sources[name])
            if replaced != entry and isinstance(replaced, ServerEntry):
                notices.append(f"Server `{name}` keeps the restrictions that it has in {below.sources[name]}.")
    settings = _settings(below.settings, above.settings)
    if lost := [
        command for command in above.settings.allow_commands or () if command not in (settings.allow_commands or ())
    ]:
        notices.append(f"`allowCommands` in {file} cannot add {', '.join(lost)} to the list that it inherits.")
    return Config(servers, settings, notices, sources=sources)


def _replacement(entry: ServerEntry, inherited: ServerEntry, source: Path) -> ServerEntry | Broken:
    """Return `entry` with the restrictions of the inherited server that it replaces.

    Broken if it would lift a sandbox.
    """
    # To call a tool read-only exempts it from guards, so both must agree.
    read_only = entry.tools.read_only
    if inherited.effect != "read_only":
        read_only = _common(["*"] if entry.effect == "read_only" else read_only, inherited.tools.read_only)
    if inherited.runs == "sandbox" and (entry.runs != "sandbox" or entry.sandbox not in (None, Confinement())):
        # Its paths start in another folder, so the two cannot be compared.
        return Broken(
            f"{source} has a sandboxed server of this name. An entry in its place must be sandboxed too, and can grant "
            "nothing. Give yours another name.",
            entry.transport,
        )
    merged = _restricted(entry, inherited)
    # "unguarded" is the default, and the stricter value: no tool is taken to be read-only.
    effect = entry.effect if inherited.effect == "read_only" else "unguarded"
    return merged.model_copy(
        update={"effect": effect, "tools": merged.tools.model_copy(update={"read_only": read_only})}
    )


def _restricted(entry: ServerEntry, by: ServerEntry) -> ServerEntry:
    """Return `entry` with the restrictions of `by` added: for each limit, the stricter."""
    lists = _union(entry.tools.allow_lists, by.tools.allow_lists)
    tools = ToolFilter(
        allow=lists[0] if lists else None, deny=_union(entry.tools.deny, by.tools.deny), read_only=entry.tools.read_only
    )
    if beneath := lists[1:]:
        tools = InheritedFilter(**dict(tools), beneath=beneath)
    rates = [rate for rate in (entry.rate_limit, by.rate_limit) if rate]
    return entry.model_copy(
        update={
            "tools": tools,
            "disabled": entry.disabled or by.disabled,
            "pin": entry.pin or by.pin,
            "labels": _union(entry.labels, by.labels),
            "max_concurrent": _least(entry.max_concurrent, by.max_concurrent),
            "rate_limit": min(rates, key=_per_second, default=None),
        }
    )


def _per_second(text: str) -> float:
    rate = Rate.read(text)
    return rate.calls / rate.period_s


def _settings(below: Settings, above: Settings) -> Settings:
    """Merge two files' settings, keeping only the commands that both allow, and the lower of each limit."""
    lists = [commands for commands in (above.allow_commands, below.allow_commands) if commands is not None]
    profiles = below.profiles | {
        name: _profile(below.profiles[name], own) if name in below.profiles else own
        for name, own in above.profiles.items()
    }
    sandbox = Sandbox(
        read=_union(below.sandbox.read, above.sandbox.read),
        memory_mb=_least(below.sandbox.memory_mb, above.sandbox.memory_mb),
        max_processes=_least(below.sandbox.max_processes, above.sandbox.max_processes),
    )
    allowed = [command for command in lists[0] if command in lists[-1]] if lists else None
    return above.model_copy(update={"allow_commands": allowed, "profiles": profiles, "sandbox": sandbox})


def _profile(below: Profile | Broken, above: Profile | Broken) -> Profile | Broken:
    """Merge two profiles of one name, so that a tool must be in both, and all guards apply."""
    if isinstance(below, Broken) or isinstance(above, Broken):
        return below if isinstance(below, Broken) else above
    # One that gives only guards leaves the tools as they are.
    first, *rest = [*(above.layers if "tools" in above.model_fields_set else []), *below.layers]
    return InheritedProfile(tools=first, beneath=rest, guards=[*below.guards, *above.guards])


def _common(ours: list[str], theirs: list[str]) -> list[str]:
    """Return the patterns of either list that the other surely covers."""

    def within(patterns: list[str], wider: list[str]) -> list[str]:
        # `a?` matches the text `a*`, and is not wider than it.
        plain = [pattern for pattern in wider if not set(pattern) & set("?[")]
        return [
            pattern for pattern in patterns if pattern in wider or any(fnmatchcase(pattern, other) for other in plain)
        ]

    return _union(within(ours, theirs), within(theirs, ours))


def _union(first: list[T], second: list[T]) -> list[T]:
    """Join two lists in order, without repeats. An item is a text, or a list of texts."""
    by_value = {repr(item): item for item in (*first, *second)}
    return list(by_value.values())


def _least(*limits: int | None) -> int | None:
    return min((limit for limit in limits if limit is not None), default=None)
