"""Cards as JSON for the page, and as a still output for a saved notebook or a front end without widgets."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import fields, is_dataclass
from typing import Any

from codemode.base.masking import RECEIVED, masked
from codemode.base.text import inert
from codemode.display import markup
from codemode.display.controls.cards import Card, Code, Link, Part, Section, Table, Text

_STYLES = {
    "plain": "",
    "muted": markup.MUTED,
    "good": f"color:{markup.GOOD}",
    "busy": f"color:{markup.BUSY}",
    "bad": f"color:{markup.BAD}",
}
_HEADING = "font-weight:600;margin-top:.6em"


def shown(text: str) -> str:
    return inert(masked(text, RECEIVED))


def as_json(value: Any) -> Any:
    """Cards, or any part of them, without their actions. Each dataclass gives its class as `is`."""
    if isinstance(value, str):
        return shown(value)
    if isinstance(value, list | tuple):
        return [as_json(item) for item in value]
    if is_dataclass(value):
        data = {field.name: as_json(getattr(value, field.name)) for field in fields(value) if field.name != "action"}
        return data | {"is": type(value).__name__}
    return value


def still(sections: Sequence[Section]) -> markup.Bundle:
    """Draw cards as static text and HTML, with secrets masked, for a front end that shows no widgets."""
    pieces = []
    for section in sections:
        if section.title:
            pieces.append(markup.line(section.title, f"{_HEADING};{markup.MUTED}"))
        for card in section.cards:
            pieces += _card(card)
    return {mime: masked(text, RECEIVED) for mime, text in markup.bundle(*pieces).items()}


def _card(card: Card) -> Iterator[markup.Piece]:
    """Draw one card as static markup. A button becomes the command that can be typed in its place."""
    title = card.title
    if card.badge:
        title += f" ({card.badge.text})" if title.endswith("?") else f": {card.badge.text}"
    if title:
        yield markup.line(title, "" if card.shape == "row" else _HEADING)
    if card.shape != "folded":
        yield from map(_part, card.parts)
    for button in card.buttons:
        if button.typed:
            yield markup.line(f"  {button.label}: {button.typed}", markup.MONO)


def _part(part: Part) -> markup.Piece:
    """Draw one part of a card as static markup."""
    match part:
        case Text(text, tone):
            return markup.line(text, _STYLES[tone])
        case Code(text):
            return markup.block(text)
        case Link(url):
            return markup.link(url)
        case Table(headings, rows):
            # Not a table, which would shorten its cells: what is cut off is where a surprise would be.
            lines = [headings, *rows] if headings else rows
            return markup.block("\n".join((" | " if headings else ": ").join(line) for line in lines))
