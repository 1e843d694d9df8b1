"""The output streams of a kernel that codemode starts itself, where no terminal would show what they miss."""

from typing import Any

from ipykernel.iostream import OutStream


class CapturingStream(OutStream):
    """Also carries what a child process or a C library writes. ipykernel does so only on some systems."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **{"watchfd": "force", **kwargs})  # type: ignore[no-untyped-call]
