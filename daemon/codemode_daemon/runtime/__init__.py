"""What every part of the daemon stands on.

`store.py` is its database, `background.py` starts its tasks, `masking.py` keeps secrets out of its messages, and
`limits.py` has its waits. `claim.py` takes its folder at the start, and `idleness.py` says when it exits.
"""
