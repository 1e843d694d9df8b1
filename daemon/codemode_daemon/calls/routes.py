"""Finds where the shortcut can send a call, once for all the calls of a tool that start together."""

from typing import NamedTuple

from codemode_daemon.calls.stage import Call, Target
from codemode_daemon.calls.stages.check_result import needs_schema_check
from codemode_daemon.calls.stages.resolve import target_at_once
from codemode_daemon.calls.stages.send import needs_task
from codemode_daemon.clients.client import Caller
from codemode_daemon.transports.connection import Connection

# The shortcut starts a call's clock up to a tenth of a second late. Under a shorter timeout, that would show.
_MIN_TIMEOUT_MS = 5000


class Route(NamedTuple):
    target: Target
    connection: Connection


class Routes:
    """The routes of one client's calls that start one after another, with nothing in between that could change them.

    Drop it before the event loop runs anything else.
    """

    __slots__ = ("_known",)

    def __init__(self) -> None:
        self._known: dict[object, Route | None] = {}

    def find(self, call: Call, caller: Caller) -> Route | None:
        """Return the call's route, or None if a stage would have to wait or to refuse."""
        options = call.options
        if options.contract is not None:
            return _route_of(call, caller)
        key = call.server, call.tool, options.read_only, options.timeout_ms
        if key not in self._known:
            self._known[key] = _route_of(call, caller)
        return self._known[key]


def _route_of(call: Call, caller: Caller) -> Route | None:
    target = target_at_once(call, caller)
    if target is None:
        return None
    connection = connection_if_plain(target, call.options.timeout_ms)
    return Route(target, connection) if connection else None


def connection_if_plain(target: Target, timeout_ms: float | None) -> Connection | None:
    """Return the open connection, unless a limit holds calls back, or their clock or their results need watching."""
    server, entry, connection = target.server, target.entry, target.server.connection
    if connection is None or connection.uses_headers or needs_task(target, connection):
        return None
    if server.slots.has_limit or not server.pace.is_unlimited or needs_schema_check(target):
        return None
    if min(timeout_ms or entry.timeout_ms, entry.max_total_ms) < _MIN_TIMEOUT_MS:
        return None
    return connection
