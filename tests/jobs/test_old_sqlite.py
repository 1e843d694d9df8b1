"""Jobs use only the SQL functions that an old SQLite has. A recent Python is often linked to its system's."""

import sqlite3

from codemode.jobs import reports
from codemode.jobs.calls import IncomingCall
from codemode.jobs.job import JobName, StoredJob
from codemode.jobs.run import Run
from codemode.jobs.store import JobStore
from codemode.wire import operations as ops
from codemode.wire.jobs import RunId


def refuse_newer_functions(action, _, function, *more):
    # `iif` came with 3.32, and the JSON functions were optional until 3.38.
    is_newer = action == sqlite3.SQLITE_FUNCTION and (function == "iif" or function.startswith("json"))
    return sqlite3.SQLITE_DENY if is_newer else sqlite3.SQLITE_OK


def test_an_unknown_write_is_listed_and_settled():
    store = JobStore(None)
    store._db.set_authorizer(refuse_newer_functions)
    job = StoredJob(store, JobName("old"))
    job.begin(ops.BeginRun(RunId("old", 1), ""))
    run, call = Run(job, 1, print), IncomingCall("bank", "charge", "charge", {}, True, ops.CallOptions())
    run.judge(call, run.identify(call), None).begin()
    job.under_way.clear()
    [unknown] = reports.details(job, lambda value, server: value, running=False).unknown_calls
    job.settle([unknown.id], "ran", None)
    assert reports.summary(job, running=False).done == 1
    store.close()
