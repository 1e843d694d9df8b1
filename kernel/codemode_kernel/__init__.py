"""The IPython kernel that puts `agent` in every cell. `%load_ext codemode_kernel` does the same for any IPython.

Start with `extension.py`, which installs each feature from its own file: `completion.py`, `inspection.py`,
`tracebacks.py`, `interrupts.py`, `progress.py` and the magics. `for_agents.py` adds what a Repl's kernel needs.
"""

from codemode_kernel.extension import load_ipython_extension, unload_ipython_extension

__all__ = ["load_ipython_extension", "unload_ipython_extension"]
