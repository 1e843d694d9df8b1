"""JSON-RPC over stdio, Streamable HTTP and SSE, behind one interface."""
