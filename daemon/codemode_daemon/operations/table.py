"""The table of operations: who handles each, and who may ask for it."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, TypeVar

import msgspec

from codemode.errors import McpArgumentError, McpPermissionError, McpProtocolError
from codemode.wire.operations import Op
from codemode_daemon.clients.client import Caller
from codemode_daemon.policy.identity import Role

R = TypeVar("R")
O = TypeVar("O", bound=Op[Any])  # noqa: E741
Handler = Callable[[Any, Any, Caller], Awaitable[R]]
_HANDLED: dict[object, tuple[type[Op[Any]], Role]] = {}


def handles(operation: type[Op[R]], role: Role) -> Callable[[Handler[R]], Handler[R]]:
    """Mark `method(self, op, caller)` as the handler of `operation`, which `role` and those above it may ask for."""

    def mark(method: Handler[R]) -> Handler[R]:
        _HANDLED[method] = operation, role
        return method

    return mark


class _Entry(NamedTuple):
    operation: type[Op[Any]]
    role: Role
    handle: Callable[[Any, Caller], Awaitable[Any]]


class Operations:
    def __init__(self, *groups: object) -> None:
        """Collect the methods marked with `@handles` from each group object."""
        entries = (
            _Entry(*_HANDLED[member], getattr(group, name))
            for group in groups
            for name, member in vars(type(group)).items()
            if callable(member) and member in _HANDLED
        )
        self._entries = {entry.operation.kind: entry for entry in entries}

    async def run(self, kind: str, data: Any, caller: Caller) -> Any:
        """Check the caller's role, decode the operation's arguments, and run its handler."""
        entry = self._entries.get(kind)
        if entry is None:
            raise unknown(kind)
        require(entry.role, kind, caller)
        return await entry.handle(read(entry.operation, data), caller)


def unknown(kind: str) -> McpProtocolError:
    return McpProtocolError(f"The daemon has no operation `{kind[:40]}`. Run `codemode daemon stop`, and retry.")


def require(role: Role, kind: str, caller: Caller) -> None:
    """Raise McpPermissionError unless the caller has at least this role."""
    if caller.identity.role < role:
        place = "under a profile" if caller.identity.role is Role.HOST else "to an agent's kernel"
        raise McpPermissionError(f"`{kind}` is not offered {place}. Ask the person to do it, with the CLI.")


def read(operation: type[O], data: Any) -> O:
    """Convert a frame's data to an operation. Raises McpArgumentError if it does not fit."""
    try:
        op: O = msgspec.convert(data or {}, operation)
    except msgspec.ValidationError as error:
        raise McpArgumentError(f"Wrong arguments for `{operation.kind}`: {error}.") from None
    return op
