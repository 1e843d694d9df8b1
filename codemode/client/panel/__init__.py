"""`agent.panel()`.

Start with `panel.py`. Each of its sections has a module: `waiting.py`, `servers.py` and `jobs.py`.
"""
