"""Each server's state and connection, and the registry that keeps them in step with the config.

Start with `server.py`, and then `registry.py`. `connector.py` opens a connection; `pace.py` and `slots.py` limit the
calls on it; `backoff.py` delays reconnecting.
"""
