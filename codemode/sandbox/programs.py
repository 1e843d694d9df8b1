"""Which of the host's files a server's program needs in order to start."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from codemode.sandbox.exposure import PROGRAM_FOLDERS, route

# These have a `bin` for many programs, and are the installation of none.
_IN_HOME = ("", ".local", ".cargo")
_MAX_INTERPRETERS = 4


def with_interpreters(program: Path, search_path: str) -> list[Path]:
    """Return the program, and those that its first line has it run by."""
    chain = [program]
    while len(chain) <= _MAX_INTERPRETERS:
        found = _interpreter(chain[-1], search_path)
        if not found:
            break
        chain.append(Path(found))
    return chain


def _interpreter(script: Path, search_path: str) -> str | None:
    """Return the program that a script's `#!` line names, looking through `env`; or None."""
    try:
        with script.open("rb") as file:
            line = file.readline(256)
    except OSError:
        return None
    words = os.fsdecode(line[2:]).split() if line.startswith(b"#!") else []
    if words and os.path.basename(words[0]) == "env":
        words = [word for word in words[1:] if not word.startswith("-") and "=" not in word]
    return shutil.which(words[0], path=search_path) if words else None


def installation(program: Path) -> Iterator[Path]:
    """Yield the program's file, and the `bin` and `lib` of each prefix on the way to it, such as a
    virtual environment.
    """
    yield program.resolve()
    # uvx only starts the uv beside it.
    if program.name == "uvx":
        yield program.resolve().with_name("uv")
    homes = {Path.home() / name for name in _IN_HOME}
    for prefix in {step.parent.parent for step in route(program) if step.parent.name == "bin"} - homes:
        yield from (prefix / name for name in (*PROGRAM_FOLDERS, "pyvenv.cfg"))
