"""Where a server's calls go, as far as its entry tells: all that it is started with, apart from credentials."""

import hashlib
import re
from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path, PurePath

from codemode.base.text import one_line
from codemode.config.launch import BASIC_VARIABLES, Launch
from codemode.config.sensitive import is_secret_name
from codemode.jobs.formats import Setting, Target

_CREDENTIAL = "<credential>"
_PASSWORD_IN_URL = re.compile(r"(://[^/?#\s:@]*):[^/?#\s]*@")
# As in `--token=X`, `?api_key=X`, `Authorization: Bearer X` and `host=db password=X`.
_NAMED_VALUE = re.compile(r"([\w-]{1,80})(=|:(?!//) *)((?:Bearer |Basic )?[^\s&;]+)")
_ONE_WORD = re.compile(r"[\w.+=-]+")


def target_of(launch: Launch, project: Path, mask: Callable[[str], str]) -> Target:
    """Digest the settings that decide where a server's calls go.

    `project` is the folder that relative paths start in. It may be renamed, and is then still the same place.
    """
    target = {}
    for name, value in _settings(launch):
        value = value.replace(str(project), ".")
        digest = hashlib.sha256(value.encode(errors="replace")).hexdigest()[:16]
        target[name] = Setting(digest, one_line(mask(value), 200))
    return target


def _settings(launch: Launch) -> Iterator[tuple[str, str]]:
    """Yield the name and value of each setting of a launch, with credentials taken out."""

    def plain(name: str, value: str) -> str:
        is_stored_token = value in launch.stored_secrets and _ONE_WORD.fullmatch(value)
        if "://" not in value and (is_stored_token or is_secret_name(name)):
            return _CREDENTIAL
        return _NAMED_VALUE.sub(_without_credential, _PASSWORD_IN_URL.sub(r"\1@", value))

    if launch.url:
        yield "url", plain("", launch.url)
    else:
        # Its folder changes with each new virtual environment.
        yield "command", PurePath(launch.command or "").name
        yield "args", " ".join(plain(_option_of(before, arg), arg) for before, arg in pairwise(["", *launch.args]))
        yield "cwd", launch.cwd
    own_env = {name: value for name, value in launch.env.items() if name not in BASIC_VARIABLES}
    for section, values in (("env", own_env), ("headers", launch.headers)):
        for name, value in values.items():
            kept = plain(name, value)
            if kept != _CREDENTIAL:
                yield f"{section}.{name}", kept


def _option_of(before: str, argument: str) -> str:
    """Return the option whose value `argument` is, or "" if it is none's."""
    return before if before.startswith("-") and "=" not in before and not argument.startswith("-") else ""


def _without_credential(pair: re.Match[str]) -> str:
    """Replace the value in a `name=value` match if its name says that it is a secret."""
    if is_secret_name(pair[1]):
        return f"{pair[1]}{pair[2]}{_CREDENTIAL}"
    # A value may hold more pairs, as that of `--url=https://host?token=X` does.
    return f"{pair[1]}{pair[2]}{_NAMED_VALUE.sub(_without_credential, pair[3]) if len(pair[3]) < 500 else pair[3]}"


def differences(before: Target, now: Target) -> list[str]:
    """Return the names of the settings that differ."""
    digests_before = {name: setting.digest for name, setting in before.items()}
    digests_now = {name: setting.digest for name, setting in now.items()}
    return [name for name in {**before, **now} if digests_before.get(name) != digests_now.get(name)]


def describe_change(name: str, before: Target, now: Target) -> str:
    """Say how one setting has changed, as in "url was A, and is now B"."""
    was, is_now = (target[name].shown if name in target else "not set" for target in (before, now))
    return (
        f"{name} was {was}, and is now {is_now}" if was != is_now else f"{name} has changed, in a part that is masked"
    )
