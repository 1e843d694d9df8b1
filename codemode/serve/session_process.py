"""The process of a named session. Whatever it prints before it listens is the reason that `serve` shows."""

import asyncio
import contextlib
import os
import sys
from datetime import datetime
from pathlib import Path
from typing import Any, Self

import msgspec

from codemode.base.limits import MAX_MESSAGE_BYTES
from codemode.errors import McpError
from codemode.repl.repl import runner_of
from codemode.serve.cells import CellTools
from codemode.serve.conversations import Places
from codemode.serve.lines import serve_lines
from codemode.serve.run import repl_for
from codemode.serve.sessions import FOLDER_LOCK, SessionInfo, clear_away
from codemode.serve.signals import ending_signal
from codemode.system import paths
from codemode.system.files import try_lock, write_atomically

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
    options, signalled, places = info.options, ending_signal(), Places()
    connections: set[asyncio.Task[Any]] = set()
    async with repl_for(options) as repl:
        tools = CellTools(runner_of(repl), options.reply_after_s, stays_connected=False)

        async def serve_one(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            task, lines = asyncio.current_task(), _Lines(reader, writer)
            assert task
            connections.add(task)
            try:
                await tools.introduce()
                with places.taken():
                    await serve_lines(tools.server, lines, lines)
            except* (OSError, ValueError):
                pass  # The host went away, or sent a line that is too long.
            finally:
                connections.discard(task)
                tools.note_use()
                writer.close()

        info.pid, info.workdir = os.getpid(), str(repl.workdir)
        info.started = datetime.now().astimezone().isoformat(timespec="seconds")
        write_atomically(folder / "session.json", msgspec.json.encode(info))
        listener = await asyncio.start_unix_server(serve_one, path := paths.socket_in(folder), limit=MAX_MESSAGE_BYTES)
        with open(os.devnull, "r+b") as nothing:
            for descriptor in (0, 1, 2):
                os.dup2(nothing.fileno(), descriptor)
        while not signalled.is_set() and folder.exists() and (connections or tools.idle_s < options.idle_after_s):
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(signalled.wait(), min(_TICK_S, options.idle_after_s))
        path.unlink(missing_ok=True)
        listener.close()
        tools.cancel_cells()


def main() -> None:
    folder, info = Path(sys.argv[1]), msgspec.json.decode(sys.stdin.buffer.read(), type=SessionInfo)
    if os.fork():
        os._exit(0)
    sys.argv[0] = "serve"
    if try_lock(paths.private_folder(folder), FOLDER_LOCK) is None:
        sys.exit("An earlier one of that name has not yet ended. Try again, or `codemode sessions stop` it.")
    try:
        asyncio.run(_serve(folder, info))
    except (McpError, OSError) as error:
        sys.exit(str(error))
    finally:
        clear_away(folder)


if __name__ == "__main__":
    main()
