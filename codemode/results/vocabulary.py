"""The keys that APIs in general use around their rows. What only one server says belongs in its contract.

Only inference and the envelope use these. Applying a layout takes no vocabulary.
"""

import enum
import functools
import re


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


@functools.lru_cache(4096)
def word(key: object) -> str:
    """Normalise a key to lower case without punctuation: `has_more`, `hasMore` and `Has-More` are all `hasmore`."""
    return re.sub(r"[\W_]", "", str(key)[:80]).lower()


@functools.lru_cache(4096)
def words_in(key: object) -> tuple[str, ...]:
    """Split a key into lower-case words: `matched_row_count` and `matchedRowCount` give the same three."""
    return tuple(part.lower() for part in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", str(key)[:80]))


# Keys of a list that is surely the rows, and of one that usually is.
ROWS = _words("rows records results result data recordset resultset hits")
LISTS = ROWS | _words("items values value entries edges nodes documents docs matches list elements objects content")
# Keys of whatever a reply carries.
WRAPPERS = _words("result results data response payload body output content text json value resultset hits")
# Keys of what describes a reply. A list under one of them is not the table, if there is another.
COMPLAINTS = _words("errors warnings notices")
ABOUT_PAGES = _words("meta metadata responsemetadata pagination paging pageinfo page links info cursor cursors")
ASIDES = COMPLAINTS | ABOUT_PAGES | _words("messages extensions stats statistics summary")
ABOUT_A_SEARCH = _words("filters sort sorts orderby facets aggregations suggestions included columns fields shape")
OF_A_TABLE = _words("table tablename indexes indices foreignkeys primarykeys constraints triggers")
# Keys of a few rows that stand for more.
SAMPLES = _words("preview datapreview previewrows previewdata sample samplerows sampledata head firstrows")
# Plurals that measure a reply, so that a total of them is no count of rows.
UNITS = _words("bytes chars characters words tokens credits seconds secs millis milliseconds timems minutes hours days")
IDS = _words("id uuid guid sha")
NAMES = _words("name title email username login")
_VERSIONS = _words("version versions ver release revision rev tag firmware section chapter clause")
# These only keep a needless warning away from a CSV that has nothing but words.
_HEADINGS = (IDS | NAMES).union(
    _words(
        "type kind status state category description label key value code text message note notes comment date time "
        "city country region address user owner author role path file url source target product item customer company "
        "department team group language color colour table column field schema subject phone price amount first last"
    )
)


class Role(enum.Enum):
    """What a key beside the rows tells about them."""

    MORE = "whether more follow"
    LAST = "whether this is the last page"
    LOST = "whether rows are missing that no later page brings"
    CUT = "whether the rows were cut at a limit"
    NEXT = "where the next page is"
    CURSOR = "a place: the next page's, or this one's"
    PREVIOUS = "whether, or where, there is an earlier page"
    TOTAL = "the number of all rows"
    COUNT = "a number of rows: all, or these"
    LEFT = "the number of rows after these"
    PAGES = "the number of pages"
    PAGE = "this page's number"
    OFFSET = "how many rows were skipped"
    SIZE = "how many rows were asked for"
    NOTE = "words about the reply"
    VERDICT = "whether the call failed"
    CALL = "something else about the call"


_THINGS = "(?:rows?|results?|records?|items?|entries|elements|hits|match(?:es|ed|ing)|documents?|found|available)"
_PLACES = "(?:range|cursor|token|page|offset|start|index|row|key|link|ur[li]|id|chunk|batch|marker)"
_SPELLINGS = {
    Role.MORE: rf"(?:is)?more(?:(?:{_THINGS}|pages|data)\w*)?|hasmore\w*|hasnext\w*",
    Role.LAST: r"islast(?:page)?|done|(?:is)?complete",
    Role.LOST: rf"(?:is)?(?:incomplete|partial){_THINGS}?|timedout",
    Role.CUT: r"\w*truncated|(?:is|was)?(?:limited|capped)|\w*limit(?:reached|exceeded|hit)|exceeded\w*limit",
    Role.NEXT: rf"(?:odata)?next(?:\w*{_PLACES}\w*)?|continuation(?:token)?|lastevaluatedkey",
    Role.CURSOR: r"(?:end|page|after)?cursor|after|(?:page|pagination)token",
    Role.PREVIOUS: r"(?:has)?prev(?:ious)?(?:page|cursor)?",
    Role.TOTAL: rf"total{_THINGS}?(?:count|size|{_THINGS})?|(?:num|nb)(?:found|hits)|odatacount|rowsbeforelimit\w*",
    Role.LEFT: rf"(?:remaining|omitted){_THINGS}?(?:count)?|{_THINGS}(?:remaining|omitted|left)",
    Role.COUNT: rf"count|\w*{_THINGS}count|num(?:ber)?(?:of)?{_THINGS}|returned{_THINGS}?|{_THINGS}returned",
    Role.PAGES: r"(?:total|num|nb)?pages|pagecount|lastpage",
    Role.PAGE: r"(?:current)?page(?:number)?",
    Role.OFFSET: r"offset|start(?:at|index)?|skip",
    Role.SIZE: r"limit|perpage|pagesize|maxresults",
    Role.NOTE: r"warnings?|(?:truncation)?message|note|notices?|hint|info|status|detail",
    Role.VERDICT: r"success|ok|errors?|error(?:type|code)|iserror|(?:status)?code|msg|messages",
    Role.CALL: r"query|sql|statement|command|took|(?:elapsed|duration|executiontime)(?:ms)?|requestid|jsonrpc"
    r"|apiversion|object|kind|etag|headers|format|database|affectedrows|rowsaffected",
}
_ROLE = re.compile("|".join(f"(?P<{kind.name}>{spelling})" for kind, spelling in _SPELLINGS.items()))
_ESTIMATE = re.compile("estimated?|approx(?:imate)?")
_ESTIMATED = re.compile(rf"(?:total)?(?:{_THINGS}(?:count|size)?|count)")
PAGING_ROLES = frozenset(
    {Role.MORE, Role.LOST, Role.CUT, Role.NEXT, Role.CURSOR, Role.PREVIOUS}
    | {Role.PAGES, Role.PAGE, Role.OFFSET, Role.SIZE}
)
FLAG_ROLES = frozenset({Role.VERDICT, Role.LAST, Role.LOST})
COUNTING_ROLES = frozenset({Role.TOTAL, Role.COUNT})

# Parameters by which a tool is asked for another page.
PAGE_PARAMETERS = _words(
    "page currentpage pagenumber offset startat start skip startindex cursor after startcursor startingafter "
    "nextcursor pagecursor pagetoken nexttoken nextpagetoken continuationtoken marker"
)


@functools.lru_cache(4096)
def role(key: object) -> Role | None:
    """Return what a key beside the rows tells about them, or None if it is not a known key."""
    # An estimate of the total can show that rows are missing, and never that they are all there.
    counted, is_estimate = _ESTIMATE.subn("", word(key))
    if is_estimate:
        return Role.COUNT if _ESTIMATED.fullmatch(counted) else None
    match = _ROLE.fullmatch(counted)
    return Role[match.lastgroup] if match and match.lastgroup else None


def describes_the_reply(key: object) -> bool:
    """Return whether a key is about the reply, and not about a thing that was asked for."""
    return role(key) is not None or word(key) in ASIDES


def describes_pages(key: object) -> bool:
    """Return whether the object under a key tells about pages: `meta`, or any such as `paginationInfo`."""
    return word(key) in ABOUT_PAGES or not {"pagination", "paging"}.isdisjoint(words_in(key))


def is_identity(key: object) -> bool:
    """Return whether a key says which thing a record is: `id`, `name`, or such as `order_id`."""
    return word(key) in IDS | NAMES or (str(key).endswith(("_id", "Id", "ID")) and role(key) is None)


def names_a_version(heading: object) -> bool:
    """Return whether a column holds versions or numbered parts, among which 1.10 comes after 1.9."""
    return not _VERSIONS.isdisjoint(words_in(heading)[-1:]) or words_in(heading)[-2:] == ("version", "number")


def is_common_heading(heading: str) -> bool:
    return word(heading) in _HEADINGS or word(heading).endswith("name")
