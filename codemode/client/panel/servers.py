"""The panel's servers, and their sign-ins."""

from __future__ import annotations

from collections.abc import Callable

from codemode.client import background
from codemode.client.session import Session
from codemode.client.sign_in_card import sign_in_card
from codemode.display.controls.cards import Button, Card, Part, Text, Tone
from codemode.system import commands
from codemode.values import McpServersResult, McpServerStatus
from codemode.wire import operations as ops

_TONES: dict[str, Tone] = {"connected": "good", "connecting": "busy", "error": "bad", "idle": "muted"}


class ServersPart:
    def __init__(self, session: Session, redraw: Callable[[], None]) -> None:
        self._session = session
        self._redraw = redraw
        self._listing = McpServersResult("", None, [])
        # By server: the address of its sign-in that is under way.
        self._addresses: dict[str, str | None] = {}

    async def refresh(self) -> None:
        """Fetch the servers' states, and the address of each sign-in that is under way."""
        self._listing = await self._session.request(ops.ListServers())
        signing_in = [server.name for server in self._listing.servers if server.auth == "signingIn"]
        # Asking joins the sign-in that is under way.
        self._addresses = {name: await self._session.request(ops.StartSignIn(name, True)) for name in signing_in}

    def sign_ins(self) -> list[Card]:
        return [
            sign_in_card(self._session, name, url, _command("servers", "login", name))
            for name, url in self._addresses.items()
            if url
        ]

    def cards(self) -> list[Card]:
        listing = self._listing
        cards = [self._card(server) for server in listing.servers]
        if listing.config_error:
            cards.insert(
                0, Card("config", "The config", Text("wrong", "bad"), [Text(listing.config_error, "bad")], shape="row")
            )
        hint = Text(f"There are none in {listing.config_path}. Add one: %codemode servers add NAME -- COMMAND", "muted")
        return cards or [Card("none", "No servers", None, [hint], shape="row")]

    def _card(self, server: McpServerStatus) -> Card:
        """Build a server's card, with a button to sign in, start or restart it."""
        name, needs_sign_in = server.name, server.auth == "signedOut"
        buttons = []
        if needs_sign_in:
            buttons.append(self._button("Sign in", ops.StartSignIn(name), _command("servers", "login", name)))
        elif server.auth != "signingIn" and not server.disabled:
            label = {"error": "Try again", "idle": "Start"}.get(server.status, "Restart")
            typed = _command("servers", "restart", name) if server.status == "error" else ""
            buttons.append(self._button(label, ops.Restart(name), typed))
        parts: list[Part] = [Text(server.error, "bad")] if server.error and server.auth != "signingIn" else []
        return Card(f"server {name}", name, _badge(server), parts, (), buttons, "row")

    def _button(self, label: str, op: ops.Op[object] | ops.StartSignIn | ops.Restart, typed: str) -> Button:
        """Build a button that sends `op` to the daemon and then refreshes the panel."""

        async def act(entries: object) -> None:
            try:
                await background.muted(self._session.request(op))
            finally:
                await background.muted(self.refresh())
                self._redraw()

        return Button(label, act, typed=typed)


def _badge(server: McpServerStatus) -> Text:
    """Summarise a server's status, tool count and sign-in as a coloured label."""
    if server.disabled:
        return Text("disabled", "muted")
    if server.auth in ("signedOut", "signingIn"):
        return Text("signed out" if server.auth == "signedOut" else "signing in", "busy")
    words: list[str] = ["down" if server.status == "error" else server.status]
    if server.tool_count is not None:
        words.append(f"{server.tool_count:,} {'tool' if server.tool_count == 1 else 'tools'}")
    if server.auth == "signedIn":
        words.append("signed in")
    return Text(" · ".join(words), _TONES[server.status])


def _command(*words: str) -> str:
    return f"%codemode {commands.join(words)}"
