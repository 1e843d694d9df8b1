"""The files, commits and running clients of this daemon's jobs. Their rules are in `codemode.jobs`."""
