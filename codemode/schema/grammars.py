"""The constraints that a model's server can compile into a grammar, as llama.cpp does with every tool's schema.

One that it cannot compile fails the whole request, or leaves the model without any grammar.
"""

import re
from typing import Any

# Anchored, and made of letters, digits and classes of them, with small counts. Dialects differ on all the rest.
_PLAIN_PATTERN = re.compile(r"\^(?:(?:[\w:@-]|\[[\w.-]+\])(?:[?*+]|\{\d\d?(?:,\d{0,2})?\})?)+\$", re.ASCII)
_COUNTS = ("minLength", "maxLength", "minItems", "maxItems")
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
# A count is written out, as one rule for each repetition.
_MAX_COUNT = 1000
_MAX_BOUND = 2**53


def fits_a_grammar(keyword: str, value: Any) -> bool:
    """Return whether a keyword is simple enough for a model's grammar. `value` must be valid for that keyword."""
    if keyword == "pattern":
        return _PLAIN_PATTERN.fullmatch(value) is not None
    if keyword in _COUNTS:
        return bool(value <= _MAX_COUNT)
    if keyword in _BOUNDS:
        return bool(abs(value) <= _MAX_BOUND)
    return True
