"""Finds programs, and splits and quotes command lines as a person types them."""

import sys
from collections.abc import Iterable

if sys.platform == "win32":
    from codemode.system.windows.commands import (
        HOW_TO_MAKE_EXECUTABLE,
        SYSTEM_VARIABLES,
        find_program,
        is_path,
        quote,
        split,
        variable_name,
    )
else:
    from codemode.system.posix.commands import (
        HOW_TO_MAKE_EXECUTABLE,
        SYSTEM_VARIABLES,
        find_program,
        is_path,
        quote,
        split,
        variable_name,
    )

__all__ = [
    "HOW_TO_MAKE_EXECUTABLE",
    "SYSTEM_VARIABLES",
    "find_program",
    "is_path",
    "join",
    "quote",
    "split",
    "variable_name",
]


def join(words: Iterable[str]) -> str:
    """Join `words` into a command line that a person can paste into a terminal."""
    return " ".join(map(quote, words))
