"""The daemon's own limits. `CODEMODE_LIMITS` sets them, as a JSON object, for a daemon that it starts."""

import os
from typing import Annotated, Self

import msgspec

from codemode.errors import McpConfigError

_Milliseconds = Annotated[float, msgspec.Meta(gt=0)]
_Count = Annotated[int, msgspec.Meta(gt=0)]


class Limits(msgspec.Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    question_ms: _Milliseconds = 600_000
    approval_ms: _Milliseconds = 300_000
    sign_in_ms: _Milliseconds = 600_000
    # How long the calls under way may take to finish, when their server or the daemon is stopped.
    stop_ms: Annotated[float, msgspec.Meta(ge=0)] = 5000
    journal_rows: _Count = 20_000
    # Clients need these too, so `codemode.base.limits` reads them. Here they are only checked.
    message_mb: Annotated[int, msgspec.Meta(gt=0, le=2000)] | None = None
    config_mb: _Count | None = None
    tools: _Count | None = None
    sent_file_mb: _Count | None = None

    @classmethod
    def from_environ(cls) -> Self:
        try:
            return msgspec.json.decode(os.environ.get("CODEMODE_LIMITS") or "{}", type=cls)
        except ValueError as error:
            raise McpConfigError(f"CODEMODE_LIMITS is wrong: {error}. Correct it, or unset it") from None
