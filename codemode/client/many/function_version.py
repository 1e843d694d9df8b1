"""Digests what a function of `agent.map` does, so that a job can tell when another has taken its name."""

import contextlib
import dis
import hashlib
from collections.abc import Callable, Iterator
from functools import partial
from types import CodeType
from typing import Any

_PLAIN = (str, bytes, int, float, type(None))


def version_of(function: Callable[..., Any]) -> str:
    """Return a digest of the names and constants in a function's code, and of the plain values that it is given.

    Comments, layout and operators do not count, nor does the code of the functions that it calls.
    """
    words = sorted({ascii(part) for part in _parts(function) if isinstance(part, _PLAIN)})
    return hashlib.sha256("\n".join(words).encode()).hexdigest()[:16]


def _parts(function: Any) -> Iterator[object]:
    if isinstance(function, partial):
        yield from (*function.args, *function.keywords.values())
        yield from _parts(function.func)
    elif isinstance(code := getattr(function, "__code__", None), CodeType):
        yield from _written_in(code, function.__globals__)
        yield from (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
        for cell in function.__closure__ or ():
            # A variable may have no value yet.
            with contextlib.suppress(ValueError):
                yield cell.cell_contents


def _written_in(code: CodeType, variables: dict[str, Any]) -> Iterator[object]:
    """Yield the code's constants, its names and the global values of those, with the same for the code inside it."""
    yield from code.co_names
    yield from (variables[name] for name in code.co_names if name in variables)
    # From Python 3.14, a small integer is part of its instruction.
    yield from (step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_SMALL_INT")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _written_in(constant, variables)
        else:
            yield from constant if isinstance(constant, tuple | frozenset) else (constant,)
