"""Translates pywin32's errors into the OSError that the rest of codemode handles."""

import contextlib
import sys
from collections.abc import Iterator

assert sys.platform == "win32"

import pywintypes


@contextlib.contextmanager
def as_os_errors(path: object = None) -> Iterator[None]:
    """Raise pywin32's errors in the block as the matching subclass of OSError, with `path` as its file name."""
    try:
        yield
    except pywintypes.error as error:
        name = None if path is None else str(path)
        raise OSError(0, error.strerror.rstrip("."), name, error.winerror) from None
