"""The users of `serve --http`, for one config. Of a token, only its hash is kept."""

import contextlib
import hashlib
import os
import re
import secrets
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

import msgspec

from codemode.base.names import suggestion
from codemode.errors import McpArgumentError, McpConfigError, McpNotFoundError
from codemode.system import paths
from codemode.system.files import write_atomically
from codemode.system.locks import locked

FORMAT = 1
# It also names a folder.
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.@+-]{0,63}")


class User(msgspec.Struct, frozen=True, rename="camel"):
    name: str
    profile: str | None
    added: str
    token_sha256: str


class _Version(msgspec.Struct):
    format: int


class _File(_Version):
    users: list[User]


class Users:
    def __init__(self, config: Path) -> None:
        self._path = paths.config_state(config) / "users.json"
        self._stamp: object = None
        self._by_hash: dict[str, User] = {}

    def all(self) -> list[User]:
        """Return the users, reading the file again if it has changed. Raises McpConfigError."""
        try:
            with self._path.open("rb") as file:
                found = os.fstat(file.fileno())
                stamp = (found.st_ino, found.st_ctime_ns, found.st_size)
                if stamp != self._stamp:
                    data = file.read()
                    if msgspec.json.decode(data, type=_Version).format > FORMAT:
                        raise ValueError("a newer codemode wrote it")
                    self._by_hash = {user.token_sha256: user for user in msgspec.json.decode(data, type=_File).users}
                    self._stamp = stamp
        except FileNotFoundError:
            self._stamp, self._by_hash = None, {}
        except (OSError, ValueError) as error:
            raise McpConfigError(
                f"{self._path} cannot be read, and is left as it is: {error}. Mend it, or remove it and add users anew."
            ) from None
        return list(self._by_hash.values())

    def holder_of(self, token: str) -> User | None:
        self.all()
        return self._by_hash.get(_hash(token))

    def add(self, name: str, profile: str | None) -> str:
        """Add a user, and return their token."""
        if not _NAME.fullmatch(name):
            raise McpArgumentError("A user's name has up to 64 letters, digits and `_.@+-`, and starts with no sign.")
        token = f"cm_{secrets.token_urlsafe(32)}"
        with self._editing() as users:
            if any(user.name.casefold() == name.casefold() for user in users):
                raise McpArgumentError(f"There is a user `{name}` already. For a new token, remove and add them.")
            users.append(User(name, profile, datetime.now().astimezone().isoformat(timespec="seconds"), _hash(token)))
        return token

    def remove(self, name: str) -> None:
        with self._editing() as users:
            known = [user.name for user in users]
            if name not in known:
                raise McpNotFoundError(f"There is no user `{name}`.{suggestion(name, known) or ' See `users list`.'}")
            del users[known.index(name)]

    @contextlib.contextmanager
    def _editing(self) -> Iterator[list[User]]:
        """Lock the file, yield the list of users to change, and save it afterwards."""
        paths.private_folder(paths.state_folder())
        with locked(paths.private_folder(self._path.parent) / "users.lock", timeout_s=30):
            users = self.all()
            yield users
            write_atomically(self._path, msgspec.json.format(msgspec.json.encode(_File(FORMAT, users))))


def _hash(token: str) -> str:
    # A token is 256 random bits, so a slow hash would add nothing.
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()
