"""Checking a value against a server's schema, without letting that schema stall us or make us fetch."""

import re
from collections.abc import Iterator
from datetime import datetime
from typing import Any
from urllib.parse import urlsplit

_MAX_REFERENCES = 20_000


def _is_uri(value: object) -> bool:
    return not isinstance(value, str) or bool(urlsplit(value).scheme)


def _is_date_time(value: object) -> bool:
    """The zone may be missing, since some servers give this format to a local time."""
    if not isinstance(value, str):
        return True
    # RFC 3339 allows small letters and a leap second, and Python neither.
    datetime.fromisoformat(re.sub(r"(\d\d:\d\d):60", r"\1:59", value.upper()))
    return ":" in value


class Validator:
    def __init__(self, schema: dict[str, Any], *, formats: bool = False) -> None:
        import jsonschema
        from referencing import Registry

        base = jsonschema.Draft202012Validator
        self._references = 0

        def counted_reference(*args: Any) -> Iterator[Any]:
            self._references += 1
            if self._references > _MAX_REFERENCES:
                raise RecursionError
            yield from base.VALIDATORS["$ref"](*args)

        # A regular expression can run for ever, so patterns are left to the server.
        kind = jsonschema.validators.extend(  # type: ignore[no-untyped-call]
            base, {"pattern": lambda *_: (), "$ref": counted_reference}
        )
        checker = None
        if formats:
            # The four that a form may use. jsonschema checks these two only where optional packages are installed.
            checker = jsonschema.FormatChecker(("email", "date"))
            checker.checks("uri", ValueError)(_is_uri)
            checker.checks("date-time", ValueError)(_is_date_time)
        # Without `$schema`, which would switch back to a stock validator, or an `$id` that stops one being made.
        plain = {key: it for key, it in schema.items() if key != "$schema" and (key != "$id" or isinstance(it, str))}
        usable = "patternProperties" not in repr(schema)
        self._validator = kind(plain if usable else {}, registry=Registry(), format_checker=checker)

    def problem(self, value: Any) -> str | None:
        """The first thing that is wrong. It may quote the whole value, so mask it and then shorten it."""
        self._references = 0
        try:
            error = next(self._validator.iter_errors(value), None)
        except Exception:
            # A malformed schema fails in any way at all, and says nothing about the value.
            return None
        if error is None:
            return None
        where = ".".join(map(str, error.absolute_path))
        return f"`{where}`: {error.message}" if where else str(error.message)
