"""A keyring in the folder $KEYRING, which is locked while a file named `locked` is there."""

import os
from pathlib import Path

from keyring.backend import KeyringBackend
from keyring.errors import KeyringLocked


class FileKeyring(KeyringBackend):
    priority = 1

    def _file(self, name):
        folder = Path(os.environ["KEYRING"])
        if (folder / "locked").exists():
            raise KeyringLocked
        return folder / name

    def get_password(self, service, username):
        return self._file(username).read_text() if self._file(username).exists() else None

    def set_password(self, service, username, password):
        self._file(username).write_text(password)
