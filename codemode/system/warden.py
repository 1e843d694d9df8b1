"""Ends the servers when the daemon dies without doing so."""

import sys

if sys.platform == "win32":
    from codemode.system.windows.warden import Warden
else:
    from codemode.system.posix.warden import Warden

__all__ = ["Warden"]
