"""A call, or a plan of calls, with Allow and Deny."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Literal, NamedTuple

from codemode.base.text import count_of
from codemode.display.controls.cards import Button, Card, Field, Part, Table, Text
from codemode.values import ApprovalRequest

_ROWS_AT_FIRST = 200
_REASON = Field("reason", "If you deny it, say why")


class Decision(NamedTuple):
    # "cell" also allows the tool for the rest of the cell.
    verdict: bool | Literal["cell"]
    reason: str = ""


Decide = Callable[[Sequence[ApprovalRequest], Decision], Awaitable[None]]


class ApprovalCards:
    """Draws waiting approvals. Those of one tool from one cell, as under `gather`, share a card."""

    def __init__(self, decide: Decide, redraw: Callable[[], None]) -> None:
        self._decide = decide
        self._redraw = redraw
        self._shown_in_full: set[str] = set()

    def cards(self, waiting: Sequence[ApprovalRequest], *, names_client: bool = False) -> list[Card]:
        """Return a card for each group of similar requests. A plan always has a card of its own."""
        groups: dict[object, list[ApprovalRequest]] = {}
        for request in waiting:
            alike = (request.client, request.cell, request.server, request.tool, request.reason)
            groups.setdefault(request.id if _is_plan(request) else alike, []).append(request)
        return [self._card(group, names_client) for group in groups.values()]

    def _card(self, requests: list[ApprovalRequest], names_client: bool) -> Card:
        """Build the card for a group of requests: their arguments, and buttons that answer them all."""
        first, calls = requests[0], [call for request in requests for call in calls_in(request)]
        # A press must cover exactly the calls that were shown.
        card_id = " ".join(request.id for request in requests)

        def button(label: str, verdict: bool | Literal["cell"], command: str) -> Button:
            async def decide(entries: dict[str, Any]) -> None:
                await self._decide(requests, Decision(verdict, "" if verdict else str(entries.get("reason", ""))))

            typed = "; ".join(f"%codemode approvals {command.format(request.id)}" for request in requests)
            return Button(label, decide, "primary" if verdict is True else "plain", typed)

        async def show_all(entries: object) -> None:
            self._shown_in_full.add(card_id)
            self._redraw()

        shown = calls if card_id in self._shown_in_full else calls[:_ROWS_AT_FIRST]
        parts: list[Part] = [Text(first.reason, "muted"), *arguments_of(shown)]
        buttons = [button("Allow" if len(calls) == 1 else f"Allow all {len(calls):,}", True, "allow {}")]
        buttons.append(button("Deny", False, "deny {}"))
        if first.cell:
            buttons.append(button("Allow this tool for the rest of the cell", "cell", "allow {} --cell"))
        if len(shown) < len(calls):
            parts.append(Text(f"These are the first {len(shown):,} of {len(calls):,}.", "muted"))
            buttons.append(Button(f"Show all {len(calls):,}", show_all, typed="%codemode approvals list"))
        badge = Text(f"from {first.user or first.client}", "muted") if names_client else None
        return Card(card_id, title_of(calls), badge, parts, [_REASON], buttons, "waiting")


class ShownCall(NamedTuple):
    name: str
    arguments: dict[str, Any]


def _is_plan(request: ApprovalRequest) -> bool:
    # A real call of a server that has this name is made in a cell, or has other arguments.
    calls = request.arguments.get("calls")
    is_named = (request.server, request.tool, request.cell) == ("codemode", "plan", None)
    return is_named and isinstance(calls, list) and len(request.arguments) == 1


def calls_in(request: ApprovalRequest) -> list[ShownCall]:
    if _is_plan(request):
        return [ShownCall(f"{call['server']}.{call['tool']}", call["arguments"]) for call in request.arguments["calls"]]
    return [ShownCall(f"{request.server}.{request.tool}", request.arguments)]


def title_of(calls: Sequence[ShownCall]) -> str:
    """Write the question on an approval's card, such as "Allow 3 calls of crm.charge?"."""
    if len(calls) == 1:
        return f"Allow {calls[0].name}?"
    counts = Counter(call.name for call in calls)
    parts = [f"{count_of(count, 'call')} of {name}" for name, count in counts.items()]
    return f"Allow {' and '.join(parts)}?"


def arguments_of(calls: Sequence[ShownCall]) -> list[Part]:
    """Lay out the calls' arguments as a table. Nothing is shortened, since a surprise could hide in what is cut off."""
    names = list(dict.fromkeys(name for call in calls for name in call.arguments))
    has_several_tools = len({call.name for call in calls}) > 1
    if not (names or has_several_tools):
        return [Text("No arguments.", "muted")]
    if len(calls) == 1:
        return [Table((), [(name, as_text(value)) for name, value in calls[0].arguments.items()])]
    rows = [[as_text(call.arguments[name]) if name in call.arguments else "" for name in names] for call in calls]
    if has_several_tools:
        return [Table(["tool", *names], [[call.name, *row] for call, row in zip(calls, rows, strict=True)])]
    return [Table(names, rows)]


def as_text(value: Any) -> str:
    # As JSON, so that "5" differs from 5, and no line break can push the rest of a value out of sight.
    return json.dumps(value, ensure_ascii=False)
