"""Finds programs, and splits and quotes words, as a POSIX shell does."""

import os
import shlex
import shutil
import sys

assert sys.platform != "win32"

HOW_TO_MAKE_EXECUTABLE = "Run `chmod +x` on it, or name its interpreter"
# The variables that a server needs on this system, beyond those that it gets everywhere.
SYSTEM_VARIABLES: tuple[str, ...] = ()


def variable_name(name: str) -> str:
    """Return the spelling that the variable `name` has in `os.environ`."""
    return name


def is_path(command: str) -> bool:
    """Return whether `command` is a path, and so is not looked for on PATH."""
    return "/" in command


def find_program(command: str | os.PathLike[str], search_path: str | None = None) -> str | None:
    """Return the file that `command` would run, or None. `search_path` is this process's PATH by default."""
    return shutil.which(os.fspath(command), path=search_path)


def split(line: str, *, comments: bool = False) -> list[str]:
    """Split a command line into words. Raises ValueError if a quote is not closed."""
    return shlex.split(line, comments=comments)


def quote(word: str) -> str:
    """Quote `word` so that a person can paste it into a terminal, or after `%codemode`."""
    return shlex.quote(word)
