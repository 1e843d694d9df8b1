"""`tool.map` and `agent.map`: they check their arguments and read all the rows before any is sent."""

from collections.abc import Callable, Mapping
from typing import Any

from codemode.client import catalog, jobs
from codemode.client.call import request_for
from codemode.client.many.batch import Batch
from codemode.client.many.function_rows import FunctionRows
from codemode.client.many.keys import Key, keys_of, scheme_of
from codemode.client.many.results import McpResults, RowState
from codemode.client.many.rows import (
    Arguments,
    arguments_of,
    index_columns,
    index_parameters,
    only_parameter,
    read_rows,
    refusal,
)
from codemode.client.many.table import RowLedger
from codemode.client.many.tool_rows import ToolRows
from codemode.client.session import Session
from codemode.errors import McpArgumentError


async def map_tool(
    session: Session,
    server: str,
    tool: str,
    options: dict[str, Any],
    given: Any,
    concurrency: int,
    return_exceptions: bool,
    arguments: Arguments,
    job: str | None,
    key: Key = None,
) -> McpResults:
    """Run `tool.map`: read every row and build its arguments, and then send the calls as a batch."""
    try:
        _check_concurrency(concurrency)
        if "key" in options:
            raise refusal('The option `key` names one call. For rows, pass `map(rows, key="id")`')
        if not (arguments is None or callable(arguments) or isinstance(arguments, Mapping)):
            raise refusal(f"`arguments` is a dict, or a function from a row to one; not a {type(arguments).__name__}")
        rows, parameter, from_index = read_rows(given), None, []
        if (rows.plain or index_columns(rows)) and not callable(arguments):
            schema = (await catalog.definition(session, server, tool, options.get("retries", 0))).input_schema
            from_index = index_parameters(rows, schema, arguments or ())
            if rows.plain:
                parameter = only_parameter(f"{server}.{tool}", schema, [*(arguments or ()), *from_index])
                rows = rows._replace(name=rows.name or parameter)
        row_arguments = arguments_of(rows, arguments, parameter, from_index)
        keys = keys_of(rows, key)
        job = None if job is None else jobs.checked_name(job)
    except McpArgumentError as error:
        error.server, error.tool = server, tool
        raise
    ledger = RowLedger(
        f"{server}.{tool}.map", rows, [RowState.NOT_SENT] * len(row_arguments), [None] * len(row_arguments)
    )

    def request_of(index: int) -> dict[str, Any]:
        return request_for(server, tool, (), row_arguments[index])

    work = ToolRows(server, tool, request_of, options, keys, scheme_of(key))
    return await Batch(session, ledger, work, job, concurrency=concurrency, return_exceptions=return_exceptions).start()


async def map_function(
    session: Session,
    function: Callable[[Any], Any],
    given: Any,
    key: Key,
    concurrency: int,
    return_exceptions: bool,
    job: str | None,
) -> McpResults:
    """Run `agent.map`: read every row, and then call `function` on each as a batch."""
    if not callable(function):
        raise refusal(f"`agent.map` takes a function of one row first, not a {type(function).__name__}")
    _check_concurrency(concurrency)
    rows = read_rows(given)
    work = FunctionRows(function, rows, keys_of(rows, key))
    job = None if job is None else jobs.checked_name(job)
    count = len(rows.items)
    ledger = RowLedger(f"{work.name}.map", rows, [RowState.NOT_SENT] * count, [None] * count)
    return await Batch(session, ledger, work, job, concurrency=concurrency, return_exceptions=return_exceptions).start()


def _check_concurrency(concurrency: int) -> None:
    if isinstance(concurrency, bool) or not hasattr(concurrency, "__index__") or concurrency < 1:
        raise refusal(f"`concurrency` must be a whole number from 1 up, not {concurrency!r}")
