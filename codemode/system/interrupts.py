"""Handles interrupts, and requests that this process exit."""

import sys

if sys.platform == "win32":
    from codemode.system.windows.interrupts import interrupt_thread, on_ending, wake_on_interrupts, waking
else:
    from codemode.system.posix.interrupts import interrupt_thread, on_ending, wake_on_interrupts, waking

__all__ = ["interrupt_thread", "on_ending", "wake_on_interrupts", "waking"]
