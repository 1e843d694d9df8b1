"""The pipeline that every call passes through in the daemon.

Start at `pipeline.py`, which lists the stages in `stages/` in order, and `stage.py`, which defines what each is given.
`shortcut.py` skips the stages for a plain call. `journal.py` keeps the log of calls, `parked.py` the calls that wait
for a person, `tasks.py` follows a server's long task, and `recall.py` answers a whole map from a job.
"""
