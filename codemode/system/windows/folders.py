"""Opens and replaces files by their paths.

Windows has no sandbox, so a cell that replaced a folder with a link would gain no rights by it.
"""

import errno
import os
import sys
import time
from pathlib import Path

assert sys.platform == "win32"

from codemode.system.windows.privacy import create_file

_READER_WAIT_S = 2.0


def open_plain_file(path: str, flags: int) -> int:
    if os.path.islink(path):
        raise OSError(errno.ELOOP, "It is a link", path)
    return os.open(path, flags)


def replace_file(source: Path, target: Path) -> None:
    # Windows refuses while another process, such as a reader or a virus scanner, has either file open.
    deadline = time.monotonic() + _READER_WAIT_S
    while True:
        try:
            source.replace(target)
        except PermissionError:
            if time.monotonic() >= deadline:
                raise
            time.sleep(0.01)
        else:
            return


class OpenFolder:
    def __init__(self, path: Path) -> None:
        self._path = path.resolve(strict=True)

    def open(self, name: str, flags: int) -> int:
        path = self._path / name
        if flags & os.O_EXCL:
            return create_file(path)
        return open_plain_file(str(path), flags)

    def replace(self, source: str, target: str) -> None:
        replace_file(self._path / source, self._path / target)

    def unlink(self, name: str) -> None:
        (self._path / name).unlink()

    def close(self) -> None:
        """Nothing is held open."""
