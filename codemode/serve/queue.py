"""The cells that hosts have sent to one kernel, from `execute` until their host has been told how they ended."""

from __future__ import annotations

import secrets
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

import mcp_types as types

from codemode.repl.code_mode import StartedCell
from codemode.serve.conversations import Conversation
from codemode.serve.host import McpHost, token

_MAX_UNCOLLECTED = 64
_MAX_REMEMBERED_NUMBERS = 1000
_NUMBERS = range(10**8, 10**9)


def new_number() -> int:
    """Draw a number for a cell. It is random, so that no other conversation, or later process, has the same one."""
    return secrets.choice(_NUMBERS)


def journal_name(number: int) -> str:
    return f"{number:012x}"


@dataclass(eq=False)
class SentCell:
    """A cell that a host has sent, and the state of the requests that wait for it."""

    number: int
    started: StartedCell
    conversation: Conversation
    # Who is asked about its calls.
    host: McpHost
    state: str = field(default_factory=token)
    rounds: int = 0
    # Its own request has been answered or cancelled, so the rest of its output goes with a later one.
    left: bool = False
    # The open requests that wait for it, and the reply that each of them gets once it has ended.
    waiting_requests: int = 0
    last_reply: types.CallToolResult | None = None
    # Another conversation has sent the same code, and was told that this cell may have done its work.
    repeat_was_refused: bool = False

    @property
    def has_ended(self) -> bool:
        return self.started.task.done()


class CellQueue:
    """The cells whose end has not been reported yet, in the order that they were sent and run."""

    def __init__(self) -> None:
        self._cells: list[SentCell] = []
        self._collected: deque[int] = deque(maxlen=_MAX_REMEMBERED_NUMBERS)

    def __iter__(self) -> Iterator[SentCell]:
        return iter(self._cells)

    def __bool__(self) -> bool:
        return bool(self._cells)

    @property
    def is_unused(self) -> bool:
        return not (self._cells or self._collected)

    def add(self, cell: SentCell) -> None:
        """Append a cell. If too many have ended without being reported, the oldest of those are dropped."""
        ended = [other for other in self._cells if other.has_ended]
        for abandoned in ended[:-_MAX_UNCOLLECTED]:
            self.collect(abandoned)
        self._cells.append(cell)

    def collect(self, cell: SentCell) -> None:
        """Forget a cell whose end has been reported."""
        if cell in self._cells:
            self._cells.remove(cell)
            self._collected.append(cell.number)

    def was_collected(self, number: int) -> bool:
        return number in self._collected

    def unfinished(self) -> list[SentCell]:
        return [cell for cell in self._cells if not cell.has_ended]

    def of(self, conversation: Conversation) -> list[SentCell]:
        return [cell for cell in self._cells if cell.conversation == conversation]

    def before(self, cell: SentCell) -> list[SentCell]:
        return self._cells[: self._cells.index(cell)] if cell in self._cells else []

    def with_code(self, code: str) -> list[SentCell]:
        return [cell for cell in self._cells if cell.started.code.strip() == code.strip()]
