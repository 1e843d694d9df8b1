"""The spelling rules shared by servers, tools, parameters, attributes and options."""

import keyword
import re
from collections.abc import Collection

RESERVED_ON_MCP = ("list", "reload", "server")
RESERVED_ON_SERVER = ("name", "tools", "call")
_NOT_ALPHANUMERIC = re.compile(r"[\W_]+")
_WORD_START = re.compile(r"(?<=[a-z0-9])(?=[A-Z])")
# Comparing two names takes up to the cube of their length.
_MAX_COMPARED_CHARS = 100
_MAX_COMPARED_NAMES = 100


class AmbiguousNameError(LookupError):
    def __init__(self, spelling: str, names: list[str]) -> None:
        super().__init__(f"`{spelling}` could mean {' or '.join(f'`{name}`' for name in names)}")


def fold(name: str) -> str:
    """Reduce a name to lower-case letters and digits, which all its spellings have in common."""
    return _NOT_ALPHANUMERIC.sub("", name).lower()


def snake_case(name: str) -> str:
    return _WORD_START.sub("_", name).lower()


def camel_case(name: str) -> str:
    return re.sub(r"_([a-z])", lambda match: match[1].upper(), name)


def resolve(spelling: str, names: Collection[str]) -> str | None:
    """Return the name that `spelling` means: itself, or the only one that folds alike. None if there is none.

    Raises AmbiguousNameError if several fold alike.
    """
    if spelling in names:
        return spelling
    folded = fold(spelling)
    matches = [name for name in names if fold(name) == folded] if folded else []
    if len(matches) > 1:
        raise AmbiguousNameError(spelling, matches)
    return matches[0] if matches else None


def identifiers(names: Collection[str], reserved: Collection[str] = ()) -> dict[str, str | None]:
    """Map each name to the Python identifier that resolves to it, or to None if only `[...]` reaches it."""
    folds: dict[str, int] = {}
    for name in names:
        folds[fold(name)] = folds.get(fold(name), 0) + 1

    def usable(word: str) -> bool:
        return word.isidentifier() and not keyword.iskeyword(word) and word not in reserved

    def identifier(name: str) -> str | None:
        if usable(name):
            return name
        word = re.sub(r"\W+", "_", name).strip("_")
        if word[:1].isdigit():
            word = f"_{word}"
        elif not usable(word):
            word = f"{word}_"
        return word if usable(word) and fold(name) and folds[fold(name)] == 1 else None

    return {name: identifier(name) for name in names}


def is_hook(word: str) -> bool:
    """Return whether this is a name that IPython, pickle and others probe for.

    `_2fa` is not: it is how `2fa` is spelt.
    """
    return word.startswith("_") and not word[1:2].isdigit()


def attributes(names: Collection[str], reserved: Collection[str]) -> dict[str, str]:
    """Map each server's or tool's name to its spelling after a dot, for those that have one."""
    return {name: word for name, word in identifiers(names, reserved).items() if word and not is_hook(word)}


def near(spelling: str, names: Collection[str]) -> list[str]:
    """Return the few names that `spelling` may be a typo for, nearest first."""
    import difflib
    import heapq

    word = fold(spelling)
    if len(word) > _MAX_COMPARED_CHARS:
        return []
    folds = ((fold(name), name) for name in names)
    by_fold = {folded: name for folded, name in folds if len(folded) <= 2 * len(word)}
    matcher = difflib.SequenceMatcher(b=word)

    def shared_letters(other: str) -> float:
        matcher.set_seq1(other)
        return matcher.quick_ratio()

    likely = heapq.nlargest(_MAX_COMPARED_NAMES, by_fold, key=shared_letters)
    return [by_fold[match] for match in difflib.get_close_matches(word, likely, n=3, cutoff=0.7)]


def suggestion(spelling: str, names: Collection[str]) -> str:
    """Return a sentence, with a leading space, that suggests near names; or nothing."""
    word = spelling.lower()
    # Servers often put their own name before each tool's, as in `git_log`.
    matches = (
        near(spelling, names) or [known for known in names if word in _NOT_ALPHANUMERIC.split(snake_case(known))][:3]
    )
    return f" Did you mean {' or '.join(f'`{name}`' for name in matches)}?" if matches else ""
