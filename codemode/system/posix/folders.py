"""Opens files without following symbolic links.

A sandboxed cell may replace a file, or a folder above it, with a link to something outside the sandbox.
"""

import os
import sys
from pathlib import Path

assert sys.platform != "win32"

_PLAIN = os.O_NOFOLLOW | os.O_NONBLOCK


def open_plain_file(path: str, flags: int) -> int:
    """Open `path` without following a link or waiting for a named pipe. Pass this to `open` as its `opener`."""
    return os.open(path, flags | _PLAIN)


def replace_file(source: Path, target: Path) -> None:
    """Rename `source` over `target`, in one step."""
    source.replace(target)


class OpenFolder:
    """A handle to a folder, which keeps referring to that folder even if its path is later replaced."""

    def __init__(self, path: Path) -> None:
        self._descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)

    def open(self, name: str, flags: int) -> int:
        """Open the file `name` in this folder, as `open_plain_file` does. A new file is private."""
        return os.open(name, flags | _PLAIN, 0o600, dir_fd=self._descriptor)

    def replace(self, source: str, target: str) -> None:
        os.replace(source, target, src_dir_fd=self._descriptor, dst_dir_fd=self._descriptor)

    def unlink(self, name: str) -> None:
        os.unlink(name, dir_fd=self._descriptor)

    def close(self) -> None:
        os.close(self._descriptor)
