"""Runs codemode as an MCP server: `codemode serve`, and `serve_tools` for Python functions.

Start with `run.py`, which serves on stdio, and `cells.py`, which has the tools that a host calls. `host.py` sends
questions and progress back to the host.

`http.py` serves many users, `sessions.py` keeps a kernel after its host has gone, `direct.py` offers the servers' own
tools, and `export.py` serves functions.
"""
