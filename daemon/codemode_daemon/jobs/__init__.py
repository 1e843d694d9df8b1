"""The files, commits and running clients of this daemon's jobs. Their rules are in `codemode.jobs`.

Start at `runs.py`, which opens jobs and begins runs. `open_job.py` is one open job and its runner, `commits.py` gets
its writes to disk, and `files.py` knows where jobs and their manifests are kept.
"""
