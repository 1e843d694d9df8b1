"""The daemon's end of its clients' connections.

`link.py` is one connection: it reads requests, paces them, and writes replies. `hub.py` has all the links: it greets
each, and passes calls to the pipeline and other requests to `operations/`.
"""
