"""`agent.panel()`: the daemon at a glance, with the button that resolves each thing that needs somebody."""

from __future__ import annotations

import weakref

from codemode.client import background
from codemode.client.panel.jobs import JobsPart
from codemode.client.panel.servers import ServersPart
from codemode.client.panel.waiting import WaitingPart
from codemode.client.session import Session
from codemode.display.controls.cards import Button, Card, Section, Text
from codemode.display.controls.control import Control
from codemode.errors import McpError
from codemode.wire import operations as ops
from codemode.wire.people import Activity, AwaitActivity

_OPEN: weakref.WeakKeyDictionary[Session, Panel] = weakref.WeakKeyDictionary()


class Panel:
    """This config's servers, questions, approvals and jobs. In a notebook it is live, until `close()`."""

    def __init__(self, owner: Session) -> None:
        self._session = session = background.companion(owner, "agent.panel")
        self._control = Control(background.loop())
        self._waiting = WaitingPart(session, self._redraw)
        self._servers = ServersPart(session, self._redraw)
        self._jobs = JobsPart(session, self._redraw)
        self._closed = False
        self._seen = Activity()
        background.run(self._refresh())
        self._following = background.start(background.keep_up(session, self._follow, self._show_lost))

    def close(self) -> None:
        """Stop following the daemon. What it shows stays as it is, without its buttons."""
        if not self._closed:
            self._closed = True
            self._following.cancel()
            self._control.end(self._sections())
            background.run(self._session.close())

    async def _follow(self) -> None:
        while True:
            await self._refresh()

    async def _refresh(self) -> None:
        """Wait until something may have changed, and fetch that part alone."""
        before, now = self._seen, await self._session.request(AwaitActivity(self._seen))
        if now.waiting != before.waiting:
            await self._waiting.refresh()
        if now.servers != before.servers:
            await self._servers.refresh()
        if now.jobs != before.jobs:
            await self._jobs.refresh()
        self._seen = now
        self._redraw()

    def _sections(self) -> list[Section]:
        waiting = [*self._waiting.cards(), *self._servers.sign_ins()]
        sections = [
            Section("Waiting for you", waiting),
            Section("Servers", self._servers.cards()),
            Section("Jobs", self._jobs.cards()),
        ]
        return [section for section in sections if section.cards]

    def _redraw(self) -> None:
        if not self._closed:
            self._control.show(self._sections())

    def _show_lost(self, error: McpError) -> None:
        """Show that the daemon is out of reach, with a button that starts it."""

        async def start(entries: object) -> None:
            await background.muted(self._session.request(ops.Status()))

        self._seen = Activity()
        button = Button("Start it", start, typed="await agent.mcp.list()")
        card = Card(
            "daemon", "The daemon", Text("out of reach", "muted"), [Text(str(error), "muted")], (), [button], "row"
        )
        self._control.show([Section("", [card])])

    def _ipython_display_(self) -> None:
        self._control.display()

    def __repr__(self) -> str:
        return self._control.text


def panel_of(owner: Session) -> Panel:
    """Return the Agent's panel, opening one if needed. Running the cell again reuses it."""
    known = _OPEN.get(owner)
    if known and known._session.config.path != owner.config.path:
        known.close()
    if known is None or known._closed:
        known = _OPEN[owner] = Panel(owner)
    return known
