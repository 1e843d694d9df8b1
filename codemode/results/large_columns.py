"""Types the plainest columns of a large CSV inside Arrow. Any other is left to `cells.py`."""

import re
from typing import Any

import pyarrow
from pyarrow import compute

from codemode.results.cells import BOOLEANS, EXACT_DIGITS, NULL_WORDS, NUMBER, Spelling, fits_a_float

_SAMPLE_CELLS = 1000
_PLAIN_NUMBER = r"^-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?$"
# With marks between its digits, a cell may or may not be a number: that depends on the rest of the table.
_MARKED = re.compile(r"-?[\d.,\s]*[.,\s][\d.,\s]*")
# From here up, a long fraction may be an id.
_LARGE = 1e8
_EXACT_INTEGER = 2**53


def distinct_cells(cells: Any) -> tuple[list[str], Any]:
    """Return the distinct cells of a column, and for each row the place of its cell among them."""
    encoded = compute.dictionary_encode(cells).combine_chunks()
    return encoded.dictionary.to_pylist(), encoded.indices.to_numpy()


def quick_column(cells: Any, kind: str | None, spelling: Spelling) -> tuple[str, Any] | None:
    """Convert a plain text or number column within Arrow, and return its type and Series. None if it is not plain."""
    nulls = spelling.nulls_among_numbers()
    sample = {cell.strip() for cell in cells[:_SAMPLE_CELLS].to_pylist()}.difference(nulls)
    if kind == "text" or (kind is None and any(map(_is_surely_text, sample))):
        return "text", _text(cells, spelling)
    if kind not in (None, "number") or not sample or not all(map(NUMBER.fullmatch, sample)):
        return None
    filled = _without(cells, nulls)
    try:
        numbers = _integers(filled) if all(cell.lstrip("-").isdigit() for cell in sample) else None
        if numbers is None and not spelling.allows_decimal_comma:
            numbers = _floats(filled)
    except pyarrow.ArrowInvalid:
        return None
    return None if numbers is None else ("number", numbers.to_pandas())


def _is_surely_text(cell: str) -> bool:
    return not (cell in BOOLEANS or NUMBER.fullmatch(cell) or _MARKED.fullmatch(cell))


def _without(cells: Any, nulls: Any) -> Any:
    """Replace the cells that are in `nulls` by null."""
    is_null = compute.is_in(cells, pyarrow.array(list(nulls), cells.type))
    if not compute.any(is_null).as_py():
        return cells
    # Given None in place of an array of nulls, older versions of Arrow overwrite the end of a sliced column with zeros.
    return compute.if_else(is_null, pyarrow.nulls(len(cells), cells.type), cells)


def _text(cells: Any, spelling: Spelling) -> Any:
    """Convert a column of text to a Series, with its marker for missing values as null."""
    markers = pyarrow.array(["", *NULL_WORDS], cells.type)
    present = compute.unique(cells.filter(compute.is_in(cells, markers))).to_pylist()
    nulls = spelling.nulls_among_text(present)
    return (_without(cells, nulls) if present or spelling.nulls else cells).to_pandas()


def _integers(cells: Any) -> Any:
    """Cast to int64, or return None if the cells are not integers. Raises ArrowInvalid if casting would change one."""
    try:
        numbers = compute.cast(cells, pyarrow.int64())
    except pyarrow.ArrowInvalid:
        return None
    # Arrow takes 007 and 0x1F too. Neither comes back as it was written.
    if not compute.all(compute.equal(compute.cast(numbers, cells.type), cells)).as_py():
        raise pyarrow.ArrowInvalid("not plainly spelt")
    bounds = compute.min_max(numbers).as_py()
    if numbers.null_count and max(bounds["max"], -bounds["min"]) > _EXACT_INTEGER:
        raise pyarrow.ArrowInvalid("too long for a float")
    return numbers


def _floats(cells: Any) -> Any:
    """Cast to float64, or return None if that would lose a digit or make two different cells equal."""
    numbers = compute.cast(cells, pyarrow.float64())
    lengths = compute.binary_length(cells)
    is_long = compute.greater(lengths, EXACT_DIGITS)
    is_odd = compute.invert(compute.match_substring_regex(cells, _PLAIN_NUMBER))
    odd = compute.unique(cells.filter(is_odd)).to_pylist()
    if compute.any(is_long).as_py():
        long_cells, long_numbers = cells.filter(is_long), numbers.filter(is_long)
        if compute.max(compute.abs(long_numbers)).as_py() >= _LARGE:
            return None
        differs = compute.not_equal(compute.cast(long_numbers, cells.type), long_cells)
        odd += compute.unique(long_cells.filter(differs)).to_pylist()
    if not all(NUMBER.fullmatch(cell) and fits_a_float(cell) for cell in odd):
        return None
    return None if _merges_cells(cells, numbers, lengths, bool(odd)) else numbers


def _merges_cells(cells: Any, numbers: Any, lengths: Any, has_odd_cells: bool) -> bool:
    """Return whether two cells would become one number, as 3.1 and 3.10 do."""
    points = compute.find_substring(cells, ".")
    has_point = compute.greater_equal(points, 0)
    decimals = compute.subtract(lengths, points)
    if not has_odd_cells:
        is_padded = compute.and_(compute.ends_with(cells, "0"), compute.greater(decimals, 2))
        widths = compute.min_max(decimals.filter(has_point)).as_py()
        if widths["min"] == widths["max"] or not compute.any(compute.and_(has_point, is_padded)).as_py():
            return False
    distinct_numbers = compute.count_distinct(numbers.filter(has_point)).as_py()
    return bool(distinct_numbers < compute.count_distinct(cells.filter(has_point)).as_py())
