"""Has Windows kill the servers if the daemon dies.

The daemon puts itself in a Job Object to which it holds the only handle, so no warden process is needed.
"""

import sys
from typing import Self

assert sys.platform == "win32"

import win32api
import win32job

from codemode.system.windows.errors import as_os_errors
from codemode.system.windows.jobs import new_job


class Warden:
    @classmethod
    def start(cls) -> Self:
        # Each server has a job too. This one covers a server that has been created and is not yet in its own.
        job = new_job()
        with as_os_errors():
            win32job.AssignProcessToJobObject(job, win32api.GetCurrentProcess())
        # The handle must stay open, because closing it would kill this process.
        job.Detach()
        return cls()

    def watch(self, leader: int) -> None:
        """Do nothing, because a server is in the Job Object from its start."""

    def forget(self, leader: int) -> None:
        """Do nothing, because a server leaves the Job Object when it exits."""
