"""How a call ended, and whether it may be retried. These rules do no I/O, so the daemon and the fakes share them.

Start with the table in `outcome.py`. `decide.py` is the one place that picks a row of it, with the guesses in
`signs.py` where no contract speaks. `retries.py` says when a call is tried again.
"""
