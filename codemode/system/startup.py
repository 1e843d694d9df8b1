"""Applies process-wide settings. Only the daemon and the command line use it, never a user's own process."""

import errno
import gc
import io
import sys
from typing import Any


def start_quickly() -> None:
    """Make the imports that follow faster."""
    # Imports make many objects and little garbage. At the usual threshold, collections take a fifth of their time.
    gc.set_threshold(50_000)
    # JupyterLab brings a package that builds a grammar for seconds when jsonschema is imported. We check no IRIs.
    sys.modules.setdefault("rfc3987_syntax", None)  # type: ignore[arg-type]


def allow_many_descriptors() -> None:
    """Raise the limit on open files, which is only 256 by default on macOS."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        # This is macOS's OPEN_MAX. Some of its versions refuse more.
        wanted = 10240 if hard == resource.RLIM_INFINITY else min(hard, 10240)
        if 0 <= soft < wanted:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def standardize_stdio() -> None:
    """Make redirected streams behave on Windows as elsewhere: UTF-8, plain line feeds, and BrokenPipeError."""
    if sys.platform != "win32":
        return
    if isinstance(sys.stdin, io.TextIOWrapper) and not sys.stdin.isatty():
        # PowerShell may put a byte order mark in front of what it pipes.
        sys.stdin.reconfigure(encoding="utf-8-sig", errors=sys.stdin.errors)
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if isinstance(stream, io.TextIOWrapper) and not stream.isatty():
            binary = io.BufferedWriter(_Output(stream.fileno(), "w", closefd=False))
            is_eager = stream.line_buffering or stream.write_through
            setattr(sys, name, io.TextIOWrapper(binary, "utf-8", stream.errors, "\n", line_buffering=is_eager))


class _Output(io.FileIO):
    """A file that raises BrokenPipeError when its reader has closed the pipe."""

    def write(self, data: Any, /) -> int:
        try:
            return super().write(data)
        except OSError as error:
            # Windows' C library reports a closed pipe as EINVAL.
            if error.errno == errno.EINVAL:
                raise BrokenPipeError(errno.EPIPE, "Broken pipe") from error
            raise
