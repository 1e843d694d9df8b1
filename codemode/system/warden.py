"""Kills the servers if the daemon dies without stopping them."""

import sys

if sys.platform == "win32":
    from codemode.system.windows.warden import Warden
else:
    from codemode.system.posix.warden import Warden

__all__ = ["Warden"]
