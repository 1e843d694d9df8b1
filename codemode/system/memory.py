"""Returning freed memory to the system."""

import ctypes
import gc
import sys


def give_memory_back() -> None:
    """Call this after much has been dropped. An idle daemon makes too few objects to set off a collection."""
    gc.collect()
    # glibc keeps freed pages until it is asked.
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
