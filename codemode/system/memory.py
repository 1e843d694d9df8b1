"""Returns freed memory to the system."""

import ctypes
import gc
import sys


def give_memory_back() -> None:
    """Collect garbage, and return the freed pages to the system.

    Call this after dropping much data. An idle daemon creates too few objects to trigger a collection by itself.
    """
    gc.collect()
    # glibc keeps freed pages until it is asked.
    if sys.platform == "linux":
        trim = getattr(ctypes.CDLL(None), "malloc_trim", None)
        if trim:
            trim(0)
