"""Tells which literal values in an entry are probably secrets, for masking them and for moving them out."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from urllib.parse import unquote

from codemode.base.names import snake_case

_SECRET_NAME = re.compile(
    r"token|secret|passw|passphrase|credential|apikey|accesskey|authorization|cookie"
    r"|(?<![a-z])(keys?|pat|pass|pwd|auth|sig|signature|bearer|jwt|session)(?![a-z])"
)
# TOKEN_FILE and AUTH_MODE say something about a secret without being one.
_ABOUT_A_SECRET = re.compile(r"(?<![a-z])(file|path|dir|url|uri|endpoint|mode|type|method|name|header|enabled)$")
_AN_AMOUNT = re.compile(r"(?<![a-z])(max|min|tokens|limit|budget|count|size|ttl|timeout|seconds|ms)(?![a-z])")
_RANDOM_RUN = re.compile(r"(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z0-9]{16,}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_ONE_WORD = re.compile(r"[\w.+=:-]+")
_SCHEME = re.compile(r"(?i)(?:bearer|basic|token|apikey)\s+(\S+)")
_URL = re.compile(
    r"[A-Za-z][\w+.-]{0,30}://(?:(?P<user>[^/?#\s]*)@)?[^/?#\s]*(?P<path>[^?#\s]*)(?:\?(?P<query>[^#\s]*))?"
)
_SWITCHES = frozenset(
    {"true", "false", "none", "null", "auto", "default", "required", "optional", "disabled", "enabled"}
)
_SHORTEST_NAMED = 4
_SHORTEST_UNNAMED = 8
_SHORTEST_DISTINCTIVE_WORD = 12
_SHORTEST_TOKEN = 20


def is_secret_name(name: str) -> bool:
    words = snake_case(name)
    return bool(_SECRET_NAME.search(words)) and not _ABOUT_A_SECRET.search(words)


def _looks_random(value: str) -> bool:
    return bool(_ONE_WORD.fullmatch(value) and _RANDOM_RUN.search(value))


def _is_path(value: str) -> bool:
    # Base64 can start with a slash too.
    return value.startswith(("/", "~/", "./", "../")) and not re.fullmatch(
        r"/(?=.*[A-Z])(?=.*\d)[A-Za-z0-9+/]{30,}=*", value
    )


def could_be_secret(value: str) -> bool:
    """Return whether a value of unknown purpose is worth masking. Masking "debug" or a folder would garble messages."""
    return len(value) >= _SHORTEST_UNNAMED and value.lower() not in _SWITCHES and not _is_path(value)


def is_distinctive(value: str) -> bool:
    """Return whether a value is unlikely to turn up in data by chance, as the password "postgres" would."""
    is_plain_word = value.isalpha() and value.islower()
    return len(value) >= (_SHORTEST_DISTINCTIVE_WORD if is_plain_word else _SHORTEST_UNNAMED)


def in_setting(name: str, value: str) -> Iterator[str]:
    """Yield the secrets in one variable, header or option."""
    if _URL.search(value):
        yield from in_urls(value)
    elif scheme := _SCHEME.fullmatch(value.strip()):
        yield scheme[1]
    elif _looks_random(value) or (
        is_secret_name(name)
        and len(value) >= _SHORTEST_NAMED
        and value.lower() not in _SWITCHES
        and not _is_path(value)
        and not _is_amount(name, value)
    ):
        yield value


def _is_amount(name: str, value: str) -> bool:
    """Return whether the value is a quantity, as in MAX_TOKENS=4096 but not in API_KEY=123456."""
    return value.isdigit() and len(value) < _SHORTEST_UNNAMED and bool(_AN_AMOUNT.search(snake_case(name)))


def is_address(value: str) -> bool:
    return bool(_URL.fullmatch(value))


def _is_token(user: str) -> bool:
    """Return whether a URL's user is a token, as some services take one in that place."""
    return _looks_random(user) or len(user) >= _SHORTEST_TOKEN


def user_names(text: str) -> Iterator[str]:
    """Return the user names in URLs. They are no secret, and so neither is a password that repeats one."""
    users = ((url["user"] or "").partition(":")[0] for url in _URL.finditer(text))
    return (user for user in users if not _is_token(user))


def in_urls(text: str) -> Iterator[str]:
    """Passwords, and the parts of paths and queries that look like keys, as they are written."""
    for url in _URL.finditer(text):
        user, _, password = (url["user"] or "").partition(":")
        if password or _is_token(user):
            yield password or user
        yield from (segment for segment in url["path"].split("/") if _looks_random(unquote(segment)))
        for pair in (url["query"] or "").split("&"):
            name, _, value = pair.partition("=")
            if _looks_random(unquote(value)) or (is_secret_name(name) and len(value) >= _SHORTEST_NAMED):
                yield value


def in_arguments(args: Sequence[str]) -> Iterator[str]:
    """Yield the secrets in a command line: `--token X`, `--token=X`, `TOKEN=X`, a bearer header, or a URL."""
    for before, arg in pairwise(["", *args]):
        if pair := re.fullmatch(r"([\w-]+)(?:=|:(?!//)\s*)(.+)", arg):
            yield from in_setting(pair[1], pair[2])
        elif not arg.startswith("-"):
            yield from in_setting(before if before.startswith("-") and "=" not in before else "", arg)
