"""This process's variables, for the checks that every call makes."""

import os
import sys
from collections.abc import Mapping


def raw_environ() -> Mapping[bytes | str, bytes | str]:
    # Comparing the undecoded dict takes under a microsecond; going through os.environ takes a hundred.
    return os.environ._data  # type: ignore[attr-defined, no-any-return]  # noqa: SLF001


def raw_name(name: str) -> bytes | str:
    """The key that a variable has in `raw_environ`."""
    return name.upper() if sys.platform == "win32" else os.fsencode(name)
