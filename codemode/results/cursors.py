"""Finds where a tool's first page has the cursor of the next. No I/O."""

import re

from codemode.results.envelope import Fact
from codemode.results.page_facts import Page, key_of
from codemode.results.page_parameters import PageParameters
from codemode.results.vocabulary import Role, describes_the_reply, word

# Parameters that take the id of the last row.
_AFTER_AN_ID = ("startingafter", "afterid")
_QUERY_NAME = re.compile(r"[?&](?:%24)?([^=&]{1,80})=")
_NEVER_A_CURSOR = ("type", "id", "name", "serverinfo", "version")


def cursor_paths(page: Page, parameter: str, tool: PageParameters) -> list[str]:
    """Find the paths in a page that may hold the next value for the cursor `parameter`.

    Keys such as `next_cursor` are tried first, then those that may repeat the page's own cursor, then the last row. If
    the key is there but empty, as on a last page, its path is returned all the same.
    """
    name = key_of(parameter)
    facts = [fact for fact in page.envelope.facts if not isinstance(fact.value, bool)]
    for_this_parameter = [fact for fact in facts if word(fact.key) == f"next{name}"]
    onward = [fact for fact in facts if fact.role is Role.NEXT or word(fact.key) == "endcursor"]
    # Beside the next cursor, a page may repeat its own under such a key.
    maybe_its_own = [fact for fact in facts if word(fact.key) == name or fact.role is Role.CURSOR]
    for group in (for_this_parameter, onward, maybe_its_own):
        in_data = [fact for fact in group if not fact.path.startswith("_text.")]
        found = _by_cursor(page, in_data or group, parameter, tool)
        if found or (group and group is not maybe_its_own):
            return found or [group[0].path]
    wanted = "id" if name in _AFTER_AN_ID else "cursor"
    last_row = page.table.record(-1) if page.table and page.table.rows else {}
    return [f"-1.{key}" for key in last_row if key_of(str(key)) == wanted][:1]


def token_names(page: Page) -> list[str]:
    """List the keys that may hold a paging token, including those in a next link.

    The list is empty unless the page says that there are more rows.
    """
    if not page.envelope.completeness().evidence:
        return []
    tokens = [fact for fact in page.envelope.facts if isinstance(fact.value, str) and fact.value and fact.is_near]
    links = [fact.value for fact in tokens if fact.role is Role.NEXT]
    in_links = [name for link in links for name in _QUERY_NAME.findall(link) if word(name).endswith("token")]
    return [*in_links, *(fact.key for fact in tokens if fact.role in (None, Role.NEXT) and " " not in fact.value)]


def _by_cursor(page: Page, facts: list[Fact], parameter: str, tool: PageParameters) -> list[str]:
    """Return one path for each distinct new cursor among `facts`, preferring bare cursors to links."""
    cursors = {fact.path: page.cursor_at(fact.path, parameter) for fact in facts}
    distinct = {str(cursor): path for path, cursor in cursors.items() if cursor not in (None, tool.given(parameter))}
    # A link to the next page, beside its cursor, leads to the same place.
    plain = [path for cursor, path in distinct.items() if not cursor.startswith(("http://", "https://", "/"))]
    return plain or list(distinct.values())


def unexplained_values(page: Page, tool: PageParameters) -> list[Fact]:
    """Return the values beside the rows that have no known meaning, and do not just repeat an argument."""
    return [
        fact
        for fact in page.envelope.facts
        if not (describes_the_reply(fact.key) or fact.role or word(fact.key) in _NEVER_A_CURSOR)
        and fact.value
        and fact.value not in tool.arguments.values()
        and not fact.path.startswith(("_meta.io.modelcontextprotocol/", "_text."))
    ]


def possible_cursors(page: Page, tool: PageParameters) -> list[str]:
    """Return the paths of values beside the rows that look like a cursor, under a name that we do not know."""
    return [fact.path for fact in unexplained_values(page, tool) if _looks_like_a_cursor(fact)]


def _looks_like_a_cursor(fact: Fact) -> bool:
    if isinstance(fact.value, str):
        return " " not in fact.value
    return type(fact.value) is int and any(part in word(fact.key) for part in ("next", "cursor", "last", "continu"))
