"""Programs and words, as a POSIX shell has them."""

import os
import shlex
import shutil
import sys

assert sys.platform != "win32"

HOW_TO_MAKE_EXECUTABLE = "Run `chmod +x` on it, or name its interpreter"
# What programs need from the environment on this system alone.
SYSTEM_VARIABLES: tuple[str, ...] = ()


def variable_name(name: str) -> str:
    """The spelling that a variable has in `os.environ`."""
    return name


def is_path(command: str) -> bool:
    """Whether `command` says where its program is, and so is not looked for on PATH."""
    return "/" in command


def find_program(command: str | os.PathLike[str], search_path: str | None = None) -> str | None:
    """The file that `command` would run. `search_path` is this process's PATH by default."""
    return shutil.which(os.fspath(command), path=search_path)


def split(line: str, *, comments: bool = False) -> list[str]:
    """The words of a command line. Raises ValueError if a quote is not closed."""
    return shlex.split(line, comments=comments)


def quote(word: str) -> str:
    """Write `word` for a person to paste into a terminal, or after `%codemode`."""
    return shlex.quote(word)
