"""An MCP session with one server, over stdio, Streamable HTTP or SSE, in either era.

Start with `connection.py`, which is what a call uses. Under it is a `channel.py`, which speaks JSON-RPC through
`stdio.py`, `http.py` or `sse.py`. `handshake.py` finds the protocol's version.
"""
