"""When a daemon that nothing uses should exit."""

import os
import time
from pathlib import Path

from codemode.errors import McpConfigError

_VARIABLE = "CODEMODE_DAEMON_IDLE_MS"
_DEFAULT_MS = 15 * 60 * 1000
# Long enough for a folder that is being replaced to come back.
_WITHOUT_FOLDER_S = 3.0


class Idleness:
    def __init__(self, config: Path) -> None:
        setting = os.environ.get(_VARIABLE, "").strip() or str(_DEFAULT_MS)
        if not setting.isdecimal():
            raise McpConfigError(f"{_VARIABLE} is {setting!r}. Give a whole number of milliseconds, or 0 for no limit")
        self._limit_s = int(setting) / 1000 or None
        self._folder = config.parent
        # The user's own config applies even where its folder has never been made.
        self._folder_seen: float | None = None
        self._used = time.monotonic()
        self._look_for_folder()

    def stay(self) -> None:
        """Lift the limit, for as long as the config's folder is there."""
        self._limit_s = None

    def note_use(self) -> None:
        self._used = time.monotonic()

    def _look_for_folder(self) -> None:
        if os.path.isdir(self._folder):
            self._folder_seen = time.monotonic()

    def reason_to_exit(self) -> str | None:
        """Say why the daemon should exit: it has been unused too long, or its config's folder is gone.

        Otherwise None.
        """
        self._look_for_folder()
        now = time.monotonic()
        if self._limit_s and now - self._used > self._limit_s:
            return f"nothing has used it for {self._limit_s:g} s"
        if self._folder_seen and now - max(self._folder_seen, self._used) > _WITHOUT_FOLDER_S:
            return f"{self._folder} is gone"
        return None
