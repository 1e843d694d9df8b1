"""Which of the host's folders a sandbox sees, and which it must never see."""

from __future__ import annotations

import contextlib
import importlib.util
import os
import re
import site
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from codemode.base.names import fold
from codemode.config.document import load_document
from codemode.config.launch import project_folder
from codemode.config.placeholders import Expander
from codemode.config.read import read_config
from codemode.errors import McpConfigError
from codemode.system import paths

PROGRAM_FOLDERS = ("bin", "sbin", "lib", "lib32", "lib64", "libexec")
_SYSTEM_FILES = ("/etc/ld.so.cache", "/etc/alternatives", "/etc/localtime", "/etc/fonts", "/etc/mime.types")
_MAX_LINKS = 40
_FILE_PLACEHOLDER = re.compile(r"\{file:([^{}]+)\}")


def route(path: Path) -> list[Path]:
    """Return every place that is looked at on the way to `path`, links included. The last is where it leads."""
    visited, here, links = [Path("/")], Path("/"), 0
    ahead = list(path.absolute().parts)
    while ahead and links < _MAX_LINKS:
        part = ahead.pop(0)
        here = here.parent if part == ".." else here / part
        visited.append(here)
        if os.path.islink(here):
            ahead, here, links = [*here.readlink().parts, *ahead], here.parent, links + 1
    return visited


def package_folders() -> list[Path]:
    """Return the folders of our packages.

    Not their parent: in an editable install that is a project, with its config.
    """
    specs = [importlib.util.find_spec(name) for name in ("codemode", "codemode_kernel")]
    return [Path(spec.origin).parent for spec in specs if spec and spec.origin]


def system_folders() -> set[Path]:
    """Return the folders that the system's own programs need in order to run."""
    folders = {Path(prefix, name) for prefix in ("/", "/usr", "/usr/local") for name in PROGRAM_FOLDERS}
    return folders | {Path("/usr/share"), *map(Path, _SYSTEM_FILES)}


def outermost(wanted: Iterable[Path]) -> list[Path]:
    """Keep the paths that exist, both as given and resolved, without those that lie inside another."""
    present = {spelling for path in wanted if os.path.exists(path) for spelling in (path, path.resolve())}
    return sorted(path for path in present if not any(parent in present for parent in path.parents))


def runtime_folders() -> list[Path]:
    """Return the folders that Python and the system's programs need in order to run, outermost first."""
    prefixes = {Path(prefix) for prefix in (sys.prefix, sys.base_prefix)}
    prefixes |= {step.parent.parent for step in route(Path(sys.executable)) if step.parent.name == "bin"}
    wanted = {prefix / name for prefix in prefixes for name in PROGRAM_FOLDERS}
    wanted |= {*system_folders(), Path(sys.prefix, "pyvenv.cfg"), *package_folders()}
    wanted |= {Path(entry) for entry in sys.path if entry.endswith(("site-packages", "dist-packages"))}
    wanted |= {Path(entry) for entry in site.getsitepackages()}
    # The home's own bin and lib are no part of Python, even where a link to the interpreter lies in them.
    wanted -= {
        Path.home() / ".local" / name for name in PROGRAM_FOLDERS if Path.home() / ".local" != Path(sys.base_prefix)
    }
    return outermost(wanted)


def _secret_files(node: Any, depth: int = 0) -> Iterator[str]:
    """Yield the files that the raw document takes values from: a disabled or broken entry's secrets are as real
    as any.
    """
    if isinstance(node, str):
        yield from _FILE_PLACEHOLDER.findall(node)
    for item in node if isinstance(node, list) and depth < 8 else ():
        yield from _secret_files(item, depth + 1)
    for key, value in node.items() if isinstance(node, Mapping) and depth < 8 else ():
        if fold(str(key)) == "envfile" and isinstance(value, str):
            yield value
        yield from _secret_files(value, depth + 1)


def state_paths() -> dict[Path, str]:
    """Return the paths that nothing in a sandbox may reach, each with a description."""
    return {
        paths.state_folder(): "codemode's secrets, tokens and state",
        paths.short_socket_folder(): "codemode's sockets",
    }


def protected_paths(config: Path, private_servers: Mapping[str, Any]) -> dict[Path, str]:
    """Return the paths that no cell may read or change, each with a description."""
    extended: list[Path] = []
    # The daemon reports a wrong config, and keeps to the last good one, whose files we have seen.
    with contextlib.suppress(McpConfigError):
        read_config(config, extended.append)
    protected = {config: "the config", paths.user_config(): "your own config", **state_paths()}
    for file in (config, *extended):
        protected.setdefault(file, "a file that the config extends")
        try:
            document = load_document(file)
            data = document.parse() if document else {}
        except McpConfigError:
            data = {}
        folder = project_folder(file)
        for spelt in (*_secret_files(data), *_secret_files(private_servers if file == config else {})):
            # Where this fails, the daemon cannot tell which file is meant either.
            with contextlib.suppress(McpConfigError):
                named = Expander("", folder, os.environ, lambda name: None).path(spelt, "envFile")
                protected[folder / named] = "an env file of the config"
    return protected


def refuse_exposure(role: str, folders: Iterable[Path], protected: Mapping[Path, str]) -> None:
    """Raise if a mount would hold a protected path. A mask over it would vanish when an editor saves by rename."""
    routes = {path: route(path) for path in protected}
    for folder in folders:
        real = folder.resolve()
        for path, steps in routes.items():
            if real in steps or real.is_relative_to(steps[-1]):
                raise McpConfigError(
                    f"The sandbox's {role} {folder} would expose {protected[path]} ({path}). "
                    "Choose a folder that holds none of it, such as a subfolder made for the purpose."
                )
