"""Recordings and fakes: calls that are written to a file, or answered without a daemon.

`recording.py`, `replay.py` and `fake.py` each intercept a session's operations. The last two apply the daemon's rules
for plans, jobs and retries through `rules.py`. `lines.py` is the file's format.
"""
