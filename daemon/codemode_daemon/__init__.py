"""The long-lived process that holds connections, sign-ins, tool listings, policy and jobs.

Start with `app.py`, which builds and wires every part, and `lifetime.py`, which runs it until it exits. A request
arrives in `ipc/`. A tool call then goes through `calls/pipeline.py`, and anything else to a handler in `operations/`.
"""
