"""A call's options, as users write them and as the daemon is told."""

from collections.abc import Mapping
from typing import Any

from codemode.base import names
from codemode.client.scopes import Scope
from codemode.contracts.terms import Terms, read_option
from codemode.errors import McpArgumentError
from codemode.schema.canonical import canonical_json
from codemode.schema.jsonable import jsonable_argument
from codemode.values import McpCallOptions
from codemode.wire.jobs import UNKEYED
from codemode.wire.operations import CallOptions

OPTIONS = tuple(McpCallOptions.__annotations__)
# These hold functions, and stay in this process.
CALLBACKS = ("on_progress", "retry_if", "confirm")
_MAX_RETRIES = 10_000
_MAX_KEY_CHARS = 2000
_DEFAULTS = CallOptions()
_PASSED_ON = ("check", "timeout_ms", "retries", "read_only", "fresh", "key")


def read_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Check a call's options, and return them under their snake_case names. None means not given."""
    read = {names.snake_case(str(key)): value for key, value in options.items() if value is not None}
    for key in read:
        if key not in OPTIONS:
            hint = names.suggestion(key, OPTIONS) or f" The options are {', '.join(OPTIONS)}."
            raise McpArgumentError(f"There is no option `{key}`.{hint}")
    timeout = jsonable_argument("timeout_ms", read.get("timeout_ms", 1))
    if type(timeout) not in (int, float) or timeout <= 0:
        raise McpArgumentError(f"`timeout_ms` must be a positive number of milliseconds, not {timeout!r}.")
    retries = jsonable_argument("retries", read.get("retries", 0))
    if type(retries) is not int or not 0 <= retries <= _MAX_RETRIES:
        raise McpArgumentError(f"`retries` must be a whole number from 0 to {_MAX_RETRIES:,}, not {retries!r}.")
    if not callable(read.get("on_progress", print)):
        raise McpArgumentError("`on_progress` must be a function of (progress, total, message).")
    judge = read.get("retry_if", print)
    if not callable(judge) or isinstance(judge, type):
        raise McpArgumentError('`retry_if` must be a function of the error, such as `lambda e: "busy" in str(e)`.')
    if not isinstance(read.get("input_responses", {}), Mapping):
        raise McpArgumentError('`input_responses` must map each request\'s id to {"action": ..., "content": ...}.')
    if not isinstance(read.get("paging", {}), Mapping):
        raise McpArgumentError('`paging` must be a dict such as {"cursor": "after", "next": "pageInfo.endCursor"}.')
    if not callable(read.get("confirm", print)):
        raise McpArgumentError(
            "`confirm` must be a function of the arguments, which gives None if the write did not run."
        )
    for switch in ("read_only", "fresh"):
        if not isinstance(read.get(switch, False), bool):
            raise McpArgumentError(f"`{switch}` must be True or False, not {read[switch]!r:.60}.")
    if "key" in read:
        read["key"] = key_text(read["key"])
    contract_option(read)
    return read


def key_text(key: object) -> str:
    """Convert a key to the text that a job stores.

    7, 7.0 and "7" are one key, since a column's type can change between runs.
    """
    value = jsonable_argument("key", key)
    if value is None or value == "" or isinstance(value, bool):
        raise McpArgumentError(f"A key is a text, a number, or several of those; not {key!r:.60}.")
    text = _plain(value)
    if len(text) > _MAX_KEY_CHARS or text.startswith(UNKEYED):
        raise McpArgumentError(f"A key is printable text of at most {_MAX_KEY_CHARS:,} characters, not {text!r:.60}.")
    return text


def _plain(value: Any) -> str:
    """Write a key's value as text, with each item of a list as text too."""
    if isinstance(value, str):
        return value
    if isinstance(value, list):
        return canonical_json([_plain(item) for item in value]).decode()
    return canonical_json(value).decode()


def contract_option(options: Mapping[str, Any]) -> dict[str, Terms] | bool | None:
    """Check the `contract` among a call's options, and convert it to the form that is sent to the daemon."""
    written = options.get("contract")
    if written is None or isinstance(written, bool):
        return written
    try:
        return read_option(jsonable_argument("contract", written))
    except ValueError as error:
        problem = str(error) if str(error).endswith((".", "?")) else f"{error}."
        raise McpArgumentError(f"The option {problem} Nothing was sent.") from None


def wire_options(options: Mapping[str, Any], scope: Scope, batch: str | None = None) -> CallOptions:
    """Build the options that the daemon is sent: the caller's, and those of its job, plan and row."""
    if not (options or scope.run or scope.plan or batch):
        return _DEFAULTS
    if "retry_if" in options and "retries" not in options:
        raise McpArgumentError("`retry_if` needs `retries`, which says how often to try again. Nothing was sent.")
    return CallOptions(
        **{key: jsonable_argument(key, options[key]) for key in _PASSED_ON if key in options},
        judges_retries="retry_if" in options,
        run=scope.run.id if scope.run else None,
        planning=scope.plan is not None,
        batch=batch,
        row=scope.row.id if scope.row and scope.run else None,
        again=bool(scope.row and scope.row.again),
        contract=contract_option(options),
    )
