"""Reads the frames that the daemon sends for one request: its events, and then its reply."""

from collections.abc import Awaitable
from typing import Any

import msgspec

from codemode.client.interception import OnEvent
from codemode.client.transport import handshake
from codemode.client.transport.link import Link
from codemode.errors import McpTimeoutError
from codemode.wire.events import read_event
from codemode.wire.failures import Failure
from codemode.wire.frames import Frame, Head, Kind
from codemode.wire.operations import Op, R


def frames_of(link: Link, op: Op[Any], timeout_s: float | None) -> Any:
    """Yield a request's frames from a blocking link, turning a timeout into McpTimeoutError."""
    try:
        yield from link.exchange(op.kind, op, timeout_s)
    except TimeoutError:
        raise McpTimeoutError(f"The daemon did not answer within {timeout_s} s. Try again.") from None


def result_of(op: Op[R], reply: Frame) -> R:
    result: R = msgspec.convert(reply[0].data, op.result_type)
    return result


def pass_on_event(head: Head, on_event: OnEvent | None) -> Awaitable[None] | None:
    """Show an event frame's notices, and pass its event to `on_event`."""
    handshake.pass_on_notices(head)
    return on_event(read_event(head.data)) if on_event and head.data is not None else None


def checked_reply(head: Head, body: bytes) -> Frame:
    """Show a reply's notices. Raise the error that it carries, or return it."""
    handshake.pass_on_notices(head)
    if head.kind == Kind.ERROR:
        raise msgspec.convert(head.data, Failure).error()
    return head, body
