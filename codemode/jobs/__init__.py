"""What a job remembers, and the rules that follow from it. They need no event loop, so fakes run under them too.

A job stores each call and its result, so that running its code again repeats no write. Start at `run.py`, which decides
whether a call is answered from memory, held back, or sent. `matching.py` finds the stored call that matches a new one,
and `calls.py` writes a call down before it is sent. `vetting.py`, `twins.py` and `targets.py` stop a rerun that cannot
be trusted. `job.py` begins and ends runs, `rows.py` keeps the rows of `agent.map`, and `store.py` and `formats.py` are
the SQLite file.
"""
