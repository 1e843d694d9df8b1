"""The client's end of its connection to the daemon.

`launch.py` starts the daemon, and `handshake.py` says hello and checks its version. `link.py` is a blocking connection,
and `async_link.py` one that an event loop's tasks share. `pool.py` keeps a client's links, and `environ.py` sends its
variables. `client/session.py` uses them.
"""
