"""Accepts connections from this user's processes, which find the listener by a path."""

import sys

if sys.platform == "win32":
    from codemode.system.windows.listener import Listener
else:
    from codemode.system.posix.listener import Listener

__all__ = ["Listener"]
