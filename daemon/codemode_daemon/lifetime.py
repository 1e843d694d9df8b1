"""Runs the daemon, from listening on its socket until it exits."""

import asyncio
import contextlib
import gc
import logging
import os
from pathlib import Path

from codemode.base.version import __version__
from codemode.errors import McpConfigError
from codemode.system import paths
from codemode.system.detaching import let_go_of_stdio
from codemode.system.interrupts import on_ending
from codemode.system.listener import Listener
from codemode.system.warden import Warden
from codemode_daemon.app import Daemon
from codemode_daemon.runtime.claim import name_machine
from codemode_daemon.runtime.loop import new_loop
from codemode_daemon.runtime.masking import MaskingFormatter
from codemode_daemon.runtime.server_log import rotating_file

log = logging.getLogger("codemode_daemon")
_TICK_S = 0.5
_RESTING_TICK_S = 3.0


def run(config: Path, folder: Path, warden: Warden) -> None:
    """Set up logging, and run the daemon's event loop until it exits."""
    _start_logging(paths.log_in(folder))
    try:
        new_loop().run_until_complete(_serve(config, folder, warden))
    except McpConfigError as error:
        log.error("The daemon could not start: %s", error)
        raise
    except Exception:
        log.exception("The daemon failed")
        raise


def _start_logging(path: Path) -> None:
    """Send the daemon's log to a rotating file, with secrets masked."""
    # Opened now, so that a log which cannot be opened is the reason that the client shows.
    path.open("a").close()
    handler = rotating_file(path)
    handler.setFormatter(MaskingFormatter("%(asctime)s %(levelname)s %(message)s"))
    # Libraries log whole URLs at INFO.
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    logging.captureWarnings(True)
    logging.raiseExceptions = False
    log.setLevel(logging.INFO)


async def _serve(config: Path, folder: Path, warden: Warden) -> None:
    """Listen for clients until there is a reason to stop, and then shut down."""
    daemon = Daemon(config, folder, warden)
    listener = Listener(paths.socket_in(folder), daemon.hub.accept)
    on_ending(daemon.stopping.set)
    pid_file = folder / "pid"
    with contextlib.suppress(OSError):
        pid_file.write_text(str(os.getpid()))
    log.info("Daemon %s (pid %d) serves %s", __version__, os.getpid(), config)
    let_go_of_stdio()
    # Collections during a burst of calls need not walk the imported modules.
    gc.freeze()
    # They come by count of objects, not of bytes, so a call that ends must leave no cycle around its messages.
    gc.set_threshold(10_000)
    try:
        log.info("Stopping, because %s", await _until_the_end(daemon, listener, folder))
    finally:
        listener.close()
        await daemon.close()
        with contextlib.suppress(OSError):
            pid_file.unlink()


async def _until_the_end(daemon: Daemon, listener: Listener, folder: Path) -> str:
    """Do the periodic upkeep, such as heartbeats, until there is a reason to stop. Returns that reason."""
    machine = paths.machine()
    while True:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(daemon.stopping.wait(), _RESTING_TICK_S if daemon.is_resting else _TICK_S)
            return "it was asked to"
        if not listener.is_reachable():
            return "the socket is gone"
        if daemon.in_use:
            daemon.idleness.note_use()
        elif not daemon.hub.links:
            reason = daemon.idleness.reason_to_exit()
            if reason:
                return reason
        for link in daemon.hub.links:
            link.send_heartbeat()
        daemon.registry.adopt_shared_pins()
        daemon.jobs.sweep()
        # A laptop's name can change with its network.
        if machine != paths.machine():
            with contextlib.suppress(OSError):
                name_machine(folder)
                machine = paths.machine()
