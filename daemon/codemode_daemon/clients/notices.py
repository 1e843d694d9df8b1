"""What a client is told with its next reply."""

from codemode_daemon.runtime.masking import mask

_MAX_WAITING = 50
_MAX_REMEMBERED = 2_000


class Notices:
    def __init__(self) -> None:
        self._waiting: dict[str, None] = {}
        self._sent_keys: set[object] = set()

    def add(self, text: str, *, once: object = None) -> None:
        """Queue a notice. With `once`, it is queued only the first time for that key."""
        if once is not None:
            if once in self._sent_keys:
                return
            if len(self._sent_keys) >= _MAX_REMEMBERED:
                self._sent_keys.clear()
            self._sent_keys.add(once)
        self._waiting[text] = None
        if len(self._waiting) > _MAX_WAITING:
            del self._waiting[next(iter(self._waiting))]

    def withdraw(self, text: str | None) -> None:
        self._waiting.pop(text or "", None)

    @property
    def are_waiting(self) -> bool:
        return bool(self._waiting)

    def take(self) -> tuple[str, ...]:
        """Return the waiting notices, masked, and clear them."""
        if not self._waiting:
            return ()
        notices, self._waiting = self._waiting, {}
        return tuple(map(mask, notices))
