"""A sandboxed cell may swap a file, or a folder above it, for a link. These are not misled by that."""

import os
import sys
from pathlib import Path

assert sys.platform != "win32"

_PLAIN = os.O_NOFOLLOW | os.O_NONBLOCK


def open_plain_file(path: str, flags: int) -> int:
    """An `opener` that follows no link, and does not wait for a named pipe."""
    return os.open(path, flags | _PLAIN)


def replace_file(source: Path, target: Path) -> None:
    """Rename `source` over `target`, in one step."""
    source.replace(target)


class OpenFolder:
    """The folder that was at `path` when this was made."""

    def __init__(self, path: Path) -> None:
        self._descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)

    def open(self, name: str, flags: int) -> int:
        """An `opener`, like `open_plain_file`. A new file is private."""
        return os.open(name, flags | _PLAIN, 0o600, dir_fd=self._descriptor)

    def replace(self, source: str, target: str) -> None:
        os.replace(source, target, src_dir_fd=self._descriptor, dst_dir_fd=self._descriptor)

    def unlink(self, name: str) -> None:
        os.unlink(name, dir_fd=self._descriptor)

    def close(self) -> None:
        os.close(self._descriptor)
