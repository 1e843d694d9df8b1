"""Puts a card into the running cell, and waits for it to be answered."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import TypeVar

from codemode.client.sync import BLOCKING
from codemode.display import front_end
from codemode.display.controls.cards import Card, Section, Text
from codemode.display.controls.control import Control

T = TypeVar("T")


class NoControlsError(Exception):
    """The front end cannot show a control now, so the answer has to be typed."""


def can_try_controls() -> bool:
    """Return whether a widget is worth trying: the cell is not blocking, and this front end has not failed to
    show one.
    """
    # A cell that blocks receives no widget messages from most front ends.
    if BLOCKING.get() or not front_end.may_show_controls():
        return False
    return front_end.answers_controls(front_end.session()) is not False


async def prompt(draw: Callable[[Callable[[T], None], Callable[[], None]], Card], ending: Callable[[T], Text]) -> T:
    """Show `draw(answer, redraw)`, and return what its buttons give to `answer`. Raises NoControlsError.

    Afterwards the card stays without its fields and buttons, so nothing that was typed is saved.
    """
    if not can_try_controls():
        raise NoControlsError
    loop = asyncio.get_running_loop()
    control, answered = Control(loop), loop.create_future()

    def answer(value: T) -> None:
        if not answered.done():
            answered.set_result(value)

    def redraw() -> None:
        control.show([Section("", [draw(answer, redraw)])])

    def end(badge: Text) -> None:
        card = draw(answer, redraw)
        control.end([Section("", [Card(card.id, card.title, badge, card.parts)])])

    redraw()
    control.display()
    try:
        if not await control.is_drawn():
            control.end([])
            raise NoControlsError
        value: T = await answered
    except asyncio.CancelledError:
        end(Text("no longer waiting here", "muted"))
        raise
    end(ending(value))
    return value
