"""Becomes the daemon for one config. Whatever it prints before it listens is the reason that the client shows."""

import fcntl
import os
import resource
import sys
import time
from pathlib import Path

from codemode import paths
from codemode.client.launch import dial
from codemode.startup import start_quickly
from codemode_daemon.warden import Warden

_LOCK_WAIT_S = 20


def _take_lock(config: Path) -> None:
    folder = paths.private_folder(paths.daemon_folder(config))
    # Never closed. The warden inherits it, so a successor also waits until a killed daemon's servers are gone.
    descriptor = os.open(folder / "daemon.lock", os.O_CREAT | os.O_RDWR, 0o600)
    deadline = time.monotonic() + _LOCK_WAIT_S
    while True:
        try:
            return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            # A client that was interrupted while it started a daemon leaves the next one to start a second.
            if other := dial(paths.daemon_socket(config)):
                other.close()
                sys.exit()
            if time.monotonic() > deadline:
                sys.exit("another daemon holds the lock, but does not listen. Run `codemode daemon stop`")
            time.sleep(0.02)


def _allow_many_descriptors() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 10240 if hard == resource.RLIM_INFINITY else min(hard, 10240)
    if 0 <= soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def main() -> None:
    config = Path(sys.argv[1])
    if os.fork():
        os._exit(0)
    try:
        _take_lock(config)
        _allow_many_descriptors()
        start_quickly()
        # A plugin is shown whatever pydantic checks, which here is configs and tokens. The search for them is slow too.
        os.environ["PYDANTIC_DISABLE_PLUGINS"] = "__all__"
        # Forked before the heavy imports, to keep it small.
        warden = Warden.fork()
        from codemode_daemon.lifetime import run

        run(config, warden)
    except Exception as error:
        sys.exit(f"{type(error).__name__}: {error}")
    # A keyring that hangs in its thread must not keep a stopped daemon alive.
    os._exit(0)


if __name__ == "__main__":
    main()
