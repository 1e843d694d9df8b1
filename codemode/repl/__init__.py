"""Runs an agent's cells in a Jupyter kernel.

Start with `repl.py`, the public `Repl`. It hands each cell to `runner.py`, which checks it (`check.py`), runs it in the
`kernel.py` of a `workspace.py`, and gathers its `output.py`.

`code_mode.py` puts the `search` and `execute` tools for a model on top of that, with their text in `descriptions.py`.
"""
