"""What a client may see and do, as rules without I/O.

Start with `access.py`, through which a client reaches every server. `exposure.py` applies filters and a profile to a
listing, and `guards.py` has the rules that depend on earlier calls.
"""
