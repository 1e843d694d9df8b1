"""Windows itself is the warden. The daemon is in a job that ends with it, and so is all that it starts."""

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
        # Closing the handle would end us.
        job.Detach()
        return cls()

    def watch(self, leader: int) -> None:
        """A server is in the job from its start."""

    def forget(self, leader: int) -> None:
        """A server leaves the job at its end."""
