"""Creates Job Objects, which are Windows' groups of processes. They are unrelated to codemode's jobs.

The children of a process in a Job Object are in it too, and all are killed when its last handle closes.
"""

import sys
from typing import Any

assert sys.platform == "win32"

import win32job

from codemode.system.windows.errors import as_os_errors


def new_job(*, lets_daemons_leave: bool = False) -> Any:
    """Create a Job Object. With `lets_daemons_leave`, a process in it may ask to start a child outside it."""
    with as_os_errors():
        job: Any = win32job.CreateJobObject(None, "")  # type: ignore[func-returns-value]
        limits = win32job.QueryInformationJobObject(job, win32job.JobObjectExtendedLimitInformation)
        flags = win32job.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
        if lets_daemons_leave:
            flags |= win32job.JOB_OBJECT_LIMIT_BREAKAWAY_OK
        limits["BasicLimitInformation"]["LimitFlags"] = flags
        win32job.SetInformationJobObject(job, win32job.JobObjectExtendedLimitInformation, limits)
    return job


def count_living(job: Any) -> int:
    """Return how many processes in `job` are still running."""
    return int(win32job.QueryInformationJobObject(job, win32job.JobObjectBasicAccountingInformation)["ActiveProcesses"])
