"""The name of a server that a client connects by its command or URL."""

import contextlib
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from codemode.config.models import ServerEntry

_RUNNERS = frozenset({"uvx", "npx", "bunx"})
_PACKAGE = re.compile(r"(?:@[\w.-]+/)?([A-Za-z][\w.-]*)(?:(?:@|==)[\w.]+)?")


def name_for(entry: dict[str, Any], taken: Collection[str]) -> str:
    """Derive an unused name from the program or the URL's host. Other arguments and paths may hold secrets."""
    stem = ""
    with contextlib.suppress(ValueError, TypeError):
        source = urlsplit(entry["url"]).hostname if "url" in entry else _program(entry)
        stem = re.sub(r"\W+", "_", source or "").strip("_")
    stem = stem if stem[:1].isalpha() else "server"
    candidates = (stem, *(f"{stem}_{number}" for number in range(2, len(taken) + 2)))
    return next(name for name in candidates if name not in taken)


def origin_of(entry: ServerEntry) -> str | None:
    """Return the package that a runner starts, or the host of a URL."""
    if entry.url:
        with contextlib.suppress(ValueError):
            return urlsplit(entry.url).hostname
    elif entry.command and _program_name(entry.command) in _RUNNERS:
        program = _program({"command": entry.command, "args": entry.args})
        return None if program in _RUNNERS else program
    return None


def _program_name(command: str) -> str:
    return re.sub(r"(?i)\.(exe|cmd|bat)$", "", Path(command).name)


def _program(entry: dict[str, Any]) -> str:
    """Name the program that an entry runs. For a runner such as `uvx`, that is the package which follows it."""
    command, *args = str(entry["command"]).split() + list(map(str, entry.get("args", ())))
    if _program_name(command) == "cmd" and args[1:] and args[0].lower() == "/c":
        command, *args = args[1:]
    program, first = _program_name(command), next((arg for arg in args if arg not in ("-y", "--yes")), "")
    package = _PACKAGE.fullmatch(first) if program in _RUNNERS else None
    return package[1] if package else program
