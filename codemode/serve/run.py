"""Serves until the host closes stdin or sends a signal, and leaves nothing running."""

from __future__ import annotations

import asyncio
import gc
import importlib
import os
from collections.abc import Awaitable
from contextlib import AbstractAsyncContextManager

from codemode.client.agent import Agent, session_of
from codemode.repl.call_monitor import CallMonitor
from codemode.repl.repl import Repl, runner_of
from codemode.serve.options import CellOptions
from codemode.serve.signals import ending_signal
from codemode.serve.stdio import claim_stdio
from codemode.wire.errands import NOTEBOOK_PROFILE


async def serve_cells(options: CellOptions) -> None:
    """Serve code mode on stdio, with one kernel."""
    # Imports make many objects and little garbage.
    gc.disable()
    repl = repl_for(options)
    with claim_stdio() as wire:
        # The SDK takes a second to import. Meanwhile the sandbox is tried, and the daemon starts.
        importing = asyncio.create_task(asyncio.to_thread(importlib.import_module, "codemode.serve.cells"))
        async with repl:
            await importing
            from codemode.serve.cells import CellTools
            from codemode.serve.lines import serve_lines

            gc.freeze()
            gc.enable()
            tools = CellTools(runner_of(repl), options.reply_after_s)
            await tools.refresh_instructions()
            await _until_the_end(serve_lines(tools.server, *wire), repl)


def repl_for(options: CellOptions) -> Repl:
    profile = options.profile or (NOTEBOOK_PROFILE if options.notebook else None)
    repl = Repl(options.config, None, profile, options.sandbox, options.workdir, options.transcript)
    if options.notebook:
        runner_of(repl).join_notebooks()
    return repl


async def serve_direct(options: CellOptions) -> None:
    """Serve the servers' own tools on stdio, for `serve --direct`."""
    from codemode.serve.direct import DirectTools
    from codemode.serve.lines import serve_lines

    agent = Agent(options.config, profile=options.profile)
    with claim_stdio() as wire:
        async with agent:
            await agent.mcp.list()  # An unknown or broken profile stops us here.
            monitor = CallMonitor(session_of(agent))
            tools = DirectTools(session_of(agent), monitor)
            following = asyncio.create_task(tools.follow_changes())
            try:
                await _until_the_end(serve_lines(tools.server, *wire, tools_change=True), agent)
            finally:
                following.cancel()
                monitor.close()


async def _until_the_end(serving: Awaitable[None], client: AbstractAsyncContextManager[object]) -> None:
    """Serve until the host disconnects. On a signal, close `client` and exit the process at once."""
    signalled = ending_signal()
    served = asyncio.ensure_future(serving)
    await asyncio.wait([served, asyncio.ensure_future(signalled.wait())], return_when=asyncio.FIRST_COMPLETED)
    if not served.done():
        # The thread that reads stdin cannot be cancelled, and would keep the process alive.
        await client.__aexit__(None, None, None)
        os._exit(0)
    try:
        served.result()
    except* BrokenPipeError:
        pass  # The host went away while we were answering.
