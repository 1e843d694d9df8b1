"""Reads and checks the terms of a contract, as they are written in a config, an option or a shipped file."""

from collections.abc import Mapping
from typing import Annotated, Any

import msgspec

from codemode.base import names
from codemode.results.layout import LayoutError, checked_layout
from codemode.results.paging_options import PagingOptionError, checked_paging

# With the limit on the text that is searched, these bound the work of judging one answer.
MAX_PATTERN_CHARS = 500
MAX_MATCHES = 100

_Pattern = Annotated[str, msgspec.Meta(min_length=1, max_length=MAX_PATTERN_CHARS)]


class Match(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A glob on an answer's text; or a path into its data, with the value or the glob that must be found there."""

    text: _Pattern | None = None
    path: _Pattern | None = None
    equals: Any = msgspec.UNSET

    def __post_init__(self) -> None:
        has_value = self.equals is not msgspec.UNSET
        if has_value == (self.text is not None) or (has_value and self.path is None):
            raise ValueError('a match is {"text": GLOB}, or {"path": PATH, "equals": VALUE}')


_Matches = Annotated[list[Match], msgspec.Meta(max_length=MAX_MATCHES)]


class Terms(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True, rename="camel"):
    """What one entry of a contract says about the tools that its pattern names."""

    unknown: _Matches = []
    rate_limited: _Matches = []
    failed: _Matches = []
    done: _Matches = []
    idempotency_key: _Pattern | None = None
    table: dict[str, Any] | None = None
    paging: dict[str, Any] | None = None


KEYS = Terms.__struct_encode_fields__
_MATCH_KEYS = ("unknown", "rateLimited", "failed", "done")


def read_terms(written: object, where: str) -> Terms:
    """Read one tool's terms. Raises ValueError, which names the key at fault, starting from `where`."""
    if not isinstance(written, Mapping):
        raise ValueError(f'`{where}` should be an object, such as {{"failed": [{{"text": "Error:*"}}]}}')
    fields = {}
    for spelling, value in written.items():
        key = names.camel_case(str(spelling))
        if key not in KEYS:
            hint = names.suggestion(key, KEYS) or f" The keys are {', '.join(KEYS)}."
            raise ValueError(f"`{where}.{spelling}` is not a key of a contract.{hint}")
        is_lone_match = key in _MATCH_KEYS and isinstance(value, Mapping)
        fields[key] = [value] if is_lone_match else value
    try:
        terms = msgspec.convert(fields, Terms)
    except msgspec.ValidationError as error:
        cause, _, path = str(error).rpartition(" - at `$")
        raise ValueError(f"`{where}{path.rstrip('`')}` is wrong: {cause[:1].lower()}{cause[1:]}") from None
    try:
        checked_layout(terms.table)
        checked_paging(terms.paging or {})
    except (LayoutError, PagingOptionError) as error:
        part = "table" if isinstance(error, LayoutError) else "paging"
        raise ValueError(f"`{where}.{part}.{error.key}` {error.problem.rstrip('.')}") from None
    return terms


def read_contract(written: object, where: str = "contract") -> dict[str, Terms]:
    """Read a whole contract: terms by tool pattern. Raises ValueError, which names the key at fault."""
    if not isinstance(written, Mapping):
        raise ValueError(f"`{where}` should be an object with the terms for each tool, or false")
    for pattern, terms in written.items():
        if pattern in KEYS and isinstance(terms, list | str):
            raise ValueError(
                f'`{where}.{pattern}` needs a tool around it, as in {{"TOOL": {{"{pattern}": ...}}}}. "*" is every tool'
            )
    return {str(pattern): read_terms(terms, f"{where}.{pattern}") for pattern, terms in written.items()}


def read_option(written: object) -> dict[str, Terms]:
    """Read the `contract` option of a call: the terms for its tool, or a whole contract as in a config."""
    if isinstance(written, Mapping) and written and all(_is_terms(key, value) for key, value in written.items()):
        return read_contract(written)
    return {"*": read_terms(written, "contract")}


def _is_terms(key: object, value: object) -> bool:
    """Return whether this item of an option is a tool's pattern with its terms, and not itself one of the terms."""
    if not isinstance(value, Mapping) or names.camel_case(str(key)) in KEYS:
        return False
    return any(names.camel_case(str(inner)) in KEYS for inner in value)
