"""The output streams of a kernel that codemode starts itself, where no terminal would show what they miss."""

from typing import Any

from ipykernel.iostream import OutStream


class CapturingStream(OutStream):
    """Also carries what a child process or a C library writes. ipykernel does so only on some systems."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        # Counts of writes: all so far, and those that came before the latest flush began.
        self._writes = self._flushed_writes = 0
        super().__init__(*args, **{"watchfd": "force", **kwargs})  # type: ignore[no-untyped-call]

    def write(self, string: str) -> int | None:  # type: ignore[override]
        try:
            return super().write(string)
        finally:
            self._writes += 1

    def flush(self) -> None:
        """Flush, if there is anything to. A flush waits for another thread, and a cell has six of them."""
        writes = self._writes
        if writes != self._flushed_writes:
            super().flush()  # type: ignore[no-untyped-call]
            self._flushed_writes = writes
