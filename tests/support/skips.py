"""The tests that cannot run on some system, each with its reason. A key is a pattern for the start of a test's id."""

import fnmatch
import sys

from support.system import WINE

LINUX_ONLY = {
    "daemon/calls/test_delivery.py::test_a_request_that_a_dying_server_never_read*": (
        "on Windows a frozen server's pending read still takes the request, and macOS does not count unread bytes"
    ),
    "serve/test_http_users.py::test_it_does_not_run_unconfined*": "it takes bubblewrap away, which only Linux uses",
    "jobs/test_jobs.py::test_*full_disk*": "only Linux can limit another process's files",
    "daemon/calls/test_shortcut_job.py::test_a_result_that_cannot*": "only Linux can limit another process's files",
    "serve/test_few_variables.py::test_so_is_the_variable*": "only Linux finds its keyring by a variable",
    "sandbox/": "the sandbox needs Linux",
    "daemon/test_store.py::test_a_full_disk*": "only Linux can limit another process's files",
    "daemon/policy/test_restrictions.py::test_what_a_guard_could_not*": "only Linux can limit another process's files",
}

POSIX_ONLY = {
    "cli/test_causes.py::test_a_script_whose_interpreter*": "Windows has no `#!` lines",
    "cli/test_commands.py::test_a_question_left_unanswered_on_a_terminal*": "needs a pseudo-terminal",
    "cli/test_commands.py::test_a_terminal_is_asked*": "needs a pseudo-terminal",
    "cli/test_run.py::test_on_a_terminal*": "needs a pseudo-terminal",
    "*::test_a_forked_child*": "Windows cannot fork",
    "kernel/test_questions.py::test_the_command_line_asks*": "needs a pseudo-terminal",
    "kernel/test_interrupts.py::test_output_goes_on_wherever*": "Windows has no timer signal to land an interrupt with",
    "system/test_servers.py::test_a_detached_process*": "Windows cannot fork",
    "system/test_locks.py::test_a_lock_is_an_flock*": "Windows has no flock",
    "system/test_locks.py::test_a_file_that_its_holder_removed*": "Windows cannot remove an open file",
    "test_docs.py::test_the_calls_from_a_shell*": "the examples are for a POSIX shell",
    "daemon/test_limits.py::test_a_listing_that_hangs*": "the server hangs on a FIFO, which Windows lacks",
    "sharing/*no_transfer_is_refused[os.mkfifo": "Windows has no FIFOs",
    "daemon/test_leftovers.py::test_daemons_are_listed*": "Windows cannot remove a running server's working folder",
    "daemon/test_leftovers.py::test_a_server_has_time_to_save[kill]": "a killed daemon's Job Object kills at once",
    "daemon/test_upgrades.py": "the earlier releases did not run on Windows",
}

WINDOWS_ONLY = {
    "system/test_servers.py::test_where_there_is_no_sandbox*": "Linux has one",
    "system/test_access_lists.py": "only Windows has such access lists",
    "system/test_sockets.py::test_a_pipe_that_another*": "only Windows uses a named pipe",
    "system/test_servers.py::test_a_server_starts_through_uvx": "only on Windows do the tests install uv",
}

BROKEN_IN_WINE = {
    "client/test_agent.py::test_dask_workers*": "Dask never starts, as it needs a coarser clock than Wine has",
    "daemon/test_shared_home.py::test_a_map_split_over_dask*": "Dask never starts under Wine",
    "test_real_servers.py::test_mcp_server_git": "Git for Windows is not set up under Wine",
    "test_docs.py::test_the_history_notebook*": "Git for Windows is not set up under Wine",
    "config/test_edit.py::test_an_edit_changes_only_its_own_text": "Wine makes no symbolic links",
    "results/test_files.py::test_a_servers_name_replaces_nothing*": "Wine makes no symbolic links",
    "sharing/*no_transfer_is_refused[os.symlink": "Wine makes no symbolic links",
    "daemon/test_lifetime.py::test_a_very_long_state_path*": "Wine cannot resolve a path of over 260 characters",
}


def reason_to_skip(test_id):
    tables = [
        *([LINUX_ONLY] if sys.platform != "linux" else []),
        *([POSIX_ONLY] if sys.platform == "win32" else [WINDOWS_ONLY]),
        *([BROKEN_IN_WINE] if WINE else []),
    ]
    reasons = (reason for table in tables for start, reason in table.items() if matches(test_id, start))
    return next(reasons, None)


def matches(test_id, start):
    # A bracket starts a test's parameters, and is no set of letters.
    return fnmatch.fnmatchcase(test_id, f"tests/{start}*".replace("[", "[[]"))
