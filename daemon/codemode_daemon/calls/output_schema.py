"""Checks a result against its tool's output schema, within a bounded number of steps."""

import asyncio
import contextlib
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from weakref import WeakSet

import msgspec

from codemode.base.limits import MIB
from codemode.base.text import one_line
from codemode.schema.budget import Budget, OverBudgetError
from codemode.schema.validation import Validator
from codemode.wire.lenient import decode_leniently
from codemode_daemon.calls.replies import Outline
from codemode_daemon.policy.exposure import ExposedTool
from codemode_daemon.runtime.masking import mask

_CHECK_INLINE_BYTES = 8 * 1024
_CHECK_AT_MOST_BYTES = MIB // 4
_INLINE_STEPS = 5000
_THREAD_STEPS = 500_000
_ANYTHING = msgspec.json.Decoder()
# A thread of their own, so that long checks never keep a search or a server's start waiting for one.
_checker = ThreadPoolExecutor(1, "schema check")
# Tools whose schema has used up a long check. They get only short ones from then on.
_too_costly: WeakSet[ExposedTool] = WeakSet()


async def schema_problem(tool: ExposedTool, result: Outline) -> str | None:
    """Return what is wrong with a result under its tool's output schema, or None.

    A small result is checked inline and a larger one in a thread. One that is too large or too costly passes.
    """
    size = len(result.structured_content)
    if not size:
        return "it has no structured content"
    if size > _CHECK_AT_MOST_BYTES:
        return None
    try:
        value = decode_leniently(_ANYTHING, result.structured_content)
    except (ValueError, RecursionError):
        return None
    if size < _CHECK_INLINE_BYTES or tool in _too_costly:
        with contextlib.suppress(OverBudgetError):
            return _shortened(tool, _check(tool, value, _INLINE_STEPS))
    if tool in _too_costly:
        return None
    return _shortened(tool, await asyncio.get_running_loop().run_in_executor(_checker, _check_at_length, tool, value))


def _check(tool: ExposedTool, value: Any, steps: int) -> str | None:
    return Validator(tool.real.output_schema or {}).problem_within(value, Budget(steps))


def _check_at_length(tool: ExposedTool, value: Any) -> str | None:
    """Check with the larger budget. If that runs out, mark the tool as too costly for long checks."""
    try:
        # A check that was ahead of this one in the queue may have run out.
        return None if tool in _too_costly else _check(tool, value, _THREAD_STEPS)
    except OverBudgetError:
        _too_costly.add(tool)
        return None


def _shortened(tool: ExposedTool, problem: str | None) -> str | None:
    return problem and one_line(mask(problem, tool.server), 300)
