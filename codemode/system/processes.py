"""Supervises a server or a kernel together with everything that it starts."""

import sys

if sys.platform == "win32":
    from codemode.system.windows.processes import KernelProcess, ServerProcess
else:
    from codemode.system.posix.processes import KernelProcess, ServerProcess

__all__ = ["KernelProcess", "ServerProcess"]
