"""Asking a process to end, and interrupting a thread."""

import sys

if sys.platform == "win32":
    from codemode.system.windows.signals import (
        ask_to_end,
        interrupt_thread,
        is_running,
        kill,
        on_ending,
        wake_on_interrupts,
        waking,
    )
else:
    from codemode.system.posix.signals import (
        ask_to_end,
        interrupt_thread,
        is_running,
        kill,
        on_ending,
        wake_on_interrupts,
        waking,
    )

__all__ = ["ask_to_end", "interrupt_thread", "is_running", "kill", "on_ending", "wake_on_interrupts", "waking"]
