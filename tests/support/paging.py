"""Turns the pages of a server that is only a function."""

import json
from typing import NamedTuple

from codemode.results.page_walk import Fetch
from codemode.results.paging import Pager
from support.results import text_result

INT, STR = {"type": "integer"}, {"type": "string"}
_MAX_STEPS = 5000


class Outcome(NamedTuple):
    rows: list
    doubt: str | None
    is_proven: bool


def walk(parameters, serve, paging=None, **given):
    """`serve` returns text or JSON data, or a pair of that and the result's `_meta`."""
    pager = Pager("s.t", {"type": "object", "properties": parameters}, given, paging or {})
    steps, rows, result = pager.steps(), [], None
    for _ in range(_MAX_STEPS):
        try:
            step = steps.send(result)
        except StopIteration:
            return Outcome(rows, pager.doubt, pager.is_proven)
        if isinstance(step, Fetch):
            answer = serve(**step.arguments)
            answer, meta = answer if isinstance(answer, tuple) else (answer, None)
            result = text_result(answer if isinstance(answer, str) else json.dumps(answer), meta=meta or {})
        else:
            rows, result = rows + [step.table.record(at) for at in range(step.row_count)], None
    raise AssertionError("it never ends")
