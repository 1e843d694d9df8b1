"""The IPython kernel that injects `agent`. `%load_ext codemode_kernel` gives any other IPython the same."""

from codemode_kernel.extension import load_ipython_extension, unload_ipython_extension

__all__ = ["load_ipython_extension", "unload_ipython_extension"]
