"""The sentences in which servers say that they found nothing, or sent only a part."""

import re

_THINGS = r"(?:rows?|results?|records?|items?|entries|documents?|matches|lines?|pages?|ranges?|chunks?|batches|data)"
_N = r"(\d[\d,]{0,14})"
# What is done to rows that are not sent.
CUT_WORDS = frozenset(
    {"truncated", "clipped", "trimmed", "cut", "capped", "shortened", "abridged"}
    | {"omitted", "elided", "dropped", "withheld", "suppressed", "sampled"}
)
_CUT = f"(?:{'|'.join(sorted(CUT_WORDS))}|limited|hidden|left out|not (?:shown|listed|displayed|included|returned))"
_LIMIT = r"(?<!rate )(?<!credit )(?:limit|cap|maximum)"
_NOTHING_FOUND = re.compile(
    rf"\W*(?:(?:found|there (?:are|were)|fetched|returned) )?(?:no|0|zero) (?:(?:more|further) \w"
    rf"|(?:\w+ ){{0,3}}(?:{_THINGS}|\w+[^s\W]s)\b|(?:\w+ ){{1,4}}(?:found|returned|match\w*|exists?|to show)\b)"
    r"|\W*showing 0 ",
    re.IGNORECASE,
)
# In the singular: a search for sessions or keys may well find none.
_ABOUT_ACCESS = re.compile(
    r"\b(?:session|token|key|connection|response|credits|credentials|permissions?|quota|authori[sz]\w+|authentic\w+"
    r"|(?:log|sign) ?in|left|remaining)\b",
    re.IGNORECASE,
)
# A reason that follows the words, as in "No results: the request timed out". What is quoted is the user's query.
_GIVES_A_FAULT = re.compile(
    r"""(?:[:;(,.]| - | because| due to)[^'"`]*\b(?:timed? ?out|unavailable|failed|rate.limit\w*)\b[^'"`]*$""",
    re.IGNORECASE,
)
_SAYS_CUT = re.compile(
    "|".join(
        (
            r"(?<!not )\btruncated\b(?!\W+(?:false|no)\b)",
            rf"(?<!no )(?<!\b0 )\b(?:{_THINGS}|output|list|rest|others) (?:(?:is|are|was|were|ha\w+ been) )?{_CUT}\b",
            rf"\b[1-9][\d,]* (?:\w+ ){{0,3}}{_CUT}\b(?! \w+s\b)",
            r"\b(?:capped|stopped|cut off) (?:at|after) \d+\b(?![:.-]\d)",
            rf"(?<!not )(?<!that )(?<!who )\b(?:reached|hit|exceed(?:s|ed)) (?:[\w'-]+ ){{0,3}}{_LIMIT}\b",
            rf"\b{_LIMIT} (?:\w+ ){{0,5}}(?<!not )(?<!not been )(?:reached|hit|exceeded)\b",
            r"(?<!no )\b(?:more|additional|further) (?:\w+ ){0,2}(?:available|exists?|remains?|follows?)\b"
            r"(?!\W+(?:false|no)\b)",
            r"\b(?:are|be) more\W*$|\b\d+ others\b",
            r"\blimited to (?:the first )?\d",
            rf"(?<!no )\bmore {_THINGS}\b|\b\d+ more\b",
            r"\b(?:showing|returning|displaying|only) (?:only )?(?:the )?(?:first|top) \d",
            r"\bnext[ _-]?(?:page|cursor)\b(?!\W+(?:null|none)\b)",
            r"\bhas[ _]?more\W+true|\bpartial results?\b|\(\d+ shown\)",
            r"\b(?:use|pass) (?:the )?`?(?:cursor|offset)\b",
            r"\b(?:cursor|offset|page)\b.{0,80} to (?:continue|\w+ more)\b",
            r"^\W*(?:\w*error|\w*exception|fatal):",
        )
    ),
    re.IGNORECASE,
)
_PART_OF = re.compile(
    rf"\b{_N}(?: [a-z]+){{0,2}} (?:out )?of (?:the |about |over |at least |a total of )?~?{_N}\b", re.IGNORECASE
)
_RANGE = re.compile(rf"(?<![\w.-]){_N}(?: ?[-\N{{EN DASH}}] ?| to ){_N} of {_N}(?![\w+]|\.\d)")
_COUNTED = re.compile(
    rf"\b(?:found|resulted in|matched|total(?: of)?:?) {_N} (?:total |matching )?(?:{_THINGS}|[a-z]+s\b)"
    rf"|\btotal {_THINGS}: {_N}|^\({_N} rows\)|^\W*{_N} (?:[a-z]+s (?:found|matched|returned|in total)|total)\b"
    rf"|\({_N} total\)",
    re.IGNORECASE,
)
# A whole number that stands alone, and so is no part of a date, a time, a decimal or a name.
_COUNT = re.compile(r"(?<![\w.:#=-])(\d{1,3}(?:,\d{3})+|\d{1,12})(?![\w%]|[.:-]\d)(?: ([a-z]+))?", re.IGNORECASE)
_FRACTION = re.compile(rf"(?<![\w/.]){_N} ?/ ?{_N}(?![\w/.]\d)")
_OF_ALL = re.compile(
    r"(?:[a-z]+ )?(?:in all|in total|overall|altogether|exist|available|match(?:ed)?)\b", re.IGNORECASE
)
# A title may repeat what the user searched for.
_QUERY = re.compile(r"""\b(?:for|matching|query):? (?:'[^']*'|"[^"]*")""", re.IGNORECASE)
_FOOTER_START = re.compile(
    r"\s*(?:\.\.\.|…|[(\[*_]*(?:(?:only )?(?:showing|displaying) (?:\w+ ){0,3}\d|only (?:the )?first \d"
    rf"|truncated (?:at|to|after)\b|(?:output|{_THINGS}) (?:\w+ )?(?:truncated|limited|omitted)|"
    rf"(?:and )?{_N} more {_THINGS}\b))",
    re.IGNORECASE,
)
_ROW_COUNT = re.compile(rf"\W*(?:total\W+)?{_N} (?:rows?|records?|results?)\b", re.IGNORECASE)
_MAX_CHARS = 600


def says_nothing_found(text: str) -> bool:
    """Return whether a text says that nothing was found.

    "No issues found." does, and "No response from upstream" does not.
    """
    if len(text) > _MAX_CHARS or not _NOTHING_FOUND.match(text):
        return False
    return not (_ABOUT_ACCESS.search(text[:40]) or _GIVES_A_FAULT.search(text))


def says_there_are_more(line: str, rows: int) -> bool:
    """Return whether a line beside a table of so many rows says that they are not all."""
    line = _QUERY.sub("", line[:_MAX_CHARS])
    part, counted = _PART_OF.search(line), _COUNTED.search(line)
    if part and (count_in(part[1]) == rows or re.search(r"(?i)\b(showing|page|rows|results)\b", line)):
        return count_in(part[1]) < count_in(part[2])
    if _SAYS_CUT.search(line) or (counted and count_in(counted[counted.lastindex or 1]) > rows):
        return True
    return _has_a_larger_count(line, rows)


def _has_a_larger_count(line: str, rows: int) -> bool:
    """Return whether a line sets the number of rows against a larger one of the same things, in whatever words."""
    if any(count_in(part) == rows < count_in(whole) for part, whole in _FRACTION.findall(line)):
        return True
    counts = list(_COUNT.finditer(line))
    nouns = {count[2] for count in counts if count_in(count[1]) == rows and count[2] and count[2].endswith("s")}
    larger = (count for count in counts if count_in(count[1]) > rows)
    return any(count[2] in nouns or _OF_ALL.match(line, count.end(1) + 1) for count in larger)


def range_in(line: str) -> tuple[int, int, int] | None:
    """Return the first row, the last and the number of all, from words such as "21-30 of 95"; or None."""
    found = _RANGE.search(_QUERY.sub("", line[:_MAX_CHARS]))
    return (count_in(found[1]), count_in(found[2]), count_in(found[3])) if found else None


def is_about_the_rows(line: str, rows: int) -> bool:
    """Return whether a table's last line is a remark, even if it has as many commas as a row."""
    return bool(_FOOTER_START.match(line)) and (says_there_are_more(line, rows) or bool(_PART_OF.search(line)))


def counts_rows(line: str) -> bool:
    """Return whether a line starts with a count of rows, as "12 rows" does."""
    return bool(_ROW_COUNT.match(line))


def count_in(value: object) -> int:
    """Parse a non-negative whole number, also from text with commas. Returns -1 for anything else."""
    text = str(value).replace(",", "") if isinstance(value, str | int) else ""
    return int(text) if text.isdecimal() and len(text) < 20 else -1
