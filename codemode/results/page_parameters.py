"""Which of a tool's parameters turn its pages, and the arguments that it is called with. No I/O."""

import copy
from collections.abc import Iterable, Mapping
from typing import Any

from codemode.errors import McpArgumentError
from codemode.results.page_facts import key_of
from codemode.results.vocabulary import is_identity, words_in
from codemode.schema.shape import Shape, as_object, read_shape

# Each in the order in which they are preferred.
_CURSOR_PARAMETERS = (
    *("cursor", "pagetoken", "nextpagetoken", "nexttoken", "nextcursor", "startcursor", "pagecursor", "aftercursor"),
    *("continuationtoken", "paginationtoken", "continuation", "startingtoken", "startingafter", "afterid", "marker"),
    *("exclusivestartkey", "after", "next", "nextpage"),
)
_OFFSET_PARAMETERS = ("offset", "skip", "startat", "startindex", "start", "from")
_PAGE_PARAMETERS = ("page", "pagenumber", "pagenum", "pageno", "pageindex")
_SIZE_PARAMETERS = ("perpage", "pagesize", "limit", "maxresults", "first", "size", "count", "top", "take")
# Beside one of these, `start` or `from` begins a range.
_END_PARAMETERS = ("end", "stop", "to", "until", "endindex", "endat")
_NUMBERS = "int", "float"
_KINDS = frozenset({"cursor", "page", "offset"})


class PageParameters:
    """Finds a tool's paging parameters, by their names or from `options`, and holds the arguments of the call.

    `cursor`, `number`, `offset` and `size` are each None or a dotted path, since one may be a field of an object.
    """

    def __init__(
        self, tool: str, schema: dict[str, Any], arguments: dict[str, Any], options: Mapping[str, Any]
    ) -> None:
        top = as_object(read_shape(schema))
        self.required = top.required
        self.arguments = arguments
        self._shapes = top.fields | {
            f"{name}.{inner}": field
            for name, shape in top.fields.items()
            for inner, field in as_object(shape).fields.items()
        }
        named = {kind: options[kind] for kind in _KINDS & options.keys()}
        for path in named.values():
            if self._shapes and path not in self._shapes:
                raise McpArgumentError(f"`paging` names `{path}`, which is no parameter of {tool}. Nothing was sent.")
        # Some call their cursor `page` or `offset`.
        found = named or {
            "cursor": self._find(_CURSOR_PARAMETERS) or self._find(("page", "offset"), "str"),
            "page": self._find(_PAGE_PARAMETERS, *_NUMBERS),
            "offset": self._find(_OFFSET_PARAMETERS, *_NUMBERS),
        }
        self.cursor: str | None = found.get("cursor")
        self.number: str | None = found.get("page")
        self.offset: str | None = found.get("offset")
        self.size = self._find(_SIZE_PARAMETERS, *_NUMBERS)
        self._offset_is_a_start = self.offset is not None and key_of(self.offset).startswith(("start", "from"))
        self.end = self._find(_END_PARAMETERS, *_NUMBERS) if self._offset_is_a_start else None

    def adopt_cursor(self, keys: Iterable[str], places: Iterable[str]) -> None:
        """Adopt the parameter that a page points to as the cursor, if none has a known name.

        That is `shard` for the key `next_shard`; or the only free parameter that is named like one of `places`.
        For `next_offset`, it is the only number whose name ends so, such as `pageOffset`.
        """
        if self.cursor or self.number or self.offset:
            return
        onward = tuple(key_of(key).removeprefix("next") for key in keys if key_of(key).startswith("next"))
        like_a_cursor = tuple(key_of(path) for path in self._shapes if key_of(path).endswith("cursor"))
        namesakes = filter(None, {self._find((key_of(name),), "str") for name in places})
        free = [path for path in namesakes if self.given(path) is None and not is_identity(path)]
        self.cursor = self._find(onward + like_a_cursor) or (free[0] if len(free) == 1 else None)
        offsets = self._numbers_named_offset()
        if not self.cursor and "offset" in onward and len(offsets) == 1:
            self.offset = offsets[0]

    def possible_offset(self) -> str | None:
        """Return the only parameter with a name such as `pageOffset`, which may count either rows or pages."""
        offsets = [path for path in self._numbers_named_offset() if words_in(path)[-2:] == ("page", "offset")]
        return offsets[0] if len(offsets) == 1 else None

    def _numbers_named_offset(self) -> list[str]:
        return [path for path in self._shapes if words_in(path)[-1:] == ("offset",) and self._takes(path, *_NUMBERS)]

    def page_size(self) -> int | None:
        """Return how many rows a page is asked to have, where the arguments or the schema tell."""
        asked = self.given(self.size) or (self.default(self.size) if self.size else None)
        return asked if type(asked) is int else None

    def bound_at(self, place: int) -> str | None:
        """Find another parameter whose value equals the offset at which the rows ended.

        It may be the end of a range.
        """
        others = (path for path in self._shapes if path not in (self.offset, self.size) and not is_identity(path))
        values = {path: self.default(path) if self.given(path) is None else self.given(path) for path in others}
        # A range may include its end.
        ends = (place, place - 1) if self._offset_is_a_start else (place,)
        if place <= 2:
            return None  # Such small numbers are equal by chance.
        return next((path for path, value in values.items() if type(value) is int and value in ends), None)

    def starts_at_zero(self, path: str) -> bool:
        return "0" in (str(self.given(path)), str(self._shape(path).default))

    def as_taken_by(self, path: str, cursor: Any) -> Any:
        """Make a numeric cursor text, unless the parameter at `path` takes numbers."""
        return str(cursor) if isinstance(cursor, int) and not self._takes(path, *_NUMBERS) else cursor

    def _find(self, names: tuple[str, ...], *types: str) -> str | None:
        """Return the path of the parameter with the first of `names`, among those that take one of `types`."""
        fitting = {key_of(path): path for path in reversed(self._shapes) if not types or self._takes(path, *types)}
        return next((fitting[name] for name in names if name in fitting), None)

    def _shape(self, path: str) -> Shape:
        return self._shapes.get(path, Shape())

    def _takes(self, path: str, *types: str) -> bool:
        return any(choice.kind == "any" or choice.name in types for choice in self._shape(path).choices())

    def default(self, path: str) -> int | None:
        default = self._shape(path).default
        return default if type(default) is int else None

    def first_number(self, path: str) -> int | None:
        """Return the first page's number, 0 or 1, where the schema tells."""
        default = self.default(path)
        if default is not None:
            return default
        return 1 if {">= 1", "> 0"} & set(self._shape(path).limits) else None

    def given(self, path: str | None) -> Any:
        """Return the argument at a dotted path, or None."""
        value: Any = self.arguments
        for step in [path] if path is None or path in value else path.split("."):
            value = value.get(step) if isinstance(value, dict) else None
        return value

    def arguments_with(self, path: str, value: Any) -> dict[str, Any]:
        """Return a copy of the arguments with `value` set at a dotted path."""
        arguments = holder = copy.deepcopy(self.arguments)
        *outer, last = path.split(".") if path.partition(".")[0] in self._shapes else [path]
        for step in outer:
            holder[step] = holder.get(step) or {}
            holder = holder[step]
        holder[last] = value
        return arguments
