import gc
import itertools
import random
import sys

import jsonschema
import pytest

from codemode.schema.budget import Budget, OverBudgetError
from codemode.schema.validation import Validator
from support.schemas import random_schema, random_value


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("email", ["kim@example.com"], ["kim"]),
        ("date", ["2026-02-28"], ["2026-02-30", "28/2/2026"]),
        ("uri", ["https://example.com/a?b=c", "urn:isbn:0451450523"], ["example.com", "http://[", ""]),
        (
            "date-time",
            ["2026-02-28T10:00:00Z", "2016-12-31t23:59:60z", "2026-02-28T10:00:00.123456789+01:00", "2026-02-28 10:00"],
            ["2026-02-28", "2026-02-28T25:00:00Z", "tomorrow at 10:00"],
        ),
    ],
)
def test_the_formats_of_a_form_are_checked_on_request(name, good, bad):
    checking = Validator({"format": name}, formats=True)
    assert [checking.problem(value) for value in [*good, 5]] == [None] * (len(good) + 1)
    assert all(name in checking.problem(value) for value in bad)
    assert not any(map(Validator({"format": name}).problem, bad))


def test_verdicts_agree_with_the_jsonschema_package():
    chance, faults = random.Random(1), 0
    for _ in range(1500):
        schema = random_schema(chance)
        for value in (random_value(chance) for _ in range(6)):
            problem, valid = Validator(schema).problem(value), jsonschema.Draft202012Validator(schema).is_valid(value)
            faults += problem is not None
            # A pattern is not run, so it may hide a fault. It never makes one.
            assert (problem is None) == valid or (not valid and "pattern" in str(schema)), (schema, value, problem)
    assert 1500 < faults < 7500


def test_the_work_of_a_check_is_in_proportion_to_its_budget():
    chance, ran_out = random.Random(2), 0
    for _ in range(300):
        schema, value, calls = random_schema(chance, wild=True), random_value(chance), itertools.count()
        # A collection would count the calls of other tests' finalizers.
        gc.disable()
        sys.setprofile(lambda *_, calls=calls: next(calls))
        try:
            Validator(schema).problem_within(value, Budget(300))
        except OverBudgetError:
            ran_out += 1
        finally:
            sys.setprofile(None)
            gc.enable()
        assert next(calls) < 300 * 30, (schema, value)
    assert ran_out > 10


@pytest.mark.parametrize(
    "schema",
    [
        {"$ref": "#it", "$defs": {"a": {"$anchor": "it", "type": "string"}}},
        {"$dynamicRef": "#it", "$defs": {"a": {"$dynamicAnchor": "it", "type": "string"}}},
        {"$ref": "it", "$defs": {"a": {"$id": "it", "$ref": "#/$defs/a", "$defs": {"a": {"type": "string"}}}}},
        {"allOf": [{"$ref": "https://example.com/elsewhere"}, {"type": "string"}]},
    ],
)
def test_references_are_followed_within_the_schema(schema):
    assert [Validator(schema).problem(value) for value in ("a", 1)] == [None, "1 is not of type 'string'"]
