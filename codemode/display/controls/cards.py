"""What a control shows, as plain data. Every string is drawn as text."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

Tone = Literal["plain", "muted", "good", "busy", "bad"]
# Given each field's entry, by name. The message of an McpError or a ValueError is shown on the card.
Action = Callable[[dict[str, Any]], Awaitable[object]]


@dataclass(frozen=True)
class Text:
    text: str
    tone: Tone = "plain"


@dataclass(frozen=True)
class Code:
    text: str
    tone: Tone = "plain"


@dataclass(frozen=True)
class Link:
    url: str


@dataclass(frozen=True)
class Table:
    # Without headings, each row is a name and its value.
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]


Part = Text | Code | Link | Table


@dataclass(frozen=True)
class Field:
    """Its entry is text; for a "switch", a bool; for a "choice" or "choices", the places of the chosen options."""

    name: str
    label: str
    kind: Literal["text", "switch", "choice", "choices"] = "text"
    hint: str = ""
    required: bool = False
    options: Sequence[str] = ()
    default: str | bool | Sequence[int] = ""


@dataclass(frozen=True)
class Button:
    label: str
    action: Action
    # Enter in a field presses the "submit" button. Nothing but a press of its own works any other.
    role: Literal["submit", "primary", "plain"] = "plain"
    # The command that does the same, for a front end without widgets.
    typed: str = ""


@dataclass(frozen=True)
class Card:
    """`id` names what it is about, such as one approval. A press reaches only the card with the same id."""

    id: str
    title: str
    badge: Text | None = None
    parts: Sequence[Part] = ()
    fields: Sequence[Field] = ()
    buttons: Sequence[Button] = ()
    # "waiting" needs the person; "row" is one line of a list; "folded" and "unfolded" open and close.
    shape: Literal["waiting", "plain", "row", "folded", "unfolded"] = "plain"


@dataclass(frozen=True)
class Section:
    title: str
    cards: Sequence[Card]
