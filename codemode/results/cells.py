"""The types of columns that were text. One is inferred only if it loses nothing of any cell but its spelling."""

import math
import re
from collections.abc import Collection, Iterable, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

from codemode.results.layout import FIELD_FORMATS
from codemode.results.reading import TextTable
from codemode.results.vocabulary import names_a_version

NULL_WORDS = frozenset({"NULL", "null", "NaN", "NaT", "<NA>"})
# Among text these may be words: "NA" is Namibia.
NULLS_AMONG_NUMBERS = NULL_WORDS | {"", "None", "nan", "NA", "N/A", "n/a", "\\N"}
BOOLEANS = {spelt: word == "true" for word in ("true", "false") for spelt in (word, word.title(), word.upper())}
# No leading zero or plus sign, and no "12E3": those are codes and telephone numbers.
NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,99})(?:\.[0-9]+(?:[eE][-+]?[0-9]{1,3})?|[eE][-+][0-9]{1,3})?|-?inf")
# A float keeps any number of this many digits, and is never printed with more than 17.
EXACT_DIGITS = 15
_PRINTED_DIGITS = 17
_GROUPED = re.compile(r"-?[1-9][0-9]{0,2}(?:,[0-9]{3})+(?:\.[0-9]+)?")
_DECIMAL_COMMA = re.compile(r"-?(?:[0-9]+|[1-9][0-9]{0,2}(?:[.\s][0-9]{3})+)(?:,[0-9]+)?")
_SURELY_DECIMAL_COMMA = re.compile(r",(?:\d{1,2}|\d{4,})$|^-?0,|[.\s]\d{3},")
_CENTS = re.compile(r",\d\d$")
# One separator only: with more, it may be an address or a telephone number.
_THOUSANDS = re.compile(r"-?(?:\d+|[1-9]\d{0,2}\.\d{3})")
_LARGE_FRACTION = re.compile(r"(\d{9,})\.(\d{4,})")
# A float would drop the last zero.
PADDED = re.compile(r"[0-9]+\.[0-9]+0")
_TEXT_TYPE = re.compile(r"(?:n?(?:var)?char|text|str(?:ing)?|utf8)\b", re.IGNORECASE)


class MisfitError(ValueError):
    """A cell is not of its column's type."""

    def __init__(self, cell: Any) -> None:
        self.cell = cell


class Spelling(NamedTuple):
    """How one table writes its cells."""

    # The texts that stand for no value, where a layout says so.
    nulls: Collection[str] | None = None
    # A writer of CSV leaves a missing value blank. A database's shell prints NULL, and its blank is empty text.
    blank_is_null: bool = True
    allows_decimal_comma: bool = False

    def nulls_among_numbers(self) -> Collection[str]:
        return NULLS_AMONG_NUMBERS if self.nulls is None else {"", *self.nulls}

    def nulls_among_text(self, texts: Collection[str]) -> Collection[str]:
        """Return the texts that mean "no value" in a column of text.

        Only one text may, or two different cells would become the same.
        """
        if self.nulls is not None:
            return self.nulls
        words = [word for word in NULL_WORDS if word in texts]
        if len(words) == 1 and not (self.blank_is_null and "" in texts):
            return words
        return [""]


def spelling_of(format: str | None, delimiter: str | None, nulls: Collection[str] | None = None) -> Spelling:
    return Spelling(nulls, blank_is_null=format in ("csv", *FIELD_FORMATS), allows_decimal_comma=delimiter == ";")


def records_of(table: TextTable) -> list[dict[str, Any]]:
    """Return a table's rows as dicts, with the types that are inferred for its columns."""
    names, body = table.names(), list(table.rows[1:])
    spelling = spelling_of(table.format, table.delimiter)
    columns = [[row[place] for row in body] for place in range(len(names))]
    types = infer_types(names, [set(cells) for cells in columns], table.declared, spelling)
    typed = [convert(cells, kind, spelling) for cells, kind in zip(columns, types, strict=True)]
    return [dict(zip(names, row, strict=True)) for row in zip(*typed, strict=True)]


def infer_types(
    names: Sequence[str], columns: Sequence[Iterable[str]], declared: Sequence[str], spelling: Spelling
) -> list[str | None]:
    """Infer a type for each column from its distinct cells. It is None for a column that is all blank."""
    cells = [{cell.strip() for cell in column} for column in columns]
    filled = [texts.difference(spelling.nulls_among_numbers()) for texts in cells]
    with_commas = _with_decimal_commas(filled) if spelling.allows_decimal_comma else [False] * len(filled)
    types: list[str | None] = []
    for place, texts in enumerate(filled):
        has_versions = names_a_version(names[place]) and any(map(PADDED.fullmatch, texts))
        if has_versions or (declared and _TEXT_TYPE.match(declared[place])):
            types.append("text")
        elif texts:
            types.append(_infer_type(texts, with_commas[place]))
        else:
            types.append(None)
    return types


def convert(cells: Sequence[str], kind: str | None, spelling: Spelling) -> list[Any]:
    """Convert cells to booleans or numbers, if `kind` is one of those, and else keep them as text.

    Raises MisfitError for a cell that does not fit.
    """
    texts = dict.fromkeys(cells)
    if kind not in ("boolean", "number", "decimal-comma"):
        nulls = spelling.nulls_among_text(texts)
        return [None if cell in nulls else cell for cell in cells]
    nulls = spelling.nulls_among_numbers()
    filled = [text for text in texts if text.strip() not in nulls]
    values = _booleans(filled) if kind == "boolean" else numbers(filled, decimal_comma=kind == "decimal-comma")
    return list(map(values.get, cells))


def numbers(texts: Iterable[str], *, decimal_comma: bool = False) -> dict[str, Any]:
    """Return the number that each text spells: all Decimals, if a float would lose a digit of one.

    Raises MisfitError.
    """
    plain = {text: _plainly_spelt(text.strip(), decimal_comma) for text in texts}
    for text, number in plain.items():
        if not NUMBER.fullmatch(number):
            raise MisfitError(text)
    if not all(map(fits_a_float, plain.values())):
        return {text: Decimal(number) for text, number in plain.items()}
    return {text: int(number) if _is_whole(number) else float(number) for text, number in plain.items()}


def fits_a_float(number: str) -> bool:
    """Return whether a float gives every digit back. A whole number always fits, since it becomes an int."""
    if _is_whole(number) or number.endswith("inf"):
        return True
    digits, value = significant_digits(number), float(number)
    if digits > _PRINTED_DIGITS or not math.isfinite(value) or (digits and not value):
        return False
    if digits <= EXACT_DIGITS:
        return True
    return Decimal(number) in (Decimal(repr(value)), Decimal(f"{value:.{digits}g}"))


def significant_digits(number: str) -> int:
    return len(number.lower().partition("e")[0].replace(".", "").strip("-+0"))


def _is_whole(number: str) -> bool:
    return number.lstrip("-").isdigit()


def _booleans(texts: Iterable[str]) -> dict[str, Any]:
    """Map each text to the boolean that it spells. Raises MisfitError for any other text."""
    spellings = BOOLEANS | {"t": True, "f": False, "1": True, "0": False}
    values = {text: spellings.get(text.strip()) for text in texts}
    for text, value in values.items():
        if value is None:
            raise MisfitError(text)
    return values


def _infer_type(texts: set[str], decimal_comma: bool) -> str:
    """Return "boolean", "number" or "decimal-comma" if all cells convert without loss, and otherwise "text"."""
    if texts <= BOOLEANS.keys():
        return "boolean"
    if not decimal_comma and not _commas_group_thousands(texts):
        return "text"
    try:
        values = numbers(texts, decimal_comma=decimal_comma)
    except MisfitError:
        return "text"
    mark = "," if decimal_comma else "."
    fractions = [value for text, value in values.items() if mark in text]
    # Versions: 3.1 and 3.10 are not the same.
    if len(set(fractions)) < len(fractions) or _are_stamps(texts):
        return "text"
    return "decimal-comma" if decimal_comma else "number"


def _commas_group_thousands(texts: set[str]) -> bool:
    """Return whether any commas surely set thousands apart.

    In "1,234" alone, one may be a decimal mark or make a list.
    """
    with_commas = [text for text in texts if "," in text]
    return not with_commas or any("." in text or text.count(",") > 1 for text in with_commas)


def _are_stamps(texts: set[str]) -> bool:
    """Return whether numbers such as 1767225600.123450 are ids: of one width, with more digits than any measure has."""
    matches = [_LARGE_FRACTION.fullmatch(text) for text in texts]
    widths = [(len(match[1]), len(match[2])) for match in matches if match]
    lengths = {whole + fraction for whole, fraction in widths}
    if not any(EXACT_DIGITS < length <= _PRINTED_DIGITS for length in lengths):
        return False
    # A printed float has no zero at its end, and most that are this long have all 17 digits.
    has_padding = any(match[2].endswith("0") for match in matches if match)
    has_one_width = len(widths) == len(texts) and len(set(widths)) == 1
    return has_padding or (has_one_width and lengths == {EXACT_DIGITS + 1})


def _plainly_spelt(text: str, decimal_comma: bool) -> str:
    """Rewrite a number without thousands separators, and with a decimal point."""
    if decimal_comma:
        return re.sub(r"[.\s]", "", text).replace(",", ".") if _DECIMAL_COMMA.fullmatch(text) else ""
    return text.replace(",", "") if "," in text and _GROUPED.fullmatch(text) else text


def _with_decimal_commas(columns: list[set[str]]) -> list[bool]:
    """Say for each column whether its numbers have decimal commas.

    One with cents settles it for others: beside 1,50 the cell 1.234 is over a thousand.
    """
    sure = [
        all(map(_DECIMAL_COMMA.fullmatch, texts)) and any(map(_SURELY_DECIMAL_COMMA.search, texts)) for texts in columns
    ]
    pairs = list(zip(sure, columns, strict=True))
    has_cents = any(is_sure and any(map(_CENTS.search, texts)) for is_sure, texts in pairs)
    return [is_sure or (has_cents and all(map(_THOUSANDS.fullmatch, texts))) for is_sure, texts in pairs]
