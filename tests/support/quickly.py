"""python quickly.py SCRIPT ARGUMENT...: runs a server that is built on the SDK, whose import is most of its cost."""

import gc
import runpy
import sys

from codemode.startup import start_quickly

start_quickly()
del sys.argv[0]
try:
    runpy.run_path(sys.argv[0], run_name="__main__")
finally:
    gc.freeze()
