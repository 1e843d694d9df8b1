"""The key that encrypts secrets and tokens: in the OS keyring where one works, else in a private file.

`key.json` records where it went. So a keyring that is away for a while means "not now", and never a new key.
"""

import asyncio
import json
import secrets
from pathlib import Path
from typing import Any

from codemode.errors import McpConfigError
from codemode.system.desktop import lacks_session_bus
from codemode.system.files import write_atomically
from codemode.system.locks import locked

FORMAT = 1
_SERVICE = "codemode"
_KEYRING_TIMEOUT_S = 20
_UNLOCK = (
    "unlock the keyring and try again. If it is unlocked, the daemon may belong to another login, such as SSH or cron: "
    "run `codemode daemon stop`, and try again from this one."
)
_PASS_THE_BUS = (
    "unlock the keyring, if it is locked. The daemon was also started without DBUS_SESSION_BUS_ADDRESS, by which a "
    "desktop's keyring is found. If an MCP host started it, have the host pass that variable on. Then run "
    "`codemode daemon stop`, and try again from your desktop's login."
)


def read_versioned(path: Path, supported: int, required: str) -> dict[str, Any] | None:
    """Read a JSON state file, or return None if it does not exist.

    Raises McpConfigError if it is damaged, lacks the `required` key, or has a newer format than `supported`. Such a
    file is never overwritten.
    """
    try:
        data = json.loads(path.read_bytes())
        if data["format"] > supported:
            raise McpConfigError(f"{path} was written by a newer codemode, and is left as it is. Upgrade to use it.")
        data[required]
    except FileNotFoundError:
        return None
    except OSError as error:
        raise McpConfigError(f"Could not read {path}: {error.strerror}. Check its permissions.") from error
    except (ValueError, LookupError, TypeError):
        raise McpConfigError(
            f"{path} is damaged, and is left as it is. Restore it from a backup, or move it away to start again."
        ) from None
    return dict(data)


class Key:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.tokens_folder = folder / "tokens"
        self.secrets_path = folder / "secrets.json"
        self.value: str | None = None
        self._path = folder / "key.json"
        self._fetching = asyncio.Lock()

    async def get(self) -> str:
        """Return the key, loading or creating it in a thread on first use."""
        async with self._fetching:
            if self.value is None:
                try:
                    async with asyncio.timeout(_KEYRING_TIMEOUT_S):
                        self.value = await asyncio.to_thread(self._load)
                except TimeoutError:
                    raise self._keyring_away("it did not answer") from None
                except OSError as error:
                    raise McpConfigError(f"Could not store a key in {self.folder}: {error.strerror}.") from error
            return self.value

    def _load(self) -> str:
        """Read `key.json`, creating it if it is missing, and return the key from it or from the OS keyring."""
        record = read_versioned(self._path, FORMAT, "place")
        if record is None:
            with locked(self.folder / "key.lock"):
                record = read_versioned(self._path, FORMAT, "place") or self._create()
        if record["place"] == "file":
            return str(record.get("key"))
        import keyring

        try:
            key = keyring.get_password(_SERVICE, record["name"])
        except Exception as error:
            raise self._keyring_away(type(error).__name__) from error
        if not key:
            raise self._keyring_away("the key is not in it")
        return key

    def _create(self) -> dict[str, Any]:
        """Generate a key, store it in the keyring or else in `key.json`, and return that file's record.

        Refuses if secrets or tokens exist already, since a new key could not decrypt them.
        """
        if kept := [path for path in (self.secrets_path, self.tokens_folder) if path.exists()]:
            raise McpConfigError(
                f"{self._path} is missing, so {kept[0]} cannot be read. Restore it, or move that away to start again."
            )
        key, name = secrets.token_hex(32), f"key-{secrets.token_hex(8)}"
        place = {"place": "keyring", "name": name} if _put_in_keyring(name, key) else {"place": "file", "key": key}
        record = {"format": FORMAT, **place}
        write_atomically(self._path, json.dumps(record).encode())
        return record

    def _keyring_away(self, why: str) -> McpConfigError:
        has_no_bus = lacks_session_bus()
        return McpConfigError(
            f"The key to your secrets and sign-ins is in the OS keyring, which cannot be used now ({why}). "
            f"Nothing is lost: {_PASS_THE_BUS if has_no_bus else _UNLOCK}"
        )


def _put_in_keyring(name: str, key: str) -> bool:
    """Store the key in the OS keyring, and return whether it can be read back."""
    import keyring

    try:
        keyring.set_password(_SERVICE, name, key)
        return keyring.get_password(_SERVICE, name) == key
    except Exception:
        # Each backend has errors of its own, and all of them mean the same here.
        return False
