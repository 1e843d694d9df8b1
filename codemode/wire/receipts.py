"""What the daemon sends beside a call's result."""

from typing import Any

import msgspec

from codemode.delivery.outcome import Outcome
from codemode.wire.jobs import HeldWrite


class Planned(msgspec.Struct, array_like=True):
    """A write that was not sent, as its caller may see it. `key` stands for exactly what would be sent."""

    server: str
    tool: str
    arguments: dict[str, Any]
    key: str


class Memory(msgspec.Struct, omit_defaults=True, gc=False):
    """What a job has stored about a call: its id, and whether the answer came from an earlier run."""

    call_id: int
    # Set if an earlier run gave the answer: when, in seconds since 1970.
    time: float | None = None
    # The earlier call had this one's key, and other arguments.
    changed: bool = False
    held: HeldWrite | None = None


class Receipt(msgspec.Struct, omit_defaults=True, gc=False):
    """A call's outcome, labels and hints. The result itself is the frame's body, as the server wrote it."""

    labels: list[str]
    outcome: Outcome
    # The tool takes a cursor, a page number or an offset.
    has_pages: bool = False
    # The `table` of the tool's contract.
    layout: dict[str, Any] | None = None
    planned: Planned | None = None
    memory: Memory | None = None


class Answered(msgspec.Struct, gc=False):
    """The rows of a batch that have plain results. Those results are the frame's body, as one JSON list."""

    # All of them share it.
    receipt: Receipt | None = None
    places: list[int] = []
    # Those whose key an earlier run had sent with other arguments.
    changed: list[int] = []
