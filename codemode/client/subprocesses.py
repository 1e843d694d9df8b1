"""Notices the calls of a process that was started inside a job or a plan, neither of which can cover them.

A child inherits only the environment. So that names a file for as long as a block is open, and the child marks it.
"""

import contextlib
import os
from pathlib import Path

from codemode.display import observer

_VARIABLE = "CODEMODE_OPEN_BLOCK"
_inherited = os.environ.get(_VARIABLE)
_open: list[str] = []


class Marker:
    """The file of one open block."""

    def __init__(self) -> None:
        import tempfile

        self._path = ""
        # Without it, only a notice is lost.
        with contextlib.suppress(OSError):
            descriptor, self._path = tempfile.mkstemp(prefix="codemode-block-")
            os.close(descriptor)
            _open.append(self._path)
            os.environ[_VARIABLE] = self._path

    def remove(self) -> bool:
        """Remove the marker, and return whether a child process made a call meanwhile."""
        if self._path not in _open:
            return False
        _open.remove(self._path)
        outer = _open[-1] if _open else _inherited
        if outer:
            os.environ[_VARIABLE] = outer
        else:
            os.environ.pop(_VARIABLE, None)
        with contextlib.suppress(OSError):
            was_marked = Path(self._path).stat().st_size > 0
            os.unlink(self._path)
            return was_marked
        return False


def note_uncovered_call() -> None:
    """Say, once, that this process is no part of the block in which its parent started it."""
    global _inherited
    if _inherited is None:
        return
    path, _inherited = _inherited, None
    # The file is gone once the block has ended.
    with contextlib.suppress(OSError), open(path, "r+b") as marker:
        marker.write(b"!")
        observer.current.notice(
            "This process was started inside a job or a plan, and is no part of it: its writes are sent at once, "
            "and are not remembered."
        )
