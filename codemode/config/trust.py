"""Which found configs the user has allowed to start programs. One small file for each, so writers need no lock."""

import json
from pathlib import Path

from codemode.config.find import FoundConfig, acceptance_marker, canonical, is_shared
from codemode.errors import McpConfigError, McpPermissionError
from codemode.system import commands, paths, privacy
from codemode.system.files import write_atomically

FORMAT = 1
SHARED = f"Other users can write to it or to its folder, and so you trust them too. {privacy.HOW_TO_UNSHARE}"


def _marker(config: Path) -> Path:
    return paths.state_folder() / "trust" / f"{paths.digest(config)}.json"


def is_trusted(config: Path) -> bool:
    """Return whether `codemode trust` has left its marker for this config."""
    try:
        return bool(json.loads(_marker(config).read_bytes()) == {"format": FORMAT, "path": str(config)})
    except (OSError, ValueError):
        return False


def is_users_or_trusted(config: Path) -> bool:
    return config == canonical(paths.user_config()) or is_trusted(config)


def needs_trust(found: FoundConfig) -> bool:
    return not (found.named or is_trusted(found.path))


def distrust(config: Path, server: str | None = None, *, inherited: bool = False) -> McpPermissionError:
    """Build the error for a config that is not trusted yet, with the command that trusts it."""
    command = f"codemode trust {commands.quote(str(config))}" if inherited else "codemode trust"
    return McpPermissionError(
        f"{config} is not trusted yet, and could run any command. Read it, then run `{command}` "
        f"(in a notebook, `%{command}`).",
        server=server,
    )


def trust(config: Path) -> None:
    """Record that `config`, a path from `find.canonical`, may start programs."""
    try:
        paths.private_folder(paths.state_folder())
        for marker in (_marker(config), *([acceptance_marker(config)] if is_shared(config) else [])):
            write_atomically(marker, json.dumps({"format": FORMAT, "path": str(config)}).encode())
    except OSError as error:
        raise McpConfigError(
            f"Could not record your trust in {paths.state_folder()}: {error.strerror}. "
            "Make that folder writable, or name the file with --config."
        ) from error
