"""Which variables of a namespace are on offer, and what an agent is told of each."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from codemode.base.masking import RECEIVED
from codemode.base.names import suggestion
from codemode.base.text import one_line
from codemode.config.sensitive import is_secret_name
from codemode.display import front_end
from codemode.errors import McpArgumentError, McpNotFoundError, McpPermissionError
from codemode.wire import transfer
from codemode.wire.errands import SharedVariable
from codemode.wire.transfer_json import FRAME_LIBRARIES, is_instance, plain

# A listing looks at this many items of each list or dict, this deep. Fetching the value looks at all of it.
_SAMPLE = 20
_SAMPLE_DEPTH = 3
_MAX_COLUMNS = 60


class Offer:
    """Return the variables that sharing everything leaves out, since their names suggest secrets."""

    def __init__(self, names: Sequence[str], namespace: Mapping[str, Any] | None) -> None:
        """Raises McpArgumentError for a name that does not exist, or whose value cannot cross."""
        shell = front_end.shell()
        own = shell.user_ns if shell else vars(sys.modules["__main__"])
        self._namespace: Mapping[str, Any] = own if namespace is None else namespace
        # IPython's own, such as `In`, which holds every cell that was typed.
        self._hidden: Collection[str] = shell.user_ns_hidden if shell and self._namespace is own else ()
        if not isinstance(self._namespace, Mapping):
            raise McpArgumentError(f"`namespace` is a dict of variables, not a {type(namespace).__name__}.")
        for name in names:
            if not isinstance(name, str):
                raise McpArgumentError('`share` takes the names of variables, as in `agent.share("orders")`.')
            if name not in self._namespace:
                raise McpArgumentError(f"There is no variable `{name}` to share.{suggestion(name, self._candidates())}")
            plain(_sample(self._namespace[name]), (name,), [])
        self.names = tuple(dict.fromkeys(names))

    def _candidates(self) -> list[str]:
        names = [name for name in list(self._namespace) if isinstance(name, str)]
        return [name for name in names if not name.startswith("_") and name not in self._hidden]

    def held_back(self) -> list[str]:
        """Return those that sharing everything leaves out, since their names say that they are secrets."""
        return [] if self.names else [name for name in self._candidates() if self._seems_secret(name)]

    def _seems_secret(self, name: str) -> bool:
        return is_secret_name(name) and not _is_frame(self._namespace.get(name))

    def _offers(self, name: str) -> bool:
        """Return whether a variable is shared.

        With a list of names, it must be on it. Otherwise it must be public, no secret, and of a type that can be sent.
        """
        if self.names:
            return name in self.names and name in self._namespace
        if name not in self._namespace or name.startswith("_") or name in self._hidden or self._seems_secret(name):
            return False
        try:
            plain(_sample(self._namespace.get(name)), (name,), [])
        except McpArgumentError:
            return False
        return True

    def listing(self, only: str | None = None) -> list[SharedVariable]:
        names = (self.names or self._candidates()) if only is None else [only]
        return [described(name, self._namespace.get(name)) for name in names if self._offers(name)]

    def parts_of(self, name: str) -> list[transfer.Part]:
        """Serialise a shared variable's current value."""
        if not self._offers(name):
            raise McpNotFoundError(f"No variable `{name[:100]}` is shared. See `await agent.notebook.list()`.")
        return transfer.parts_of({name: self._namespace[name]})

    def refuse_secrets(self, name: str, parts: Sequence[transfer.Part]) -> None:
        """Raise if a value holds a secret that a result has brought into this notebook."""
        if RECEIVED and any(RECEIVED.found_in(data) for part in parts for data in _texts_in(part)):
            raise McpPermissionError(f"`{name}` holds one of the user's secrets, so it was not sent.")


def _texts_in(part: transfer.Part) -> list[bytes]:
    """Return the raw bytes in a part that could hold text, to search for secrets."""
    if isinstance(part, bytes):
        return [part]
    chunks = [chunk for table in part for column in table.columns for chunk in column.chunks]
    arrays = [getattr(chunk, "dictionary", chunk) for chunk in chunks]
    texts = [array for array in arrays if "string" in str(array.type) or "binary" in str(array.type)]
    return [bytes(buffer) for array in texts for buffer in array.buffers() if buffer]


def _is_frame(value: object) -> bool:
    return any(is_instance(value, library, "DataFrame") for library in FRAME_LIBRARIES)


def _sample(value: Any, depth: int = _SAMPLE_DEPTH) -> Any:
    """Copy the first few items of a value, a few levels deep, to check cheaply whether it can cross."""
    if isinstance(value, list | tuple):
        return [_sample(item, depth - 1) for item in value[:_SAMPLE]] if depth else []
    if isinstance(value, dict):
        items = list(itertools.islice(value.items(), _SAMPLE if depth else 0))
        return {key: _sample(item, depth - 1) for key, item in items}
    return b"" if isinstance(value, bytearray) else value


def described(name: str, value: Any) -> SharedVariable:
    """Describe a variable for an agent: its type, its size and, for a frame, its columns."""
    kind = type(value).__name__
    if _is_frame(value):
        pairs = list(zip(value.columns, value.dtypes, strict=False))
        columns = [f"{one_line(str(label), 60)} ({one_line(str(dtype), 30)})" for label, dtype in pairs[:_MAX_COLUMNS]]
        if len(pairs) > len(columns):
            columns.append(f"and {len(pairs) - len(columns):,} more")
        library = "polars " if is_instance(value, "polars", "DataFrame") else ""
        return SharedVariable(name, f"{library}{kind}", f"{len(value):,} rows: {', '.join(columns)}")
    if isinstance(value, str | bytes | bytearray | list | tuple | dict):
        return SharedVariable(name, kind, f"length {len(value):,}")
    return SharedVariable(name, kind, "")
