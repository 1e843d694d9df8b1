"""This process's variables, for the checks that every call makes."""

import os
import sys
from collections.abc import Mapping


def raw_environ() -> Mapping[bytes | str, bytes | str]:
    # Comparing the undecoded dict takes under a microsecond; going through os.environ takes a hundred.
    undecoded: Mapping[bytes | str, bytes | str] | None = getattr(os.environ, "_data", None)
    return {raw_name(name): value for name, value in os.environ.items()} if undecoded is None else undecoded


def raw_name(name: str) -> bytes | str:
    """The key that a variable has in `raw_environ`."""
    return name.upper() if sys.platform == "win32" else os.fsencode(name)
