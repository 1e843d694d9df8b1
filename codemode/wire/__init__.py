"""The protocol between a client and the daemon.

Start at `operations.py`, which has every request that a client can make; `people.py` has those that involve a person.
`events.py` is what the daemon sends while a request is open, `receipts.py` and `failures.py` are how one ends, and
`frames.py` is the framing. The `transfer` modules carry variables between processes.
"""
