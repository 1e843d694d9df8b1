"""Lets a forked child drop the state that it must not share with its parent."""

import os
import sys
from collections.abc import Callable


def after_fork(in_child: Callable[[], object]) -> None:
    """Call `in_child` in every child that this process forks. Windows cannot fork, so there it is never called."""
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=in_child)
