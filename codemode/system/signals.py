"""Stops another process, given its id."""

import sys

if sys.platform == "win32":
    from codemode.system.windows.signals import ask_to_end, is_running, kill
else:
    from codemode.system.posix.signals import ask_to_end, is_running, kill

__all__ = ["ask_to_end", "is_running", "kill"]
