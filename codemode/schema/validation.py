"""Checking a value against a server's schema, without letting that schema stall us or make us fetch."""

from collections.abc import Iterator
from typing import Any

_MAX_REFERENCES = 20_000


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
        checker = jsonschema.FormatChecker(("email", "date")) if formats else None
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
