"""Which config file applies."""

import os
from pathlib import Path
from typing import NamedTuple

from codemode.system import paths, privacy

PROJECT_FILES = ("mcp.json", ".mcp.json")


class FoundConfig(NamedTuple):
    path: Path
    # Named by the user, or their own: trusted without asking.
    named: bool
    # False while a project file could still appear and take over.
    settled: bool
    notices: tuple[str, ...] = ()
    # Nearer files that were passed over, each with one of the notices.
    skipped: tuple[Path, ...] = ()

    @property
    def named_but_missing(self) -> bool:
        """Whether a config was named that does not exist, which is likely a typo in its path."""
        return self.named and self.settled and not os.path.exists(self.path)


def canonical(path: str | os.PathLike[str]) -> Path:
    """Return the one canonical path of a config.

    The file's own name is not resolved: it may be a link, whose target can change while we watch it.
    """
    absolute = Path(path).expanduser().absolute()
    return absolute.parent.resolve() / absolute.name


class ConfigFinder:
    """Looks for the config from one folder, cheaply enough to do so before every request."""

    def __init__(self, named: str | os.PathLike[str] | None, folder: Path) -> None:
        named = named or os.environ.get("CODEMODE_CONFIG")
        self._found = FoundConfig(canonical(named), named=True, settled=True) if named else None
        self._candidates = [str(parent / name) for parent in (folder, *folder.parents) for name in PROJECT_FILES]

    def find(self) -> FoundConfig:
        """Return the named config, else the nearest safe project file, else the user's own."""
        if self._found and self._found.settled:
            return self._found
        skipped: dict[Path, str] = {}
        for candidate in self._candidates:
            if not os.path.isfile(candidate):
                continue
            path = canonical(candidate)
            reason = _why_unsafe(candidate)
            if reason and not (is_own(path) and acceptance_marker(path).exists()):
                step = "If you trust them, run `codemode trust`. Or name" if is_own(path) else "Name"
                skipped[path] = f"Skipped {candidate}: {reason}. {step} it with --config or CODEMODE_CONFIG to use it."
                continue
            is_users = path == canonical(paths.user_config())
            self._found = FoundConfig(path, is_users, True, tuple(skipped.values()), tuple(skipped))
            return self._found
        path = self._found.path if self._found else canonical(paths.user_config())
        self._found = FoundConfig(path, True, False, tuple(skipped.values()), tuple(skipped))
        return self._found


def acceptance_marker(config: Path) -> Path:
    """Return the path of the marker which says that the user accepts a config that others can write to."""
    return paths.state_folder() / "trust" / f"{paths.digest(config)}.shared.json"


def is_own(path: Path) -> bool:
    try:
        return privacy.is_mine_or_the_systems(path)
    except OSError:
        return False


def is_shared(path: Path) -> bool:
    """Return whether this file is the user's own, but others can write to it, so that it needs accepting."""
    return is_own(path) and _why_unsafe(str(path)) is not None


def find_config(named: str | os.PathLike[str] | None = None) -> FoundConfig:
    return ConfigFinder(named, working_folder()).find()


def working_folder() -> Path:
    try:
        return Path.cwd()
    except FileNotFoundError:
        return Path.home()


def _why_unsafe(path: str) -> str | None:
    """Say how another user could tamper with this file, or return None if none could."""
    try:
        if not privacy.is_mine_or_the_systems(path):
            return "it belongs to another user"
        if privacy.others_can_write(path):
            return "other users can write to it"
        if privacy.others_can_replace_files_in(os.path.dirname(path)):
            return "other users can write to its folder"
    except OSError as error:
        return error.strerror
    return None
