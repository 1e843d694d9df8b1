import pytest

from codemode.schema.validation import Validator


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
