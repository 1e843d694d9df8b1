"""This release's number, and how it compares with another's."""

import re

__version__ = "0.3.0"


def is_older(version: str, than: str) -> bool:
    """Compare by the leading numbers, so that 0.9.0 is older than 0.10.0, and 1.0rc1 no older than 1.0."""
    return _numbers(version) < _numbers(than)


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.split(r"[^0-9.]", version[:100])[0].split(".") if number]
