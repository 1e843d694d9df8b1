"""Errors as they cross the wire."""

from typing import Any, Self

import msgspec

from codemode.delivery.outcome import Outcome, attach, carried_by
from codemode.errors import ERRORS, McpConnectionError, McpError
from codemode.values import McpInputRequest
from codemode.wire.receipts import Memory

_MEMORY = "_memory"


class Failure(msgspec.Struct, omit_defaults=True):
    """An McpError as plain data."""

    # The name of a public class, and its attributes.
    type: str
    message: str
    fields: dict[str, Any]
    # Set if it ended a call.
    outcome: Outcome | None = None
    memory: Memory | None = None

    @classmethod
    def of(cls, error: McpError, message: str) -> Self:
        """Describe an error as its nearest public class, with that class's fields, its outcome and its job memory."""
        public = next(kind for kind in type(error).__mro__ if kind in ERRORS.values())
        known = vars(public(""))
        fields = {name: value for name, value in vars(error).items() if name in known}
        return cls(public.__name__, message, msgspec.to_builtins(fields), carried_by(error), memory_of(error))

    def error(self) -> McpError:
        """Rebuild the error that this describes."""
        error = ERRORS[self.type](self.message)
        vars(error).update(self.fields)
        if "requests" in self.fields:
            vars(error)["requests"] = msgspec.convert(self.fields["requests"], list[McpInputRequest])
        if self.outcome:
            attach(error, self.outcome)
        if self.memory:
            note_memory(error, self.memory)
        return error


def without_defaults(failure: Failure) -> Failure:
    """Return the failure without the fields that have their defaults.

    Version 0.1.0 refuses a field that it does not know, such as `retry_after_ms`.
    """
    defaults = vars(ERRORS[failure.type](""))
    fields = {name: value for name, value in failure.fields.items() if value != defaults[name]}
    return msgspec.structs.replace(failure, fields=fields)


def note_memory(error: BaseException, memory: Memory) -> None:
    """Attach to `error` what a job has stored about its call."""
    vars(error)[_MEMORY] = memory


def memory_of(error: BaseException) -> Memory | None:
    memory: Memory | None = vars(error).get(_MEMORY)
    return memory


def outdated_client(version: str, *, daemon: str) -> McpConnectionError:
    """Build the error for a client that is older than the daemon."""
    return McpConnectionError(
        f"This process runs codemode {version}, and the daemon is the newer {daemon}. Nothing was sent. "
        "Restart the kernel or program, to load the new version. If its environment still has the old one, "
        "upgrade it there, or run `codemode daemon stop`."
    )
