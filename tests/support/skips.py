"""The tests that cannot run on some system, each with its reason. A key is a pattern for the start of a test's id."""

import fnmatch
import os
import sys

LINUX_ONLY = {
    "sandbox/test_s*": "the sandbox needs Linux",
    "daemon/test_store.py::test_a_full_disk*": "only Linux can limit another process's files",
    "daemon/policy/test_restrictions.py::test_what_a_guard_could_not*": "only Linux can limit another process's files",
}

POSIX_ONLY = {
    "system/test_locks.py::test_a_lock_is_an_flock*": "Windows has no flock",
    "system/test_locks.py::test_a_file_that_its_holder_removed*": "Windows cannot remove an open file",
    "daemon/test_upgrades.py": "the earlier releases did not run on Windows",
}

BROKEN_IN_WINE = {
    "daemon/test_lifetime.py::test_a_very_long_state_path*": "Wine cannot resolve a path of over 260 characters",
}


def reason_to_skip(test_id):
    tables = [
        *([LINUX_ONLY] if sys.platform != "linux" else []),
        *([POSIX_ONLY] if sys.platform == "win32" else []),
        *([BROKEN_IN_WINE] if "WINEDEBUG" in os.environ else []),
    ]
    reasons = (reason for table in tables for start, reason in table.items() if matches(test_id, start))
    return next(reasons, None)


def matches(test_id, start):
    # A bracket starts a test's parameters, and is no set of letters.
    return fnmatch.fnmatchcase(test_id, f"tests/{start}*".replace("[", "[[]"))
