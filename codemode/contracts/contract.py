"""The contract of one tool: the terms that apply to it, from a call's option, the config and the files that we ship."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import msgspec

from codemode.base.patterns import Names, Pattern, is_glob
from codemode.contracts.answer import Answer, Matcher
from codemode.contracts.terms import Terms, read_contract

Verdict = Literal["unknown", "rateLimited", "failed", "done"]
Source = Literal["option", "config", "shipped"]
SHIPPED_FOLDER = Path(__file__).with_name("shipped")


class Clause(msgspec.Struct, frozen=True):
    """Some terms, and where they were written."""

    source: Source
    pattern: str
    terms: Terms


class Contract(msgspec.Struct, frozen=True):
    """The clauses that apply to one tool. Where two disagree, the earlier one wins."""

    clauses: tuple[Clause, ...] = ()

    def verdict(self, answer: Answer) -> Verdict | None:
        """Return the verdict of the first pattern that matches the answer, or None if none does."""
        matcher = Matcher(answer)
        for clause in self.clauses:
            terms = clause.terms
            in_order: tuple[tuple[Verdict, Any], ...] = (
                ("unknown", terms.unknown),
                ("rateLimited", terms.rate_limited),
                ("failed", terms.failed),
                ("done", terms.done),
            )
            for verdict, matches in in_order:
                if any(map(matcher.matches, matches)):
                    return verdict
        return None

    @property
    def describes_success(self) -> bool:
        """Whether it says what a result looks like when the call has worked."""
        return any(clause.terms.done for clause in self.clauses)

    @property
    def idempotency_key(self) -> str | None:
        return next((clause.terms.idempotency_key for clause in self.clauses if clause.terms.idempotency_key), None)

    @property
    def table(self) -> dict[str, Any] | None:
        return next((clause.terms.table for clause in self.clauses if clause.terms.table is not None), None)

    @property
    def paging(self) -> dict[str, Any] | None:
        return next((clause.terms.paging for clause in self.clauses if clause.terms.paging is not None), None)

    def under_option(self, option: Mapping[str, Terms] | bool | None, server: str, tool: str) -> "Contract":
        """Return this contract as a call's `contract` option changes it.

        None and True change nothing. False drops the shipped clauses. Terms are put first, so they take precedence.
        """
        if option is None or option is True:
            return self
        if option is False:
            return Contract(tuple(clause for clause in self.clauses if clause.source != "shipped"))
        return Contract((*clauses_for("option", option, server, tool), *self.clauses))


NO_CONTRACT = Contract()


def clauses_for(source: Source, written: Mapping[str, Terms], server: str, tool: str) -> list[Clause]:
    """Return the clauses of one written contract that name this tool: exact names first, then globs, and `*` last."""
    servers, tools = Names([server]), Names([tool])
    patterns = [pattern for pattern in written if Pattern(pattern, servers).tools(server, tools)]
    patterns.sort(key=lambda pattern: (is_glob(pattern), pattern == "*"))
    return [Clause(source, pattern, written[pattern]) for pattern in patterns]


def contract_for(
    server: str, tool: str, configured: Mapping[str, Terms] | Literal[False], reported_name: str | None
) -> Contract:
    """Build a tool's contract: the clauses from its server's config entry, then the shipped ones.

    `configured` is the entry's `contract`, where False turns contracts off. Shipped contracts are looked up by
    `reported_name`, the name that the server gives itself.
    """
    if configured is False:
        return NO_CONTRACT
    own = clauses_for("config", configured, server, tool)
    ours = clauses_for("shipped", shipped_contracts().get(reported_name or "", {}), server, tool)
    return Contract((*own, *ours)) if own or ours else NO_CONTRACT


class ShippedFile(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    """A file in `shipped/`."""

    # The names under which the server reports itself.
    servers: list[str]
    # The package and version whose source it was checked against.
    checked_against: str
    contract: dict[str, Any]
    # What the source shows, for whoever changes the file.
    reasons: list[str] = []


@functools.cache
def shipped_contracts() -> dict[str, dict[str, Terms]]:
    """Load the contracts in `shipped/`, keyed by the name that a server reports."""
    found = {}
    for path in sorted(SHIPPED_FOLDER.glob("*.json")):
        file = msgspec.json.decode(path.read_bytes(), type=ShippedFile)
        found.update(dict.fromkeys(file.servers, read_contract(file.contract, path.name)))
    return found
