"""Which secrets the daemon keeps out of what it says and logs.

Stored secrets and tokens are masked everywhere. A value that only looks like a secret is masked in the words of its
own server alone. The lists belong to the process, so that no message can miss them.
"""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any

from codemode.base.masking import Secrets, masked, masked_data

_stored = Secrets()
# A replaced token may still be valid.
_tokens = Secrets(limit=256)
_guesses: dict[str | None, Secrets] = defaultdict(Secrets)
# What a client must not show of a result: all of them, and by the server that has been given each.
_unshowable = Secrets()
_given_to: dict[str, set[str]] = defaultdict(set)


def hide(secrets: Collection[str]) -> None:
    _stored.add(secrets)
    _unshowable.add(secrets)


def hide_token(token: str) -> None:
    _tokens.add([token])


def hide_guesses(server: str, guesses: Iterable[str]) -> None:
    _guesses[server].add(guesses, guessed=True)


def keep_out_of_outputs(server: str, secrets: Collection[str]) -> None:
    """Have clients mask these wherever they show a result that holds one."""
    _unshowable.add(secrets)
    _given_to[server].update(secrets)


def secrets_given_to(servers: Iterable[str]) -> list[str]:
    return [secret for server in servers for secret in _given_to.get(server, ())]


def _known(server: str | None) -> tuple[Secrets, ...]:
    return (_guesses[server], _stored, _tokens) if server in _guesses else (_stored, _tokens)


def knows_secrets(server: str | None = None) -> bool:
    return any(_known(server))


def mask(text: str, server: str | None = None) -> str:
    """Mask text that `server` wrote, or that is about it. Do so before cutting it, which could leave half a secret."""
    return masked(text, *_known(server))


def mask_values(value: Any, server: str | None = None) -> Any:
    """Mask JSON data that is only shown. Names, URIs and schemas, which programs rely on, must not come here."""
    known = _known(server)
    return masked_data(value, *known) if any(known) else value


def stored_secrets_in(*chunks: Any) -> list[str]:
    """Return the secrets that occur in these bytes, which a client must mask when it shows them."""
    return _unshowable.found_in(b"".join(chunks)) if _unshowable else []


class MaskingFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return masked(super().format(record), *_guesses.values(), _stored, _tokens)
