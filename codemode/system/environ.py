"""Gives fast access to this process's environment variables, which every call checks for changes."""

import os
import sys
from collections.abc import Mapping


def raw_environ() -> Mapping[bytes | str, bytes | str]:
    """Return the environment as Python stores it, without decoding it."""
    # Comparing the undecoded dict takes under a microsecond; going through os.environ takes a hundred.
    undecoded: Mapping[bytes | str, bytes | str] | None = getattr(os.environ, "_data", None)
    if undecoded is None:
        return {raw_name(name): value for name, value in os.environ.items()}
    return undecoded


def raw_name(name: str) -> bytes | str:
    """Return the key that the variable `name` has in `raw_environ`."""
    return name.upper() if sys.platform == "win32" else os.fsencode(name)
