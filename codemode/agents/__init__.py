"""Gives tools to a model, and runs a whole agent loop.

Start with `run_agent.py`. `model_tools.py` turns MCP tools, Python functions and code mode into the model's tools.
`functions.py` makes an MCP tool of a Python function, and `loopback.py` serves those to cells.
"""
