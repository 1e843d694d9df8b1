"""Runs the daemon for one config.

Whatever it prints before it listens is shown by the client as the reason it failed.

After an upgrade in place, clients of every earlier version start this module too, with the config as its one argument.
"""

import os
import sys
from pathlib import Path

from codemode.system.detaching import detach
from codemode.system.startup import allow_many_descriptors, start_quickly
from codemode.system.warden import Warden
from codemode_daemon.runtime.claim import claim_folder


def main() -> None:
    """Start the daemon for the config on the command line, unless one is running already."""
    config = Path(sys.argv[1])
    detach()
    try:
        folder = claim_folder(config)
        if folder is None:
            return
        allow_many_descriptors()
        start_quickly()
        # A plugin is shown whatever pydantic checks, which here is configs and tokens. The search for them is slow too.
        os.environ["PYDANTIC_DISABLE_PLUGINS"] = "__all__"
        # Started before the heavy imports, to keep it small.
        warden = Warden.start()
        from codemode_daemon.lifetime import run

        run(config, folder, warden)
    except Exception as error:
        sys.exit(f"{type(error).__name__}: {error}")
    # A keyring that hangs in its thread must not keep a stopped daemon alive.
    os._exit(0)


if __name__ == "__main__":
    main()
