"""Job Objects. A process in one cannot start another outside it, and all of them end when its handle closes."""

import sys
from typing import Any

assert sys.platform == "win32"

import win32job

from codemode.system.windows.errors import as_os_errors


def new_job(*, lets_daemons_leave: bool = False) -> Any:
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
    return int(win32job.QueryInformationJobObject(job, win32job.JobObjectBasicAccountingInformation)["ActiveProcesses"])
