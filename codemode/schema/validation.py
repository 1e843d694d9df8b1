"""Checks a value against a server's JSON Schema (2020-12), in a counted number of steps.

The `jsonschema` package cannot be held to a count: it runs a schema's regular expressions, compares items pair by pair,
and writes out the whole value for each branch that fails. The tests compare our verdicts with its own.
"""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, NamedTuple

from codemode.schema.assertions import ASSERTIONS, Complaint, check_format
from codemode.schema.budget import Budget, OverBudgetError
from codemode.schema.references import Schema, target

_DEFAULT_STEPS = 50_000
_WITH_FORMATS = ASSERTIONS | {"format": check_format}


class _Fault(NamedTuple):
    complaint: Complaint
    path: tuple[str | int, ...] = ()


# The keys or indexes of a value that some keyword has dealt with.
_Seen = set[Any]


class Validator:
    def __init__(self, schema: Schema, *, formats: bool = False) -> None:
        self._schema = schema
        self._formats = formats

    def problem(self, value: Any) -> str | None:
        """Check as `problem_within` does, with a budget enough for a form. A check that needs more finds nothing."""
        try:
            return self.problem_within(value, Budget(_DEFAULT_STEPS))
        except OverBudgetError:
            return None

    def problem_within(self, value: Any, budget: Budget) -> str | None:
        """Return the first thing that is surely wrong. It may quote the whole value, so mask it and then shorten it.

        Raises OverBudgetError.
        """
        try:
            fault = _Check(self._schema, self._formats, budget).fault(self._schema, value, set())
            if fault is None:
                return None
            words: str = fault.complaint[0].format(*fault.complaint[1:])
        except (TypeError, ValueError, LookupError, AttributeError, ArithmeticError, RecursionError):
            # A malformed schema says nothing about the value.
            return None
        return f"`{'.'.join(map(str, fault.path))}`: {words}" if fault.path else words


class _Check:
    """One run. What cannot be judged, such as a pattern, passes but counts as a doubt, so a fault is always sure."""

    def __init__(self, root: Schema, formats: bool, budget: Budget) -> None:
        self._root = self._resource = root
        self._assertions = _WITH_FORMATS if formats else ASSERTIONS
        self._budget = budget
        self._doubts = 0

    def fault(self, schema: Any, value: Any, seen: _Seen) -> _Fault | None:
        """Return the first fault of `value` under `schema`, or None.

        The keys that were dealt with are added to `seen`.
        """
        if type(schema) is bool:
            self._budget.spend()
            return None if schema else _Fault(("{!r} is not allowed", value))
        self._budget.spend(1 + len(schema))
        outer = self._resource
        name = schema.get("$id")
        if type(name) is str and not name.startswith("#"):
            self._resource = schema
        try:
            for word, stated in schema.items():
                if assertion := self._assertions.get(word):
                    if complaint := assertion(stated, value, self._budget):
                        return _Fault(complaint)
                elif apply := _APPLICATORS.get(word):
                    fault = apply(self, stated, value, schema, seen)
                    if fault:
                        return fault
            if type(value) is dict and "unevaluatedProperties" in schema:
                return self._rest(schema["unevaluatedProperties"], value, seen, seen)
            if type(value) is list and "unevaluatedItems" in schema:
                return self._rest(schema["unevaluatedItems"], value, seen, seen)
            return None
        finally:
            self._resource = outer

    def _same(self, schema: Any, value: Any, seen: _Seen) -> _Fault | None:
        """Apply another schema to the same value. What it has dealt with counts only if it passes."""
        own: _Seen = set()
        if fault := self.fault(schema, value, own):
            return fault
        self._budget.spend(len(own) // 20)
        seen |= own
        return None

    def _passes(self, schema: Any, value: Any, seen: _Seen) -> bool | None:
        """Return whether the value passes a schema. None if it passes only because something could not be judged."""
        doubts = self._doubts
        if self._same(schema, value, seen):
            self._doubts = doubts
            return False
        return True if self._doubts == doubts else None

    def _doubt(self, value: Any, seen: _Seen) -> None:
        """Record that something could not be judged, and count all the value's keys as dealt with."""
        self._doubts += 1
        if type(value) in (dict, list):
            seen.update(self._keys(value))

    def _keys(self, value: Any) -> Iterable[Any]:
        self._budget.spend(len(value) // 4)
        return value if type(value) is dict else range(len(value))

    def _inside(self, schemas: Iterable[tuple[Any, Any]], value: Any, seen: _Seen) -> _Fault | None:
        """Check each key's value against its schema, and return the first fault, with its path."""
        for key, schema in schemas:
            if fault := self.fault(schema, value[key], set()):
                return _Fault(fault.complaint, (key, *fault.path))
            seen.add(key)
        return None

    def _rest(self, schema: Any, value: Any, known: Any, seen: _Seen) -> _Fault | None:
        """Check the keys or items that are not in `known` against one schema."""
        keys = [key for key in self._keys(value) if key not in known]
        if keys and schema is False and type(value) is dict:
            return _Fault(("Additional properties are not allowed ({!r} was unexpected)", keys[0]))
        return self._inside(((key, schema) for key in keys), value, seen)

    @cached_property
    def _named(self) -> dict[str, Any]:
        """The schemas that have an anchor or an id. A name that is given twice leads nowhere."""
        named: dict[str, Any] = {}
        queue: list[Any] = [self._root]
        for item in queue:
            self._budget.spend(1 + len(item))
            queue += [child for child in (item.values() if type(item) is dict else item) if type(child) in (dict, list)]
            for word, mark in (("$anchor", "#"), ("$dynamicAnchor", "#"), ("$id", "")) if type(item) is dict else ():
                name = item.get(word)
                if type(name) is str:
                    named[mark + name] = item if named.get(mark + name, item) is item else None
        return named

    def reference(self, reference: Any, value: Any, _: Schema, seen: _Seen) -> _Fault | None:
        """Check `$ref`. A reference that cannot be resolved is a doubt, and no fault."""
        self._budget.spend(len(reference) // 4)
        is_pointer = reference == "#" or reference.startswith("#/")
        found = target(reference, self._resource) if is_pointer else self._named.get(reference)
        if found is not None:
            return self._same(found, value, seen)
        self._doubt(value, seen)
        return None

    def pattern(self, _: Any, value: Any, __: Schema, seen: _Seen) -> None:
        # A regular expression can run for ever, so patterns are left to the server.
        if type(value) is str:
            self._doubt(value, seen)

    def pattern_properties(self, _: Any, value: Any, __: Schema, seen: _Seen) -> None:
        if type(value) is dict:
            self._doubt(value, seen)

    def properties(self, fields: Any, value: Any, _: Schema, seen: _Seen) -> _Fault | None:
        if type(value) is not dict or type(fields) is not dict:
            return None
        return self._inside(((key, fields[key]) for key in self._keys(value) if key in fields), value, seen)

    def additional_properties(self, extra: Any, value: Any, schema: Schema, seen: _Seen) -> _Fault | None:
        if type(value) is not dict or "patternProperties" in schema:
            return None
        return self._rest(extra, value, schema.get("properties", {}).keys(), seen)

    def property_names(self, names: Any, value: Any, _: Schema, __: _Seen) -> _Fault | None:
        return _first(self.fault(names, key, set()) for key in value) if type(value) is dict else None

    def dependent_schemas(self, needs: Any, value: Any, _: Schema, seen: _Seen) -> _Fault | None:
        keys = self._keys(value) if type(value) is dict and type(needs) is dict else ()
        return _first(self._same(needs[key], value, seen) for key in keys if key in needs)

    def prefix_items(self, items: Any, value: Any, _: Schema, seen: _Seen) -> _Fault | None:
        return self._inside(zip(range(len(value)), items, strict=False), value, seen) if type(value) is list else None

    def items(self, items: Any, value: Any, schema: Schema, seen: _Seen) -> _Fault | None:
        """Check the `items` keyword."""
        # Before 2020, a list here meant what `prefixItems` does.
        if type(items) is list:
            return self.prefix_items(items, value, schema, seen)
        prefix = range(len(schema.get("prefixItems", ())))
        return self._rest(items, value, prefix, seen) if type(value) is list else None

    def contains(self, wanted: Any, value: Any, schema: Schema, seen: _Seen) -> _Fault | None:
        """Check `contains`, with `minContains` and `maxContains`."""
        if type(value) is not list:
            return None
        verdicts = [self._passes(wanted, item, set()) for item in value]
        seen.update(index for index, verdict in enumerate(verdicts) if verdict is not False)
        if len(value) - verdicts.count(False) < schema.get("minContains", 1):
            return _Fault(("{!r} has too few items that match `contains`", value))
        if verdicts.count(True) > schema.get("maxContains", len(value)):
            return _Fault(("{!r} has too many items that match `contains`", value))
        return None

    def all_of(self, parts: Any, value: Any, _: Schema, seen: _Seen) -> _Fault | None:
        return _first(self._same(part, value, seen) for part in parts)

    def any_of(self, options: Any, value: Any, _: Schema, seen: _Seen) -> _Fault | None:
        """Check the `anyOf` keyword."""
        if type(value) in (dict, list):
            # Each option that passes adds to `seen`.
            return _unless_some([self._passes(option, value, seen) for option in options], value)
        return _unless_some((self._passes(option, value, seen) for option in options), value)

    def one_of(self, options: Any, value: Any, _: Schema, seen: _Seen) -> _Fault | None:
        """Check the `oneOf` keyword."""
        verdicts = [self._passes(option, value, seen) for option in options]
        if verdicts.count(True) > 1:
            return _Fault(("{!r} is valid under more than one of the given schemas", value))
        return _unless_some(verdicts, value)

    def negation(self, refused: Any, value: Any, _: Schema, __: _Seen) -> _Fault | None:
        if self._passes(refused, value, set()):
            return _Fault(("{!r} should not be valid under {!r}", value, refused))
        return None

    def condition(self, test: Any, value: Any, schema: Schema, seen: _Seen) -> _Fault | None:
        """Check `if`, with its `then` or `else`. If the test cannot be judged, that is a doubt."""
        verdict = self._passes(test, value, seen)
        if verdict is not None:
            return self._same(schema.get("then" if verdict else "else", True), value, seen)
        self._doubt(value, seen)
        return None


def _first(faults: Iterable[_Fault | None]) -> _Fault | None:
    return next(filter(None, faults), None)


def _unless_some(verdicts: Iterable[bool | None], value: Any) -> _Fault | None:
    if all(verdict is False for verdict in verdicts):
        return _Fault(("{!r} is not valid under any of the given schemas", value))
    return None


_APPLICATORS: dict[str, Callable[[_Check, Any, Any, Schema, _Seen], _Fault | None]] = {
    "$ref": _Check.reference,
    "$dynamicRef": _Check.reference,
    "pattern": _Check.pattern,
    "patternProperties": _Check.pattern_properties,
    "properties": _Check.properties,
    "additionalProperties": _Check.additional_properties,
    "propertyNames": _Check.property_names,
    "dependentSchemas": _Check.dependent_schemas,
    "prefixItems": _Check.prefix_items,
    "items": _Check.items,
    "contains": _Check.contains,
    "allOf": _Check.all_of,
    "anyOf": _Check.any_of,
    "oneOf": _Check.one_of,
    "not": _Check.negation,
    "if": _Check.condition,
}
