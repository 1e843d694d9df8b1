"""Keeps the daemon's copy of this process's environment variables up to date."""

from __future__ import annotations

import os
import re
from typing import TYPE_CHECKING

from codemode.system.environ import raw_environ
from codemode.wire.frames import Kind

if TYPE_CHECKING:
    from codemode.client.transport.async_link import AsyncLink
    from codemode.client.transport.link import Link


def sendable_environ() -> dict[str, str]:
    """Return the environment variables that can be sent as JSON."""
    # In the C locale, accented text is still undecoded here. What is no UTF-8 either cannot be sent.
    pairs = (
        (name, value.encode(errors="surrogateescape").decode(errors="surrogateescape"))
        for name, value in os.environ.items()
    )
    return {name: value for name, value in pairs if not re.search("[\ud800-\udfff]", name + value)}


def update_environ(link: Link | AsyncLink) -> None:
    """Send our variables if they have changed. A notebook often sets one in a cell and calls in the next."""
    if link.environ != raw_environ():
        link.environ = dict(raw_environ())
        link.post(Kind.ENVIRON, sendable_environ())
