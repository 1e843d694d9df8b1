"""Sets up the processes that are ours alone: the daemon and the command line."""

import gc
import io
import sys


def start_quickly() -> None:
    # Imports make many objects and little garbage. At the usual threshold, collections take a fifth of their time.
    gc.set_threshold(50_000)
    # JupyterLab brings a package that builds a grammar for seconds when jsonschema is imported. We check no IRIs.
    sys.modules.setdefault("rfc3987_syntax", None)  # type: ignore[arg-type]


def allow_many_descriptors() -> None:
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        # The most that macOS allows.
        wanted = 10240 if hard == resource.RLIM_INFINITY else min(hard, 10240)
        if 0 <= soft < wanted:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def use_utf8_for_stdio() -> None:
    """On Windows, a pipe or file would get the system's code page, which lacks most letters, and CRLF."""
    if sys.platform == "win32":
        for stream in (sys.stdin, sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper) and not stream.isatty():
                # PowerShell may put a byte order mark in front of what it pipes.
                encoding, newline = ("utf-8-sig", None) if stream is sys.stdin else ("utf-8", "\n")
                stream.reconfigure(encoding=encoding, errors=stream.errors, newline=newline)
