"""The signals that ask a server to end."""

import asyncio

from codemode.system.interrupts import on_ending


def ending_signal() -> asyncio.Event:
    signalled = asyncio.Event()
    on_ending(signalled.set, or_hangup=True)
    return signalled
