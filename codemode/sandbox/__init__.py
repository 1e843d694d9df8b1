"""Confining a process with bubblewrap: what it may see, how it is launched, and what it may use up.

`bubblewrap.py` sandboxes a kernel, and `servers.py` a server. Both use `exposure.py`, which says what must stay out of
reach. `meter.py` enforces the limits that Linux does not.
"""
