"""Named secrets, encrypted one by one in a file that all of a user's daemons share."""

import asyncio
import base64
import contextlib
import json
import re
from pathlib import Path
from typing import TYPE_CHECKING

from codemode.base.names import suggestion
from codemode.config.models import ServerEntry
from codemode.errors import McpArgumentError, McpConfigError, McpNotFoundError
from codemode.system.files import write_atomically
from codemode.system.locks import locked
from codemode_daemon.auth.key import Key, read_versioned
from codemode_daemon.runtime.masking import hide

if TYPE_CHECKING:
    from cryptography.fernet import Fernet

FORMAT = 1


class Vault:
    def __init__(self, folder: Path) -> None:
        self.key = Key(folder)
        self.path = self.key.secrets_path

    @property
    def unlocked(self) -> bool:
        return self.key.value is not None

    def _read(self) -> dict[str, str]:
        return dict((read_versioned(self.path, FORMAT, "secrets") or {"secrets": {}})["secrets"])

    def names(self) -> list[str]:
        return sorted(self._read())

    async def unlock_for(self, entry: ServerEntry) -> None:
        """Fetch the key only for an entry that needs it: a keyring may ask the person for a password."""
        if not self.unlocked and re.search(r"\$\{(secret|input):", entry.model_dump_json()) and self.path.exists():
            await self.key.get()

    def reveal(self, name: str) -> str | None:
        """Decrypt a secret, or return None if there is none of that name.

        Raises LockedError if the key is not fetched yet.
        """
        sealed = self._read().get(name)
        if sealed is None:
            return None
        if self.key.value is None:
            raise LockedError(f"The key to secret `{name}` has not been fetched yet. Try again.")
        from cryptography.fernet import InvalidToken

        try:
            return _cipher(self.key.value).decrypt(sealed).decode()
        except (InvalidToken, ValueError, TypeError):
            raise McpConfigError(f"Secret `{name}` cannot be decrypted. Run `codemode secrets set {name}`.") from None

    async def set(self, name: str, value: str) -> None:
        """Encrypt a secret and store it under `name`."""
        if not re.fullmatch(r"[\w.@/-]{1,200}", name):
            raise McpArgumentError("A secret's name may hold letters, digits and . _ - @ /. Choose another.")
        if not value or "\0" in value:
            raise McpArgumentError("The secret is empty, or holds a NUL character. Nothing was stored.")
        hide([value])
        sealed = _cipher(await self.key.get()).encrypt(value.encode()).decode()
        await asyncio.to_thread(self._change, name, sealed)

    async def remove(self, name: str) -> None:
        known = self._read()
        if name not in known:
            raise McpNotFoundError(f"There is no secret `{name}`.{suggestion(name, known) or ' See `secrets list`.'}")
        await asyncio.to_thread(self._change, name, None)

    def _change(self, name: str, sealed: str | None) -> None:
        """Store one encrypted secret, or remove it if `sealed` is None, under the file's lock."""
        try:
            with locked(self.path.with_suffix(".lock"), timeout_s=10):
                kept = {key: value for key, value in (self._read() | {name: sealed}).items() if value}
                write_atomically(self.path, json.dumps({"format": FORMAT, "secrets": kept}, indent=1).encode())
        except OSError as error:
            raise McpConfigError(
                f"Could not write {self.path}: {error}. It is unchanged; mend that, and retry."
            ) from error


class LockedError(McpConfigError):
    """The key has not been fetched yet. The entry is not at fault: the key is fetched when the server is first used."""


def _cipher(key: str) -> "Fernet":
    from cryptography.fernet import Fernet

    with contextlib.suppress(ValueError):
        return Fernet(base64.urlsafe_b64encode(bytes.fromhex(key)))
    raise McpConfigError("The stored key is damaged. Restore key.json, or its keyring entry, from a backup.")
