"""Warnings that point at the user's line."""

import inspect
import warnings


def warn_every_time(message: str, category: type[Warning]) -> None:
    """Warn at the user's own line, each time. `warnings.warn` warns once for a line, and every cell has a line 1."""
    caller = inspect.currentframe()
    while caller and caller.f_back and caller.f_globals.get("__name__", "").startswith("codemode."):
        caller = caller.f_back
    assert caller is not None
    module = caller.f_globals.get("__name__", "<unknown>")
    warnings.warn_explicit(message, category, caller.f_code.co_filename, caller.f_lineno, module)
