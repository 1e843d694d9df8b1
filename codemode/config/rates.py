"""`rateLimit`."""

import re
from typing import NamedTuple, Self

_SECONDS = {"s": 1, "sec": 1, "second": 1, "m": 60, "min": 60, "minute": 60, "h": 3600, "hr": 3600, "hour": 3600}
_RATE = re.compile(r"(\d{1,7}(?:\.\d{1,6})?) ?(?:/|per) ?(\d{0,5}) ?([a-z]+?)s??", re.ASCII)


class Rate(NamedTuple):
    """At most `calls` in any `period_s`."""

    calls: int
    period_s: float

    @classmethod
    def read(cls, text: object) -> Self:
        """Parse a rate such as "100/s". Raises ValueError."""
        found = _RATE.fullmatch(text.strip().lower()) if isinstance(text, str) else None
        if not (found and found[3] in _SECONDS and found[0][-2:] != "ms" and float(found[1]) * int(found[2] or 1)):
            raise ValueError('should be a number of calls and a time, such as "100/s", "30/min" or "5000/h"')
        calls, whole = float(found[1]), max(int(float(found[1])), 1)
        return cls(whole, int(found[2] or 1) * _SECONDS[found[3]] * whole / calls)
