"""The cell that a client's kernel is running. Only its host can begin or end one."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

from codemode.schema.canonical import canonical_json

MAX_LISTED_CALLS = 200_000


class Verdict(NamedTuple):
    allowed: bool
    # "operator" or "host". None if nobody answered.
    approver: str | None
    reason: str = ""


class Allowance:
    """Whether a person has allowed one tool for the rest of a cell."""

    def __init__(self) -> None:
        self.granted: asyncio.Future[Verdict] = asyncio.get_running_loop().create_future()
        # The host is asked about one call at a time, since its answer may cover those that follow.
        self.turn = asyncio.Lock()

    def take(self, answer: object, approver: str, reason: str = "") -> Verdict:
        """Note a person's answer, and return what it means for the one call."""
        verdict = Verdict(answer is True or answer == "cell", approver, reason)
        if answer == "cell" and not self.granted.done():
            self.granted.set_result(verdict)
        return verdict


class RunningCell:
    """The state of one running cell: what has been approved for it, and the calls that it has made."""

    def __init__(self, name: str) -> None:
        self.name = name
        # By server, tool and whether only the operator may grant it.
        self.allowances: dict[tuple[str, str, bool], Allowance] = defaultdict(Allowance)
        # By server, tool and arguments: who has approved it as a row of a `map`, once for each such row.
        self._approved_rows: dict[tuple[str, str, bytes], list[str]] = {}
        # Its entries in the journal, which may itself keep fewer.
        self.entries: list[Any] = []
        self.left_out = 0

    def add(self, entry: object) -> None:
        if len(self.entries) < MAX_LISTED_CALLS:
            self.entries.append(entry)
        else:
            self.left_out += 1

    def approve_rows(self, server: str, tool: str, rows: Iterable[dict[str, Any]], approver: str) -> None:
        """Let each of these calls pass once. They replace the tool's earlier rows, which were left unsent."""
        self._approved_rows = {key: left for key, left in self._approved_rows.items() if key[:2] != (server, tool)}
        for arguments in rows:
            self._approved_rows.setdefault((server, tool, canonical_json(arguments)), []).append(approver)

    def use_approved_row(self, server: str, tool: str, arguments: dict[str, Any], operator_only: bool) -> str | None:
        """Use up the approval of exactly this call, if it has one, and return who gave it."""
        if not self._approved_rows:
            return None
        approvers = self._approved_rows.get((server, tool, canonical_json(arguments)))
        if not approvers or (operator_only and approvers[-1] != "operator"):
            return None
        return approvers.pop()
