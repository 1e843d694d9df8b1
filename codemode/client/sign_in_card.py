"""A sign-in: its link, and a box for the address that a browser on another machine ends on."""

from __future__ import annotations

from typing import Any

from codemode.client import background
from codemode.client.session import Session
from codemode.display.controls.cards import Button, Card, Field, Link, Section, Text
from codemode.display.controls.control import Control
from codemode.errors import McpError
from codemode.wire import operations as ops

_ADDRESS = Field("address", "If the browser ends on a page that does not load, paste its address", required=True)


def sign_in_card(session: Session, server: str, url: str, typed: str) -> Card:
    """Build the card with a sign-in's link, and a field for pasting the address that the browser ends on."""

    async def finish(entries: dict[str, Any]) -> None:
        await background.muted(session.request(ops.FinishSignIn(server, str(entries.get("address", "")))))

    button = Button("Finish", finish, "submit", typed)
    return Card(f"sign-in {url}", f"Sign in to {server}", None, [Link(url)], [_ADDRESS], [button], "waiting")


def live_sign_in(session: Session, server: str, url: str) -> Control:
    """Show a sign-in card that updates itself when the sign-in ends, whatever the cells do meanwhile."""
    control = Control(background.loop())
    typed = "if the browser ends on a page that does not load, pass its address to this sign-in's .finish()"
    control.show([Section("", [sign_in_card(session, server, url, typed)])])

    async def follow() -> None:
        try:
            await session.request(ops.AwaitSignIn(server))
            card = Card("", f"Sign in to {server}", Text("signed in", "good"))
        except McpError as error:
            card = Card("", f"Sign in to {server}", Text("failed", "bad"), [Text(str(error), "bad")])
        control.end([Section("", [card])])

    background.start(follow())
    return control
