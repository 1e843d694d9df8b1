"""The process of a named session. Whatever it prints before it listens is the reason that `serve` shows."""

import asyncio
import contextlib
import os
import socket
import sys
from datetime import datetime
from pathlib import Path
from typing import Any, Self

import msgspec

from codemode.base.limits import MAX_MESSAGE_BYTES
from codemode.errors import McpError
from codemode.repl.repl import runner_of
from codemode.serve.cells import CellTools
from codemode.serve.conversations import ConversationSlots
from codemode.serve.lines import serve_lines
from codemode.serve.run import repl_for
from codemode.serve.sessions import SessionInfo, clear_away
from codemode.serve.signals import ending_signal
from codemode.system import paths
from codemode.system.detaching import detach, let_go_of_stdio
from codemode.system.files import write_atomically
from codemode.system.listener import Listener
from codemode.system.locks import try_lock_folder

_TICK_S = 2.0


class _Lines:
    """A connection, as the text file that the SDK reads and writes."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> str:
        return (await anext(self._reader)).decode(errors="replace")

    async def write(self, text: str) -> None:
        self._writer.write(text.encode())

    async def flush(self) -> None:
        await self._writer.drain()


async def _serve(folder: Path, info: SessionInfo) -> None:
    """Accept hosts on the session's socket, until a signal comes, its folder is removed or it has been idle
    too long.
    """
    options, signalled, slots = info.options, ending_signal(), ConversationSlots()
    connections: set[asyncio.Task[Any]] = set()
    async with repl_for(options) as repl:
        tools = CellTools(runner_of(repl), options.reply_after_s, stays_connected=False)

        def accept(sock: socket.socket) -> None:
            task = asyncio.create_task(serve_one(sock))
            connections.add(task)
            task.add_done_callback(connections.discard)

        async def serve_one(sock: socket.socket) -> None:
            reader, writer = await asyncio.open_connection(sock=sock, limit=MAX_MESSAGE_BYTES)
            lines = _Lines(reader, writer)
            try:
                await tools.refresh_instructions()
                with slots.taken():
                    await serve_lines(tools.server, lines, lines)
            except* (OSError, ValueError):
                pass  # The host went away, or sent a line that is too long.
            finally:
                tools.note_use()
                writer.close()

        info.pid, info.workdir = os.getpid(), str(repl.workdir)
        info.started = datetime.now().astimezone().isoformat(timespec="seconds")
        write_atomically(folder / "session.json", msgspec.json.encode(info))
        listener = Listener(paths.socket_in(folder), accept)
        let_go_of_stdio()
        while not signalled.is_set() and folder.exists() and (connections or tools.idle_s < options.idle_after_s):
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(signalled.wait(), min(_TICK_S, options.idle_after_s))
        listener.close()
        tools.cancel_cells()


def main() -> None:
    """Run a named session: detach, lock its folder, serve until it ends, and remove the folder."""
    detach()
    folder, info = Path(sys.argv[1]), msgspec.json.decode(sys.stdin.buffer.read(), type=SessionInfo)
    sys.argv[0] = "serve"
    if try_lock_folder(paths.private_folder(folder)) is None:
        sys.exit("An earlier one of that name has not yet ended. Try again, or `codemode sessions stop` it.")
    try:
        asyncio.run(_serve(folder, info))
    except (McpError, OSError) as error:
        sys.exit(str(error))
    finally:
        clear_away(folder)


if __name__ == "__main__":
    main()
