"""The daemon from listening to leaving."""

import asyncio
import contextlib
import gc
import logging
import logging.handlers
import os
import signal
from pathlib import Path

from codemode import paths
from codemode.limits import MIB
from codemode.version import __version__
from codemode_daemon.daemon import Daemon
from codemode_daemon.links import Link
from codemode_daemon.listener import Listener
from codemode_daemon.masking import MaskingFormatter
from codemode_daemon.operations.table import dispatch
from codemode_daemon.warden import Warden, let_go_of_stdio

log = logging.getLogger("codemode_daemon")
_TICK_S = 0.5


def run(config: Path, warden: Warden) -> None:
    _start_logging(paths.daemon_log(config))
    try:
        asyncio.new_event_loop().run_until_complete(_serve(config, warden))
    except Exception:
        log.exception("The daemon failed")
        raise


def _start_logging(path: Path) -> None:
    handler = logging.handlers.RotatingFileHandler(path, maxBytes=MIB, backupCount=1, encoding="utf-8")
    handler.setFormatter(MaskingFormatter("%(asctime)s %(levelname)s %(message)s"))
    # Libraries log whole URLs at INFO.
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    logging.captureWarnings(True)
    logging.raiseExceptions = False
    log.setLevel(logging.INFO)


async def _serve(config: Path, warden: Warden) -> None:
    daemon = Daemon(config, warden)
    listener = Listener(paths.daemon_socket(config), lambda sock: Link(sock, daemon, dispatch))
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, daemon.stopping.set)
    pid_file = paths.daemon_folder(config) / "pid"
    with contextlib.suppress(OSError):
        pid_file.write_text(str(os.getpid()))
    log.info("Daemon %s (pid %d) serves %s", __version__, os.getpid(), config)
    let_go_of_stdio()
    # Collections during a burst of calls need not walk the imported modules.
    gc.freeze()
    # They come by count of objects, not of bytes, so a call that ends must leave no cycle around its messages.
    gc.set_threshold(10_000)
    try:
        while not daemon.stopping.is_set() and listener.is_reachable():
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(daemon.stopping.wait(), _TICK_S)
            for link in daemon.links:
                link.show_life()
    finally:
        log.info("Stopping" if daemon.stopping.is_set() else "Stopping, because the socket is gone")
        listener.close()
        await daemon.close()
        with contextlib.suppress(OSError):
            pid_file.unlink()
